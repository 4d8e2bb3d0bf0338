"""Rows as a model reads them, in one window or several, and its outputs gathered back into rows."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Indices, Outputs, Texts, ragged
from .batches import Tokens, leading
from .decoders import Decoder
from .tokenizer import Offsets, Splitter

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
            return ragged(
                _merge(self.spans[first:end], outputs[first:end]) for first, end in pairwise(self.bounds.tolist())
            )
        return outputs if len(outputs) == len(self) else np.take_along_axis(outputs, self.deciding(outputs), 0)


def encode(splitter: Splitter, task: D, texts: Texts) -> Encoded[D]:
    """The splitter's limit is where text is cut, or else the size of a window."""
    if not task.spec.windows:
        return Encoded.whole(task, splitter.tokens(texts))
    ids, second_starts, spans, bounds, rows_cut = [], [], [], [0], 0
    for row, (read, offsets) in zip(texts, splitter.uncut(texts, with_offsets=task.reads_tokens), strict=True):
        # The last text slides, and a first is cut to half of the room.
        room, sliding = splitter.room(len(row)), read[-1]
        fixed = [first[: max(room // 2, room - len(sliding))] for first in read[:-1]]
        size = max(room - sum(map(len, fixed)), 1)
        final = max(len(sliding) - size, 0)
        place = splitter.specials_before[len(fixed)] + sum(map(len, fixed))
        lines = _lines(offsets, row[-1], place) if task.reads_tokens else None
        for start in (*range(0, final, max(round(size * (1 - _OVERLAP)), 1)), final):
            window, second = splitter.joined([*fixed, sliding[start : start + size]])
            ids.append(window)
            second_starts.append(second)
            if lines is not None:
                spans.append(_lines_within(lines, place, start, size) if final else lines)
        bounds.append(len(ids))
        rows_cut += fixed != read[:-1]
    windows = Tokens(ids, np.array(second_starts, np.int64), rows_cut)
    return Encoded(task, windows, np.array(bounds), ragged(spans) if task.reads_tokens else None)


def visible_tokens(offsets: Offsets, text: str, first_place: int) -> tuple[list[int], Offsets]:
    """Give the place in the window of each token that holds visible characters, and their start and end."""
    places, spans = [], []
    for place, (start, end) in enumerate(offsets, first_place):
        # Some tokenizers count the space before a word as part of it.
        if visible := text[start:end].lstrip():
            places.append(place)
            spans.append((end - len(visible), end))
    return places, spans


def _lines(offsets: Offsets, text: str, first_place: int) -> NDArray[np.int32]:
    """Give the row's `spans` as if it were one window."""
    values = [0] * 4
    for place, (start, end) in zip(*visible_tokens(offsets, text, first_place), strict=True):
        values += place, start, end, len(values) // 4
    return np.array(values, np.int32).reshape(-1, 4)


def _lines_within(lines: NDArray[np.int32], first_place: int, start: int, size: int) -> NDArray[np.int32]:
    """The `spans` of the window that holds `size` of the last text's tokens from `start`."""
    low, high = (bisect_left(lines[:, 0], first_place + each, 1) for each in (start, start + size))
    inside = np.concatenate([lines[:1], lines[low:high]])
    inside[1:, 0] -= start
    return inside


def _merge(spans: NDArray[np.object_], outputs: Outputs) -> Floats:
    """Each token's logits come from the window that shows it the most context.

    The first token's come from the window in which they are lowest, since that one is the surest of an answer.
    """
    both = zip(spans, outputs, strict=True)
    parts = [np.concatenate([each[:, 1:3], out.take(each[:, 0], 0)], 1, dtype=np.float32) for each, out in both]
    if len(parts) == 1:
        return parts[0]
    lines = np.concatenate(parts)
    numbers = np.concatenate([each[:, 3] for each in spans])
    context = np.concatenate([np.minimum(np.arange(len(each)), np.arange(len(each), 0, -1)) for each in spans])
    order = np.lexsort((np.where(numbers == 0, lines[:, 2:].sum(1, np.float64), -context), numbers))
    return lines[order[np.unique(numbers[order], return_index=True)[1]]]
