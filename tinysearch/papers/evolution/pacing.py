"""How many steps each child of an evolution gets, so that all of them fit the time, and at what rate."""

from dataclasses import dataclass

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.loaded import LoadedSupernet

FEWEST_STEPS, USUAL_STEPS = 3, 40

_USED_SHARE = 0.9
_FULL_RATE_STEPS, _LEAST_RATE_SHARE = 300, 0.1


@dataclass
class Pacer:
    """Gives the `planned` steps, or fewer if children have proved slower than the plan. Stated steps `are_fixed`."""

    planned: int
    are_fixed: bool = False
    _children: int = 0
    _steps_done: int = 0
    _training_seconds: float = 0.0
    _other_seconds: float = 0.0

    def record(self, steps: int, seconds: float, other_seconds: float = 0.0) -> None:
        """One child's training, and apart from that its fitting and scoring."""
        self._children += 1
        self._steps_done += steps
        self._training_seconds += seconds
        self._other_seconds += other_seconds

    def steps_each(self, children: int, allowance: Allowance, factor: int = 1, or_up_to: int = 0) -> int:
        """For this many more children, each wanting `factor` times the plan, `or_up_to` so many if there is time."""
        wanted, left = factor * self.planned, allowance.seconds_left
        if self.are_fixed or left is None or not self._training_seconds:
            return wanted
        seconds = _USED_SHARE * left / children - self._other_seconds / self._children
        return min(max(wanted, or_up_to), max(FEWEST_STEPS, int(seconds * self._steps_done / self._training_seconds)))


def child_rate(loaded: LoadedSupernet, architecture: Architecture, steps: int) -> float:
    """A short training has no time to recover from the usual rate, which would spoil what a child inherits."""
    is_kept = loaded.config.learning_rate or loaded.supernet.student.from_random
    share = 1.0 if is_kept else min(max(steps / _FULL_RATE_STEPS, _LEAST_RATE_SHARE), 1.0)
    return share * further_rate(loaded, architecture)
