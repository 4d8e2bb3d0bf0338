"""Packed rows of tokens in a file, so that a corpus may be far larger than memory."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinysearch.runtime.batches import Tokens

ROWS_FILE = "rows.int32"
PADDING = -1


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

    def shuffled(self, start: int, count: int, seed: int) -> Tokens:
        """Some of an endless stream that holds every training row once in each epoch. No order is kept in memory."""
        total, rows = self.training_rows, []
        for place in range(start, start + count):
            rng = random.Random(f"{seed} {place // total}")
            strides = iter(lambda rng=rng: rng.randrange(total) + 1, None)  # type: ignore[misc]
            stride = next(each for each in strides if math.gcd(each, total) == 1)
            rows.append((stride * place + rng.randrange(total)) % total)
        return self.take(rows)
