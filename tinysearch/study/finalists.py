"""Predict to search, measure to promise: the best recipes are timed on the device and resized until they fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinysearch.architecture import Architecture
from tinysearch.backbone import Precision
from tinysearch.errors import BudgetError
from tinysearch.graph.builder import build_probe
from tinysearch.results import Candidate
from tinysearch.space import Recipe
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.pricing import Profiler
from tinysearch.units import format_bytes, format_ms

_TIMING_SECONDS = 0.8
_ATTEMPTS = 4
# A finalist that uses less of the budget than this is grown and timed again.
_FULL_ENOUGH = 0.92


@dataclass(frozen=True)
class Timer:
    """Times architectures from one space on the device."""

    priced: PricedSpace
    profiler: Profiler

    def measure(self, architecture: Architecture, precision: Precision) -> tuple[Candidate, float]:
        """The candidate with its measured latency, and the latency that we could promise for it."""
        timed = self.profiler.measure(build_probe(self.priced.spec, architecture, precision), _TIMING_SECONDS)
        return replace(self.priced.price(architecture, precision), measured_ms=timed.ms), timed.promised_ms

    def confirm(self, recipe: Recipe, precision: Precision, budget: Budget) -> Candidate | None:
        """The recipe's architecture that measures within the budget, correcting the prediction as needed."""
        target, passed, tried = budget, None, set()
        for _ in range(_ATTEMPTS):
            architecture = self.priced.fill(recipe, precision, target).arch
            if architecture in tried:
                break
            tried.add(architecture)
            candidate, promised_ms = self.measure(architecture, precision)
            fits = budget.admits(promised_ms, candidate.size_bytes)
            if (
                budget.ms is None
                or (passed and not fits)
                or (fits and (passed or promised_ms >= _FULL_ENOUGH * budget.ms))
            ):
                return candidate if fits else passed
            passed = candidate if fits else None
            believed_ms = candidate.predicted_ms * self.priced.profile.margin()
            target = replace(budget, ms=0.98 * believed_ms * budget.ms / promised_ms)
        return passed

    def require_possible(self, budgets: Sequence[Budget], precisions: Sequence[Precision]) -> None:
        self.smallest_within(min(budgets, key=lambda budget: budget.ms or 0), precisions)

    def smallest_within(self, budget: Budget, precisions: Sequence[Precision]) -> Candidate:
        """The space's smallest architecture, or an error that says how far off the budget is."""
        timed = [self.measure(self.priced.space.smallest, precision) for precision in precisions]
        for candidate, promised_ms in timed:
            if budget.admits(promised_ms, candidate.size_bytes):
                return candidate
        small_enough = [each for each in timed if budget.admits(0, each[0].size_bytes)]
        if not small_enough:
            size = format_bytes(min(candidate.size_bytes for candidate, _ in timed))
            raise BudgetError(
                f"Nothing is that small: the smallest possible is {size}. Raise --max-size, or give --vocab-size."
            )
        fastest, promised_ms = min(small_enough, key=lambda each: each[1])
        raise BudgetError(
            f"Nothing meets {budget.name}: the fastest possible is {format_ms(fastest.measured_ms or 0)} "
            f"({self.profiler.device.serving}), or {format_ms(promised_ms)} with room for noise. "
            "Raise the budget, or serve with a lower --seq-len or --batch."
        )


def pareto_front(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    """The scored candidates that no faster one matches, fastest first."""
    front: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda each: each.predicted_ms):
        if candidate.score is not None and all(candidate.score > (faster.score or 0) for faster in front):
            front.append(candidate)
    return tuple(front)
