"""Tokenised rows, and batches of them with little padding."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Indices, Outputs, ragged


@dataclass(frozen=True)
class Batch:
    """Model inputs by name, each (rows, length), and which rows they came from."""

    rows: Indices
    inputs: dict[str, Indices]


@dataclass(frozen=True)
class Tokens:
    """Rows of token ids. `second_starts` is where each row's second segment begins, or its length."""

    ids: Sequence[NDArray[np.int32]]
    second_starts: Indices
    rows_cut: int = 0

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def lengths(self) -> Indices:
        return np.array([len(row) for row in self.ids], dtype=np.int64)

    def take(self, rows: Indices) -> "Tokens":
        return Tokens([self.ids[row] for row in rows], self.second_starts[rows])

    def leading(self, tokens: int, fewest_rows: int = 1) -> Indices:
        return leading(self.lengths, tokens, fewest_rows)

    def batch(self, rows: Indices) -> Batch:
        if len(rows) == 1:
            return Batch(rows, self.alone(rows[0]))
        lengths = self.lengths[rows]
        positions = np.arange(lengths.max())
        mask = positions < lengths[:, None]
        ids = np.zeros(mask.shape, dtype=np.int64)
        ids[mask] = np.concatenate([self.ids[row] for row in rows])
        segments = mask & (positions >= self.second_starts[rows, None])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}
        return Batch(rows, {name: values.astype(np.int64) for name, values in inputs.items()})

    def alone(self, row: int) -> dict[str, Indices]:
        """One row's inputs, in few steps, since a small model takes little longer than they do."""
        ids, second_start = self.ids[row], self.second_starts.item(row)
        mask, segments = np.empty((1, len(ids)), np.int64), np.zeros((1, len(ids)), np.int64)
        mask.fill(1)
        if second_start < len(ids):
            segments[0, second_start:] = 1
        return {"input_ids": np.array(ids, np.int64, ndmin=2), "attention_mask": mask, "token_type_ids": segments}

    def batches(self, token_budget: int) -> Iterator[Batch]:
        """Every row once, shortest first."""
        return map(self.batch, group_by_length(np.arange(len(self)), self.lengths, token_budget))


def leading(lengths: Indices, tokens: int, fewest_rows: int) -> Indices:
    """The first rows, as many as hold about this many tokens."""
    count = int(np.searchsorted(np.cumsum(lengths), tokens)) + 1
    return np.arange(min(max(count, fewest_rows), len(lengths)))


def group_by_length(rows: Indices, lengths: Indices, token_budget: int) -> list[Indices]:
    """Groups of rows of like length, each within the budget once padded. An overlong row goes alone."""
    ordered = rows[np.argsort(lengths[rows], kind="stable")]
    groups, start = [], 0
    for end, length in enumerate(lengths[ordered].tolist()):
        if end > start and (end - start + 1) * length > token_budget:
            groups.append(ordered[start:end])
            start = end
    return [*groups, ordered[start:]] if len(ordered) else []


def in_row_order(parts: Iterable[tuple[Batch, Floats]]) -> Outputs:
    """Join per-batch outputs, undoing the sort by length. Outputs for each token lose their padding."""
    rows, outputs = [], []
    for batch, values in parts:
        rows.append(batch.rows)
        is_real = batch.inputs["attention_mask"].astype(bool)
        outputs.append(values if values.ndim == 2 else ragged(map(np.compress, is_real, values, repeat(0))))
    return np.concatenate(outputs)[np.argsort(np.concatenate(rows))]
