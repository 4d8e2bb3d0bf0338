"""--min-precision: the threshold below which an export hands a row over, and how many rows it then answers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinysearch.errors import BudgetError, InputError
from tinysearch.problem.records import Rows
from tinysearch.problem.teacher_outputs import FOLDS
from tinysearch.progress import say
from tinysearch.results import Coverage
from tinysearch.study.calibration import erring_alike
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import TASKS, Detector, Outputs, Targets, Task, Texts
from tinysearch.tasks.coverage import fewest_rows, least_sureness, vouched_precisions

_USUAL_PRECISIONS = (0.9, 0.95, 0.98, 0.99)
# A model's outputs for rows that it has not learnt, and their targets.
Unseen = tuple[Outputs, Targets]


def require_vouching_rows(task: Task, rows: Rows, precision: float, *, has_folds: bool) -> None:
    """Refuse a precision that this task cannot have, or that its rows could not vouch for even if all were right."""
    if not isinstance(task, Detector):
        detectors = " and ".join(name for name, kind in TASKS.items() if issubclass(kind, Detector))
        raise InputError(f"--min-precision is for {detectors}, not {task.name}. Leave it out.")
    count = len(rows.whole().valid if rows.valid.labels else rows.train if has_folds else rows.valid)
    if count < fewest_rows(precision):
        raise InputError(
            f"It takes {fewest_rows(precision):,} rows to vouch for --min-precision {100 * precision:g}%, and there "
            f"are {count:,} to validate on. Lower it, or give more rows as --data or --valid."
        )


def vouching_rows(loaded: TaskSupernet, outputs_of: Callable[[Texts], Outputs], precision: float) -> Unseen:
    """Give all the evidence that there is of how often a model is right."""
    answers, valid = loaded.answered("valid"), loaded.rows.whole().valid
    task, train = answers.labelled_task, answers.rows.train
    require_vouching_rows(task, answers.rows, precision, has_folds=FOLDS in answers.outputs)
    if valid.labels:
        return outputs_of(valid.texts), task.targets(valid.texts, valid.labels)
    outputs = outputs_of(answers.rows.valid.texts)
    if FOLDS not in answers.outputs:
        say("The validation rows have no labels, so the precision is agreement with the teacher.")
        return outputs, answers.targets("valid")
    say("The model has learnt every label, so the teacher's cross-validation sets its threshold. --valid is surer.")
    foreseen = erring_alike(answers.outputs[FOLDS], outputs, loaded.validation)
    return foreseen, task.targets(train.texts, train.labels or ())


def with_precision(task: Detector, rows: Unseen, precision: float) -> Detector:
    """Give the task that answers as many rows as it can at this precision."""
    judged = task.sureness(rows[0]), task.is_right(*rows)
    if (least := least_sureness(*judged, precision)) is None:
        best = np.floor(1000 * vouched_precisions(*judged)[1].max()) / 10
        raise BudgetError(
            f"No threshold vouches for --min-precision {100 * precision:g}% on {len(rows[0]):,} validation rows, so "
            f"nothing was exported. The most that they vouch for is {best:g}%. Ask for that, give more rows, or look "
            "for wrong labels with `tinysearch review`."
        )
    task = replace(task, spec=replace(task.spec, reject_below=least, min_precision=round(precision, 9)))
    say(
        f"For a precision of {100 * precision:g}%, the model answers only from a probability of {least:.3f}, which "
        f"{task.is_answered(rows[0]).mean():.1%} of {len(rows[0]):,} validation rows reach."
    )
    return task


def coverage_table(task: Detector, validation: Unseen, test: Unseen) -> tuple[Coverage, ...]:
    """Set a threshold on the validation rows for each usual precision and the task's own, and try it on test rows."""
    judged, table = (task.sureness(validation[0]), task.is_right(*validation)), []
    for precision in sorted({*_USUAL_PRECISIONS, *filter(None, [task.spec.min_precision])}):
        if (least := least_sureness(*judged, precision)) is None:
            table.append(Coverage(precision, None, 0.0, None))
            continue
        is_right = task.is_right(*test)[replace(task, spec=replace(task.spec, reject_below=least)).is_answered(test[0])]
        reached = float(is_right.mean()) if is_right.size else None
        table.append(Coverage(precision, least, len(is_right) / len(test[0]), reached))
    return tuple(table)
