"""What the stages leave in a workdir for one another. Reading it needs no torch."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tinysearch.architectures import NO_HEAD, Architecture, ModelSpec, Space
from tinysearch.architectures.grid import space_named
from tinysearch.dataset.columns import Columns
from tinysearch.dataset.examples import Examples
from tinysearch.errors import InputError
from tinysearch.exporting.evidence import Evidence
from tinysearch.profiling.lengths import TextLengths
from tinysearch.results import Arch, ExportResult, FinetuneResult, SearchResult
from tinysearch.tasks.spec import Fit, TaskSpec
from tinysearch.training.history import History
from tinysearch.workdir import RECORD, Workdir, read_record, write_record

ROWS = "rows.json"
TOKENIZER = "tokenizer.json"
# The whole model that a general supernet is distilled from.
TEACHER_WEIGHTS = "teacher.safetensors"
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
    """The model fitted to the task and sorted by importance. It teaches too, unless there is an `outside` one.

    For a general goal it is not sorted, and `corpora` names the text of each split that has its own.
    """

    model: str
    model_settings: dict[str, Any]
    tokenizer_settings: dict[str, Any]
    shape: Shape
    outside: OutsideTeacher | None
    goal: TaskSpec
    columns: Columns
    max_length: int
    row_counts: dict[str, int]
    rows_cut: int
    lengths: tuple[int, ...]
    tuning: History | None
    from_random: bool = False
    corpora: dict[str, str] = field(default_factory=dict)

    @property
    def spec(self) -> ModelSpec:
        """As it ships. A general model's head serves only its training."""
        return replace(self.shape.spec, head=NO_HEAD) if self.goal.is_general else self.shape.spec

    @property
    def served(self) -> TextLengths:
        return TextLengths(self.shape.spec.backbone.positions, self.lengths)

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
    space: str
    # Of a general supernet, whose teacher has no answers to score later.
    teacher_test_score: float | None = None


@dataclass(frozen=True)
class SubnetRecord:
    result: FinetuneResult
    merit: float
    history: History


@dataclass(frozen=True)
class ExportRecord:
    """What a report shows of an export. `shares` are of its latency, by block."""

    result: ExportResult
    search: SearchResult | None
    vocab_size: int | None
    evidence: Evidence | None
    shares: dict[str, float]


@dataclass(frozen=True)
class Winners:
    """A search's result for each of its budgets, and the settings that named its devices.

    An evolution with no budget leaves only its `unbudgeted` architecture.
    """

    results: tuple[SearchResult, ...]
    devices: dict[str, Any]
    unbudgeted: Arch | None = None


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
        return Space(self.teacher.spec, self.teacher.shape.architecture)

    def space_for(self, name: str | None, spec: ModelSpec) -> Space:
        """The space of this name, or else the one that it was trained in."""
        trained_in = self.record.space
        if self.teacher.goal.task == "kd" and name not in (None, "kd"):
            raise InputError("A distilled supernet's subnets keep every head, so its space is kd. Leave out --space.")
        return space_named(name or trained_in, spec, self.teacher.shape.architecture, trained_in=trained_in)

    def evolved(self, architecture: Architecture) -> Path:
        """The weights that `evolve` left for its winner."""
        return self.folder / "evolved" / f"{architecture.key}.safetensors"

    def subnet_folder(self, architecture: Architecture, vocab_size: int | None) -> Path:
        return self.folder / "subnets" / (architecture.key + (f"-{vocab_size}" if vocab_size else ""))

    def subnet(self, architecture: Architecture, vocab_size: int | None) -> SubnetRecord | None:
        """The record of this subnet's further training, if it has had any."""
        folder = self.subnet_folder(architecture, vocab_size)
        if not folder.exists():
            return None
        record = read_record(folder / RECORD, SubnetRecord, refinetune_cure(folder))
        # The workdir may have moved.
        return replace(record, result=replace(record.result, path=folder))

    def subnets(self) -> list[tuple[SubnetRecord, int | None]]:
        """Each with its vocabulary's size, newest first."""
        folders = sorted((self.folder / "subnets").glob("[!.]*"), key=lambda path: -path.stat().st_mtime)
        records = (read_record(each / RECORD, SubnetRecord, refinetune_cure(each)) for each in folders)
        return list(zip(records, (int(each.name.partition("-")[2] or 0) or None for each in folders), strict=True))

    @property
    def has_winners(self) -> bool:
        return (self.folder / "winners.json").exists()

    def winners(self) -> Winners:
        """Those of the last search."""
        if not self.has_winners:
            raise InputError("No architecture has been chosen. Run `tinysearch search --latency 20ms`, or give --arch.")
        return read_record(self.folder / "winners.json", Winners, "Run `tinysearch search` again.")

    def exports(self) -> list[ExportRecord]:
        """The last for each budget or --arch, newest first."""
        paths = sorted((self.folder / "exports").glob("*.json"), key=lambda path: -path.stat().st_mtime)
        return [read_record(path, ExportRecord, "Delete it and run `tinysearch export`.") for path in paths]

    def save_export(self, record: ExportRecord) -> None:
        name = record.search.budget if record.search else record.result.arch.key
        write_record(self.folder / "exports" / f"{name}.json", record)

    def save_winners(self, winners: Winners) -> None:
        write_record(self.folder / "winners.json", winners)


def retrain_cure(folder: Path) -> str:
    return f"Delete {folder} and run `tinysearch train`."


def refinetune_cure(folder: Path) -> str:
    return f"Delete {folder} and run `tinysearch finetune`."
