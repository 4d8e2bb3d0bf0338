"""Rows as a model reads them, in one window or several, and its outputs gathered back into rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Indices, Outputs, Texts, ragged
from .batches import Tokens, leading
from .decoders import Decoder
from .tokenizer import Splitter, Uncut

D = TypeVar("D", bound=Decoder)

_OVERLAP = 1 / 3


@dataclass(frozen=True)
class Encoded(Generic[D]):
    """Row r has the windows from `bounds[r]` up to `bounds[r + 1]`.

    For a head that reads every token, `spans` has each window's tokens as lines of: place in the window, start and
    end in the row's last text, and number within that text from 1. The first line is the window's first token.
    """

    task: D
    windows: Tokens
    bounds: Indices
    spans: NDArray[np.object_] | None = None

    @classmethod
    def whole(cls, task: D, tokens: Tokens) -> "Encoded[D]":
        return cls(task, tokens, np.arange(len(tokens) + 1))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def counts(self) -> Indices:
        return np.diff(self.bounds)

    def leading(self, tokens: int, fewest_rows: int = 1) -> Indices:
        return leading(np.add.reduceat(self.windows.lengths, self.bounds[:-1]), tokens, fewest_rows)

    def take(self, rows: Indices) -> "Encoded[D]":
        bounds = np.concatenate([[0], np.cumsum(self.counts[rows])])
        kept = np.repeat(self.bounds[rows] - bounds[:-1], self.counts[rows]) + np.arange(bounds[-1])
        return Encoded(self.task, self.windows.take(kept), bounds, None if self.spans is None else self.spans[kept])

    def by_window(self) -> "Encoded[D]":
        return replace(self, bounds=np.arange(len(self.windows) + 1))

    def deciding(self, outputs: Floats) -> Indices:
        """(rows, outputs): the window from which each of a row's outputs is taken."""
        salience = self.task.salience(outputs)
        chosen = [first + salience[first:end].argmax(0) for first, end in pairwise(self.bounds)]
        return np.broadcast_to(chosen, (len(self), outputs.shape[1]))

    def gather(self, outputs: Outputs) -> Outputs:
        """From each window's outputs to each row's."""
        if self.spans is not None:
            return ragged(_merge(self.spans[first:end], outputs[first:end]) for first, end in pairwise(self.bounds))
        return outputs if len(outputs) == len(self) else np.take_along_axis(outputs, self.deciding(outputs), 0)


def encode(splitter: Splitter, task: D, texts: Texts) -> Encoded[D]:
    """The splitter's limit is where text is cut, or else the size of a window."""
    if not task.spec.windows:
        return Encoded.whole(task, splitter.tokens(texts))
    assert splitter.limit
    ids, second_starts, spans, bounds, rows_cut = [], [], [], [0], 0
    for row, whole in zip(texts, splitter.uncut(texts, with_offsets=task.reads_tokens), strict=True):
        places, is_cut = _places(whole.owners, len(row) - 1, splitter.limit)
        lines = _lines(whole, row) if task.reads_tokens else None
        for kept in places:
            is_whole = len(kept) == len(whole.ids)
            ids.append(whole.ids if is_whole else whole.ids[kept])
            second_starts.append(whole.second_start if is_whole else np.searchsorted(kept, whole.second_start))
            if lines is not None:
                spans.append(lines if is_whole else _lines_within(lines, kept))
        bounds.append(len(ids))
        rows_cut += is_cut
    windows = Tokens(ids, np.array(second_starts, np.int64), rows_cut)
    return Encoded(task, windows, np.array(bounds), ragged(spans) if task.reads_tokens else None)


def _places(owners: Indices, last: int, limit: int) -> tuple[list[Indices], bool]:
    """Each window's tokens, and whether any are lost. The last text slides; a first is cut to half of the room."""
    if len(owners) <= limit:
        return [np.arange(len(owners))], False
    special, sliding = np.flatnonzero(owners < 0), np.flatnonzero(owners == last)
    first, room = np.flatnonzero((owners >= 0) & (owners != last)), limit - len(special)
    fixed = np.concatenate([special, first[: max(room // 2, room - len(sliding))]])
    size = max(limit - len(fixed), 1)

    def starts() -> Iterator[int]:
        final = max(len(sliding) - size, 0)
        yield from range(0, final, max(round(size * (1 - _OVERLAP)), 1))
        yield final

    windows = [np.sort(np.concatenate([fixed, sliding[start : start + size]])) for start in starts()]
    return windows, len(fixed) < len(special) + len(first)


def _lines(whole: Uncut, row: tuple[str, ...]) -> NDArray[np.int32]:
    """The row's `spans` as one window. Only tokens that hold visible characters count."""
    text, values = row[-1], [0] * 4
    for place, (start, end) in zip(np.flatnonzero(whole.owners == len(row) - 1).tolist(), whole.offsets, strict=True):
        # Some tokenizers count the space before a word as part of it.
        if visible := text[start:end].lstrip():
            values += place, end - len(visible), end, len(values) // 4
    return np.array(values, np.int32).reshape(-1, 4)


def _lines_within(lines: NDArray[np.int32], kept: Indices) -> NDArray[np.int32]:
    inside: NDArray[np.int32] = lines[np.isin(lines[:, 0], kept) | (lines[:, 3] == 0)]
    inside[:, 0] = np.searchsorted(kept, inside[:, 0])
    return inside


def _merge(spans: NDArray[np.object_], outputs: Outputs) -> Floats:
    """Each token's logits come from the window that shows it the most context.

    The first token's come from the window in which they are lowest, since that one is the surest of an answer.
    """
    lines = np.concatenate(
        [np.hstack([each[:, 1:3], out[each[:, 0]]]) for each, out in zip(spans, outputs, strict=True)]
    )
    if len(spans) == 1:
        return lines.astype(np.float32)
    numbers = np.concatenate([each[:, 3] for each in spans])
    context = np.concatenate([np.minimum(np.arange(len(each)), np.arange(len(each), 0, -1)) for each in spans])
    order = np.lexsort((np.where(numbers == 0, lines[:, 2:].sum(1), -context), numbers))
    return lines[order[np.unique(numbers[order], return_index=True)[1]]].astype(np.float32)
