"""A problem and a student for it: everything that training needs, read and checked before any long work starts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tinysearch.architectures import Architecture, Pooling
from tinysearch.architectures.grid import PAPER_SPACES
from tinysearch.errors import InputError, first_few
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.pretrained import Pretrained, can_be_cut, load_pretrained, trained_tasks
from tinysearch.model.sentence import read_embedder
from tinysearch.problem.definition import announce, define_problem
from tinysearch.problem.records import Problem, Rows, Shape
from tinysearch.problem.rows import DataConfig, gather_rows, read_training_file, with_enough_validation
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.problem.teachers import OwnNetwork, Teacher, Trained, load_trained
from tinysearch.profiling.lengths import TextLengths
from tinysearch.progress import say, warn
from tinysearch.supernet.records import Student
from tinysearch.tasks import TASKS, Fit, Task, TaskConfig, task_for
from tinysearch.tokenization import cutting_at, encode, report_cut, within_positions
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.task_trainer import TaskTrainer

# What learns from a --model that cannot be cut. A vocabulary this large is a multilingual model's.
STUDENT = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_STUDENT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MULTILINGUAL_VOCABULARY = 200_000


@dataclass(frozen=True)
class StudentConfig:
    model: str | None
    teacher: str | None
    objective: str
    init: str
    arch: Architecture | None
    space: str | None
    space_name: str
    new_head: bool
    pooling: Pooling
    max_length: int
    seed: int
    stated: frozenset[str]
    given: frozenset[str]


@dataclass(frozen=True)
class JobConfig:
    data: DataConfig
    task: TaskConfig
    student: StudentConfig
    trainer: TrainerConfig
    time: float | None
    steps: int | None


@dataclass(frozen=True)
class Job:
    """`key` fingerprints the student's inputs, and `encoder` has the problem's outputs."""

    config: JobConfig
    key: str
    student: Student
    encoder: Encoder
    tokenizer: Tokenizer
    accelerator: Accelerator

    @property
    def problem(self) -> Problem:
        return self.student.problem


@dataclass(frozen=True)
class TaskJob(Job):
    """`rows` are the problem's, with as many validation rows as this student needs."""

    rows: Rows
    sorts: bool
    other_teacher: Teacher | None

    @property
    def needs_tuning(self) -> bool:
        return not self.student.is_teacher

    def teacher_outputs(self, path: Path | None) -> TeacherOutputs:
        return TeacherOutputs.load(path, self.problem.task_spec, self.rows, self.encoder.spec.head)

    def trainer(self, outputs: TeacherOutputs | None = None, rows_taught: int = 0) -> TaskTrainer:
        """Without the teacher's outputs, it learns from the labels alone."""
        how = self.tokenizer, rows_taught, self.accelerator, self.config.trainer
        return (outputs or self.teacher_outputs(None)).trainer(*how, trains_words=self.student.from_random)


def prepare_task_job(config: JobConfig) -> TaskJob:
    model, teacher = _student_and_teacher(config)
    dataset = read_training_file(config.data, hints := trained_tasks(teacher))
    if (
        dataset.columns.label is None
        and dataset.task not in hints
        and (config.data.task is None or TASKS[dataset.task].has_labels)
    ):
        raise _nothing_to_learn(config, teacher)
    rows, kind = gather_rows(dataset, config.data), TASKS[dataset.task]

    pretrained, own_tokenizer = load_start(model)
    pretrained = replace(pretrained, encoder=as_it_starts(pretrained.encoder, config.student))
    accelerator = Accelerator.choose(config.trainer.accelerator, pretrained.encoder.architecture.hidden)
    max_length = _max_length(kind, teacher, pretrained, config.student)
    has_head = teacher != model or _has_usable_head(pretrained, kind, hints, config.student)
    is_other = teacher != model or (has_head and config.student.init == "random")
    trained = (
        load_trained(teacher, kind.name, max_length, accelerator, None if is_other else pretrained)
        if has_head
        else None
    )

    problem, rows = define_problem(dataset, rows, trained, config.task, must_teach=is_other)
    task, fit = task_for(problem.task_spec), problem.teacher.fit if problem.teacher else None
    if fit is None:
        _allow_new_head(trained, teacher, is_other, rows, config)
    encoder = _encoder(pretrained, trained, None if is_other else fit, task, config).to(accelerator.device)
    tokenizer = cutting_at(
        trained.tokenizer if trained and not is_other else own_tokenizer.backend_tokenizer, max_length
    )
    announce(problem, rows)

    student = describe_student(
        problem, model, own_tokenizer, encoder, max_length, from_random=config.student.init == "random"
    )
    student = replace(_with_lengths(student, tokenizer, rows), is_teacher=bool(fit) and not is_other)
    rows = with_enough_validation(rows, tokenizer, task)
    sorts = not pretrained.is_supernet and config.student.space_name not in PAPER_SPACES
    origins = [*map(hub.revision, (model, teacher)), not student.is_teacher, sorts]
    key = student.key(origins, *rows.key_inputs, config.task.label_map, config.data.seed)
    other = trained.teacher(task, fit) if is_other and trained and fit else None
    return TaskJob(config, key, student, encoder, tokenizer, accelerator, rows, sorts, other)


def require_model_and_data(model: str | None, data: Path | None) -> str:
    if model is None or data is None:
        absent = " and ".join(name for name, value in (("--model", model), ("--data", data)) if value is None)
        raise InputError(f"Training needs {absent}, as in --model distilbert/distilbert-base-uncased --data train.csv.")
    return model


