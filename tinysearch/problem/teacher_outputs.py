"""The teacher's stored outputs, and the labelled rows that are made from them for a student."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.architectures import Head
from tinysearch.config.clock import CHECKPOINT_SECONDS, Allowance
from tinysearch.config.sizes import FEWEST_ROWS
from tinysearch.dataset.splits import deal_folds
from tinysearch.problem.records import Rows
from tinysearch.problem.rows import part_read, row_sizes
from tinysearch.problem.teachers import Teacher, answer_in_time
from tinysearch.runtime.batches import leading
from tinysearch.tasks import Detector, Indices, Outputs, Targets, Task, TaskSpec, Texts, ragged, task_for
from tinysearch.tokenization import encode
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

SPLITS = ("valid", "test", "train")
# Where labels are few: for each labelled row, the outputs of a teacher that was fitted without it.
FOLDS = "folds"
_MOST_REPEATS = 5
# A CPU trains on less text than this for each second of a job, so tokenising more would only take the training's time.
_CHARACTERS_A_SECOND, _FEWEST_CHARACTERS = 50_000, 4_000_000


@dataclass
class TeacherOutputs:
    """Outputs for the leading rows of each split: as many as there has been time for."""

    path: Path | None
    task_spec: TaskSpec
    rows: Rows
    outputs: dict[str, Outputs]

    @classmethod
    def load(cls, path: Path | None, task_spec: TaskSpec, rows: Rows, head: Head) -> "TeacherOutputs":
        """Whatever is stored, which may be nothing. The `head` has the shape of the outputs."""
        none = ragged(()) if head.pooling == "none" else np.empty((0, head.outputs), np.float32)
        cure = "Delete it and repeat the command: the teacher answers again."
        stored = load_arrays(path, cure)[0] if path and path.exists() else {}
        for split in SPLITS:
            if (ends := stored.pop(f"{split}/ends", None)) is not None:
                stored[split] = ragged(np.split(stored[split], ends[:-1]))
        return cls(path, task_spec, rows, dict.fromkeys(SPLITS, none) | stored)

    def held_out(self, split: str) -> Outputs:
        """Another student may have had more validation rows answered than this one uses."""
        return self.outputs[split][: len(self.rows.held_out(split))]

    def task(self, split: str) -> Task:
        return task_for(replace(self.task_spec, labelled=self.rows.held_out(split).labels is not None))

    @property
    def labelled_task(self) -> Task:
        return task_for(replace(self.task_spec, labelled=True))

    def texts(self, split: str) -> Texts:
        if split == "train":
            everything = self.rows.train.texts + self.rows.unlabeled
            return [everything[row] for row in self.rows.teaching_order()]
        return self.rows.held_out(split).texts

    def targets(self, split: str) -> Targets:
        """Of held-out rows: from their labels, or if there are none, from the teacher's answers so far."""
        examples, outputs = self.rows.held_out(split), self.held_out(split)
        if examples.labels is None:
            return self.task(split).imitating(examples.texts[: len(outputs)], outputs)
        return self.task(split).targets(examples.texts, examples.labels)

    def is_complete(self, split: str) -> bool:
        return len(self.outputs[split]) >= len(self.texts(split))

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
            self.store(split, np.concatenate([self.outputs[split], *unsaved]))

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
        outputs = self.held_out(split)
        return (task or self.task(split)).score(outputs, self.targets(split)[: len(outputs)])

    def tuned(self, task: Task, outputs: Outputs | None = None) -> Task:
        """Give the task any threshold that suits these validation outputs, or else the teacher's.

        With few labels, the teacher's cross-validation stands in, since a student's probabilities follow its own.
        """
        if not isinstance(task, Detector) or task.one_class_per_row:
            return task
        if self.rows.valid.labels:
            return task.tuned(self.held_out("valid") if outputs is None else outputs, self.targets("valid"))
        if FOLDS not in self.outputs:
            return task
        train = self.rows.train
        targets, is_held = task.targets(train.texts, train.labels or ()), deal_folds(train, 1, task) >= 0
        return task.tuned(self.outputs[FOLDS][is_held], targets[is_held]) if is_held.sum() >= FEWEST_ROWS else task

    def validation(self, tokenizer: Tokenizer) -> LabelledRows:
        targets = self.targets("valid")
        encoded = encode(tokenizer, self.task("valid"), self.rows.valid.texts[: len(targets)])
        return LabelledRows(encoded, targets, _padded(self.held_out("valid"), len(targets)))

    def judge(self, tokenizer: Tokenizer, accelerator: Accelerator, config: TrainerConfig) -> TaskTrainer:
        """Make a trainer that is only for validating."""
        rows = self.validation(tokenizer)
        return TaskTrainer(training=rows, validation=rows, accelerator=accelerator, config=config)

    def trainer(
        self, tokenizer: Tokenizer, rows_taught: int, accelerator: Accelerator, config: TrainerConfig
    ) -> TaskTrainer:
        """It learns from the first `rows_taught` rows that the teacher answers, and the labelled ones within reach."""
        order, labels = np.array(self.rows.teaching_order()), len(self.rows.train.labels or ())
        used = order[(np.arange(len(order)) < rows_taught) | (order < labels)]
        if config.time and accelerator.device.type == "cpu":
            texts, part = (
                self.rows.train.texts + self.rows.unlabeled,
                part_read(tokenizer, in_windows=self.task_spec.windows),
            )
            sizes = row_sizes([texts[row] for row in used], part)
            used = used[leading(sizes, int(max(_CHARACTERS_A_SECOND * config.time, _FEWEST_CHARACTERS)), rows_taught)]
        labelled = self.learnt_rows(tokenizer, used, self.outputs["train"][:rows_taught])
        # Real rows teach more than altered ones, so they repeat until they make up about half.
        real = np.flatnonzero(used < len(self.rows.real_texts))
        repeats = round((len(used) - len(real)) / len(real)) - 1
        labelled = labelled.take(np.concatenate([np.arange(len(used)), *[real] * min(repeats, _MOST_REPEATS)]))
        labelled = labelled.take(labelled.with_rare_repeated())
        validation = self.validation(tokenizer)
        if not rows_taught and self.rows.valid.labels:
            # A model that learns from the labels alone is not to be measured against the teacher.
            validation = replace(validation, taught=_padded(self.outputs["valid"][:0], len(validation)))
        return TaskTrainer(
            training=labelled.for_training(), validation=validation, accelerator=accelerator, config=config
        )

    def learnt_rows(self, tokenizer: Tokenizer, used: Indices, answered: Outputs) -> LabelledRows:
        """These training rows, of which the first are `answered`. Probabilities in the file overrule an answer."""
        train, task, everything = self.rows.train, self.labelled_task, self.rows.train.texts + self.rows.unlabeled
        texts, labels, taught = [everything[row] for row in used], train.labels or [], _padded(answered, len(used))
        if train.chances and isinstance(task, Detector):
            stated = task.stated_logits([train.chances[row] if row < len(train) else {} for row in used])
            taught = np.where(np.isfinite(stated), stated, taught)
        targets = task.targets(texts, [labels[row] if row < len(labels) else None for row in used])
        return LabelledRows(encode(tokenizer, task, texts), targets, taught)

    def store(self, split: str, answers: Outputs) -> None:
        """Keep these as the answers for a split's leading rows."""
        self.outputs[split], stored = answers, {}
        for name, outputs in self.outputs.items():
            if outputs.ndim == 2:
                stored[name] = outputs
            elif len(outputs):
                stored |= {name: np.concatenate(list(outputs)), f"{name}/ends": np.cumsum(list(map(len, outputs)))}
        assert self.path
        save_arrays(self.path, stored)


def _padded(answered: Outputs, rows: int) -> Outputs:
    blank = np.nan if answered.ndim == 2 else None
    return np.concatenate([answered, np.full((rows - len(answered), *answered.shape[1:]), blank, answered.dtype)])
