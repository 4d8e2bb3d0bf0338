"""From labelled rows and flags to a goal, and from a trained model's outputs to that goal's."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinysearch.config.settings import Settings
from tinysearch.dataset.examples import Examples, label_names
from tinysearch.errors import InputError, did_you_mean, first_few, flag
from tinysearch.problem.teachers import Trained
from tinysearch.progress import say
from tinysearch.stages.data import checked_metric
from tinysearch.tasks import TASKS, task_for
from tinysearch.tasks.arrays import Floats, Indices
from tinysearch.tasks.class_matching import is_for_other_labels, match_classes
from tinysearch.tasks.spec import Fit, TaskName, TaskSpec
from tinysearch.tasks.task import TokenTask, class_index, unknown_names

# Labels are skewed if their entropy is under this share of the most. For two classes, that is 76 to 24.
_SKEWED = 0.8
_EVIDENCE_ROWS = 128
_LEAST_CORRELATION = 0.25
# A regressor is rescaled only if that leaves less than this share of its squared error.
_WORTH_RESCALING = 0.8
_LEAST_LEAD = 0.25
_NOTHING_FOUND = "safe benign legit clean ham none no false 0 label_0 negative normal"
_DENIAL = re.compile(r"(?:not?|non|un)[-_ ]?(.+)", re.IGNORECASE)
_FLAGS_OF_TASKS = {
    "negative": ("classification",),
    "abstain": ("qa",),
    "query_prefix": ("embedding",),
    "passage_prefix": ("embedding",),
    "label_map": ("classification", "multilabel", "tagging"),
}


def choose_goal(task: TaskName, known: Examples, trained: Trained | None, settings: Settings) -> TaskSpec:
    """`known` are the rows with labels, if any have them. Otherwise the classes are the trained model's."""
    for name, tasks in _FLAGS_OF_TASKS.items():
        if getattr(settings, name) is not None and task not in tasks:
            raise InputError(f"{flag(name)} is for {' or '.join(tasks)}, not {task}. Leave it out, or give --task.")
    if settings.long_text == "max" and task == "embedding":
        raise InputError("Vectors have no max. Leave out --long-text, and split long texts or raise --max-length.")
    kind, labels = TASKS[task], known.labels or []
    counts = Counter(kind.names_in(labels))
    renamed = _tag_names(counts, trained, settings) if task == "tagging" else {}
    classes = label_names(renamed.get(name, name) for name in counts)
    if trained and not labels and task in ("classification", "multilabel", "tagging"):
        classes = trained.classes
    is_skewed = task in ("classification", "multilabel") and _evenness(counts) < _SKEWED
    goal = TaskSpec(
        task,
        checked_metric(settings.metric or ("macro_f1" if is_skewed else kind.metrics[0]), kind.metrics, task),
        classes,
        windows=settings.long_text == "max" or issubclass(kind, TokenTask),
        renamed=renamed,
    )
    match task:
        case "classification":
            return replace(goal, negative=negative_class(classes, counts, settings.negative))
        case "qa":
            return replace(goal, abstains="[]" in labels if settings.abstain is None else settings.abstain)
        case "ranking":
            return replace(goal, spread=max([1e-6, *map(float, labels)]) if labels else 1.0)
        case "regression":
            values = np.array(labels, float) if labels or not trained else _sample_outputs(trained, goal, known)
            return replace(goal, centre=float(values.mean()), spread=float(values.std()) or 1.0)
        case "embedding":
            stated = {"query": settings.query_prefix, "passage": settings.passage_prefix}
            prefixes = (trained.prefixes if trained else {}) | {k: v for k, v in stated.items() if v is not None}
            return replace(goal, prefixes={role: prefix for role, prefix in prefixes.items() if prefix})
    return goal


