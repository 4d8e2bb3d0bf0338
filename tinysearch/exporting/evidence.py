"""How an export and its teacher differ on the test rows: by class, and row by row."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tinysearch.tasks import Examples, Outputs, Targets, Task
from tinysearch.tasks.predictions import Embedding, Score

_MOST_ROWS, _MOST_CHARACTERS = 25, 400


@dataclass(frozen=True)
class ClassScore:
    name: str
    count: int
    f1: float
    teacher_f1: float


@dataclass(frozen=True)
class Disagreement:
    texts: tuple[str, ...]
    label: str | None
    ours: str
    teachers: str


@dataclass(frozen=True)
class Evidence:
    """The `disagreements` are the strongest of `differing` rows. That is None for numbers, which always differ."""

    classes: tuple[ClassScore, ...]
    disagreements: tuple[Disagreement, ...]
    differing: int | None


def gather_evidence(
    test: Examples, targets: Targets, ours: tuple[Task, Outputs], teachers: tuple[Task, Outputs]
) -> Evidence:
    f1, teacher_f1 = (_f1_by_class(task, outputs, targets) for task, outputs in (ours, teachers))
    counts = Counter(finding[0] for finding in ours[0].findings(ours[1], targets)[0])
    classes = tuple(ClassScore(name, count, f1[name], teacher_f1[name]) for name, count in sorted(counts.items()))
    pairs = list(zip(*(task.decode(test.texts, outputs) for task, outputs in (ours, teachers)), strict=True))
    gaps = [first.gap(second) for first, second in pairs]
    rows = sorted(np.flatnonzero(gaps).tolist(), key=lambda row: -gaps[row])

    def shown(row: int) -> Disagreement:
        first, second = pairs[row]
        said = (
            (f"cosine {1 - gaps[row]:.3f}", "")
            if isinstance(first, Embedding)
            else (first.answer_text(), second.answer_text())
        )
        label = _short(test.labels[row]) if test.labels else None
        return Disagreement(tuple(map(_short, test.texts[row])), label, _short(said[0]), _short(said[1]))

    differing = None if isinstance(pairs[0][0], Score | Embedding) else len(rows)
    return Evidence(classes, tuple(map(shown, rows[:_MOST_ROWS])), differing)


def _f1_by_class(task: Task, outputs: Outputs, targets: Targets) -> dict[str, float]:
    wanted, got = task.findings(outputs, targets)
    both, each = (Counter(finding[0] for finding in side) for side in (wanted & got, [*wanted, *got]))
    return {name: 2 * both[name] / total for name, total in each.items()}


def _short(text: str) -> str:
    return text[:_MOST_CHARACTERS] + "..." * bool(text[_MOST_CHARACTERS:])
