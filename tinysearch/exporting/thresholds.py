"""--max-fpr and --min-recall: a temperature and thresholds, fitted to the very file that ships."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from tinysearch.config.settings import Settings
from tinysearch.errors import InputError
from tinysearch.problem.definition import negative_class
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.progress import say
from tinysearch.supernet.records import Rows
from tinysearch.tasks import Task, Texts
from tinysearch.tasks.arrays import Outputs
from tinysearch.tasks.thresholds import Detector


def wanted_detector(task: Task, rows: Rows, settings: Settings) -> Detector | None:
    """The task, if it is to get a cutoff and can."""
    if settings.max_fpr is None and settings.min_recall is None:
        return None
    if not isinstance(task, Detector):
        raise InputError(f"--max-fpr and --min-recall are for classification and multilabel, not {task.goal.task}.")
    if settings.negative is not None:
        negative = negative_class(task.goal.classes, Counter(), settings.negative)
        if negative != task.goal.negative and task.goal.windows:
            raise InputError("The model learnt its windows with another --negative. Give this one to `train`.")
        task = replace(task, goal=replace(task.goal, negative=negative))
    if rows.valid.labels:
        task.require_evidence(task.targets(*_all_validation(rows)), **_limits(settings))
    return task


def with_cutoffs(
    answers: TeacherOutputs, outputs_of: Callable[[Texts], Outputs], settings: Settings
) -> tuple[Task, Task]:
    """The task on test rows, as the file reads it and as the teacher does. Each gets a cutoff of its own."""
    task, valid = wanted_detector(answers.task("test"), answers.rows, settings), answers.rows.valid
    if task is None:
        return answers.task("test"), answers.task("test")
    if valid.labels:
        texts, labels = _all_validation(answers.rows)
        targets = task.targets(texts, labels)
        teachers = task.fitted(answers.outputs["valid"], answers.targets("valid"), **_limits(settings))
    else:
        texts, targets, teachers = valid.texts, answers.targets("valid"), task
        task.require_evidence(targets, **_limits(settings))
    outputs, goal = outputs_of(texts), task.goal
    ours = task.fitted(outputs, targets, **_limits(settings))
    rates = ", ".join(f"{name.replace('_', ' ')} {rate:.2%}" for name, rate in ours.rates(outputs, targets).items())
    found = "each label" if goal.task == "multilabel" else f"any class but {goal.classes[goal.negative]!r} (--negative)"
    say(f"Set a threshold for {found} on {len(texts):,} validation rows: {rates}.")
    return ours, teachers


def _all_validation(rows: Rows) -> tuple[Texts, list[str]]:
    return rows.valid.texts + rows.spare.texts, [*(rows.valid.labels or ()), *(rows.spare.labels or ())]


def _limits(settings: Settings) -> dict[str, float | None]:
    return {"max_fpr": settings.max_fpr, "min_recall": settings.min_recall}
