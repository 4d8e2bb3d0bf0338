"""The teacher's cached outputs, and the lessons that are made from them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from tinysearch.arrays import Outputs, Targets, ragged
from tinysearch.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.readers.windows import encode
from tinysearch.settings import Settings
from tinysearch.stages.records import Rows, TeacherRecord
from tinysearch.tasks import Task, Texts, task_for
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import Trainer
from tinysearch.training.objectives import Lessons
from tinysearch.training.teachers import Teacher, answer_in_time
from tinysearch.workdir import atomic

SPLITS = ("valid", "test", "train")


@dataclass
class Answers:
    """Outputs for the leading rows of each split: as many as there has been time for."""

    path: Path
    record: TeacherRecord
    rows: Rows
    outputs: dict[str, Outputs]

    @classmethod
    def load(cls, path: Path, record: TeacherRecord, rows: Rows) -> "Answers":
        head = record.shape.spec.head
        none = ragged(()) if head.pooling == "none" else np.empty((0, head.outputs), np.float32)
        try:
            stored = load_file(path) if path.exists() else {}
        except SafetensorError as error:
            raise InputError(f"{path} is damaged. Delete it and run `tinysearch train --time 10m`.") from error
        for split in SPLITS:
            if (ends := stored.pop(f"{split}/ends", None)) is not None:
                stored[split] = ragged(np.split(stored[split], ends[:-1]))
        return cls(path, record, rows, dict.fromkeys(SPLITS, none) | stored)

    def task(self, split: str) -> Task:
        return task_for(replace(self.record.goal, labelled=self.rows.held_out(split).labels is not None))

    def texts(self, split: str) -> Texts:
        if split == "train":
            everything = self.rows.train.texts + self.rows.unlabeled
            return [everything[row] for row in self.rows.teaching_order()]
        return self.rows.held_out(split).texts

    def targets(self, split: str) -> Targets:
        """Of held-out rows: from their labels, or if there are none, from the teacher's answers so far."""
        examples, outputs = self.rows.held_out(split), self.outputs[split]
        if examples.labels is None:
            return self.task(split).imitating(examples.texts[: len(outputs)], outputs)
        return self.task(split).targets(examples.texts, examples.labels)

    def is_complete(self, split: str) -> bool:
        return len(self.outputs[split]) == len(self.texts(split))

    def extend(self, split: str, teacher: Teacher, allowance: Allowance, most_rows: int | None = None) -> None:
        """Answer more of a split, and store the answers."""
        if waiting := self.texts(split)[len(self.outputs[split]) : most_rows]:
            answered = answer_in_time(f"Teacher on {split} rows", teacher, waiting, allowance)
            self.outputs[split] = np.concatenate([self.outputs[split], answered])
            self._save()

    def score(self, split: str, task: Task | None = None) -> float:
        """The teacher's score on the held-out rows that it has answered."""
        outputs = self.outputs[split]
        return (task or self.task(split)).score(outputs, self.targets(split)[: len(outputs)])

    def validation(self, tokenizer: Tokenizer) -> Lessons:
        targets = self.targets("valid")
        encoded = encode(tokenizer, self.task("valid"), self.rows.valid.texts[: len(targets)])
        return Lessons(encoded, targets, _padded(self.outputs["valid"], len(targets)))

    def trainer(self, tokenizer: Tokenizer, rows_taught: int, accelerator: Accelerator, settings: Settings) -> Trainer:
        """It learns from the first `rows_taught` rows that the teacher answers, and from every labelled one."""
        train, order, task = self.rows.train, np.array(self.rows.teaching_order()), self.task("valid")
        labels, everything = train.labels or [], train.texts + self.rows.unlabeled
        used = order[(np.arange(len(order)) < rows_taught) | (order < len(labels))]
        texts = [everything[row] for row in used]
        targets = task.targets(texts, [labels[row] if row < len(labels) else None for row in used])
        lessons = Lessons(
            encode(tokenizer, task, texts), targets, _padded(self.outputs["train"][:rows_taught], len(used))
        )
        # Real rows teach more than altered ones, so they repeat until they make up about half.
        real = np.flatnonzero(used < len(train) + self.rows.requested)
        repeats = round((len(used) - len(real)) / len(real)) - 1
        lessons = lessons.take(np.concatenate([np.arange(len(used)), *[real] * repeats]))
        token_budget = settings.token_budget or accelerator.token_budget
        return Trainer(accelerator, lessons.for_training(), self.validation(tokenizer), token_budget, settings.seed)

    def _save(self) -> None:
        stored = {}
        for split, outputs in self.outputs.items():
            if outputs.ndim == 2:
                stored[split] = outputs
            elif len(outputs):
                stored |= {split: np.concatenate(list(outputs)), f"{split}/ends": np.cumsum(list(map(len, outputs)))}
        with atomic(self.path) as staging:
            save_file(stored, staging)


def _padded(answered: Outputs, rows: int) -> Outputs:
    blank = np.nan if answered.ndim == 2 else None
    return np.concatenate([answered, np.full((rows - len(answered), *answered.shape[1:]), blank, answered.dtype)])
