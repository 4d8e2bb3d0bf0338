"""Shapes of equal measured latency, so that a comparison of their accuracy is fair."""

import statistics
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Self

from tinysearch.architectures import Architecture, ModelSpec, Precision
from tinysearch.graph.builder import build_probe
from tinysearch_latency import Device, Serving

TURNS, TURN_SECONDS = 7, 0.02


class Leveller:
    """Times shapes in short turns with a `reference`, so that the machine's drift reaches both alike."""

    def __init__(self, spec: ModelSpec, reference: Architecture, precision: Precision, seq_len: int) -> None:
        self._spec, self._precision, self._device = spec, precision, Device(Serving(seq_len=seq_len))
        self._reference = build_probe(spec, reference, precision)
        self.latency = cache(self._latency)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._device.__exit__(*error)

    def _latency(self, shape: Architecture) -> float:
        """Give a shape's latency as a multiple of the reference's."""
        graphs = build_probe(self._spec, shape, self._precision), self._reference
        turns = ([self._device.time(each, TURN_SECONDS).percentile(50) for each in graphs] for _ in range(TURNS))
        return statistics.median(ours / theirs for ours, theirs in turns)

    def nearest(self, shapes: Sequence[Architecture]) -> tuple[Architecture, float]:
        """Of shapes that grow, give the one whose latency is nearest to the reference's, with that latency."""
        above = bisect_left(shapes, 1.0, key=self.latency)
        shape = min(shapes[max(above - 1, 0) : above + 1], key=lambda each: abs(self.latency(each) - 1))
        return shape, self.latency(shape)
