"""How an export and its teacher differ on the test rows: in score, by class, by mistake, and row by row."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tinysearch.exporting.intervals import Estimate
from tinysearch.runtime.predictions import Embedding, Labels, Prediction, Score, Spans
from tinysearch.tasks import AnyPrediction, Detector, Examples, Outputs, Targets, Task, class_index
from tinysearch.tasks.confidence import Band, confidence_bands
from tinysearch.tasks.task import Finding

_MOST_ROWS, _MOST_CHARACTERS, _MOST_CONFUSIONS = 25, 400, 10

# What is there to find, and what a model finds.
_Findings: TypeAlias = tuple[set[Finding], set[Finding]]
_Mistake: TypeAlias = tuple[str | None, str | None]


@dataclass(frozen=True)
class ClassScore:
    name: str
    count: int
    f1: float
    teacher_f1: float


@dataclass(frozen=True)
class Confusion:
    """A miss has no `got`, and a false find no `wanted`. If the two are the same, a span's edges were wrong."""

    wanted: str | None
    got: str | None
    count: int
    teacher_count: int


@dataclass(frozen=True)
class Disagreement:
    texts: tuple[str, ...]
    label: str | None
    ours: str
    teachers: str


@dataclass(frozen=True)
class Evidence:
    """The `disagreements` are the strongest of `differing` rows. That is None for numbers, which always differ.

    The `confusions` are the commonest of `mistakes` in all. `lead` is the 95% interval of the export's score less the
    teacher's. Records of earlier releases have only the first three fields.
    """

    classes: tuple[ClassScore, ...]
    disagreements: tuple[Disagreement, ...]
    differing: int | None
    lead: tuple[float, float] | None = None
    teacher_interval: tuple[float, float] | None = None
    confusions: tuple[Confusion, ...] = ()
    mistakes: int | None = None
    calibration: tuple[Band, ...] = ()


def gather_evidence(
    test: Examples, targets: Targets, ours: tuple[Task, Outputs], teachers: tuple[Task, Outputs], teacher: Estimate
) -> Evidence:
    findings = [task.findings(outputs, targets) for task, outputs in (ours, teachers)]
    f1, teacher_f1 = map(_f1_by_class, findings)
    counts = Counter(finding[0] for finding in findings[0][0])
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
        label = test.labels[row] if test.labels else None
        if label and isinstance(first, Spans):
            label = _entities(test.texts[row][0], [each for each in findings[0][0] if each[-1] == row])
        return Disagreement(
            tuple(map(_short, test.texts[row])), label and _short(label), _short(said[0]), _short(said[1])
        )

    differing = None if isinstance(pairs[0][0], Score | Embedding) else len(rows)
    mistakes, teacher_mistakes = (Counter(_mistakes(ours[0], test, each)) for each in findings)
    commonest = sorted(mistakes, key=lambda each: (-mistakes[each], str(each)))[:_MOST_CONFUSIONS]
    return Evidence(
        classes,
        tuple(map(shown, rows[:_MOST_ROWS])),
        differing,
        teacher.lead,
        teacher.interval,
        tuple(Confusion(*each, mistakes[each], teacher_mistakes[each]) for each in commonest),
        mistakes.total(),
        _calibration(ours[0], test, findings[0], [first for first, _ in pairs]),
    )


def _mistakes(task: Task, test: Examples, findings: _Findings) -> Iterator[_Mistake]:
    """What was wanted and what was given. A miss and a false find are one mistake if each overlaps only the other."""
    wanted, got = findings
    by_row: dict[int, tuple[list[Finding], list[Finding]]] = defaultdict(lambda: ([], []))
    for each in wanted ^ got:
        by_row[int(each[-1])][each in got].append(each)
    for row, (missed, added) in by_row.items():
        if task.one_class_per_row and test.labels and not missed:
            # The row's class is one that the model lacks.
            missed = [(_short(test.labels[row]), row)]
        near = [(first, second) for first in missed for second in added if _overlap(first, second)]
        partners = Counter(each for pair in near for each in pair)
        swaps = {first: second for first, second in near if partners[first] == partners[second] == 1}
        yield from ((each[0], swaps[each][0] if each in swaps else None) for each in missed)
        yield from ((None, each[0]) for each in {*added} - {*swaps.values()})


def _overlap(first: Finding, second: Finding) -> bool:
    """Of two in one row. One without a first and last word is of the whole row."""
    ours, theirs = first[1:][:-1], second[1:][:-1]
    return not ours or (ours[0] <= theirs[-1] and theirs[0] <= ours[-1])


def _calibration(task: Task, test: Examples, findings: _Findings, said: Sequence[AnyPrediction]) -> tuple[Band, ...]:
    """Of each class that it gives to a row. With no labels, nothing is known to be right."""
    wanted, got = findings
    if not (isinstance(task, Detector) and task.spec.labelled and got):
        return ()
    answers = sorted(got)
    names, rows = [each[0] for each in answers], [int(each[-1]) for each in answers]
    is_right = np.array([each in wanted for each in answers], np.float32)
    if test.chances and task.one_class_per_row:
        # As in the calibration error, the file's probability stands for how often an answer is right.
        is_right = np.exp(task.stated_logits(test.chances))[rows, class_index(task.spec.classes, names)]
    confidences = [_probability(said[row], name) for name, row in zip(names, rows, strict=True)]
    return confidence_bands(np.array(confidences), is_right)


def _probability(said: AnyPrediction, name: str) -> float:
    assert isinstance(said, Prediction | Labels)
    return said.scores[name] if isinstance(said, Labels) else said.score


def _entities(text: str, wanted: list[Finding]) -> str:
    """As a tagger's answer is written, since a list of tags cannot be read against that."""
    words, in_order = text.split(), sorted(((each[0], each[1:]) for each in wanted), key=lambda each: each[1])
    return "; ".join(f"{name}: {' '.join(words[first : last + 1])}" for name, (first, last, _) in in_order)


def _f1_by_class(findings: _Findings) -> dict[str, float]:
    wanted, got = findings
    both, each = (Counter(finding[0] for finding in side) for side in (wanted & got, [*wanted, *got]))
    return {name: 2 * both[name] / total for name, total in each.items()}


def _short(text: str) -> str:
    return text[:_MOST_CHARACTERS] + "..." * bool(text[_MOST_CHARACTERS:])
