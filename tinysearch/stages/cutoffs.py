"""--max-fpr and --min-recall: a temperature and thresholds, fitted to the very file that ships."""

from collections.abc import Callable

from tinysearch.arrays import Outputs
from tinysearch.errors import InputError
from tinysearch.progress import say
from tinysearch.settings import Settings
from tinysearch.stages.answers import Answers
from tinysearch.tasks import Task, Texts
from tinysearch.tasks.thresholds import Detector


def wanted_detector(task: Task, settings: Settings) -> Detector | None:
    if settings.max_fpr is None and settings.min_recall is None:
        return None
    if not isinstance(task, Detector):
        raise InputError(f"--max-fpr and --min-recall are for classification and multilabel, not {task.goal.task}.")
    return task


def with_cutoffs(answers: Answers, outputs_of: Callable[[Texts], Outputs], settings: Settings) -> tuple[Task, Task]:
    """The task on test rows, as the file reads it and as the teacher does. Each gets a cutoff of its own."""
    task = wanted_detector(answers.task("test"), settings)
    if task is None:
        return answers.task("test"), answers.task("test")
    valid, spare, limits = (
        answers.rows.valid,
        answers.rows.spare,
        {"max_fpr": settings.max_fpr, "min_recall": settings.min_recall},
    )
    texts, targets = valid.texts, answers.targets("valid")
    teachers = task.fitted(answers.outputs["valid"], targets, **limits) if valid.labels else task
    if valid.labels and spare.labels:
        texts = valid.texts + spare.texts
        targets = task.targets(texts, valid.labels + spare.labels)
    task.require_evidence(targets, **limits)
    outputs = outputs_of(texts)
    ours = task.fitted(outputs, targets, **limits)
    rates = ", ".join(f"{name.replace('_', ' ')} {rate:.2%}" for name, rate in ours.rates(outputs, targets).items())
    found = (
        f"any class but {task.goal.classes[task.goal.negative]!r} (--negative)"
        if task.goal.task == "classification"
        else "each label"
    )
    say(f"Set a threshold for {found} on {len(texts):,} validation rows: {rates}.")
    return ours, teachers
