"""How fast this machine's cores are at the moment, and how many of them it pays to use."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

_TRIAL_SECONDS = 0.06
# Fewer threads must win by this much, twice, or a moment's noise would halve the speed of a whole step.
_CLEAR_GAIN = 1.1


@dataclass
class Pace:
    """torch's threads wait for each other at every operation, so one that shares its core holds all the others up."""

    most_threads: int
    first_speed: float = 0.0
    last_speed: float = 0.0

    @classmethod
    @contextmanager
    def kept(cls) -> Iterator["Pace"]:
        """Measure the pace now, and afterwards give torch back the threads that it had."""
        pace = cls(torch.get_num_threads())
        try:
            pace.first_speed = pace.last_speed = pace._fit_threads()
            yield pace
        finally:
            torch.set_num_threads(pace.most_threads)

    def slowness(self) -> float:
        """Fit the threads to the machine's load, and say how much slower it is than at first.

        That sizes all the steps to come, so it counts only if it was seen the last time too.
        """
        earlier, self.last_speed = self.last_speed, self._fit_threads()
        return max(self.first_speed / max(earlier, self.last_speed), 1.0)

    def _fit_threads(self) -> float:
        best, speed = self.most_threads, _speed(self.most_threads)
        for threads in sorted({self.most_threads - 1, self.most_threads // 2} - {0}, reverse=True):
            fewer = _speed(threads)
            if fewer > _CLEAR_GAIN * speed and fewer > _CLEAR_GAIN * (speed := max(speed, _speed(best))):
                best, speed = threads, fewer
        torch.set_num_threads(best)
        return speed


def _speed(threads: int) -> float:
    """Count small products in a second, which like a training step's operations take well under a time slice."""
    torch.set_num_threads(threads)
    matrix, count, started = torch.ones(256, 256), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _TRIAL_SECONDS:
        (matrix @ matrix).tanh_()
        count += 1
    return count / elapsed
