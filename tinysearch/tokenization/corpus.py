"""Packed rows of tokens in a file, so that a corpus may be far larger than memory."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tinysearch.runtime.batches import Tokens
from tinysearch.tokenization.frequency import rows_holding

ROWS_FILE = "rows.int32"
PADDING = -1
_COUNTED_TOKENS = 4_000_000


@dataclass(frozen=True)
class Corpus:
    """`rows` of `length` tokens. The last `held_out` are not for training."""

    folder: Path
    rows: int
    length: int
    held_out: int = 0

    @property
    def training_rows(self) -> int:
        return self.rows - self.held_out

    def take(self, rows: Iterable[int]) -> Tokens:
        ids = []
        with (self.folder / ROWS_FILE).open("rb", buffering=0) as file:
            for row in rows:
                file.seek(4 * self.length * row)
                padded = np.frombuffer(file.read(4 * self.length), "<i4")
                ids.append(padded[padded != PADDING])
        return Tokens(ids, np.array([len(each) for each in ids], np.int64))

    def without_rare(self, tokens: Tokens) -> Tokens:
        """Leave out the tokens that few training rows hold, since their vectors would show what training had read."""
        ids = [row[self._is_common.take(row, mode="clip")] for row in tokens.ids]
        return Tokens(ids, np.array([len(each) for each in ids], np.int64))

    def shuffled(self, start: int, count: int, seed: int) -> Tokens:
        """Some of an endless stream that holds every training row once in each epoch. No order is kept in memory."""
        total, rows = self.training_rows, []
        for place in range(start, start + count):
            rng = random.Random(f"{seed} {place // total}")
            strides = iter(lambda rng=rng: rng.randrange(total) + 1, None)  # type: ignore[misc]
            stride = next(each for each in strides if math.gcd(each, total) == 1)
            rows.append((stride * place + rng.randrange(total)) % total)
        return self.take(rows)

    @cached_property
    def _is_common(self) -> NDArray[np.bool_]:
        rows = self.shuffled(0, min(self.training_rows, _COUNTED_TOKENS // self.length), seed=0).ids
        is_common = np.append(rows_holding(rows, int(max(map(np.max, rows))) + 1) > 0, False)
        # The special tokens that frame a row stay, however few the rows are.
        is_common[rows[0][[0, -1]]] = True
        return is_common
