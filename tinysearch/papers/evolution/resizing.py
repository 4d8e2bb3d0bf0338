"""Evolved mixers cost more or less than attention. The FFNs grow thinner or wider to make up for it."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import partial

from tinysearch.architectures import Architecture, Layer, Precision
from tinysearch.results import Candidate
from tinysearch.study.budget import Budget
from tinysearch.study.finalists import Timer

_SHARES = [1 - step / 32 for step in range(25)]
_WIDER_SHARES = [1 + step / 32 for step in range(65)]
_VECTOR = 16
_ATTEMPTS = 4


@dataclass(frozen=True)
class Resizer:
    timer: Timer
    budget: Budget
    precision: Precision
    # The search's winner under these same limits. A slow spell must not thin it, and `export` times it again.
    proven: Architecture | None = None

    def in_place_of(self, start: Architecture, widest: Architecture, child: Architecture) -> Architecture | None:
        """The child within the budget. If it costs less than the start, it spends that on FFNs up to the `widest`."""
        use = partial(self.timer.priced.use, precision=self.precision, budget=self.budget)
        shapes = [widened(child, widest, share) for share in _WIDER_SHARES]
        return self.predicted_to_fit(shapes[max(bisect_right(shapes, use(start), key=use) - 1, 0)])

    def cost_of_mixers(self, start: Architecture, child: Architecture) -> float:
        """The share of the budget that the child would take with the start's FFNs."""
        layers = (replace(old, mixer=new.mixer) for old, new in zip(start.layers, child.layers, strict=True))
        return self.timer.priced.use(replace(start, layers=tuple(layers)), self.precision, self.budget)

    def predicted_to_fit(self, architecture: Architecture, budget: Budget | None = None) -> Architecture | None:
        priced, shapes = self.timer.priced, [_thinned(architecture, share) for share in _SHARES]
        first = bisect_left(
            shapes, True, key=lambda each: priced.fits(priced.price(each, self.precision), budget or self.budget)
        )
        return shapes[first] if first < len(shapes) else None

    def measured_to_fit(self, architecture: Architecture) -> Candidate | None:
        shape: Architecture | None = architecture
        for _ in range(_ATTEMPTS):
            if shape is None:
                break
            candidate, promises = self.timer.measure(shape, self.precision)
            promised_ms = self.budget.tightest(promises)
            if shape == self.proven or self.budget.admits(promised_ms, candidate.size_bytes):
                return candidate
            believed_ms = self.timer.priced.promise(shape, self.precision, self.budget)
            target = self.budget.ms and 0.98 * believed_ms * self.budget.ms / promised_ms
            shape = self.predicted_to_fit(architecture, replace(self.budget, ms=target))
        return None


def widened(architecture: Architecture, widest: Architecture, share: float = _WIDER_SHARES[-1]) -> Architecture:
    most = {layer.source: layer.ffn for layer in widest.layers}

    def units(layer: Layer) -> int:
        return max(layer.ffn, min(int(layer.ffn * share) // _VECTOR * _VECTOR, most.get(layer.source, 0)))

    return replace(architecture, layers=tuple(replace(each, ffn=units(each)) for each in architecture.layers))


def _thinned(architecture: Architecture, share: float) -> Architecture:
    def units(ffn: int) -> int:
        return ffn if share == 1 else int(ffn * share) // _VECTOR * _VECTOR or int(ffn * share)

    return replace(architecture, layers=tuple(replace(each, ffn=units(each.ffn)) for each in architecture.layers))
