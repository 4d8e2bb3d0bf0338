"""A supernet's weights and lessons, loaded as they are needed, for the stages that follow `train`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.architectures import Architecture, ModelSpec
from tinysearch.config.settings import Settings
from tinysearch.model.branches import Branches
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.lengths import TextLengths
from tinysearch.supernet.records import TOKENIZER, Supernet, refinetune_cure, retrain_cure
from tinysearch.tokenization.tokens import read_tokenizer
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import Trainer
from tinysearch.workdir import WEIGHTS


@dataclass
class Materials(ABC):
    """With a `vocab_size`, the tokenizer and every model here have the trimmed vocabulary."""

    supernet: Supernet
    settings: Settings
    vocab_size: int | None

    @property
    @abstractmethod
    def trainer(self) -> Trainer: ...

    @property
    def judge(self) -> Trainer:
        """A trainer that is only for validating."""
        return self.trainer

    @abstractmethod
    def teacher_score(self, split: str) -> float:
        """On the same rows as any subnet's score."""

    @cached_property
    def accelerator(self) -> Accelerator:
        return Accelerator.choose(self.settings.accelerator, self.supernet.space.largest.hidden)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._full_tokenizer

    @property
    def spec(self) -> ModelSpec:
        """As it ships."""
        return self.supernet.teacher.spec

    @property
    def served(self) -> TextLengths:
        return self.supernet.teacher.served

    @cached_property
    def shared(self) -> Encoder:
        """The supernet's weights."""
        return self._trim(self._load(self.supernet.folder)) if self.supernet.record.history.steps else self.pretrained

    @cached_property
    def pretrained(self) -> Encoder:
        """The weights that the supernet started from."""
        return self._trim(self._load(self.supernet.teacher_folder))

    def inherited(self, architecture: Architecture) -> Encoder:
        """Where a subnet's weights come from."""
        if (path := self.supernet.evolved(architecture)).exists():
            spec, cure = self.supernet.teacher.shape.spec, "Delete it and run `tinysearch evolve`."
            return self._trim(Encoder.load(path, spec, architecture, cure).to(self.accelerator.device))
        return holding(self._source(architecture), architecture)

    def best_weights(self, architecture: Architecture) -> tuple[Encoder, bool]:
        """A subnet by itself, and whether it has been trained further."""
        record = self.supernet.subnet(architecture, self.vocab_size)
        if record is None or not record.result.steps:
            return self.inherited(architecture).extract(architecture), False
        spec = self.supernet.teacher.shape.spec.with_vocabulary(self.spec.backbone.vocabulary)
        folder = record.result.path
        return Encoder.load(folder / WEIGHTS, spec, architecture, refinetune_cure(folder)).to(
            self.accelerator.device
        ), True

    def _source(self, architecture: Architecture) -> Encoder:
        return self.shared

    @cached_property
    def _full_tokenizer(self) -> Tokenizer:
        folder = self.supernet.teacher_folder
        return read_tokenizer(folder / TOKENIZER, retrain_cure(folder))

    def _load(self, folder: Path) -> Encoder:
        shape = self.supernet.teacher.shape
        return Encoder.load(folder / WEIGHTS, shape.spec, shape.architecture, retrain_cure(folder)).to(
            self.accelerator.device
        )

    def _trim(self, encoder: Encoder) -> Encoder:
        return encoder


def holding(encoder: Encoder, architecture: Architecture) -> Encoder:
    """The encoder, or if it lacks the architecture's kinds of mixer, that subnet with new ones."""
    return encoder if encoder.holds(architecture) else Branches.of(encoder).child(architecture)
