"""The tasks, by name."""

from tinysearch.tasks.classification import Classification
from tinysearch.tasks.embedding import Embedder
from tinysearch.tasks.multilabel import Multilabel
from tinysearch.tasks.qa import QuestionAnswering
from tinysearch.tasks.ranking import Ranking
from tinysearch.tasks.regression import Regression
from tinysearch.tasks.spec import TaskSpec
from tinysearch.tasks.tagging import Tagging
from tinysearch.tasks.task import NO_TARGET, Task, Texts

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "regression": Regression,
    "ranking": Ranking,
    "tagging": Tagging,
    "qa": QuestionAnswering,
    "embedding": Embedder,
}

__all__ = ["NO_TARGET", "TASKS", "Task", "Texts", "task_for"]


def task_for(goal: TaskSpec) -> Task:
    return TASKS[goal.task_name](goal)
