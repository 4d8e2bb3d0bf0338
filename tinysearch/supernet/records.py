"""A student, its supernet and their subnets, as a workdir stores them. Reading them needs no torch."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainSerializer

from tinysearch.architectures import NO_HEAD, Architecture, ModelSpec, Space
from tinysearch.architectures.grid import space_named
from tinysearch.errors import InputError
from tinysearch.graph.builder import estimate_file_bytes
from tinysearch.problem.records import Problem, Shape, TeacherRecord
from tinysearch.profiling.lengths import TextLengths
from tinysearch.results import FinetuneResult, SearchResult
from tinysearch.training.history import History
from tinysearch.workdir import RECORD, Workdir, fingerprint, named, read_record, retrain_cure

TOKENIZER = "tokenizer.json"
UNSHARED = "unshared"
TRAIN_COMMAND = "tinysearch train --model MODEL --data FILE"


@dataclass(frozen=True)
class Student:
    """The model that subnets are cut from: fitted to a problem, and for a task, sorted by importance."""

    problem: Annotated[Problem, PlainSerializer(lambda problem: problem.key)]
    model: str
    model_settings: dict[str, Any]
    tokenizer_settings: dict[str, Any]
    shape: Shape
    max_length: int
    rows_cut: int = 0
    lengths: tuple[int, ...] = ()
    tuning: History | None = None
    from_random: bool = False
    is_teacher: bool = False
    licence: str | None = None
    # A general model that is distilled from itself, and so is sorted and refitted as a task's is.
    is_self_distilled: bool = False
    # Of such a model and of those made from it: the top layer of any subnet is cut from the last.
    ends_in_last_layer: bool = False
    # It is kept here because the checkpoint may be gone by the time of the export.
    licence_text: str = ""

    FORMAT: ClassVar[int] = 2
    # Whether its start reads only lower case, and it was given tokens with capitals.
    is_recased: bool = False

    @property
    def is_general(self) -> bool:
        return self.problem.task_spec.is_general

    @property
    def is_only_probed(self) -> bool:
        """Whether it is its own teacher with only a head fitted, so that it knows less than its plentiful labels."""
        return bool(self.tuning and not (self.tuning.steps or self.other_teacher or self.problem.has_few_labels))

    @property
    def teacher_bytes(self) -> int:
        other = self.other_teacher
        return other.size_bytes if other else estimate_file_bytes(self.shape.spec, self.shape.architecture, "fp32")

    @property
    def can_be_refitted(self) -> bool:
        return self.is_self_distilled or not (self.is_general or self.from_random or self.shape.architecture.is_evolved)

    @property
    def spec(self) -> ModelSpec:
        """As it ships. A general model's head serves only its training."""
        return replace(self.shape.spec, head=NO_HEAD) if self.is_general else self.shape.spec

    @property
    def text_lengths(self) -> TextLengths:
        return TextLengths(self.shape.spec.backbone.positions, self.lengths)

    @property
    def other_teacher(self) -> TeacherRecord | None:
        """None if the student, whole, is its own."""
        return None if self.is_teacher else self.problem.teacher

    @property
    def teacher_name(self) -> str:
        """Without the folders above it, which an export should not give away."""
        name = self.other_teacher.name if self.other_teacher else self.model
        return Path(name).name if Path(name).is_absolute() else name

    @property
    def teacher_shape(self) -> Shape | None:
        return self.other_teacher.shape if self.other_teacher else self.shape

    def check(self, architecture: Architecture) -> None:
        """Refuse one that cannot be cut from this student, or cannot learn from its teacher."""
        Space(self.spec, self.shape.architecture).check(architecture)
        is_whole = self.spec.head.pooling != "none" and not (
            self.problem.task_spec.windows or self.problem.columns.text[1:]
        )
        if architecture.length and not (is_whole and self.tokenizer_settings.get("truncation_side") != "left"):
            raise InputError(
                "An architecture's length is for a model that answers from the start of a single text. "
                "Leave it out, and give --max-length."
            )
        if self.problem.task_spec.task == "kd" and self.teacher_shape:
            require_heads_like(self.teacher_shape.architecture, architecture)

    def key(self, *inputs: object) -> str:
        """Fingerprint the student and these inputs. Its name is left out, since a model's folder may move."""
        own = named(self, "max_length rows_cut lengths from_random")
        return fingerprint(self.problem.key_inputs, asdict(self.shape.spec), self.shape.architecture.key, own, inputs)