def fit_to_goal(trained: Trained, goal: TaskSpec, known: Examples, settings: Settings, *, outside: bool) -> Fit | None:
    """None if the model was trained for something else."""
    if not known.labels or goal.task in ("ranking", "qa", "embedding"):
        return Fit()
    if goal.task == "regression":
        return _rescale(_sample_outputs(trained, goal, known)[:, 0], np.array(known.labels[:_EVIDENCE_ROWS], float))
    if goal.task != "classification":
        names = [(settings.label_map or {}).get(name, name) for name in goal.classes]
        names = [f"LABEL_{name}" if f"LABEL_{name}" in trained.classes else name for name in names]
        fit = (
            None if unknown_names(trained.classes, names) else Fit(tuple(class_index(trained.classes, names).tolist()))
        )
        return fit if fit and (goal.task == "tagging" or _finds_the_labels(trained, fit, goal, known)) else None
    if not (outside or settings.label_map) and is_for_other_labels(goal.classes, trained.classes):
        return None

    def evidence() -> tuple[Indices, Floats]:
        sample = known.take(range(min(len(known), max(_EVIDENCE_ROWS, 4 * len(goal.classes)))))
        # Until the classes are matched, nothing says which window of a long text decides.
        teacher = trained.teacher(task_for(replace(goal, windows=False)), Fit())
        return class_index(goal.classes, sample.labels or ()), teacher.answer(sample.texts)

    return Fit(tuple(match_classes(goal.classes, trained.classes, settings.label_map, evidence)))


def with_every_class(trained: Trained, goal: TaskSpec, fit: Fit, settings: Settings) -> tuple[TaskSpec, Fit]:
    """For labels that are only in held-out rows. They may rename the teacher's classes, but not shape the model."""
    if fit.kept is None:
        return goal, fit
    rest = [index for index in range(len(trained.classes)) if index not in fit.kept]
    classes = (*goal.classes, *(trained.classes[index] for index in rest))
    negative = negative_class(classes, Counter([classes[goal.negative]]), settings.negative)
    return replace(goal, classes=classes, negative=negative), Fit((*fit.kept, *rest))


def _finds_the_labels(trained: Trained, fit: Fit, goal: TaskSpec, known: Examples) -> bool:
    """Names such as LABEL_0 match anything, so the model must also do better than on other rows' labels."""
    task, sample = task_for(replace(goal, metric="micro_f1")), known.take(range(min(len(known), _EVIDENCE_ROWS)))
    outputs, targets = trained.teacher(task, fit).answer(sample.texts), task.targets(sample.texts, sample.labels or ())
    chance = task.score(outputs, np.random.default_rng(0).permutation(targets))
    return task.score(outputs, targets) - chance >= _LEAST_LEAD * (1 - chance)


def _sample_outputs(trained: Trained, goal: TaskSpec, rows: Examples) -> Floats:
    return trained.teacher(task_for(goal), Fit()).answer(rows.texts[:_EVIDENCE_ROWS])


def _rescale(outputs: Floats, labels: Floats) -> Fit | None:
    if not (outputs.std() and labels.std() and np.corrcoef(outputs, labels)[0, 1] >= _LEAST_CORRELATION):
        return None
    gain, shift = np.polyfit(outputs.astype(float), labels, 1).tolist()
    if np.square(gain * outputs + shift - labels).mean() > _WORTH_RESCALING * np.square(outputs - labels).mean():
        return Fit()
    say(f"The teacher's scores are brought to the labels' scale: times {gain:.3g}, plus {shift:.3g}.")
    return Fit(gain=gain, shift=shift)


def _tag_names(tags: Counter[str], trained: Trained | None, settings: Settings) -> dict[str, str]:
    """Numbered tags do not say where an entity begins, or which of them means none."""
    if not tags or not all(map(str.isdecimal, tags)):
        return {}
    if unnamed := sorted(tags.keys() - (settings.label_map or {}).keys(), key=int):
        names = trained.classes if trained else ("O", "B-PER", "I-PER")
        example = ",".join(f"{number}={name}" for number, name in enumerate(names))
        raise InputError(f"The tags {first_few(unnamed)} are only numbers. Name them, as in --label-map {example}.")
    return settings.label_map or {}


def _evenness(counts: Counter[str]) -> float:
    shares = np.array(list(counts.values())) / max(counts.total(), 1)
    return float(-(shares * np.log(shares)).sum() / math.log(len(shares))) if len(shares) > 1 else 1.0


def negative_class(classes: Sequence[str], counts: Counter[str], stated: str | None) -> int:
    """As stated, by its name, as the denial of another class, or else the commonest."""
    if stated is not None and unknown_names(classes, [stated]):
        raise InputError(
            f"--negative: {stated!r} is not a class ({first_few(classes)}).{did_you_mean(stated, classes)}"
        )
    denials = [
        name for name in classes if (found := _DENIAL.fullmatch(name)) and not unknown_names(classes, [found[1]])
    ]
    named = class_index(classes, [stated, *_NOTHING_FOUND.split(), *denials, "other"])
    return int(next(iter(named[named >= 0]), max(range(len(classes)), key=lambda index: counts[classes[index]])))