def load_start(name: str) -> tuple[Pretrained, Any]:
    """The model to cut, and its tokenizer as transformers loads it."""
    pretrained, tokenizer = load_pretrained(name), hub.load_tokenizer(name)
    tokens, embedded = tokenizer.backend_tokenizer.get_vocab_size(), pretrained.encoder.spec.backbone.vocabulary
    if tokens > embedded:
        raise InputError(
            f"The tokenizer of {name!r} has {tokens} tokens, but the model has embeddings for {embedded}. "
            "Save the tokenizer that it was trained with beside it."
        )
    return pretrained, tokenizer


def as_it_starts(encoder: Encoder, config: StudentConfig) -> Encoder:
    """With random weights if they are asked for. Those, and the paper's spaces, scale scores as the paper does."""
    if config.init == "random" or config.space_name in PAPER_SPACES:
        spec = replace(encoder.spec, backbone=replace(encoder.spec.backbone, scales_by_kept_size=True))
        encoder = replace(encoder, spec=spec)
    if config.init != "random":
        return encoder
    shape = config.arch or encoder.architecture
    if encoder.spec.backbone.rotary_bases and any(each.mixer and each.mixer.head_size % 2 for each in shape.layers):
        raise InputError(f"This model's positions are rotary, so a head's size must be even, unlike those of {shape}.")
    return encoder.randomised(shape, config.seed)


def describe_student(
    problem: Problem, name: str, tokenizer: Any, encoder: Encoder, max_length: int, *, from_random: bool = False
) -> Student:
    described = hub.public_name(name), hub.model_settings(hub.load_config(name)), hub.tokenizer_settings(tokenizer)
    shape = Shape(encoder.spec, encoder.architecture)
    return Student(problem, *described, shape, max_length, from_random=from_random)


def _student_and_teacher(config: JobConfig) -> tuple[str, str]:
    model, teacher = require_model_and_data(config.student.model, config.data.data), config.student.teacher
    saved = hub.load_config(model)
    if teacher or can_be_cut(saved) or not (saved.architectures and trained_tasks(model)):
        return model, teacher or model
    student = MULTILINGUAL_STUDENT if getattr(saved, "vocab_size", 0) >= _MULTILINGUAL_VOCABULARY else STUDENT
    say(
        f"A {saved.model_type} model cannot be cut, so it becomes the teacher of {student}. "
        "For another student, give that as --model and this one as --teacher."
    )
    return student, model


def _max_length(kind: type[Task], teacher: str, pretrained: Pretrained, config: StudentConfig) -> int:
    usual = (read_embedder(teacher).max_length if kind.output == "embedding" else None) or kind.usual_length
    length = config.max_length if "max_length" in config.given else usual
    return within_positions("max_length", length, pretrained.encoder.spec.backbone.positions, config.given)


def _with_lengths(student: Student, tokenizer: Tokenizer, rows: Rows) -> Student:
    task, texts = task_for(student.problem.task_spec), rows.train.texts + rows.valid.texts + rows.test.texts
    windows = encode(tokenizer, task, texts).windows
    other_cure = "" if task.spec.windows or task.output == "embedding" else ", or give --long-text max,"
    report_cut(windows.rows_cut, len(texts), student.max_length, f"Raise --max-length{other_cure} to read more.")
    return replace(student, rows_cut=windows.rows_cut, lengths=TextLengths().reading(windows).lengths)


def _has_usable_head(pretrained: Pretrained, kind: type[Task], hints: tuple[str, ...], config: StudentConfig) -> bool:
    if kind.output != "embedding":
        return kind.name in hints and pretrained.classes is not None and not config.new_head
    if kind.name not in hints:
        warn("The model is no sentence-transformers one, so its vector is taken to be the mean of its tokens.")
    return True


def _allow_new_head(trained: Trained | None, name: str, is_other: bool, rows: Rows, config: JobConfig) -> None:
    """Refuse, or say why, where the model's own head does not serve."""
    unsuited = f"The outputs of {name!r} ({first_few(trained.classes)}) do not match the labels" if trained else ""
    if is_other or (trained and (config.task.label_map or not rows.train.labels)):
        raise InputError(f"{unsuited}. Give a class for each label with --label-map, or a model that suits them.")
    if not rows.train.labels:
        raise _nothing_to_learn(config, name)
    if trained:
        warn(f"{unsuited}, so it gets a new head.")


def _nothing_to_learn(config: JobConfig, name: str) -> InputError:
    return InputError(
        f"{config.data.data} has no labels, and {name!r} has no trained head for this task, so there is nothing to "
        "learn from. Name the labels with --label, or give a fine-tuned --teacher, --task embedding or --objective mlm."
    )


def _encoder(
    pretrained: Pretrained, trained: Trained | None, fit: Fit | None, task: Task, config: JobConfig
) -> Encoder:
    """Under its own head if that has a `fit`, or else under a new one."""
    if trained and fit and isinstance(trained.network, OwnNetwork):
        return trained.network.fitted(fit).encoder
    if config.task.label_map and not (trained or config.student.new_head or task.spec.renamed):
        raise InputError(f"--label-map has nothing to match: {config.student.model!r} has no classes. Leave it out.")
    head = task.new_head(config.student.pooling)
    if trained and head.output == "embedding":
        wanted = trained.network.head
        pooling = config.student.pooling if "pooling" in config.student.given else "mean"
        head = replace(head, outputs=wanted.outputs, unit_length=wanted.unit_length, pooling=pooling)
    return pretrained.with_new_head(head, task.spec.centre)
