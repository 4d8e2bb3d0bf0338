"""--max-fpr, --min-recall and --reject: thresholds, fitted to the very file that ships."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from tinysearch.errors import InputError, first_few
from tinysearch.problem.records import Rows
from tinysearch.problem.teacher_outputs import FOLDS, TeacherOutputs
from tinysearch.progress import say
from tinysearch.tasks import TASKS, Detector, Outputs, Task, Texts
from tinysearch.tasks.classification import Classification, has_plain_negative, negative_class


@dataclass(frozen=True)
class ThresholdConfig:
    max_fpr: float | None
    min_recall: float | None
    reject: float | None
    negative: str | None
    min_precision: float | None = None

    @property
    def limits(self) -> dict[str, float | None]:
        return {"max_fpr": self.max_fpr, "min_recall": self.min_recall}

    @property
    def is_given(self) -> bool:
        return {self.reject, self.min_precision, *self.limits.values()} != {None}


def wanted_detector(task: Task, rows: Rows, config: ThresholdConfig) -> Detector | None:
    """The task, if it is to get a cutoff and can."""
    if config.reject and not isinstance(task, Classification):
        raise InputError(f"--reject is for {Classification.name}, not {task.name}. Leave it out.")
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
    elif task.one_class_per_row and not has_plain_negative(task.spec.classes, Counter(rows.train.labels or ())):
        raise InputError(
            f"--max-fpr and --min-recall are about finding any class but a negative one, and none of these "
            f"{len(task.spec.classes)} stands out as that ({first_few(task.spec.classes)}). Name it with --negative, "
            "or to turn away text that fits no class, give --reject 5%."
        )
    if (valid := rows.whole().valid).labels:
        task.require_evidence(task.targets(valid.texts, valid.labels or ()), **config.limits)
    return task


def with_cutoffs(
    answers: TeacherOutputs, outputs_of: Callable[[Texts], Outputs], config: ThresholdConfig
) -> tuple[Task, Task]:
    """The task on test rows, as the file reads it and as the teacher does. Each gets a cutoff of its own."""
    task, valid = wanted_detector(answers.task("test"), answers.rows, config), answers.rows.whole().valid
    if config.reject:
        return _rejecting(answers, outputs_of, config.reject), answers.task("test")
    if task is None:
        plain = answers.task("test")
        has_threshold = isinstance(plain, Detector) and not plain.one_class_per_row
        outputs = outputs_of(answers.rows.valid.texts) if has_threshold else None
        return answers.tuned(plain, outputs), answers.tuned(plain)
    if not valid.labels and FOLDS in answers.outputs:
        # The file has learnt every labelled row. Its probabilities are calibrated to the teacher's, which stand in.
        targets = task.targets(answers.rows.train.texts, answers.rows.train.labels or ())
        task.require_evidence(targets, **config.limits)
        say(f"Set a threshold for {task.sought} by the teacher's cross-validation. For a surer one, give --valid.")
        return (task.fitted(answers.outputs[FOLDS], targets, **config.limits),) * 2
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


def _rejecting(answers: TeacherOutputs, outputs_of: Callable[[Texts], Outputs], share: float) -> Task:
    task, rows = answers.task("test"), answers.rows.whole()
    assert isinstance(task, Classification)
    # Altered rows are less sure of their class than real ones.
    by_folds = rows.valid_is_altered and FOLDS in answers.outputs
    outputs = answers.outputs[FOLDS] if by_folds else outputs_of(rows.valid.texts)
    if len(outputs) * share < 1:
        raise InputError(
            f"--reject: {share:.1%} of {len(outputs):,} validation rows is not one. Raise it, or give --valid."
        )
    task = task.rejecting(outputs, share)
    where = "rows of the teacher's cross-validation" if by_folds else "validation rows"
    say(
        f"A text gets no label below a probability of {task.spec.reject_below:.3f}. "
        f"That holds for {share:.1%} of {len(outputs):,} {where}."
    )
    return task
