"""How far scores on a sample of rows can be trusted."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tinysearch.tasks import Indices, Outputs, Targets, Task, Texts

_DRAWS, _MOST_ROWS, _MOST_SLOW_ROWS = 200, 2000, 100

# The score of a draw of rows, or of groups.
_Scorer: TypeAlias = Callable[[Indices], float]


class Estimate(NamedTuple):
    """A score with its 95% interval, and that of the first model's lead over it."""

    score: float
    interval: tuple[float, float]
    lead: tuple[float, float]


def estimate(models: Sequence[tuple[Task, Outputs, Targets]], texts: Texts = ()) -> list[Estimate]:
    """A paired bootstrap over rows. With many rows it draws fewer, and narrows the intervals to match.

    A task that is scored by group needs the rows' `texts`, and has whole groups drawn.
    """
    scores = np.array([task.score(*rest) for task, *rest in models])
    if models[0][0].scored_by_group:
        groups = _groups(texts, models[0][2])
        count, scorers = len(groups), [_mean_over(groups, *model) for model in models]
    else:
        count, scorers = len(models[0][1]), [_by_row(*each, score) for each, score in zip(models, scores, strict=True)]
    drawn, rng = min(count, _MOST_ROWS), np.random.default_rng(0)
    draws = np.array([[scorer(rows) for scorer in scorers] for rows in rng.integers(count, size=(_DRAWS, drawn))])
    draws = scores + (draws - draws.mean(0)) * np.sqrt(drawn / count)
    own, leads = (np.quantile(each, (0.025, 0.975), axis=0).T.tolist() for each in (draws, draws[:, :1] - draws))
    # Rows without a mistake have none to resample, though the next rows may.
    return [
        Estimate(score, (max(1 - 3 / count, 0.0) if score == 1 else low, min(high, 1.0)), (lead[0], lead[1]))
        for score, (low, high), lead in zip(scores.tolist(), own, leads, strict=True)
    ]


def _groups(texts: Texts, targets: Targets) -> list[list[int]]:
    """The rows that share a first text. Those with one target throughout have no order to get right, nor a score."""
    rows = defaultdict(list)
    for row, (each, _) in enumerate(zip(texts, targets, strict=True)):
        rows[each[0]].append(row)
    return [group for group in rows.values() if (targets[group] != targets[group[0]]).any()] or list(rows.values())


def _mean_over(groups: list[list[int]], task: Task, outputs: Outputs, targets: Targets) -> _Scorer:
    """Each is scored alone, since one that was drawn twice would be read as a single larger group."""
    scores = np.array([task.score(outputs[group], targets[group]) for group in groups])
    return lambda drawn: float(scores[drawn].mean())


def _by_row(task: Task, outputs: Outputs, targets: Targets, score: float) -> _Scorer:
    """Reading spans afresh for every draw would take minutes, so a shortcut is taken if it gives the task's score."""
    if not task.suits_linear_models:
        for shortcut in _shortcuts(task, outputs, targets):
            if math.isclose(shortcut(np.arange(len(outputs))), score, abs_tol=1e-6):
                return shortcut
        if len(outputs) > _MOST_SLOW_ROWS:
            return _from_fewer(task, outputs, targets, score)
    return lambda rows: task.score(outputs[rows], targets[rows])


def _from_fewer(task: Task, outputs: Outputs, targets: Targets, score: float) -> _Scorer:
    """It scores the start of a draw, which strays further than the whole would, and takes that back."""

    def scorer(rows: Indices) -> float:
        few = rows[:_MOST_SLOW_ROWS]
        return score + (task.score(outputs[few], targets[few]) - score) * math.sqrt(len(few) / len(rows))

    return scorer


def _shortcuts(task: Task, outputs: Outputs, targets: Targets) -> Iterator[_Scorer]:
    """The usual metrics, from what is counted once for each row."""
    wanted, got = task.findings(outputs, targets)
    if names := {name: at for at, name in enumerate(sorted({each[0] for each in wanted | got}))}:
        hits, totals = np.zeros((2, len(outputs), len(names)), np.float32)
        for each in (*wanted, *got):
            place = int(each[-1]), names[each[0]]
            totals[place] += 1
            hits[place] += each in wanted and each in got
        yield _mean_f1(hits.sum(1, keepdims=True), totals.sum(1, keepdims=True))
        yield _mean_f1(hits, totals)
    yield _mean_over([[row] for row in range(len(outputs))], task, outputs, targets)


def _mean_f1(hits: Outputs, totals: Outputs) -> _Scorer:
    """Over those columns in which anything is there or is found."""

    def score(rows: Indices) -> float:
        found, every = hits[rows].sum(0), totals[rows].sum(0)
        return float(np.mean(found[every > 0] / every[every > 0])) if every.any() else 1.0

    return score
