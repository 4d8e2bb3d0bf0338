"""How much work a stage may do."""

import time
from dataclasses import dataclass, replace

# How often long work is saved. With the saving itself, a crash then costs under a minute.
CHECKPOINT_SECONDS = 45.0
# Within a step of the plan, the main work leaves time to conclude it, and checks and trials take only a small share.
MAIN_SHARE, SIDE_SHARE = 0.7, 0.08


@dataclass(frozen=True)
class Allowance:
    """Work stops at the `deadline` (on the monotonic clock) or after `steps`, whichever comes first.

    Training has `least_seconds` even if its preparations have used up the time.
    """

    deadline: float | None = None
    steps: int | None = None
    least_seconds: float = 0.0

    @classmethod
    def starting_now(cls, seconds: float | None, steps: int | None = None) -> "Allowance":
        return cls(None if seconds is None else time.monotonic() + seconds, steps)

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    @property
    def expired(self) -> bool:
        return self.seconds_left == 0

    def share(self, fraction: float) -> "Allowance":
        """This much of the steps, and of the time that is left."""
        left = self.seconds_left
        steps = None if self.steps is None else max(1, round(self.steps * fraction))
        share = Allowance.starting_now(None if left is None else left * fraction, steps)
        return replace(share, least_seconds=self.least_seconds * fraction)

    def share_of_time(self, fraction: float) -> "Allowance":
        return replace(self.share(fraction), steps=self.steps)

    def reserving(self, seconds: float) -> "Allowance":
        """End early enough to leave this long for what follows."""
        return self if self.deadline is None else replace(self, deadline=self.deadline - seconds)

    def with_least(self) -> "Allowance":
        """Move the deadline, if need be, to leave `least_seconds` from now."""
        return self.reserving(min((self.deadline or 0) - time.monotonic() - self.least_seconds, 0))

    def at_most(self, steps: int) -> "Allowance":
        return replace(self, steps=min(steps, self.steps or steps))

    def or_else(self, *, usual_steps: int, most_steps: int) -> "Allowance":
        """Steps as given. Otherwise up to `most_steps` in the time given, and `usual_steps` with no limit."""
        return self if self.steps else self.at_most(usual_steps if self.deadline is None else most_steps)

    def fraction_used(self, started: float, steps_done: int) -> float:
        """From 0 to 1, for work that began at `started`."""
        used = steps_done / self.steps if self.steps else 0.0
        if self.deadline is not None:
            span = self.deadline - started
            used = max(used, (time.monotonic() - started) / span if span > 0 else 1.0)
        return min(used, 1.0)
