"""The teacher's part of `train`: fit the model to the task, sort it, and cache the teacher's answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from tinysearch.clock import Allowance
from tinysearch.config import Settings
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Inputs
from tinysearch.model.importance import order_by_importance
from tinysearch.progress import Progress, say
from tinysearch.readers.batches import Floats, shuffled_batches
from tinysearch.readers.examples import Examples
from tinysearch.readers.tokens import tokenize
from tinysearch.stages.job import Job
from tinysearch.stages.records import ANSWERS, ROWS, TOKENIZER, Rows, TeacherRecord, retrain_cure
from tinysearch.tasks import NO_TARGET, TASKS
from tinysearch.training.history import History
from tinysearch.training.loop import Trainer, usual_rate
from tinysearch.training.objectives import Lessons
from tinysearch.training.teachers import EncoderTeacher, Teacher, Texts, answer_in_time
from tinysearch.workdir import RECORD, WEIGHTS, atomic, write_record

# Shares of the time that is left when each step begins.
_TUNING_SHARE = 0.4
_SORTING_SHARE = 0.05
_ANSWERING_SHARES = {"valid": 0.04, "test": 0.04, "train": 0.28}

_TUNING_RATE_FACTOR = 0.7
_SORTING_TOKENS, _SORTING_ROWS = 10_000, 256
_VALIDATION_TOKENS, _VALIDATION_ROWS = 30_000, 500


@dataclass
class Answers:
    """The teacher's outputs for the leading rows of each split: as many as there has been time for."""

    folder: Path
    record: TeacherRecord
    outputs: dict[str, Floats]

    @classmethod
    def load(cls, folder: Path, record: TeacherRecord) -> "Answers":
        if not (folder / ANSWERS).exists():
            return cls(
                folder, record, {split: np.empty((0, len(record.classes)), np.float32) for split in _ANSWERING_SHARES}
            )
        try:
            return cls(folder, record, load_file(folder / ANSWERS))
        except SafetensorError as error:
            raise InputError(f"{folder / ANSWERS} is damaged. {retrain_cure(folder)}") from error

    def extend(self, split: str, teacher: Teacher, texts: Texts, allowance: Allowance) -> None:
        known = self.outputs[split]
        if len(known) < len(texts):
            answered = answer_in_time(f"Teacher on {split} rows", teacher, texts[len(known) :], allowance)
            self.outputs[split] = np.concatenate([known, answered])

    def save(self) -> None:
        with atomic(self.folder / ANSWERS) as staging:
            save_file(self.outputs, staging)

    def score(self, split: str, examples: Examples) -> float:
        task, outputs = TASKS[self.record.task], self.outputs[split][: len(examples)]
        return task.score(outputs, task.targets(examples.labels or (), self.record.classes)[: len(outputs)])

    def lessons(self, rows: Rows, tokenizer: Tokenizer, rows_taught: int) -> Lessons:
        """Every training row, and the unlabeled rows among the first `rows_taught`."""
        texts = rows.teachable[: max(rows_taught, len(rows.train))]
        return self._lessons(texts, rows.train, self.outputs["train"][:rows_taught], tokenizer)

    def validation(self, rows: Rows, tokenizer: Tokenizer) -> Lessons:
        """Enough validation rows for any one score. A large file's remainder would only cost time."""
        lessons = self._lessons(rows.valid.texts, rows.valid, self.outputs["valid"], tokenizer)
        return lessons.leading(_VALIDATION_TOKENS, _VALIDATION_ROWS)

    def _lessons(self, texts: Texts, labelled: Examples, answered: Floats, tokenizer: Tokenizer) -> Lessons:
        task = TASKS[self.record.task]
        targets = task.targets(labelled.labels or (), self.record.classes)
        targets = np.pad(targets, (0, len(texts) - len(targets)), constant_values=NO_TARGET)
        taught = np.pad(answered, ((0, len(texts) - len(answered)), (0, 0)), constant_values=np.nan)
        return Lessons(task, tokenize(tokenizer, texts), targets, taught)


