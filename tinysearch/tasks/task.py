"""What the rest of tinysearch needs to know about a task."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tinysearch.results import Prediction


class Task(Protocol):
    """A task's targets, metric and decoding. Its loss is named here and lives in `training`."""

    name: str
    loss: str
    metric: str

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64]:
        """What the loss and the metric compare outputs with."""

    def score(self, outputs: NDArray[np.float32], targets: NDArray[np.int64]) -> float:
        """The metric. Higher is better."""

    def decode(self, outputs: NDArray[np.float32], classes: Sequence[str]) -> list[Prediction]:
        """Outputs as answers for people."""
