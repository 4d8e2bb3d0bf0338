"""The materials of a supernet that was trained for a task."""

from dataclasses import dataclass
from functools import cached_property

from tokenizers import Tokenizer

from tinysearch.architectures import Architecture, ModelSpec
from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.problem.teachers import OwnNetwork, Teacher, load_trained
from tinysearch.profiling.lengths import TextLengths
from tinysearch.progress import say
from tinysearch.stages.pace import pace
from tinysearch.supernet.loaded import Materials
from tinysearch.supernet.records import ROWS, Rows, retrain_cure
from tinysearch.tasks import task_for
from tinysearch.tasks.arrays import Indices
from tinysearch.tokenization.tokens import tokenize
from tinysearch.tokenization.vocabulary import trim_vocabulary
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.workdir import read_record


@dataclass
class TaskMaterials(Materials):
    @cached_property
    def rows(self) -> Rows:
        folder = self.supernet.teacher_folder
        return read_record(folder / ROWS, Rows, retrain_cure(folder))

    @property
    def tokenizer(self) -> Tokenizer:
        return self._trimmed[0] if self._trimmed else self._full_tokenizer

    @property
    def spec(self) -> ModelSpec:
        return super().spec.with_vocabulary(len(self._trimmed[1])) if self._trimmed else super().spec

    @cached_property
    def served(self) -> TextLengths:
        served = self.supernet.teacher.served
        return served.reading(tokenize(self.tokenizer, self.rows.train.texts)) if self._trimmed else served

    @cached_property
    def validation(self) -> LabelledRows:
        return self.answered("valid").validation(self.tokenizer)

    @cached_property
    def trainer(self) -> TaskTrainer:
        answers, rows_taught = self.answered("valid"), self.supernet.record.rows_taught
        if len(answers.outputs["train"]) < rows_taught:
            answers.extend("train", self._teacher(), Allowance(), rows_taught, self.settings.checkpoint_every)
        return answers.trainer(self.tokenizer, rows_taught, self.accelerator, self.settings)

    @cached_property
    def judge(self) -> TaskTrainer:
        return TaskTrainer(lessons=self.validation, validation=self.validation, **pace(self.settings, self.accelerator))

    def teacher_score(self, split: str) -> float:
        return self.answered(split).score(split)

    def answered(self, split: str) -> TeacherOutputs:
        """The answers, with any in this split that `train` had no time for."""
        if not self._answers.is_complete(split):
            self._answers.extend(split, self._teacher(), Allowance(), every=self.settings.checkpoint_every)
        return self._answers

    def _source(self, architecture: Architecture) -> Encoder:
        """The whole model keeps its own weights, which sharing could only harm."""
        return self.pretrained if architecture == self.supernet.space.largest else self.shared

    def _teacher(self) -> Teacher:
        record, task = self.supernet.teacher, task_for(self.supernet.teacher.goal)
        if record.outside:
            trained = load_trained(record.outside.name, record.goal.task, record.max_length, self.accelerator)
            return trained.teacher(task, record.outside.fit)
        network = OwnNetwork(self._load(self.supernet.teacher_folder), self.accelerator)
        return Teacher(network, self._full_tokenizer, task)

    @cached_property
    def _answers(self) -> TeacherOutputs:
        return TeacherOutputs.load(
            self.supernet.workdir.answers(self.supernet.record.answers), self.supernet.teacher, self.rows
        )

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

    def _trim(self, encoder: Encoder) -> Encoder:
        return encoder.keeping_words(self._trimmed[1]) if self._trimmed else encoder
