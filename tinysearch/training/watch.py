"""Validation at even intervals while a model trains, and a copy of its weights at the best one."""

from collections.abc import Callable

from torch import Tensor

from tinysearch.config.clock import SIDE_SHARE, Allowance
from tinysearch.training.history import Check

_MOST_CHECKS = 8


class Watch:
    def __init__(self, check: Callable[[int], Check], weights: dict[str, Tensor]) -> None:
        self._check, self._weights = check, weights
        self.best = {name: weight.clone() for name, weight in weights.items()}
        self.checks: list[Check] = []
        self.count = 0

    def plan(self, allowance: Allowance, seconds_each: float) -> None:
        # With no deadline the count must not depend on the clock, or the run would not repeat.
        left = allowance.seconds_left
        affordable = _MOST_CHECKS if left is None else int(left * SIDE_SHARE / seconds_each)
        self.count = max(1, min(affordable, _MOST_CHECKS, (allowance.steps or 10**6) // 25))

    def check_if_due(self, step: int, used: float) -> None:
        if self.count and used * self.count >= len(self.checks):
            self.check(step)

    def check(self, step: int) -> None:
        if self.checks and self.checks[-1].step == step:
            return
        check = self._check(step)
        if all(check.merit > earlier.merit for earlier in self.checks):
            for name, weight in self._weights.items():
                self.best[name].copy_(weight)
        self.checks.append(check)

    def restore_best(self) -> None:
        for name, weight in self._weights.items():
            weight.copy_(self.best[name])
