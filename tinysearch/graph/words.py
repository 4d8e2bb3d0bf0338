"""Word embeddings in fewer than 8 bits a number. They are most of a small model's file.

Every word is rounded alike, to a few even levels about the mean word, with several numbers to a byte. The commonest
words, whose errors would recur in every text, also get an 8-bit correction.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from tinysearch.graph.writer import TABLE_LEVELS, GraphWriter, quantize
from tinysearch.tasks import Floats, Indices

SCOPE = "packed words"
# Finest first. What is called 3 is three numbers to a byte.
WORD_BITS = (8, 4, 3, 2, 1)

# For each: the numbers in a byte, their levels, and the best step for a normal distribution, in deviations (Max 1960).
_GRIDS = {4: (2, 16, 0.335), 3: (3, 6, 0.733), 2: (4, 4, 0.996), 1: (8, 2, 1.596)}
_MOST_COMMON, _COMMON_SHARE = 2048, 1 / 16
_CHUNK = 1024


@dataclass(frozen=True)
class WordStorage:
    """With `bits` None, the words are stored as the layers are. The `common` ids come commonest first."""

    bits: int | None = None
    common: Indices = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def is_packed(self) -> bool:
        return self.bits in _GRIDS

    def rounded(self, table: Floats) -> Floats:
        """What a graph with packed words gives for each."""
        return pack(table, self).unpacked()


class Packed(NamedTuple):
    """A byte of `codes` has a digit for each of the `powers`. `places` give each word's correction; the first is 0."""

    codes: NDArray[np.uint8]
    powers: Floats
    steps: NDArray[np.float16]
    mean: Floats
    places: NDArray[np.int16]
    corrections: NDArray[np.int8]
    scales: Floats

    @property
    def levels(self) -> float:
        return float(self.powers[1, 0])

    def unpacked(self) -> Floats:
        digits = self.codes[:, None] // self.powers.astype(np.uint8) % np.uint8(self.levels)
        centred = digits.reshape(len(digits), -1)[:, : len(self.mean)] - np.float32((self.levels - 1) / 2)
        return np.asarray(centred * self.steps + self.mean + (self.corrections * self.scales)[self.places])


def pack(table: Floats, storage: WordStorage) -> Packed:
    count, levels, step = _GRIDS[storage.bits or 0]
    mean, middle = table.mean(0), np.float32((levels - 1) / 2)

    def rounded(offsets: Floats) -> tuple[NDArray[np.uint8], NDArray[np.float16]]:
        squares = np.einsum("ij,ij->i", offsets, offsets)[:, None]
        digits = np.rint(offsets / (step * np.sqrt(squares / len(mean)) + 1e-12) + middle).clip(0, levels - 1)
        # The step of least error would shrink each word, and so weaken it against its position.
        steps = squares / (np.einsum("ij,ij->i", offsets, digits - middle)[:, None] + 1e-12)
        return digits.astype(np.uint8), steps.astype(np.float16)

    # A whole multilingual table's intermediate values would take gigabytes.
    parts = (rounded(table[first : first + _CHUNK] - mean) for first in range(0, len(table), _CHUNK))
    digits, steps = map(np.concatenate, zip(*parts, strict=True))
    powers = (levels ** np.arange(count))[:, None]
    padded = np.pad(digits, ((0, 0), (0, -len(mean) % count))).reshape(len(table), count, -1)
    # The file must not show how often the user's text has each.
    common, places = np.sort(storage.common[: common_count(len(table))]), np.zeros(len(table), np.int16)
    places[common] = 1 + np.arange(len(common))
    errors = np.vstack([0 * mean, table[common] - mean - (digits[common] - middle) * steps[common]])
    codes = (padded * powers.astype(np.uint8)).sum(1, np.uint8)
    return Packed(codes, powers.astype(np.float32), steps, mean, places, *quantize(errors, TABLE_LEVELS, 1))


def look_up(graph: GraphWriter, packed: Packed, ids: str) -> str:
    """By float arithmetic alone, which every provider has."""
    outer, graph.scope = graph.scope, SCOPE
    codes, powers, steps, mean, places, corrections, scales = (
        graph.constant(np.asarray(each), whole=True) for each in packed
    )

    def rows(table: str, indices: str, kind: Any = TensorProto.FLOAT) -> str:
        return graph.op("Cast", graph.op("Gather", table, indices), to=kind)

    def apply(kind: str, value: str, number: float) -> str:
        return graph.op(kind, value, graph.constant(np.float32(number)))

    # The half keeps each quotient clear of a whole number.
    lifted = graph.op("Unsqueeze", apply("Add", rows(codes, ids), 0.5), graph.integers(2))
    own, above = (
        graph.op("Floor", graph.op("Mul", lifted, graph.op("Reciprocal", each)))
        for each in (powers, apply("Mul", powers, packed.levels))
    )
    digits = graph.reshape(graph.op("Sub", own, apply("Mul", above, packed.levels)), 0, 0, -1)
    if len(packed.mean) % len(packed.powers):
        digits = graph.op("Slice", digits, graph.integers(0), graph.integers(len(packed.mean)), graph.integers(2))
    coarse = graph.op("Mul", apply("Sub", digits, (packed.levels - 1) / 2), rows(steps, ids))
    place = rows(places, ids, TensorProto.INT32)
    total = graph.op("Sum", coarse, graph.op("Mul", rows(corrections, place), graph.op("Gather", scales, place)), mean)
    graph.scope = outer
    return total


def common_count(words: int) -> int:
    return min(_MOST_COMMON, int(words * _COMMON_SHARE))


def table_bytes(shape: tuple[int, ...], bits: int) -> int:
    words, width = shape
    if bits not in _GRIDS:
        return 4 * words * width if bits == 32 else words * (width + 4)
    return words * (-(-width // _GRIDS[bits][0]) + 4) + (common_count(words) + 5) * (width + 4) + 4096
