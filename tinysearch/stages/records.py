"""What the stages leave in a workdir for one another. Reading it needs no torch."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tinysearch.architecture import Architecture
from tinysearch.backbone import ModelSpec
from tinysearch.errors import InputError
from tinysearch.goal import Fit, Goal
from tinysearch.readers.columns import Columns
from tinysearch.readers.examples import Examples
from tinysearch.results import Arch, FinetuneResult, SearchResult
from tinysearch.space import Space
from tinysearch.stages.serving import Served
from tinysearch.training.history import History
from tinysearch.workdir import RECORD, Workdir, read_record, write_record

ROWS = "rows.json"
TOKENIZER = "tokenizer.json"
TRAIN_COMMAND = "tinysearch train --model MODEL --data FILE"


@dataclass(frozen=True)
class Shape:
    spec: ModelSpec
    architecture: Arch


@dataclass(frozen=True)
class Rows:
    """`train` is shuffled. `valid` holds enough rows for any one score; more would only cost time."""

    train: Examples
    valid: Examples
    test: Examples
    unlabeled: list[tuple[str, ...]]
    # How many of `unlabeled` the user asked for. The teacher takes these in turn with the labelled rows.
    requested: int
    # The rest of the validation rows, which only a threshold needs.
    spare: Examples = field(default_factory=lambda: Examples([], None))

    def held_out(self, split: str) -> Examples:
        return {"valid": self.valid, "test": self.test}[split]

    def teaching_order(self) -> list[int]:
        """Indices into the training rows followed by the unlabeled ones."""
        first, rest = len(self.train), len(self.train) + self.requested
        turns = itertools.zip_longest(range(first), range(first, rest))
        return [*(row for turn in turns for row in turn if row is not None), *range(rest, first + len(self.unlabeled))]


@dataclass(frozen=True)
class OutsideTeacher:
    """A `--teacher`. Its `shape` is None if it is of a family that we cannot time."""

    name: str
    fit: Fit
    size_bytes: int
    shape: Shape | None


@dataclass(frozen=True)
class TeacherRecord:
    """The model fitted to the task and sorted by importance. It teaches too, unless there is an `outside` one."""

    model: str
    model_settings: dict[str, Any]
    tokenizer_settings: dict[str, Any]
    shape: Shape
    outside: OutsideTeacher | None
    goal: Goal
    columns: Columns
    max_length: int
    row_counts: dict[str, int]
    rows_cut: int
    lengths: tuple[int, ...]
    tuning: History | None

    @property
    def served(self) -> Served:
        return Served(self.shape.spec.backbone.positions, self.lengths)

    @property
    def teacher_shape(self) -> Shape | None:
        return self.outside.shape if self.outside else self.shape


@dataclass(frozen=True)
class SupernetRecord:
    """`teacher` and `answers` are keys in the workdir. `seconds` is how long all of `train` took."""

    teacher: str
    answers: str
    seconds: float
    metric: str
    teacher_score: float
    rows_taught: int
    history: History


@dataclass(frozen=True)
class SubnetRecord:
    result: FinetuneResult
    merit: float
    history: History


@dataclass(frozen=True)
class Winners:
    """A search's result for each of its budgets, and the settings that named its devices."""

    results: tuple[SearchResult, ...]
    devices: dict[str, Any]


@dataclass(frozen=True)
class Supernet:
    """A trained supernet's folder, with its teacher's, and the searches and subnets made from it."""

    workdir: Workdir
    key: str

    @classmethod
    def current(cls, workdir: Workdir) -> "Supernet | None":
        key = workdir.current_supernet
        return cls(workdir, key) if key and workdir.supernet(key).exists() else None

    @classmethod
    def required(cls, workdir: Workdir) -> "Supernet":
        supernet = cls.current(workdir)
        if supernet is None:
            raise InputError(f"{workdir.root} holds no supernet. Run `{TRAIN_COMMAND}` first, or give --workdir.")
        return supernet

    @property
    def folder(self) -> Path:
        return self.workdir.supernet(self.key)

    @property
    def teacher_folder(self) -> Path:
        return self.workdir.teacher(self.record.teacher)

    @cached_property
    def record(self) -> SupernetRecord:
        return read_record(self.folder / RECORD, SupernetRecord, retrain_cure(self.folder))

    @cached_property
    def teacher(self) -> TeacherRecord:
        return read_record(self.teacher_folder / RECORD, TeacherRecord, retrain_cure(self.teacher_folder))

    @property
    def space(self) -> Space:
        return Space(self.teacher.shape.spec, self.teacher.shape.architecture)

    def subnet_folder(self, architecture: Architecture, vocab_size: int | None) -> Path:
        return self.folder / "subnets" / (architecture.key + (f"-{vocab_size}" if vocab_size else ""))

    def subnet(self, architecture: Architecture, vocab_size: int | None) -> SubnetRecord | None:
        """The record of this subnet's further training, if it has had any."""
        folder = self.subnet_folder(architecture, vocab_size)
        cure = f"Delete {folder} and run `tinysearch finetune`."
        return read_record(folder / RECORD, SubnetRecord, cure) if folder.exists() else None

    def winners(self) -> Winners:
        """Those of the last search."""
        path = self.folder / "winners.json"
        if not path.exists():
            raise InputError("No architecture has been chosen. Run `tinysearch search --latency 20ms`, or give --arch.")
        return read_record(path, Winners, "Run `tinysearch search` again.")

    def save_winners(self, winners: Winners) -> None:
        write_record(self.folder / "winners.json", winners)


def retrain_cure(folder: Path) -> str:
    return f"Delete {folder} and run `tinysearch train`."
