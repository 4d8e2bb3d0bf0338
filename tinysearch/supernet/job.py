"""A problem and a student for it: everything that training needs, read and checked before any long work starts."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tinysearch.architectures import Architecture, Pooling
from tinysearch.architectures.grid import PAPER_SPACES
from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.model.checkpoint import read_description
from tinysearch.model.encoder import Encoder
from tinysearch.model.licences import licence_text, stated_licence
from tinysearch.model.pretrained import Pretrained, load_pretrained
from tinysearch.model.repository import public_name
from tinysearch.model.tokenizer import load_tokenizer, tokenizer_settings
from tinysearch.problem.records import Problem, Rows, Shape
from tinysearch.problem.rows import DataConfig
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.problem.teachers import Teacher
from tinysearch.problem.words import learnt_words
from tinysearch.profiling.workload import Workload
from tinysearch.supernet.records import Student
from tinysearch.tasks import TaskConfig, task_for
from tinysearch.teacher.catalogue import listed_licence
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.task_trainer import TaskTrainer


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
    format: tuple[str, ...]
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

    def workload(self, *, is_length_fixed: bool) -> Workload | None:
        """Give the requests that budgets are held for, if the job has rows."""
        return None


@dataclass(frozen=True)
class TaskJob(Job):
    """`rows` are the problem's, with as many validation rows as this student needs."""

    rows: Rows
    sorts: bool
    other_teacher: Teacher | None

    @property
    def needs_tuning(self) -> bool:
        return not self.student.is_teacher

    @property
    def can_be_probed(self) -> bool:
        """Whether a new head can be solved on the frozen model, whose state says little of how two texts relate."""
        head = self.encoder.spec.head
        is_pooled = head.output != "embedding" and head.pooling != "none" and len(self.rows.train.texts[0]) == 1
        return self.needs_tuning and is_pooled and not (self.student.from_random or self.config.steps)

    @property
    def can_train_once(self) -> bool:
        """Whether a cut could start from a solved head, and would lose no text by learning from the labels alone."""
        return self.can_be_probed and not (self.other_teacher or self.problem.has_few_labels or self.rows.requested)

    @property
    def suits_ngrams(self) -> bool:
        task, is_refitted = task_for(self.problem.task_spec), self.sorts and self.student.can_be_refitted
        return task.suits_linear_models and bool(self.rows.train.labels) and is_refitted and not task.spec.windows

    def workload(self, *, is_length_fixed: bool) -> Workload:
        task, head = task_for(self.problem.task_spec), self.encoder.spec.head
        return Workload(self.rows.request_texts, self.tokenizer, task, head, is_length_fixed or bool(self.config.steps))

    def teacher_outputs(self, path: Path | None) -> TeacherOutputs:
        return TeacherOutputs.load(path, self.problem.task_spec, self.rows, self.encoder.spec.head)

    def trainer(self, outputs: TeacherOutputs | None = None, rows_taught: int = 0) -> TaskTrainer:
        """Without the teacher's outputs, it learns from the labels alone."""
        how = self.tokenizer, rows_taught, self.accelerator, self.config.trainer
        trainer = (outputs or self.teacher_outputs(None)).trainer(*how)
        if not self.student.from_random:
            return trainer
        words = learnt_words(self.tokenizer, self.rows, self.encoder.spec.backbone.vocabulary)
        return replace(trainer, word_rate=1.0, learnt_words=words)


def require_model_and_data(model: str | None, data: Path | None) -> str:
    if model is None or data is None:
        absent = " and ".join(name for name, value in (("--model", model), ("--data", data)) if value is None)
        raise InputError(f"Training needs {absent}, as in --model distilbert/distilbert-base-uncased --data train.csv.")
    return model


def load_start(name: str) -> tuple[Pretrained, Any]:
    """The model to cut, and its tokenizer as transformers loads it."""
    pretrained, tokenizer = load_pretrained(name), load_tokenizer(name)
    tokens, embedded = tokenizer.backend_tokenizer.get_vocab_size(), pretrained.encoder.spec.backbone.vocabulary
    if tokens > embedded:
        raise InputError(
            f"The tokenizer of {name!r} has {tokens} tokens, but the model has embeddings for {embedded}. "
            "Save the tokenizer that it was trained with beside it."
        )
    if tokenizer.split_special_tokens:
        raise InputError(
            f"The tokenizer of {name!r} has split_special_tokens, which an export's tokenizer.json cannot hold. "
            "Remove it from tokenizer_config.json, or give the model as --teacher."
        )
    hub.report_unread(name)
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
    described = public_name(name), hub.model_settings(hub.load_config(name)), tokenizer_settings(tokenizer)
    shape = Shape(encoder.spec, encoder.architecture)
    own = read_description(name)
    ends_in_last = bool(own and own.ends_in_last_layer and own.arch == encoder.architecture and not from_random)
    student = Student(problem, *described, shape, max_length, from_random=from_random, ends_in_last_layer=ends_in_last)
    licence = listed_licence(name) or stated_licence(name)
    return replace(student, licence=licence, licence_text=licence_text(name, licence))
