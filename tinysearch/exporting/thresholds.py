"""--max-fpr and --min-recall: a temperature and thresholds, fitted to the very file that ships."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from tinysearch.errors import InputError
from tinysearch.problem.records import Rows
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.progress import say
from tinysearch.tasks import TASKS, Detector, Outputs, Task, Texts
from tinysearch.tasks.classification import negative_class


@dataclass(frozen=True)
class ThresholdConfig:
    max_fpr: float | None
    min_recall: float | None
    negative: str | None

    @property
    def limits(self) -> dict[str, float | None]:
        return {"max_fpr": self.max_fpr, "min_recall": self.min_recall}


def wanted_detector(task: Task, rows: Rows, config: ThresholdConfig) -> Detector | None:
    """The task, if it is to get a cutoff and can."""
    if config.max_fpr is None and config.min_recall is None:
        return None
    if not isinstance(task, Detector):
        detectors = " and ".join(name for name, kind in TASKS.items() if issubclass(kind, Detector))
        raise InputError(f"--max-fpr and --min-recall are for {detectors}, not {task.name}.")
    if config.negative is not None:
        negative = negative_class(task.spec.classes, Counter(), config.negative)
        if negative != task.spec.negative and task.spec.windows:
            raise InputError("The model learnt its windows with another --negative. Give this one to `train`.")
        task = replace(task, spec=replace(task.spec, negative=negative))
    if (valid := rows.whole().valid).labels:
        task.require_evidence(task.targets(valid.texts, valid.labels or ()), **config.limits)
    return task


def with_cutoffs(
    answers: TeacherOutputs, outputs_of: Callable[[Texts], Outputs], config: ThresholdConfig
) -> tuple[Task, Task]:
    """The task on test rows, as the file reads it and as the teacher does. Each gets a cutoff of its own."""
    task, valid = wanted_detector(answers.task("test"), answers.rows, config), answers.rows.whole().valid
    if task is None:
        return answers.task("test"), answers.task("test")
    if valid.labels:
        texts, targets = valid.texts, task.targets(valid.texts, valid.labels)
        teachers = task.fitted(answers.held_out("valid"), answers.targets("valid"), **config.limits)
    else:
        texts, targets, teachers = answers.rows.valid.texts, answers.targets("valid"), task
        task.require_evidence(targets, **config.limits)
    outputs = outputs_of(texts)
    ours = task.fitted(outputs, targets, **config.limits)
    rates = ", ".join(f"{name.replace('_', ' ')} {rate:.2%}" for name, rate in ours.rates(outputs, targets).items())
    say(f"Set a threshold for {task.sought} on {len(texts):,} validation rows: {rates}.")
    return ours, teachers
