"""A linear model on tokens and pairs of neighbours, computed alike in numpy and in the graph.

A known n-gram counts at its strength, times one plus about the logarithm of how often the row holds it. The row is
scaled to unit length, and its outputs are `row @ weights @ basis + bias`.

A pair of texts is one row, so what they share is repeated in it. Their *overlap* is the part of the row's squared
length that repeated n-grams make up. It is one more feature, whose weights are those of entry 0.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from tinysearch.graph.writer import GraphWriter
from tinysearch.runtime.batches import Tokens
from tinysearch.tasks import Floats, Indices

SCOPE = "ngrams"
# A token's key is its id, and a pair's is `(first + 1) * PAIR_STRIDE + second`. The stride is a prime above every id.
PAIR_STRIDE = 16_777_259
# Keys that share a slot are told apart by their remainders after this, the largest prime that fits a byte.
CHECK_MODULUS = 251
# The nodes and the names of the constants, with a cascade's, take a little less than this.
NODE_BYTES = 9_500
# The logarithm rises in steps, at these counts, since the graph can test for a count far faster than it can count.
_DOUBLINGS = (2, 4, 8)
# At this scale, the overlap's weights are about as large as the others, with which they share their levels.
_OVERLAP_SCALE = 2.0


@dataclass(frozen=True)
class Ngrams:
    """The arrays as they ship. Entry 0 stands for every unknown n-gram, and has no strength."""

    # The entry of each key, at the key's remainder after the number of slots, which is a `slot_count`.
    slots: NDArray[np.int32]
    checks: NDArray[np.uint8]
    strengths: NDArray[np.uint8]
    # The shapes are (entries, rank), (rank, outputs) and (outputs,).
    weights: NDArray[np.int8]
    basis: Floats
    bias: Floats

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> "Ngrams":
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def size_bytes(self) -> int:
        """What the model adds to an ONNX file, or a little more."""
        return NODE_BYTES + sum(array.nbytes for array in self.arrays().values())

    def times(self, gain: float, shift: float) -> "Ngrams":
        """Return the model whose outputs are `outputs * gain + shift`."""
        return replace(self, basis=self.basis * np.float32(gain), bias=self.bias * np.float32(gain) + np.float32(shift))

    def outputs(self, tokens: Tokens) -> Floats:
        features = self.features(tokens.ids, with_overlap=self.reads_overlap)
        return np.asarray(features @ self.weights.astype(np.float32) @ self.basis + self.bias)

    @property
    def reads_overlap(self) -> bool:
        return bool(self.weights[0].any())

    def features(self, rows: Sequence[NDArray[np.int32]], *, with_overlap: bool = False) -> Any:
        """Return a sparse matrix with a column for each entry. But for the overlap, a row has unit length or none."""
        from scipy import sparse

        held, values = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
        doublings, factors = np.array(_DOUBLINGS), 1 + np.log([1, *_DOUBLINGS], dtype=np.float32)
        for keys in map(keys_of, rows):
            entries = self.slots[keys % len(self.slots)]
            ordered = np.sort(entries[(entries > 0) & (self.checks[entries] == keys % CHECK_MODULUS)])
            held.append(known := distinct(ordered))
            counts = ordered.searchsorted(known, "right") - ordered.searchsorted(known)
            strengths = self.strengths[known] * factors[doublings.searchsorted(counts, "right")]
            values.append(strengths / max(1.0, float(strengths @ strengths)) ** 0.5)
            if with_overlap:
                overlap = _OVERLAP_SCALE * np.square(values[-1][counts > 1]).sum()
                held[-1], values[-1] = np.insert(known, 0, 0), np.insert(values[-1], 0, overlap)
        starts = np.cumsum([len(entries) for entries in held], dtype=np.int32)
        return sparse.csr_array((np.concatenate(values), np.concatenate(held), starts), (len(rows), len(self.checks)))


def slot_count(most: int) -> int:
    """Give the largest `n * (n + 1)` up to `most` that has no factor in common with the check's modulus."""
    counts = (each * (each + 1) for each in range(math.isqrt(most), 0, -1))
    return next(each for each in counts if each <= most and each % CHECK_MODULUS)


