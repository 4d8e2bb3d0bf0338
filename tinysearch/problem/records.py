"""A problem as a workdir stores it: what is to be learnt, from which rows and teacher. It knows no student."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field

from tinysearch.architectures import ModelSpec
from tinysearch.dataset.columns import Columns
from tinysearch.dataset.lots import KeptApart, contents_of
from tinysearch.dataset.overlap import content_of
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
    # How many of the `requested` rows, at their end, are the altered ones that --augment asks for.
    requested_altered: int = 0
    # Words of the teacher's vocabulary that were mixed into the altered rows.
    lent_words: list[str] = field(default_factory=list)
    kept_apart: KeptApart = field(default_factory=KeptApart)

    def learnable(self, texts: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
        """Leave out the texts that are held out, and those that a later job may hold out by their lot."""
        held_out, rule = contents_of(self.valid.texts + self.test.texts if texts else ()), self.kept_apart
        below, contents = 0 if rule.by_group else rule.below, zip(texts, map(content_of, texts), strict=True)
        return [row for row, each in contents if each not in held_out and not (below and rule.lot(each) < below)]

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
            asdict(self.kept_apart),
            self.train.chances,
        ]

    @property
    def real_texts(self) -> list[tuple[str, ...]]:
        """Those that may be learnt from, less the altered ones that were not asked for."""
        return self.train.texts + self.unlabeled[: self.requested]

    @property
    def given_texts(self) -> list[tuple[str, ...]]:
        """Those that may be learnt from, as the user wrote them."""
        return self.train.texts + self.unlabeled[: self.requested - self.requested_altered]

    @property
    def request_texts(self) -> list[tuple[str, ...]]:
        """Those that stand for the user's requests: every validation row, unless those are altered ones."""
        return self.given_texts if self.valid_is_altered else self.valid.texts + self.spare.texts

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
    # The name of its folder, which is set once the other fields are known.
    key: str = ""
    # Then the teacher is cross-validated on all labels, and students are validated by agreeing with it.
    has_few_labels: bool = False
    kept_apart: KeptApart = field(default_factory=KeptApart)
    # Whether the test rows are those of --test, which the user vouches for.
    is_test_given: bool = False

    @property
    def FORMAT(self) -> int:
        """A reader of format 2 would export a document's model without its fields."""
        return 3 if self.columns.fields else 2

    @property
    def key_inputs(self) -> dict[str, Any]:
        """Return the fields that go into its own key and its students'."""
        return {
            "goal": self.task_spec.key_inputs,
            "columns": named(self.columns, "text label group"),
            **named(self, "row_counts corpora"),
        }
