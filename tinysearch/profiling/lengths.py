"""The shape at which a model is timed, and how well it suits the user's text."""

import sys
from dataclasses import dataclass, replace

import numpy as np

from tinysearch.architectures import Backbone, ModelSpec
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError
from tinysearch.progress import warn
from tinysearch.tokenization.batches import Tokens
from tinysearch_latency import Serving

_AUTO_PERCENTILE = 95
_MANY_LONGER = 10


@dataclass(frozen=True)
class TextLengths:
    """How many tokens a model can read, and each percentile from 0 to 100 of its rows' lengths, if they are known."""

    positions: int = sys.maxsize
    lengths: tuple[int, ...] = ()

    def reading(self, tokens: Tokens) -> "TextLengths":
        lengths = np.percentile(tokens.lengths, range(101), method="inverted_cdf")
        return replace(self, lengths=tuple(lengths.tolist()))

    def seq_len(self, settings: Settings) -> int:
        if settings.seq_len != "auto":
            return settings.within("seq_len", self.positions)
        if not self.lengths:
            raise InputError("--seq-len auto needs your text, which only `train` and its exports know. Give a number.")
        return self.lengths[_AUTO_PERCENTILE]

    def report_longer(self, seq_len: int) -> None:
        if (longer := sum(length > seq_len for length in self.lengths[1:])) >= _MANY_LONGER:
            warn(
                f"About {longer}% of your rows are longer than the {seq_len} tokens that are timed, and will take "
                f"longer. --seq-len auto would time {self.lengths[_AUTO_PERCENTILE]}."
            )


def serving_for(served: TextLengths, settings: Settings) -> Serving:
    serving = Serving("cpu", settings.threads, settings.batch, served.seq_len(settings), settings.percentile)
    served.report_longer(serving.seq_len)
    return serving


def generic_spec(seq_len: int) -> ModelSpec:
    """BERT, with room for the length that is timed."""
    return ModelSpec(Backbone(positions=max(Backbone.positions, seq_len)))
