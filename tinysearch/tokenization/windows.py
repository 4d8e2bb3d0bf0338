"""Rows as a model reads them, in one window or several, and its outputs gathered back into rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from tinysearch.tasks import Floats, Indices, Outputs, Task, Texts, TokenTask, ragged
from tinysearch.tokenization.batches import Tokens, leading
from tinysearch.tokenization.tokens import CHUNK_ROWS, cutting_at, second_start, tokenize

_OVERLAP = 1 / 3


@dataclass(frozen=True)
class Encoded:
    """Row r has the windows from `bounds[r]` up to `bounds[r + 1]`.

    For a head that reads every token, `spans` has each window's tokens as lines of: place in the window, start and
    end in the row's last text, and number within that text from 1. The first line is the window's first token.
    """

    task: Task
    windows: Tokens
    bounds: Indices
    spans: NDArray[np.object_] | None = None

    @classmethod
    def whole(cls, task: Task, tokens: Tokens) -> "Encoded":
        return cls(task, tokens, np.arange(len(tokens) + 1))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def counts(self) -> Indices:
        return np.diff(self.bounds)

    def leading(self, tokens: int, fewest_rows: int = 1) -> Indices:
        return leading(np.add.reduceat(self.windows.lengths, self.bounds[:-1]), tokens, fewest_rows)

    def take(self, rows: Indices) -> "Encoded":
        bounds = np.concatenate([[0], np.cumsum(self.counts[rows])])
        kept = np.repeat(self.bounds[rows] - bounds[:-1], self.counts[rows]) + np.arange(bounds[-1])
        return Encoded(self.task, self.windows.take(kept), bounds, None if self.spans is None else self.spans[kept])

    def by_window(self) -> "Encoded":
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


def encode(tokenizer: Tokenizer, task: Task, texts: Texts) -> Encoded:
    """The tokenizer's limit is where text is cut, or else the size of a window."""
    if not task.spec.windows:
        return Encoded.whole(task, tokenize(tokenizer, texts))
    assert tokenizer.truncation
    limit, uncut = tokenizer.truncation["max_length"], cutting_at(tokenizer, None)
    ids, second_starts, spans, bounds, rows_cut = [], [], [], [0], 0
    for start in range(0, len(texts), CHUNK_ROWS):
        chunk = texts[start : start + CHUNK_ROWS]
        encodings = uncut.encode_batch([row if row[1:] else row[0] for row in chunk])
        for row, encoding in zip(chunk, encodings, strict=True):
            whole, second, owners = np.array(encoding.ids, np.int32), second_start(encoding), _owners(encoding)
            places, is_cut = _places(owners, len(row) - 1, limit)
            lines = _lines(encoding, owners, row) if isinstance(task, TokenTask) else None
            for kept in places:
                ids.append(whole[kept])
                second_starts.append(np.searchsorted(kept, second))
                if lines is not None:
                    inside = np.flatnonzero(lines[kept, 2])
                    spans.append(np.vstack([[0] * 4, np.column_stack([inside, lines[kept[inside]]])]).astype(np.int32))
            bounds.append(len(ids))
            rows_cut += is_cut
    windows = Tokens(ids, np.array(second_starts, np.int64), rows_cut)
    return Encoded(task, windows, np.array(bounds), ragged(spans) if isinstance(task, TokenTask) else None)


def _owners(encoding: Encoding) -> Indices:
    """Which text each token is from, or -1 for a special one."""
    return np.array([-1 if owner is None else owner for owner in encoding.sequence_ids], np.int64)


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


def _lines(encoding: Encoding, owners: Indices, row: tuple[str, ...]) -> Indices:
    """Each token's start, end and number, which is 0 unless it holds visible characters of the last text."""
    text, lines, number = row[-1], np.zeros((len(owners), 3), np.int64), 0
    for place, (start, end) in enumerate(encoding.offsets):
        # Some tokenizers count the space before a word as part of it.
        if owners[place] == len(row) - 1 and (visible := text[start:end].lstrip()):
            number += 1
            lines[place] = end - len(visible), end, number
    return lines


def _merge(spans: NDArray[np.object_], outputs: Outputs) -> Floats:
    """Each token's logits come from the window that shows it the most context.

    The first token's come from the window in which they are lowest, since that one is the surest of an answer.
    """
    lines = np.concatenate(
        [np.hstack([each[:, 1:3], out[each[:, 0]]]) for each, out in zip(spans, outputs, strict=True)]
    )
    numbers = np.concatenate([each[:, 3] for each in spans])
    context = np.concatenate([np.minimum(np.arange(len(each)), np.arange(len(each), 0, -1)) for each in spans])
    order = np.lexsort((np.where(numbers == 0, lines[:, 2:].sum(1), -context), numbers))
    return lines[order[np.unique(numbers[order], return_index=True)[1]]].astype(np.float32)
