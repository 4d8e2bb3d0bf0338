"""The tasks, by name."""

from tinysearch.errors import InputError
from tinysearch.tasks.arrays import Floats, Indices, Outputs, Targets, ragged
from tinysearch.tasks.classification import Classification
from tinysearch.tasks.embedding import Embedder
from tinysearch.tasks.examples import Examples, Texts, label_names
from tinysearch.tasks.multilabel import Multilabel
from tinysearch.tasks.qa import QuestionAnswering
from tinysearch.tasks.ranking import Ranking
from tinysearch.tasks.regression import Regression
from tinysearch.tasks.spec import Fit, TaskConfig, TaskSpec
from tinysearch.tasks.tagging import Tagging
from tinysearch.tasks.task import Task

__all__ = [
    "TASKS", "Examples", "Fit", "Floats", "Indices", "Outputs", "Targets", "Task", "TaskConfig", "TaskSpec", "Texts",
    "label_names", "ragged", "task_for",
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
