"""The shape at which a model is timed, and how well it suits the user's text."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tinysearch.architectures import Backbone, ModelSpec
from tinysearch.errors import InputError
from tinysearch.progress import warn
from tinysearch.tokenization import Tokens, within_positions

_AUTO_PERCENTILE = 95
_USUAL_LENGTH = 128
_MANY_LONGER = 10


@dataclass(frozen=True)
class TextLengths:
    """How many tokens a model can read, and each percentile from 0 to 100 of its rows' lengths, if they are known."""

    positions: int = sys.maxsize
    lengths: tuple[int, ...] = ()

    def reading(self, tokens: Tokens) -> "TextLengths":
        lengths = np.percentile(tokens.lengths, range(101), method="inverted_cdf")
        return replace(self, lengths=tuple(lengths.tolist()))

    def seq_len(self, wanted: int | Literal["auto"] | None, given: Collection[str]) -> int:
        if wanted != "auto":
            return within_positions("seq_len", wanted or _USUAL_LENGTH, self.positions, given if wanted else ())
        if not self.lengths:
            raise InputError("--seq-len auto needs your text, which only `train` and its exports know. Give a number.")
        return self.lengths[_AUTO_PERCENTILE]

    def report_longer(self, seq_len: int) -> None:
        if (longer := sum(length > seq_len for length in self.lengths[1:])) >= _MANY_LONGER:
            warn(
                f"About {longer}% of your rows are longer than the {seq_len} tokens that are timed, and will take "
                f"longer. --seq-len auto would time {self.lengths[_AUTO_PERCENTILE]}."
            )


def generic_spec(seq_len: int) -> ModelSpec:
    """BERT, with room for the length that is timed."""
    return ModelSpec(Backbone(positions=max(Backbone.positions, seq_len)))