def teach(
    job: Job, folder: Path, settings: Settings, allowance: Allowance, tokens_wanted: int | None
) -> tuple[Encoder, Answers, int]:
    """The sorted model, the teacher's answers, and how many training rows they cover. Cached work is reused."""
    answers = Answers.load(folder, job.record)
    rows_taught = _answer(job, job.outside_teacher, answers, allowance, tokens_wanted) if job.outside_teacher else 0
    if folder.exists():
        encoder = Encoder.load(folder / WEIGHTS, job.encoder.spec, job.encoder.architecture)
    else:
        tuning = (
            _tune(job, answers, rows_taught, settings, allowance.share_of_time(_TUNING_SHARE))
            if job.needs_tuning
            else None
        )
        batches = _sorting_batches(job, settings, allowance.share(_SORTING_SHARE))
        encoder = order_by_importance(job.encoder, batches, bf16=job.accelerator.bf16)
        with atomic(folder) as staging:
            staging.mkdir()
            encoder.save(staging / WEIGHTS)
            job.tokenizer.save(str(staging / TOKENIZER))
            write_record(staging / ROWS, job.rows, indent=None)
            write_record(staging / RECORD, replace(job.record, tuning=tuning))
    encoder = encoder.to(job.accelerator.device)
    if not job.outside_teacher:
        rows_taught = _answer(
            job, EncoderTeacher(encoder, job.tokenizer, job.accelerator), answers, allowance, tokens_wanted
        )
    answers.save()
    return encoder, answers, rows_taught


def make_trainer(job: Job, answers: Answers, rows_taught: int, settings: Settings) -> Trainer:
    lessons, validation = (
        answers.lessons(job.rows, job.tokenizer, rows_taught),
        answers.validation(job.rows, job.tokenizer),
    )
    return Trainer(
        job.accelerator, lessons, validation, settings.token_budget or job.accelerator.token_budget, settings.seed
    )


def _answer(job: Job, teacher: Teacher, answers: Answers, allowance: Allowance, tokens_wanted: int | None) -> int:
    teachable = job.rows.teachable
    if tokens_wanted is not None:
        teachable = teachable[: len(tokenize(job.tokenizer, teachable).leading(tokens_wanted))]
    valid = job.rows.valid.texts[: len(answers.validation(job.rows, job.tokenizer))]
    for split, texts in (("valid", valid), ("test", job.rows.test.texts), ("train", teachable)):
        answers.extend(split, teacher, texts, allowance.share(_ANSWERING_SHARES[split]))
    taught, labelled = min(len(answers.outputs["train"]), len(teachable)), len(job.rows.train)
    rest = (
        f" and {taught - labelled:,} more"
        if taught > labelled
        else "; true labels serve for the rest" * (taught < labelled)
    )
    say(f"The teacher has labelled {min(taught, labelled):,} of {labelled:,} training rows{rest}.")
    return taught


def _tune(job: Job, answers: Answers, rows_taught: int, settings: Settings, allowance: Allowance) -> History:
    trainer = make_trainer(job, answers, rows_taught, settings)
    allowance = allowance.or_else(
        usual_steps=min(max(trainer.steps_in(4), 150), 1500), most_steps=max(trainer.steps_in(8), 300)
    )
    rate = _TUNING_RATE_FACTOR * (settings.learning_rate or usual_rate(job.encoder.architecture.hidden))
    history = trainer.fit("Fine-tuning the model", job.encoder, allowance, rate=rate, new_head=True)
    say(f"Fine-tuned {job.record.model} for {history.steps:,} steps: validation score {history.best.score:.3f}.")
    return history


def _sorting_batches(job: Job, settings: Settings, allowance: Allowance) -> Iterator[Inputs]:
    tokens = tokenize(job.tokenizer, job.rows.train.texts[:_SORTING_TOKENS])
    tokens = tokens.take(tokens.leading(_SORTING_TOKENS, _SORTING_ROWS))
    batches = shuffled_batches(tokens, job.accelerator.token_budget, np.random.default_rng(settings.seed))
    with Progress("Sorting by importance") as progress:
        seen = 0
        while seen < len(tokens) and not (seen and allowance.expired):
            batch = next(batches)
            yield job.accelerator.inputs(batch)
            seen += len(batch.rows)
            progress.update(seen / len(tokens))
