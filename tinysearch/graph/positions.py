"""The parts of a graph that depend only on padding and position. Each is written once, for all layers."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from onnx import TensorProto

from tinysearch.graph.writer import GraphWriter

MASKED_SCORE = -1e30


class Positions:
    """Shapes: B rows, N tokens, H heads, S units in a head. `from_first` is for the first token's query alone."""

    def __init__(self, graph: GraphWriter, length: int | None = None) -> None:
        self._graph, self._length = graph, length
        self.read: Callable[[str], str] = cache(self._read)
        self.penalty: Callable[[int, bool], str] = cache(self._penalty)
        self.distance_index: Callable[[int, bool], str] = cache(self._distance_index)
        self._turns: Callable[[float, int], tuple[str, str]] = cache(self._cosines_and_sines)

    @cached_property
    def mask(self) -> str:
        """(B, 1, N), as floats."""
        graph, read = self._graph, self.read("attention_mask")
        return graph.op("Cast", graph.op("Unsqueeze", read, graph.integers(1)), to=TensorProto.FLOAT)

    @cached_property
    def each(self) -> str:
        """0 to N - 1."""
        length = self._graph.op("Gather", self._graph.op("Shape", self.read("input_ids")), self._integer(1))
        return self._graph.op("Range", self._integer(0), length, self._integer(1))

    def first(self, tokens: str) -> str:
        return self._graph.op("Gather", tokens, self._graph.integers(0), axis=1)

    def rotate(self, heads: str, base: float, size: int) -> str:
        """Rotary positions on (B, H, N, S)."""
        graph, (cosines, sines) = self._graph, self._turns(base, size)
        swapped = graph.op("Concat", *reversed(graph.op_with_outputs("Split", 2, heads, axis=3)), axis=3)
        return graph.op("Add", graph.op("Mul", heads, cosines), graph.op("Mul", swapped, sines))

    def _read(self, name: str) -> str:
        """Give the part of an input that the encoder reads."""
        return self._graph.op("GatherElements", name, self._places, axis=1) if self._length else name

    @cached_property
    def _places(self) -> str:
        """(B, N): the first tokens. In a longer row, the last place goes to the special token at its end."""
        graph, last = self._graph, (self._length or 0) - 1
        given = graph.op("Gather", graph.op("Shape", "input_ids"), self._integer(1))
        first = graph.op("Range", self._integer(0), graph.op("Min", given, self._integer(last + 1)), self._integer(1))
        counts = graph.op("ReduceSum", "attention_mask", graph.integers(1))
        ends = graph.op("Max", graph.op("Sub", counts, self._integer(1)), self._integer(last))
        return graph.op("Where", graph.op("Equal", first, self._integer(last)), ends, first)

    def _cosines_and_sines(self, base: float, size: int) -> tuple[str, str]:
        graph = self._graph
        speeds = 1 / np.float32(base) ** (np.arange(0, size, 2, dtype=np.float32) / size)
        places = graph.op("Unsqueeze", graph.op("Cast", self.each, to=TensorProto.FLOAT), graph.integers(1))
        # The lower half turns backwards, which gives its sines their minus sign.
        angles = graph.op("Mul", places, graph.constant(np.concatenate([-speeds, speeds])))
        return graph.op("Cos", angles), graph.op("Sin", angles)

    def _penalty(self, window: int, from_first: bool) -> str:
        """What hides padding from the scores, and the tokens beyond a window."""
        graph = self._graph
        if window:
            is_far = graph.op("Greater", graph.op("Abs", self._distances(from_first)), self._integer(window))
            far = graph.op("Mul", graph.op("Cast", is_far, to=TensorProto.FLOAT), self._float(MASKED_SCORE))
            return graph.op("Add", self.penalty(0, from_first), far)
        if from_first:
            return graph.op("Mul", graph.op("Sub", self._float(1), self.mask), self._float(MASKED_SCORE))
        return graph.op("Unsqueeze", self.penalty(0, True), graph.integers(1))

    def _distance_index(self, reach: int, from_first: bool) -> str:
        """Into a table of the distances from -`reach` to `reach`."""
        clipped = self._graph.op("Clip", self._distances(from_first), self._integer(-reach), self._integer(reach))
        return self._graph.op("Add", clipped, self._integer(reach))

    def _distances(self, from_first: bool) -> str:
        """From query to key: (N,) or (N, N)."""
        if from_first:
            return self.each
        return self._graph.op("Sub", self.each, self._graph.op("Unsqueeze", self.each, self._graph.integers(1)))

    def _integer(self, value: int) -> str:
        return self._graph.constant(np.int64(value))

    def _float(self, value: float) -> str:
        return self._graph.constant(np.float32(value))
