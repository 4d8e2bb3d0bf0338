"""What validation showed while a model trained."""

from dataclasses import dataclass
from typing import NamedTuple

_LOSS_IN_MERIT = 0.1
# It stands in for a loss that is missing or not finite, which would neither sort nor survive JSON.
WORST_LOSS = 1e9


class Assessment(NamedTuple):
    score: float
    loss: float

    @property
    def merit(self) -> float:
        """For choosing between checkpoints: the score, steadied by the loss, which is less noisy."""
        return self.score - _LOSS_IN_MERIT * self.loss


@dataclass(frozen=True)
class Check:
    """The watched subnets' mean validation score and loss at one step."""

    step: int
    score: float
    loss: float

    @property
    def merit(self) -> float:
        return Assessment(self.score, self.loss).merit


@dataclass(frozen=True)
class History:
    """Training stops early when its loss is not finite."""

    checks: tuple[Check, ...]
    steps: int
    stayed_finite: bool = True

    @property
    def best(self) -> Check:
        return max(self.checks, key=lambda check: check.merit)
