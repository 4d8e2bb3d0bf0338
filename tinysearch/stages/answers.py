"""The teacher's cached outputs, and the lessons that are made from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from tinysearch.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.readers.batches import Floats, Indices
from tinysearch.readers.tokens import tokenize
from tinysearch.settings import Settings
from tinysearch.stages.records import Rows, TeacherRecord
from tinysearch.tasks import NO_TARGET, TASKS
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import Trainer
from tinysearch.training.objectives import Lessons
from tinysearch.training.teachers import Answerer, Texts, answer_in_time
from tinysearch.workdir import atomic

SPLITS = ("valid", "test", "train")


@dataclass
class Answers:
    """Outputs for the leading rows of each split: as many as there has been time for."""

    path: Path
    record: TeacherRecord
    rows: Rows
    outputs: dict[str, Floats]

    @classmethod
    def load(cls, path: Path, record: TeacherRecord, rows: Rows) -> "Answers":
        none = {split: np.empty((0, len(record.classes)), np.float32) for split in SPLITS}
        try:
            return cls(path, record, rows, load_file(path) if path.exists() else none)
        except SafetensorError as error:
            raise InputError(f"{path} is damaged. Delete it and run `tinysearch train --time 10m`.") from error

    def texts(self, split: str) -> Texts:
        if split == "train":
            everything = self.rows.train.texts + self.rows.unlabeled
            return [everything[row] for row in self.rows.teaching_order()]
        return self.rows.held_out(split).texts

    def is_complete(self, split: str) -> bool:
        return len(self.outputs[split]) == len(self.texts(split))

    def extend(self, split: str, teacher: Answerer, allowance: Allowance, most_rows: int | None = None) -> None:
        """Answer more of a split, and store the answers."""
        if waiting := self.texts(split)[len(self.outputs[split]) : most_rows]:
            answered = answer_in_time(f"Teacher on {split} rows", teacher, waiting, allowance)
            self.outputs[split] = np.concatenate([self.outputs[split], answered])
            with atomic(self.path) as staging:
                save_file(self.outputs, staging)

    def score(self, split: str) -> float:
        """The teacher's score on the held-out rows that it has answered."""
        outputs = self.outputs[split]
        return TASKS[self.record.task].score(outputs, self._targets(self.rows.held_out(split).labels)[: len(outputs)])

    def validation(self, tokenizer: Tokenizer) -> Lessons:
        valid = self.rows.valid
        return self._lessons(tokenizer, valid.texts, self._targets(valid.labels), self.outputs["valid"])

    def trainer(self, tokenizer: Tokenizer, rows_taught: int, accelerator: Accelerator, settings: Settings) -> Trainer:
        """It learns from the first `rows_taught` rows that the teacher answers, and from every labelled one."""
        train, order = self.rows.train, np.array(self.rows.teaching_order())
        used = order[(np.arange(len(order)) < rows_taught) | (order < len(train))]
        texts = train.texts + self.rows.unlabeled
        targets = np.pad(self._targets(train.labels), (0, len(self.rows.unlabeled)), constant_values=NO_TARGET)
        taught = self.outputs["train"][:rows_taught]
        lessons = self._lessons(tokenizer, [texts[row] for row in used], targets[used], taught)
        # Real rows teach more than altered ones, so they repeat until they make up about half.
        real = np.flatnonzero(used < len(train) + self.rows.requested)
        repeats = round((len(used) - len(real)) / len(real)) - 1
        lessons = lessons.take(np.concatenate([np.arange(len(used)), *[real] * repeats]))
        token_budget = settings.token_budget or accelerator.token_budget
        return Trainer(accelerator, lessons, self.validation(tokenizer), token_budget, settings.seed)

    def _targets(self, labels: list[str] | None) -> Indices:
        return TASKS[self.record.task].targets(labels or (), self.record.classes)

    def _lessons(self, tokenizer: Tokenizer, texts: Texts, targets: Indices, answered: Floats) -> Lessons:
        taught = np.pad(answered, ((0, len(texts) - len(answered)), (0, 0)), constant_values=np.nan)
        return Lessons(TASKS[self.record.task], tokenize(tokenizer, texts), targets, taught)
