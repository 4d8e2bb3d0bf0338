"""What a model is for: its task, and all that it takes to read its outputs."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tinysearch.errors import InputError

TaskName: TypeAlias = Literal["classification", "multilabel", "regression", "ranking", "tagging", "qa", "embedding"]
# A general model is trained on plain text, for no task.
TextObjective: TypeAlias = Literal["mlm", "kd"]


@dataclass(frozen=True)
class Cutoff:
    """Logits are divided by `temperature`. A probability at or over its threshold then counts as a find."""

    temperature: float
    thresholds: tuple[float, ...]


@dataclass(frozen=True)
class TaskSpec:
    task: TaskName | TextObjective
    metric: str
    classes: tuple[str, ...] = ()
    # Without labels, the teacher's answers stand in for them.
    labelled: bool = True
    # Whether the whole of a long text is read, in windows.
    windows: bool = False
    # The class that means "nothing found", for windows and thresholds.
    negative: int = 0
    cutoff: Cutoff | None = None
    # The usual label and its deviation. In ranking, `spread` is the highest relevance.
    centre: float = 0.0
    spread: float = 1.0
    # New names for the file's tags.
    renamed: dict[str, str] = field(default_factory=dict)
    # Whether a question may have no answer.
    abstains: bool = False
    # What an embedder's queries and passages begin with.
    prefixes: dict[str, str] = field(default_factory=dict)

    @property
    def is_general(self) -> bool:
        return self.task in ("mlm", "kd")

    @property
    def task_name(self) -> TaskName:
        if self.task == "mlm" or self.task == "kd":
            raise InputError("This is a general model, with no task yet. Give it as --model to `tinysearch run`.")
        return self.task


@dataclass(frozen=True)
class Fit:
    """How a trained model's outputs become the goal's: which are kept and in what order, then a gain and a shift."""

    kept: tuple[int, ...] | None = None
    gain: float = 1.0
    shift: float = 0.0