def keys_of(ids: NDArray[np.int32]) -> Indices:
    """Return the keys of a row's tokens, and then those of its pairs."""
    wide = ids.astype(np.int64)
    return np.concatenate([wide, (wide[:-1] + 1) * PAIR_STRIDE + wide[1:]])


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Sort the values and drop repeats, which on short rows is several times faster than `np.unique`."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def write_ngrams(graph: GraphWriter, ngrams: Ngrams) -> str:
    """Write the model, and return the name of its outputs, which are (batch, outputs)."""
    outer, graph.scope, op = graph.scope, SCOPE, graph.op

    def constant(value: NDArray[Any] | np.generic) -> str:
        return graph.constant(value, whole=True)

    def look_up(table: NDArray[Any], indices: str, kind: int) -> str:
        return op("Cast", op("Gather", constant(table), indices), to=kind)

    zero, one, minus_one, end = (graph.integers(value) for value in (0, 1, -1, 2**31 - 1))

    def neighbours(values: str) -> tuple[str, str]:
        return op("Slice", values, zero, minus_one, one), op("Slice", values, one, end, one)

    # Some runtimes compute with integers in 32 bits or as floats, so no number may pass 2 ** 24. A key is therefore
    # held as its remainders after the check's modulus and after both factors of the number of slots.
    factor = math.isqrt(len(ngrams.slots))
    moduli, places = np.array([factor, factor + 1, CHECK_MODULUS]), np.arange(len(ngrams.slots))
    by_remainders = np.empty_like(ngrams.slots)
    by_remainders[places % factor * (factor + 1) + places % (factor + 1)] = ngrams.slots

    # Padding may hold any id.
    ids = op("Unsqueeze", op("Mul", "input_ids", "attention_mask"), minus_one)
    first, second = neighbours(singles := op("Mod", ids, constant(moduli)))
    pairs = op("Add", op("Mul", op("Add", first, one), constant(PAIR_STRIDE % moduli)), second)
    keys = op("Concat", singles, op("Mod", pairs, constant(moduli)), axis=1)
    high, low, checks = (op("Gather", keys, constant(np.int64(at)), axis=2) for at in range(len(moduli)))
    mask = op("Concat", "attention_mask", op("Slice", "attention_mask", one, end, one), axis=1)
    entries = look_up(by_remainders, op("Add", op("Mul", high, graph.integers(factor + 1)), low), TensorProto.INT64)
    is_known = op("Equal", look_up(ngrams.checks, entries, TensorProto.INT64), checks)
    entries = op("Mul", op("Mul", entries, mask), op("Cast", is_known, to=TensorProto.INT64))

    # Sorting puts repeats side by side. The added 0 comes last, and gives every real entry a successor.
    entries = op("Pad", entries, graph.integers(0, 0, 0, 1))
    ordered, _ = graph.op_with_outputs("TopK", 2, entries, op("Shape", entries, start=1))
    entries, successors = neighbours(ordered)
    is_last = op("Cast", op("Greater", entries, successors), to=TensorProto.FLOAT)
    # An entry is there `count` times if it also stands `count - 1` places earlier.
    padded = op("Pad", entries, graph.integers(0, _DOUBLINGS[-1] - 1, 0, 0))
    spans = (map(graph.integers, (_DOUBLINGS[-1] - count, 1 - count, 1)) for count in _DOUBLINGS)
    reached = [op("Cast", op("Equal", entries, op("Slice", padded, *each)), to=TensorProto.FLOAT) for each in spans]
    factors = op("Add", op("Mul", op("Sum", *reached), constant(np.log(np.float32(2)))), constant(np.float32(1)))
    strengths = op("Mul", look_up(ngrams.strengths, entries, TensorProto.FLOAT), op("Mul", is_last, factors))

    length = op("Max", op("ReduceL2", strengths, axes=[1]), constant(np.float32(1)))
    summed = op("MatMul", op("Unsqueeze", strengths, one), look_up(ngrams.weights, entries, TensorProto.FLOAT))
    scaled = op("Div", op("Squeeze", summed, one), length)
    if ngrams.reads_overlap:
        overlap = op("ReduceSumSquare", op("Div", op("Mul", strengths, reached[0]), length), axes=[1])
        scaled = op("Add", scaled, op("Mul", overlap, constant(np.float32(_OVERLAP_SCALE) * ngrams.weights[0])))
    outputs = op("Gemm", scaled, constant(ngrams.basis), constant(ngrams.bias))
    graph.scope = outer
    return outputs
