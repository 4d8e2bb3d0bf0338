"""How many steps each child of an evolution gets, so that all of them fit the time."""

from dataclasses import dataclass

from tinysearch.config.clock import Allowance

FEWEST_STEPS = 3

_USED_SHARE = 0.9


@dataclass
class Pacer:
    """Gives the `planned` steps, or fewer if children have proved slower than the plan. Stated steps `are_fixed`."""

    planned: int
    are_fixed: bool = False
    _steps_done: int = 0
    _seconds: float = 0.0

    def record(self, steps: int, seconds: float) -> None:
        self._steps_done += steps
        self._seconds += seconds

    def steps_each(self, children: int, allowance: Allowance, factor: int = 1) -> int:
        """For this many more children, each wanting `factor` times the plan."""
        wanted, left = factor * self.planned, allowance.seconds_left
        if self.are_fixed or left is None or not self._seconds:
            return wanted
        affordable = int(_USED_SHARE * left / children * self._steps_done / self._seconds)
        return min(wanted, max(FEWEST_STEPS, affordable))
