"""Where evolved mixers cost more than attention, the FFNs grow thinner to keep the budget."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from tinysearch.architectures import Architecture, Precision
from tinysearch.study.budget import Budget
from tinysearch.study.finalists import Timer

_SHARES = [1 - step / 32 for step in range(25)]
_VECTOR = 16
_ATTEMPTS = 4


@dataclass(frozen=True)
class Resizer:
    timer: Timer
    budget: Budget
    precision: Precision
    # The search's winner under these same limits. A slow spell must not thin it, and `export` times it again.
    proven: Architecture | None = None

    def predicted_to_fit(self, architecture: Architecture, budget: Budget | None = None) -> Architecture | None:
        priced, shapes = self.timer.priced, [_thinned(architecture, share) for share in _SHARES]
        first = bisect_left(
            shapes, True, key=lambda each: priced.fits(priced.price(each, self.precision), budget or self.budget)
        )
        return shapes[first] if first < len(shapes) else None

    def measured_to_fit(self, architecture: Architecture) -> Architecture | None:
        shape: Architecture | None = architecture
        for _ in range(_ATTEMPTS):
            if shape is None:
                break
            candidate, promises = self.timer.measure(shape, self.precision)
            promised_ms = self.budget.tightest(promises)
            if shape == self.proven or self.budget.admits(promised_ms, candidate.size_bytes):
                return shape
            believed_ms = self.timer.priced.promise(shape, self.precision, self.budget)
            target = self.budget.ms and 0.98 * believed_ms * self.budget.ms / promised_ms
            shape = self.predicted_to_fit(architecture, replace(self.budget, ms=target))
        return None


def _thinned(architecture: Architecture, share: float) -> Architecture:
    def units(ffn: int) -> int:
        return ffn if share == 1 else int(ffn * share) // _VECTOR * _VECTOR or int(ffn * share)

    return replace(architecture, layers=tuple(replace(each, ffn=units(each.ffn)) for each in architecture.layers))
