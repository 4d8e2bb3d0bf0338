"""What a task is specified from: settings, and a trained model's head."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Fit:
    """How a trained model's outputs become the task's: which are kept and in what order, then a gain and a shift."""

    kept: tuple[int, ...] | None = None
    gain: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class TaskConfig:
    """The settings from which, with the rows, a task is specified."""

    metric: str | None = None
    long_text: str = "cut"
    negative: str | None = None
    abstain: bool | None = None
    query_prefix: str | None = None
    passage_prefix: str | None = None
    label_map: dict[str, str] | None = None


class SavedHead(NamedTuple):
    """What a checkpoint's files say of its head. `kind` is the end of its class name in transformers."""

    kind: str | None
    outputs: int
    problem_type: str | None
    embeds: bool
    # Whether it has one output, which goes through a sigmoid.
    is_one_chance: bool = False
