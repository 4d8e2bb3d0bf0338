"""Text to token ids, with `tokenizers` alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
from tokenizers import Tokenizer, normalizers

from tinysearch.errors import InputError, flag
from tinysearch.progress import warn
from tinysearch.runtime import windows
from tinysearch.runtime.arrays import Indices
from tinysearch.runtime.batches import Tokens
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.tasks import Task, Texts

Encoded: TypeAlias = windows.Encoded[Task]


def read_tokenizer(path: Path, cure: str) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{path} is missing or damaged. {cure}") from error


def lower_casing(tokenizer: Tokenizer, wanted: bool) -> Tokenizer:
    if not wanted:
        return tokenizer
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [copy.normalizer])])
    return copy


def tokenize(tokenizer: Tokenizer, texts: Texts) -> Tokens:
    """Encode single texts or pairs, cut at the tokenizer's limit."""
    return SplitterV0(tokenizer, counts_cut=False).tokens(texts)


def encode(tokenizer: Tokenizer, task: Task, texts: Texts, *, counts_cut: bool = False) -> Encoded:
    """The tokenizer's limit is where text is cut, or else the size of a window."""
    return windows.encode(SplitterV0(tokenizer, counts_cut=counts_cut), task, texts)


def report_cut(rows_cut: int, rows: int, max_length: int, cure: str) -> None:
    if rows_cut:
        warn(f"{rows_cut:,} of {rows:,} rows are longer than {max_length} tokens, so their ends are not read. {cure}")


def within_positions(name: str, length: int, positions: int, given: Collection[str]) -> int:
    """A length that the model has positions for. A default gives way; a setting that was `given` is refused."""
    if length > positions and name in given:
        raise InputError(f"{flag(name)} is {length}, but the model reads at most {positions} tokens. Lower it.")
    return min(length, positions)


def joined(parts: Sequence[Tokens]) -> Tokens:
    return Tokens([row for each in parts for row in each.ids], np.concatenate([each.second_starts for each in parts]))


def renumbered(tokens: Tokens, also: Indices | None = None) -> tuple[Tokens, Indices]:
    """Give the rows in a vocabulary of only their own tokens and `also` those, and each token's old id."""
    used = np.unique(np.concatenate([*tokens.ids, *([] if also is None else [also])])).astype(np.int64)
    return replace(tokens, ids=[used.searchsorted(row).astype(np.int32) for row in tokens.ids]), used
