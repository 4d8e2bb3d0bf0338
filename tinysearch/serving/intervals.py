"""How far scores on a sample of rows can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinysearch.tasks import Outputs, Targets, Task

_DRAWS, _MOST_ROWS = 200, 2000


class Estimate(NamedTuple):
    """A score with its 95% interval, and that of the first model's lead over it."""

    score: float
    interval: tuple[float, float]
    lead: tuple[float, float]


def estimate(models: Sequence[tuple[Task, Outputs, Targets]]) -> list[Estimate]:
    """A paired bootstrap over rows. With many rows it draws fewer, and narrows the intervals to match."""
    count, rng = len(models[0][1]), np.random.default_rng(0)
    scores, drawn = np.array([task.score(*rest) for task, *rest in models]), min(count, _MOST_ROWS)
    draws = np.array(
        [
            [task.score(outputs[rows], targets[rows]) for task, outputs, targets in models]
            for rows in rng.integers(count, size=(_DRAWS, drawn))
        ]
    )
    draws = scores + (draws - draws.mean(0)) * np.sqrt(drawn / count)
    own, leads = (np.quantile(each, (0.025, 0.975), axis=0).T.tolist() for each in (draws, draws[:, :1] - draws))
    # Rows without a mistake have none to resample, though the next rows may.
    return [
        Estimate(score, (max(1 - 3 / count, 0.0) if score == 1 else low, min(high, 1.0)), (lead[0], lead[1]))
        for score, (low, high), lead in zip(scores.tolist(), own, leads, strict=True)
    ]
