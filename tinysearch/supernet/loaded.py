"""A stored supernet with its weights, rows and trainer, each loaded when it is first needed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from torch import Tensor

from tinysearch.architectures import WORDS, Architecture, ModelSpec, Precision
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import MOST_READ_ROWS
from tinysearch.errors import InputError
from tinysearch.graph.dialect import Dialect
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.ngrams.folds import FoldedNgrams
from tinysearch.problem.entailment import ZeroShot
from tinysearch.problem.loading import load_trained
from tinysearch.problem.networks import OwnNetwork
from tinysearch.problem.records import ROWS, Rows
from tinysearch.problem.rows import with_enough_validation
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.problem.teachers import Teacher
from tinysearch.problem.words import learnt_words
from tinysearch.profiling.lengths import TextLengths
from tinysearch.profiling.workload import Workload
from tinysearch.progress import say
from tinysearch.results import SearchResult
from tinysearch.supernet.calibration import STATES, Sample, calibrate, error_curves, task_rows
from tinysearch.supernet.migration import format_2_vocabulary, in_whole_vocabulary, without_rare_words
from tinysearch.supernet.records import TOKENIZER, SubnetRecord, Supernet, refinetune_cure
from tinysearch.supernet.refit import QUICK_BATCHES, REFIT, refit
from tinysearch.supernet.top_layer import cut_by, sliced
from tinysearch.tasks import Indices, Outputs, task_for
from tinysearch.tokenization import Tokens, read_tokenizer, tokenize, trim_vocabulary
from tinysearch.tokenization.frequency import texts_holding
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import Trainer, TrainerConfig
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.workdir import WEIGHTS, read_record, retrain_cure

_MEMORISED = 0.97


@dataclass
class LoadedSupernet(ABC):
    """With a `vocab_size`, the tokenizer and every model here have the trimmed vocabulary."""

    supernet: Supernet
    config: TrainerConfig
    vocab_size: int | None
    # For the whole model's states and answers, should a subnet need them and `train` have left none.
    calibrating: Allowance = field(default_factory=Allowance)
    # The student's tokenizer, if the caller has it already. A multilingual one takes a second to read.
    known_tokenizer: Tokenizer | None = None

    @property
    @abstractmethod
    def trainer(self) -> Trainer: ...

    def trainer_of(self, architecture: Architecture) -> Trainer:
        return self.trainer

    def of_winner(self, search: SearchResult | None) -> "LoadedSupernet":
        """The one that this search's winner is cut from."""
        return self

    @property
    def judge(self) -> Trainer:
        """A trainer that is only for validating."""
        return self.trainer

    @abstractmethod
    def teacher_score(self, split: str) -> float:
        """On the same rows as any subnet's score."""

    @cached_property
    def accelerator(self) -> Accelerator:
        return Accelerator.choose(self.config.accelerator, self.supernet.space.largest.hidden)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._full_tokenizer

    @property
    def spec(self) -> ModelSpec:
        """As it ships."""
        return self.supernet.student.spec

    @property
    def text_lengths(self) -> TextLengths:
        return self.supernet.student.text_lengths

    def workload(self, *, is_length_fixed: bool = False) -> Workload | None:
        """Give the requests that budgets are held for, if there are rows."""
        return None

    @cached_property
    def shared(self) -> Encoder:
        """The supernet's weights."""
        return self._trim(self._load(self.supernet.folder)) if self.supernet.record.history.steps else self.pretrained

    @cached_property
    def pretrained(self) -> Encoder:
        """The weights that the supernet started from."""
        return self._trim(self._load(self.supernet.student_folder))

    @property
    def solves(self) -> bool:
        """Whether subnets get their weights by a refit, there being no trained supernet to inherit from."""
        return not self.supernet.record.history.steps and self.supernet.student.can_be_refitted

    def can_refit(self, architecture: Architecture) -> bool:
        is_own = architecture.is_evolved or self.supernet.own_weights(architecture).exists()
        return self.supernet.student.can_be_refitted and not is_own

    @cached_property
    def samples(self) -> list[Sample]:
        folder = self.supernet.student_folder / STATES
        return calibrate(folder, self._whole, self._calibrating_rows, self.accelerator, self.calibrating)

    def block_errors(self) -> dict[str, list[float]] | None:
        return None

    def refitted(self, architecture: Architecture, *, quickly: bool = False) -> Encoder:
        if replace(architecture, length=None) == self._whole.architecture:
            return self._trim(self._whole.extract(architecture, shares_words=quickly))
        samples = self.samples[:QUICK_BATCHES] if quickly else self.samples
        solve = partial(refit, self._whole, samples, thorough=not quickly)
        return self._trim(cut_by(solve, self.supernet.student, architecture))

    def sliced(self, whole: Encoder, architecture: Architecture) -> Encoder:
        """A subnet by itself, from the shared or the pretrained weights."""
        return sliced(whole, self.supernet.student, architecture)

    def inherited(self, architecture: Architecture) -> Encoder:
        """Where a subnet's weights come from."""
        if (path := self.supernet.own_weights(architecture)).exists():
            spec = self.supernet.student.shape.spec
            cure = "Delete it and repeat the `search` or `evolve` that wrote it."
            return self._trim(Encoder.load(path, spec, architecture, cure).to(self.accelerator.device))
        if self.solves and self.can_refit(architecture):
            return self.refitted(architecture, quickly=True)
        if self.supernet.student.ends_in_last_layer:
            return self.sliced(self._source(architecture), architecture)
        return self._source(architecture).holding(architecture)

    def best_weights(self, architecture: Architecture) -> tuple[Encoder, bool]:
        """A subnet by itself, and whether it has been trained further."""
        record = self.supernet.subnet(architecture, self.vocab_size)
        if record is None or not (record.result.steps or record.result.start == REFIT):
            if self.solves and self.can_refit(architecture):
                return self.refitted(architecture), False
            return self.inherited(architecture).extract(architecture), False
        return self._trained(record), True

    def _trained(self, record: SubnetRecord, vocabulary: int | None = None) -> Encoder:
        spec = self.supernet.student.shape.spec.with_vocabulary(vocabulary or self.spec.backbone.vocabulary)
        folder = record.result.path
        subnet = Encoder.load(folder / WEIGHTS, spec, record.result.arch, refinetune_cure(folder))
        return subnet.to(self.accelerator.device)

    def _source(self, architecture: Architecture) -> Encoder:
        return self.shared

    @abstractmethod
    def _calibrating_rows(self, tokens: int) -> Tokens: ...

    @cached_property
    def _whole(self) -> Encoder:
        return self._load(self.supernet.student_folder) if self.vocab_size else self.pretrained

    @cached_property
    def _full_tokenizer(self) -> Tokenizer:
        folder = self.supernet.student_folder
        return self.known_tokenizer or read_tokenizer(folder / TOKENIZER, retrain_cure(folder))

    def _load(self, folder: Path) -> Encoder:
        shape = self.supernet.student.shape
        return Encoder.load(folder / WEIGHTS, shape.spec, shape.architecture, retrain_cure(folder)).to(
            self.accelerator.device
        )

    def _trim(self, encoder: Encoder) -> Encoder:
        return encoder


