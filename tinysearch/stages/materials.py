"""A supernet's weights and rows, loaded as they are needed, for the stages that follow `train`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.architecture import Architecture
from tinysearch.arrays import Indices
from tinysearch.backbone import ModelSpec
from tinysearch.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say
from tinysearch.readers.tokens import read_tokenizer, tokenize
from tinysearch.readers.vocabulary import trim_vocabulary
from tinysearch.settings import Settings
from tinysearch.stages.answers import Answers
from tinysearch.stages.records import ROWS, TOKENIZER, Rows, Supernet, retrain_cure
from tinysearch.stages.serving import Served
from tinysearch.tasks import task_for
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import Trainer
from tinysearch.training.objectives import Lessons
from tinysearch.training.teachers import OwnNetwork, Teacher, load_trained
from tinysearch.workdir import WEIGHTS, read_record


@dataclass
class Materials:
    """With a `vocab_size`, the tokenizer and every model here have the trimmed vocabulary."""

    supernet: Supernet
    settings: Settings
    vocab_size: int | None

    @cached_property
    def accelerator(self) -> Accelerator:
        return Accelerator.choose(self.settings.accelerator, self.supernet.space.largest.hidden)

    @cached_property
    def rows(self) -> Rows:
        folder = self.supernet.teacher_folder
        return read_record(folder / ROWS, Rows, retrain_cure(folder))

    @property
    def tokenizer(self) -> Tokenizer:
        return self._trimmed[0] if self._trimmed else self._full_tokenizer

    @property
    def spec(self) -> ModelSpec:
        spec = self.supernet.teacher.shape.spec
        return spec.with_vocabulary(len(self._trimmed[1])) if self._trimmed else spec

    @cached_property
    def served(self) -> Served:
        served = self.supernet.teacher.served
        return served.reading(tokenize(self.tokenizer, self.rows.train.texts)) if self._trimmed else served

    @cached_property
    def validation(self) -> Lessons:
        return self.answered("valid").validation(self.tokenizer)

    @cached_property
    def trainer(self) -> Trainer:
        answers, rows_taught = self.answered("valid"), self.supernet.record.rows_taught
        return answers.trainer(self.tokenizer, rows_taught, self.accelerator, self.settings)

    @cached_property
    def shared(self) -> Encoder:
        """The supernet's weights."""
        return self._trim(self._load(self.supernet.folder))

    @cached_property
    def pretrained(self) -> Encoder:
        """The weights that the supernet started from."""
        return self._trim(self._load(self.supernet.teacher_folder))

    def inherited(self, architecture: Architecture) -> Encoder:
        """Where a subnet's weights come from. The whole model keeps its own, which sharing could only harm."""
        return self.pretrained if architecture == self.supernet.space.largest else self.shared

    def best_weights(self, architecture: Architecture) -> tuple[Encoder, bool]:
        """A subnet by itself, and whether it has been trained further."""
        record = self.supernet.subnet(architecture, self.vocab_size)
        if record is None or not record.result.steps:
            return self.inherited(architecture).extract(architecture), False
        path = self.supernet.subnet_folder(architecture, self.vocab_size) / WEIGHTS
        return Encoder.load(path, self.spec, architecture).to(self.accelerator.device), True

    def teacher_score(self, split: str) -> float:
        """On the same rows as any subnet's score."""
        return self.answered(split).score(split)

    def answered(self, split: str) -> Answers:
        """The answers, with any in this split that `train` had no time for."""
        if not self._answers.is_complete(split):
            self._answers.extend(split, self._teacher(), Allowance())
        return self._answers

    def _teacher(self) -> Teacher:
        record, task = self.supernet.teacher, task_for(self.supernet.teacher.goal)
        if record.outside:
            trained = load_trained(record.outside.name, record.goal.task, record.max_length, self.accelerator)
            return trained.teacher(task, record.outside.fit)
        network = OwnNetwork(self._load(self.supernet.teacher_folder), self.accelerator)
        return Teacher(network, self._full_tokenizer, task)

    @cached_property
    def _answers(self) -> Answers:
        return Answers.load(
            self.supernet.workdir.answers(self.supernet.record.answers), self.supernet.teacher, self.rows
        )

    @cached_property
    def _full_tokenizer(self) -> Tokenizer:
        folder = self.supernet.teacher_folder
        return read_tokenizer(folder / TOKENIZER, retrain_cure(folder))

    @cached_property
    def _trimmed(self) -> tuple[Tokenizer, Indices] | None:
        if self.vocab_size is None:
            return None
        tokenizer, kept = trim_vocabulary(
            self._full_tokenizer, self.rows.train.texts + self.rows.unlabeled, self.vocab_size
        )
        before, after = (
            tokenize(each, self.rows.valid.texts).lengths.sum() for each in (self._full_tokenizer, tokenizer)
        )
        say(f"Vocabulary trimmed to {len(kept):,} tokens. Validation rows take {after / before - 1:.1%} more tokens.")
        return tokenizer, kept

    def _load(self, folder: Path) -> Encoder:
        shape = self.supernet.teacher.shape
        return Encoder.load(folder / WEIGHTS, shape.spec, shape.architecture).to(self.accelerator.device)

    def _trim(self, encoder: Encoder) -> Encoder:
        return encoder.keeping_words(self._trimmed[1]) if self._trimmed else encoder
