"""Predict to search, measure to promise: the best recipes are timed on the device and resized until they fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinysearch.architectures import Architecture, Precision, Recipe
from tinysearch.errors import BudgetError
from tinysearch.graph.builder import planned_word_bits
from tinysearch.results import Candidate
from tinysearch.study.budget import TIMING_SECONDS, Budget, PricedSpace
from tinysearch.units import format_bytes, format_ms

_ATTEMPTS = 5
# A prediction is not off by this factor.
_WORTH_TIMING = 2.0
# A finalist that uses less of the budget than this is grown and timed again.
FULL_ENOUGH = 0.92


@dataclass(frozen=True)
class Timer:
    """Times architectures from one space on every device that is present."""

    priced: PricedSpace

    def measure(self, architecture: Architecture, precision: Precision) -> tuple[Candidate, tuple[float, ...]]:
        """The candidate with its measured latency, and the latency that we could promise on each device."""
        spec, fleet = self.priced.spec, self.priced.fleet
        bits = planned_word_bits(spec, architecture, self.priced.max_bytes)
        timed = (each.measure(spec, architecture, precision, fleet.dialect, TIMING_SECONDS, bits) for each in fleet)
        measured, promised = zip(*timed, strict=True)
        candidate = self.priced.price(architecture, precision)
        return replace(candidate, measured_ms=measured[0], each_measured_ms=measured), promised

    def confirm(self, recipe: Recipe, precision: Precision, budget: Budget) -> Candidate | None:
        """The recipe's architecture that measures within the budget, correcting the prediction as needed."""
        target, passed, tried = budget, None, set()
        # The predictions for the largest that fitted, and the smallest that did not.
        low, high = 0.0, math.inf
        for _ in range(_ATTEMPTS):
            architecture = self.priced.fill(recipe, precision, target).arch
            if architecture in tried:
                break
            tried.add(architecture)
            candidate, promises = self.measure(architecture, precision)
            promised_ms = budget.tightest(promises)
            fits = budget.admits(promised_ms, candidate.size_bytes)
            passed = candidate if fits else passed
            if budget.ms is None or (fits and promised_ms >= FULL_ENOUGH * budget.ms):
                break
            believed_ms = self.priced.promise(architecture, precision, budget)
            low, high = (believed_ms, high) if fits else (low, believed_ms)
            wanted_ms = (1 + FULL_ENOUGH) / 2 * believed_ms * budget.ms / promised_ms
            # Timings swing, so corrections alone would jump from too small to too large and back.
            if low and high < math.inf:
                if low >= FULL_ENOUGH * high:
                    break
                wanted_ms = (low + high) / 2
            target = replace(budget, ms=wanted_ms)
        return passed

    def uncut_within(self, budget: Budget) -> Candidate | None:
        """Give the whole model in the faster precision, if it measures within the budget."""
        whole, precision = self.priced.space.largest, self.priced.roomiest_precision(budget)
        must_read_less = (budget.lengths[0] or math.inf) < self.priced.fleet.first.serving.seq_len
        if must_read_less or self.priced.use(whole, precision, budget) > _WORTH_TIMING:
            return None
        candidate, promises = self.measure(whole, precision)
        return candidate if budget.admits(budget.tightest(promises), candidate.size_bytes) else None

    def require_possible(self, budgets: Sequence[Budget], *, has_ngrams: bool = False) -> None:
        """Refuse a budget that the smallest architecture misses. That is timed only where it may come close.

        N-grams need little more time than tokenising does.
        """
        for budget in sorted(budgets, key=lambda budget: budget.ms or 0):
            budget = replace(budget, ms=None) if has_ngrams and budget.outside_share < 1 else budget
            uses = (self.priced.use(self._smallest(budget), each, budget) for each in self.priced.fleet.precisions)
            if min(uses) > 1 / _WORTH_TIMING:
                self.smallest_within(budget)

    def has_room(self, budget: Budget) -> bool:
        """Say whether any architecture measures within the budget."""
        try:
            self.require_possible([budget])
        except BudgetError:
            return False
        return True

    def _smallest(self, budget: Budget) -> Architecture:
        return replace(self.priced.space.smallest, length=budget.lengths[-1])

    def smallest_within(self, budget: Budget) -> Candidate:
        """Give the space's smallest architecture, or raise an error that says how far off the budget is."""
        timed = [self.measure(self._smallest(budget), precision) for precision in self.priced.fleet.precisions]
        for candidate, promises in timed:
            if budget.admits(budget.tightest(promises), candidate.size_bytes):
                return candidate
        small_enough = [each for each in timed if budget.admits(0, each[0].size_bytes)]
        if not small_enough:
            size = format_bytes(min(candidate.size_bytes for candidate, _ in timed))
            raise BudgetError(
                f"Nothing is that small: the smallest possible is {size}. Raise --max-size, or give --vocab-size."
            )
        fastest, promises = min(small_enough, key=lambda each: budget.tightest(each[1]))
        device = max(range(len(promises)), key=lambda index: promises[index] / (budget.ms_for(index) or 1))
        target, ms = self.priced.fleet.targets[device], fastest.each_measured_ms[device]
        ms = ms or target.profile.predict(self.priced.spec, fastest.arch, fastest.precision)
        request, promised_ms, what = budget.request, promises[device], "serve with a lower --seq-len or --batch"
        if request:
            ms, promised_ms, what = request.ms(ms), request.ms(promised_ms, budget.margin), "lower --max-length"
        raise BudgetError(
            f"Nothing meets {budget.name} on {target.name}: the fastest possible is {format_ms(ms)} "
            f"({request or target.serving}), or {format_ms(promised_ms)} with room for noise. "
            f"Raise the budget, or {what}."
        )


def pareto_front(candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
    """The scored candidates that no faster one matches, fastest first."""
    front: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda each: each.predicted_ms):
        if candidate.score is not None and all(candidate.score > (faster.score or 0) for faster in front):
            front.append(candidate)
    return tuple(front)
