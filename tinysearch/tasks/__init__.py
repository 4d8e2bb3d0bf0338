"""The tasks, by name."""

from tinysearch.tasks.classification import NO_TARGET, Classification
from tinysearch.tasks.task import Task

TASKS: dict[str, Task] = {"classification": Classification()}

__all__ = ["NO_TARGET", "TASKS", "Task"]