@dataclass(frozen=True)
class _StudentAlone:
    """What can be read of a student without its problem."""

    shape: Shape
    problem: str


@dataclass(frozen=True)
class SupernetRecord:
    """`seconds` is how long all of `train` took."""

    student_key: Annotated[str, Field(alias="teacher")]
    outputs_key: Annotated[str, Field(alias="answers")]
    seconds: float
    metric: str
    teacher_score: float
    rows_taught: int
    history: History
    space: str
    # Of a general supernet, whose teacher has no answers to score later.
    teacher_test_score: float | None = None
    # Of another start in a race: the supernet of --model, whose problem and teacher it shares.
    lead_key: str = ""
    # Whether other starts race unless told not to. With --steps, or in a paper's space, a job keeps to its model.
    races: bool = False


@dataclass(frozen=True)
class SubnetRecord:
    result: FinetuneResult
    merit: float
    history: History
    # Whether a trimmed vocabulary keeps to the rule of three rows. If not, supernet/migration.py mends it on loading.
    hides_rare_tokens: bool = False


@dataclass(frozen=True)
class Supernet:
    """A trained supernet's folder, with its student's and its problem's, and the subnets cut from it."""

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
    def lead(self) -> "Supernet":
        return Supernet(self.workdir, self.record.lead_key) if self.record.lead_key else self

    def of_winner(self, search: SearchResult | None) -> "Supernet":
        """The one that this search's winner is cut from."""
        return Supernet(self.workdir, search.supernet) if search and search.supernet else self

    @property
    def student_folder(self) -> Path:
        return self.workdir.student(self.record.student_key)

    @cached_property
    def problem_folder(self) -> Path:
        if self.lead is not self:
            return self.lead.problem_folder
        return self.workdir.problem(self._student_alone.problem)

    @property
    def student_shape(self) -> Shape:
        return self._student_alone.shape

    @cached_property
    def _student_alone(self) -> _StudentAlone:
        return read_record(self.student_folder / RECORD, _StudentAlone, retrain_cure(self.student_folder))

    @property
    def is_stand_in(self) -> bool:
        """Whether `finetune` or `evolve` made it, to cut one model without `train`."""
        return self.key.endswith(UNSHARED)

    @property
    def is_whole(self) -> bool:
        return self.student_folder.exists() and self.problem_folder.exists()

    @cached_property
    def record(self) -> SupernetRecord:
        return read_record(self.folder / RECORD, SupernetRecord, retrain_cure(self.folder))

    @cached_property
    def problem(self) -> Problem:
        return read_record(self.problem_folder / RECORD, Problem, retrain_cure(self.problem_folder))

    @cached_property
    def student(self) -> Student:
        return read_record(
            self.student_folder / RECORD, Student, retrain_cure(self.student_folder), problem=self.problem
        )

    @property
    def space(self) -> Space:
        return Space(self.student.spec, self.student.shape.architecture)

    def space_for(self, name: str | None, spec: ModelSpec) -> Space:
        """The space of this name, or else the one that it was trained in."""
        trained_in = self.record.space
        if self.problem.task_spec.task == "kd" and name not in (None, "kd"):
            raise InputError("A distilled supernet's subnets keep every head, so its space is kd. Leave out --space.")
        return space_named(name or trained_in, spec, self.student.shape.architecture, trained_in=trained_in)

    @property
    def rows_to_label(self) -> Path:
        return self.workdir.root / f"to-label-{self.problem.key[:6]}.csv"

    def own_weights(self, architecture: Architecture) -> Path:
        """Those that `evolve` or a race left for its winner."""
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


def refinetune_cure(folder: Path) -> str:
    return f"Delete {folder} and run `tinysearch finetune`."


def require_heads_like(teacher: Architecture, student: Architecture) -> None:
    theirs, ours = teacher.last_mixing_layer.mixer, student.last_mixing_layer.mixer
    if not (theirs and ours and theirs.is_standard and ours.is_standard and theirs.heads == ours.heads):
        raise InputError(
            f"--objective kd matches the last layers' attention head by head, but the teacher's heads are {theirs} and "
            f"the student's {ours}. Give both the same number, or use --objective mlm."
        )