@dataclass
class TaskSupernet(LoadedSupernet):
    # The other starts that are open, by their keys.
    others: dict[str, "OtherStart"] = field(default_factory=dict)
    # The leading training rows, uncut, once n-grams have read them.
    whole_tokens: Tokens | None = None
    # Where labels are few, the n-grams of the cross-validation, once they have been fitted.
    folded_ngrams: FoldedNgrams | None = None
    # What the whole model's graphs give for the validation windows, once a cascade has needed it.
    whole_windows: dict[tuple[Precision, Dialect], Outputs] = field(default_factory=dict)

    @cached_property
    def rows(self) -> Rows:
        folder, task = self.supernet.problem_folder, task_for(self.supernet.problem.task_spec)
        rows = read_record(folder / ROWS, Rows, retrain_cure(folder))
        return with_enough_validation(rows.whole(), self._full_tokenizer, task)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._trimmed[0] if self._trimmed else self._full_tokenizer

    @property
    def spec(self) -> ModelSpec:
        return super().spec.with_vocabulary(len(self._trimmed[1])) if self._trimmed else super().spec

    @cached_property
    def text_lengths(self) -> TextLengths:
        lengths = self.supernet.student.text_lengths
        return lengths.reading(tokenize(self.tokenizer, self.rows.real_texts)) if self._trimmed else lengths

    def workload(self, *, is_length_fixed: bool = False) -> Workload:
        is_fixed = is_length_fixed or not self.supernet.record.races
        return Workload(self.rows.request_texts, self.tokenizer, self.validation.task, self.spec.head, is_fixed)

    @cached_property
    def common_tokens(self) -> Indices:
        """The tokens that enough rows hold for an export to name them, commonest first."""
        counts = texts_holding(self.tokenizer, self.rows.given_texts)
        return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]

    @cached_property
    def validation(self) -> LabelledRows:
        return self.answered("valid").validation(self.tokenizer)

    @cached_property
    def trainer(self) -> TaskTrainer:
        answers, rows_taught = self.answered("valid"), self.supernet.record.rows_taught
        needs_answers = self.rows.requested or not self.supernet.lead.student.is_only_probed
        if needs_answers and not rows_taught:
            # `train` expected the whole model to ship, and so left the answers until a subnet would need them.
            answers.extend("train", self.teacher(), self.calibrating, MOST_READ_ROWS, self.config.checkpoint_every)
            rows_taught = len(answers.outputs["train"])
        elif len(answers.outputs["train"]) < rows_taught:
            answers.extend("train", self.teacher(), Allowance(), rows_taught, self.config.checkpoint_every)
        trainer = answers.trainer(self.tokenizer, rows_taught, self.accelerator, self.config)
        return self._with_words(trainer) if self._trains_words else trainer

    def trainer_of(self, architecture: Architecture) -> Trainer:
        """With no layers, the word embeddings are nearly all that there is to train."""
        return self.trainer if architecture.layers else self._with_words(self.trainer)

    def _with_words(self, trainer: TaskTrainer) -> TaskTrainer:
        return replace(trainer, word_rate=1.0, learnt_words=self._learnt_words)

    @cached_property
    def _learnt_words(self) -> Tensor:
        return learnt_words(self.tokenizer, self.rows, self.spec.backbone.vocabulary).to(self.accelerator.device)

    def _trained(self, record: SubnetRecord, vocabulary: int | None = None) -> Encoder:
        if self.vocab_size and not record.hides_rare_tokens:
            kept = format_2_vocabulary(self._full_tokenizer, self.rows, self.vocab_size)
            subnet = super()._trained(record, len(kept))
            subnet = self._trim(in_whole_vocabulary(subnet, kept, self._whole.weights[WORDS]))
        else:
            subnet = super()._trained(record)
        if self._trains_words or not subnet.architecture.layers:
            return without_rare_words(subnet, self._learnt_words, self.pretrained.weights[WORDS])
        return subnet

    @cached_property
    def judge(self) -> TaskTrainer:
        return TaskTrainer(
            training=self.validation, validation=self.validation, accelerator=self.accelerator, config=self.config
        )

    def teacher_score(self, split: str) -> float:
        return self.answered(split).score(split)

    def answered(self, split: str) -> TeacherOutputs:
        """The answers, with any in this split that `train` had no time for."""
        if not self._answers.is_complete(split):
            self._answers.extend(split, self.teacher(), Allowance(), every=self.config.checkpoint_every)
        return self._answers

    def forget_validation_answers(self) -> None:
        """Have the teacher answer the validation rows again when they are next needed."""
        self._answers.store("valid", self._answers.outputs["valid"][:0])

    def of_winner(self, search: SearchResult | None) -> LoadedSupernet:
        return self.start(self.supernet.of_winner(search).key)

    def start(self, key: str) -> "TaskSupernet":
        """Open the start that has this key, which may be this one."""
        if key == self.supernet.key:
            return self
        return self.others.setdefault(
            key, OtherStart(Supernet(self.supernet.workdir, key), self.config, None, lead=self)
        )

    @property
    def _trains_words(self) -> bool:
        return self.supernet.student.from_random

    def block_errors(self) -> dict[str, list[float]] | None:
        return error_curves(self.samples) if self.solves else None

    def _calibrating_rows(self, tokens: int) -> Tokens:
        return task_rows(self.rows, self._full_tokenizer, task_for(self.supernet.problem.task_spec), tokens)

    def _source(self, architecture: Architecture) -> Encoder:
        """The whole model keeps its own weights, which sharing could only harm."""
        return self.pretrained if replace(architecture, length=None) == self.supernet.space.largest else self.shared

    @property
    def teacher_knows_validation(self) -> bool:
        """One that came fine-tuned, and scores this well on the validation rows, has probably been trained on them."""
        may_have_seen = self.rows.valid.labels and self.supernet.problem.teacher
        return bool(may_have_seen) and self.teacher_score("valid") >= _MEMORISED

    def teacher(self) -> Teacher:
        student, task = self.supernet.student, task_for(self.supernet.problem.task_spec)
        if other := student.other_teacher:
            if other.revision not in ("", hub.revision(other.name)):
                raise InputError(f"The teacher {other.name!r} has changed since `train`. Run that again.")
            trained = load_trained(
                other.name,
                task.name,
                student.max_length,
                self.accelerator,
                prefixes=task.spec.prefixes.values(),
                departures=other.departures,
            )
            return (ZeroShot.of(trained, other.hypotheses) if other.hypotheses else trained).teacher(task, other.fit)
        return Teacher(OwnNetwork(self._whole, self.accelerator), self._full_tokenizer, task)

    @cached_property
    def _answers(self) -> TeacherOutputs:
        path = self.supernet.workdir.teacher_outputs(self.supernet.record.outputs_key)
        return TeacherOutputs.load(path, self.supernet.problem.task_spec, self.rows, self.supernet.student.spec.head)

    @cached_property
    def _trimmed(self) -> tuple[Tokenizer, Indices] | None:
        if self.vocab_size is None:
            return None
        tokenizer, kept = trim_vocabulary(self._full_tokenizer, self.rows.given_texts, self.vocab_size)
        before, after = (
            tokenize(each, self.rows.valid.texts).lengths.sum() for each in (self._full_tokenizer, tokenizer)
        )
        say(f"Vocabulary trimmed to {len(kept):,} tokens. Validation rows take {after / before - 1:.1%} more tokens.")
        return tokenizer, kept

    def _trim(self, encoder: Encoder) -> Encoder:
        return encoder.keeping_words(self._trimmed[1]) if self._trimmed else encoder


@dataclass(kw_only=True)
class OtherStart(TaskSupernet):
    """A small pretrained model that learns the `lead`'s problem, and is judged on the same rows."""

    lead: TaskSupernet

    @cached_property
    def rows(self) -> Rows:
        return self.lead.rows

    @property
    def _trains_words(self) -> bool:
        return True

    def teacher(self) -> Teacher:
        return self.lead.teacher()

    @cached_property
    def _answers(self) -> TeacherOutputs:
        return self.lead._answers
