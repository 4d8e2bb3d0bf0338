"""The tasks, by name."""

from tinysearch.errors import InputError
from tinysearch.runtime.arrays import NO_TARGET, Floats, Indices, Outputs, Targets, ragged
from tinysearch.runtime.predictions import AnyPrediction
from tinysearch.runtime.spec import Cutoff, TaskSpec
from tinysearch.tasks.classification import Classification
from tinysearch.tasks.embedding import Embedder
from tinysearch.tasks.examples import Examples, Texts, class_index, label_names, unknown_names
from tinysearch.tasks.multilabel import Multilabel
from tinysearch.tasks.qa import QuestionAnswering
from tinysearch.tasks.ranking import Ranking
from tinysearch.tasks.regression import Regression
from tinysearch.tasks.spec import Fit, TaskConfig
from tinysearch.tasks.tagging import Tagging
from tinysearch.tasks.task import Task, TokenTask
from tinysearch.tasks.thresholds import Detector

__all__ = [
    "NO_TARGET", "TASKS", "AnyPrediction", "Cutoff", "Detector", "Examples", "Fit", "Floats", "Indices", "Outputs",
    "Targets", "Task", "TaskConfig", "TaskSpec", "Texts", "TokenTask", "class_index", "label_names", "ragged",
    "task_for", "unknown_names",
]  # fmt: skip

# A file of no stated task is offered to the last of these first.
TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (Classification, Multilabel, Regression, Ranking, QuestionAnswering, Tagging, Embedder)
}


def task_for(spec: TaskSpec) -> Task:
    if spec.is_general:
        raise InputError("This is a general model, with no task yet. Give it as --model to `tinysearch run`.")
    if spec.task not in TASKS:
        raise InputError(f"The task {spec.task!r} is not one that this tinysearch knows. Upgrade it.")
    return TASKS[spec.task](spec)
