"""The teacher's cached outputs, and the lessons that are made from them."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.config.clock import CHECKPOINT_SECONDS, Allowance
from tinysearch.config.settings import Settings
from tinysearch.problem.teachers import Teacher, answer_in_time
from tinysearch.stages.pace import pace
from tinysearch.supernet.records import Rows, TeacherRecord
from tinysearch.tasks import Task, Texts, task_for
from tinysearch.tasks.arrays import Outputs, Targets, ragged
from tinysearch.tokenization.windows import encode
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

SPLITS = ("valid", "test", "train")


@dataclass
class TeacherOutputs:
    """Outputs for the leading rows of each split: as many as there has been time for."""

    path: Path
    record: TeacherRecord
    rows: Rows
    outputs: dict[str, Outputs]

    @classmethod
    def none_yet(cls, path: Path, record: TeacherRecord, rows: Rows) -> "TeacherOutputs":
        head = record.shape.spec.head
        none = ragged(()) if head.pooling == "none" else np.empty((0, head.outputs), np.float32)
        return cls(path, record, rows, dict.fromkeys(SPLITS, none))

    @classmethod
    def load(cls, path: Path, record: TeacherRecord, rows: Rows) -> "TeacherOutputs":
        answers = cls.none_yet(path, record, rows)
        stored = (
            load_arrays(path, "Delete it and repeat the command: the teacher answers again.")[0]
            if path.exists()
            else {}
        )
        for split in SPLITS:
            if (ends := stored.pop(f"{split}/ends", None)) is not None:
                stored[split] = ragged(np.split(stored[split], ends[:-1]))
        answers.outputs |= stored
        return answers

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

    def extend(
        self,
        split: str,
        teacher: Teacher,
        allowance: Allowance,
        most_rows: int | None = None,
        every: float = CHECKPOINT_SECONDS,
    ) -> None:
        """Answer more of a split, and store the answers as they come."""
        texts, saved = self.texts(split)[:most_rows], time.monotonic()
        unsaved: list[Outputs] = []

        def save() -> None:
            self.outputs[split] = np.concatenate([self.outputs[split], *unsaved])
            self._save()

        for answered in answer_in_time(f"Teacher on {split} rows", teacher, texts, len(self.outputs[split]), allowance):
            unsaved.append(answered)
            # Sooner than asked, since the next chunk takes a while too.
            if time.monotonic() - saved >= every / 2:
                save()
                saved, unsaved = time.monotonic(), []
        if unsaved:
            save()

    def score(self, split: str, task: Task | None = None) -> float:
        """The teacher's score on the held-out rows that it has answered."""
        outputs = self.outputs[split]
        return (task or self.task(split)).score(outputs, self.targets(split)[: len(outputs)])

    def validation(self, tokenizer: Tokenizer) -> LabelledRows:
        targets = self.targets("valid")
        encoded = encode(tokenizer, self.task("valid"), self.rows.valid.texts[: len(targets)])
        return LabelledRows(encoded, targets, _padded(self.outputs["valid"], len(targets)))

    def trainer(
        self, tokenizer: Tokenizer, rows_taught: int, accelerator: Accelerator, settings: Settings
    ) -> TaskTrainer:
        """It learns from the first `rows_taught` rows that the teacher answers, and from every labelled one."""
        train, order, task = self.rows.train, np.array(self.rows.teaching_order()), self.task("valid")
        labels, everything = train.labels or [], train.texts + self.rows.unlabeled
        used = order[(np.arange(len(order)) < rows_taught) | (order < len(labels))]
        texts = [everything[row] for row in used]
        targets = task.targets(texts, [labels[row] if row < len(labels) else None for row in used])
        lessons = LabelledRows(
            encode(tokenizer, task, texts), targets, _padded(self.outputs["train"][:rows_taught], len(used))
        )
        # Real rows teach more than altered ones, so they repeat until they make up about half.
        real = np.flatnonzero(used < len(train) + self.rows.requested)
        repeats = round((len(used) - len(real)) / len(real)) - 1
        lessons = lessons.take(np.concatenate([np.arange(len(used)), *[real] * repeats]))
        validation, word_rate = self.validation(tokenizer), float(self.record.from_random)
        return TaskTrainer(
            lessons=lessons.for_training(), validation=validation, word_rate=word_rate, **pace(settings, accelerator)
        )

    def _save(self) -> None:
        stored = {}
        for split, outputs in self.outputs.items():
            if outputs.ndim == 2:
                stored[split] = outputs
            elif len(outputs):
                stored |= {split: np.concatenate(list(outputs)), f"{split}/ends": np.cumsum(list(map(len, outputs)))}
        save_arrays(self.path, stored)


def _padded(answered: Outputs, rows: int) -> Outputs:
    blank = np.nan if answered.ndim == 2 else None
    return np.concatenate([answered, np.full((rows - len(answered), *answered.shape[1:]), blank, answered.dtype)])
