"""How far scores on a sample of rows can be trusted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinysearch.tasks import Floats, Indices, Outputs, Targets, Task
from tinysearch.tasks.tallies import Tally

_DRAWS = 1000
# A metric with no tally is computed afresh for each draw. Drawing fewer rows than there are only widens its interval.
_SLOW_DRAWS, _MOST_SLOW_ROWS = 200, 10_000


class Estimate(NamedTuple):
    """A score with its 95% interval, and that of the first model's lead over it."""

    score: float
    interval: tuple[float, float]
    lead: tuple[float, float]


def estimate(models: Sequence[tuple[Task, Outputs, Targets]]) -> list[Estimate]:
    """Give a share of rows its exact binomial interval, and any other score or lead a paired bootstrap's."""
    from scipy import stats

    tallies = [task.tally(*rest) for task, *rest in models]
    scores = [each.score if each else task.score(*rest) for each, (task, *rest) in zip(tallies, models, strict=True)]
    count = max(tallies[0].row_count if tallies[0] else len(models[0][1]), 1)

    def scores_and_leads(rows: Indices) -> Floats:
        times, few = np.bincount(rows, minlength=count), rows[:_MOST_SLOW_ROWS]
        drawn = [
            tally.score_of_draw(times) if tally else task.score(outputs[few], targets[few])
            for tally, (task, outputs, targets) in zip(tallies, models, strict=True)
        ]
        return np.array([*drawn, *(drawn[0] - each for each in drawn)])

    # scipy refuses a single row, so that is given twice.
    rows, draws = np.arange(max(count, 2)) % count, _DRAWS if tallies[0] else _SLOW_DRAWS
    found = stats.bootstrap((rows,), scores_and_leads, n_resamples=draws, batch=20, method="percentile", random_state=0)
    own, leads = np.transpose(found.confidence_interval).reshape(2, -1, 2).tolist()
    return [
        Estimate(
            score,
            _exact(round(score * count), count) if tally and tally.is_binomial else _around(score, ends, tally, count),
            _around(scores[0] - score, lead, tally, count, least=-1),
        )
        for score, tally, ends, lead in zip(scores, tallies, own, leads, strict=True)
    ]


def _exact(right: int, count: int) -> tuple[float, float]:
    from scipy import stats

    low, high = stats.binomtest(right, count).proportion_ci(method="exact")
    return float(low), float(high)


def _around(value: float, ends: list[float], tally: Tally | None, count: int, least: int = 0) -> tuple[float, float]:
    """Make a bootstrap's interval hold the value, and give it a width if every draw came out alike."""
    low, high = min(value, *ends), max(value, *ends)
    if high - low > 1e-9 or not (tally or math.isclose(value, 1)):
        return low, high
    # Rows without a mistake have none to resample. The binomial says how many other rows may yet score anything.
    counts = tally.rows_by_class.clip(1).tolist() if tally else [count]
    bounds = {each: _exact(0, each)[1] for each in set(counts)}
    others = float(np.mean([bounds[each] for each in counts]))
    return value - others * (value - least), value + others * (1 - value)
