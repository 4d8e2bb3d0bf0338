"""A problem as a workdir stores it: what is to be learnt, from which rows and teacher. It knows no student."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from tinysearch.architectures import ModelSpec
from tinysearch.dataset.columns import Columns
from tinysearch.results import Arch
from tinysearch.tasks import Examples, Fit, TaskSpec
from tinysearch.workdir import named

ROWS = "rows.json"
# The whole model that a general supernet is distilled from.
TEACHER_WEIGHTS = "teacher.safetensors"


@dataclass(frozen=True)
class Shape:
    spec: ModelSpec
    architecture: Arch


@dataclass(frozen=True)
class Rows:
    """`train` is shuffled. A student cuts `valid` to enough rows for one score; more would only cost time."""

    train: Examples
    valid: Examples
    test: Examples
    unlabeled: list[tuple[str, ...]]
    # How many of `unlabeled` the user asked for. The teacher takes these in turn with the labelled rows.
    requested: int
    # The rest of the validation rows, which only a threshold needs.
    spare: Examples = field(default_factory=lambda: Examples([], None))
    # Whether validation has to make do with altered rows.
    valid_is_altered: bool = False

    def held_out(self, split: str) -> Examples:
        return {"valid": self.valid, "test": self.test}[split]

    def whole(self) -> "Rows":
        """With the spare rows among the validation rows again."""
        labels = self.valid.labels and self.valid.labels + (self.spare.labels or [])
        chances = self.valid.chances and self.valid.chances + (self.spare.chances or [])
        valid = Examples(self.valid.texts + self.spare.texts, labels, None, chances)
        return replace(self, valid=valid, spare=Examples([], None))

    @property
    def key_inputs(self) -> list[object]:
        return [
            [(part.texts, part.labels) for part in (self.train, self.valid, self.test)],
            self.unlabeled,
            self.requested,
            *[self.train.chances] * bool(self.train.chances),
        ]

    @property
    def real_texts(self) -> list[tuple[str, ...]]:
        """Those that may be learnt from, less the altered ones that were not asked for."""
        return self.train.texts + self.unlabeled[: self.requested]

    def teaching_order(self) -> list[int]:
        """Indices into the training rows followed by the unlabeled ones."""
        first, rest = len(self.train), len(self.train) + self.requested
        turns = itertools.zip_longest(range(first), range(first, rest))
        return [*(row for turn in turns for row in turn if row is not None), *range(rest, first + len(self.unlabeled))]


@dataclass(frozen=True)
class TeacherRecord:
    """Its `shape` is None if it is of a family that we cannot time."""

    name: str
    fit: Fit
    size_bytes: int
    shape: Shape | None
    revision: str = ""
    # Of an NLI model: for each class, the claim that its texts entail.
    hypotheses: dict[str, str] = field(default_factory=dict)
    departures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem:
    """With no `teacher`, a student is fine-tuned to be its own. `corpora` names the plain text of each split."""

    task_spec: Annotated[TaskSpec, Field(alias="goal")]
    columns: Columns
    row_counts: dict[str, int]
    teacher: Annotated[TeacherRecord | None, Field(alias="outside")]
    corpora: dict[str, str] = field(default_factory=dict)
    # Empty in format 1, which kept the problem in the student's folder.
    key: str = ""
    # Then the teacher is cross-validated on all labels, and students are validated by agreeing with it.
    has_few_labels: bool = False

    FORMAT: ClassVar[int] = 2

    @property
    def key_inputs(self) -> dict[str, Any]:
        """What keys take from it, under the stored names."""
        return {
            "goal": self.task_spec.key_inputs,
            "columns": named(self.columns, "text label group"),
            **named(self, "row_counts corpora"),
        }
