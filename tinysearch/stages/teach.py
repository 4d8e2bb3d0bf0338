"""The teacher's part of `train`: fit the model to the task, sort it, and cache the teacher's answers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinysearch.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Inputs
from tinysearch.model.importance import order_by_importance
from tinysearch.progress import Progress, say
from tinysearch.readers.batches import shuffled_batches
from tinysearch.readers.tokens import tokenize
from tinysearch.settings import Settings
from tinysearch.stages.answers import Answers
from tinysearch.stages.job import Job
from tinysearch.stages.records import ROWS, TOKENIZER
from tinysearch.training.history import History
from tinysearch.training.loop import usual_rate
from tinysearch.training.teachers import OwnNetwork, Teacher
from tinysearch.workdir import RECORD, WEIGHTS, atomic, write_record

# Shares of the time that is left when each step begins.
_TUNING_SHARE = 0.4
_SORTING_SHARE = 0.05
_HELD_OUT_SHARE = 0.04
_ANSWERING_SHARE = 0.28

_TUNING_RATE_FACTOR = 0.7
_SORTING_TOKENS, _SORTING_ROWS, _MOST_SORTING_TOKENS = 10_000, 256, 20_000
_MANY_ROWS, _COMPARED_TOKENS = 2000, 4000


def teach(
    job: Job, folder: Path, answers: Answers, settings: Settings, allowance: Allowance, tokens_wanted: int | None
) -> tuple[Encoder, int]:
    """The sorted model, and how many rows the teacher has answered for training. Cached work is reused."""
    rows_taught = _answer(job, job.outside_teacher, answers, allowance, tokens_wanted) if job.outside_teacher else 0
    if not folder.exists():
        tuning = _tune(job, answers, rows_taught, settings, allowance) if job.needs_tuning else None
        batches = _sorting_batches(job, settings, allowance.share(_SORTING_SHARE))
        with atomic(folder) as staging:
            staging.mkdir()
            order_by_importance(job.encoder, batches, bf16=job.accelerator.bf16).save(staging / WEIGHTS)
            job.tokenizer.save(str(staging / TOKENIZER))
            write_record(staging / ROWS, job.rows, indent=None)
            write_record(staging / RECORD, replace(job.record, tuning=tuning))
    encoder = Encoder.load(folder / WEIGHTS, job.encoder.spec, job.encoder.architecture).to(job.accelerator.device)
    if not job.outside_teacher:
        teacher = Teacher(OwnNetwork(encoder, job.accelerator), job.tokenizer, answers.task("valid"))
        rows_taught = _answer(job, teacher, answers, allowance, tokens_wanted)
    return encoder, rows_taught


def _answer(job: Job, teacher: Teacher, answers: Answers, allowance: Allowance, tokens_wanted: int | None) -> int:
    for split in ("valid", "test"):
        answers.extend(split, teacher, allowance.share(_HELD_OUT_SHARE))
    wanted = len(tokenize(job.tokenizer, answers.texts("train")).leading(tokens_wanted)) if tokens_wanted else None
    answerer = teacher
    if len(answers.texts("train")[len(answers.outputs["train"]) : wanted]) > _MANY_ROWS and not allowance.expired:
        exact = answers.outputs["valid"][
            : len(tokenize(job.tokenizer, answers.texts("valid")).leading(_COMPARED_TOKENS))
        ]
        answerer = teacher.quickened(answers.texts("valid")[: len(exact)], exact)
    answers.extend("train", answerer, allowance.share(_ANSWERING_SHARE), wanted)
    taught, rows = len(answers.outputs["train"][:wanted]), len(job.rows.train)
    labelled = sum(row < rows for row in job.rows.teaching_order()[:taught])
    others = f", and {taught - labelled:,} unlabeled or altered ones" if taught > labelled else ""
    rest = "; true labels serve for the rest" if labelled < rows and job.rows.train.labels else ""
    who = "The teacher" if answerer is teacher else "The teacher, in int8,"
    say(f"{who} has labelled {labelled:,} of {rows:,} training rows{others}{rest}.")
    return taught


def _tune(job: Job, answers: Answers, rows_taught: int, settings: Settings, allowance: Allowance) -> History:
    trainer = answers.trainer(job.tokenizer, rows_taught, job.accelerator, settings)
    allowance = allowance.share_of_time(_TUNING_SHARE).or_else(
        usual_steps=min(max(trainer.steps_in(4), 150), 1500), most_steps=max(trainer.steps_in(8), 300)
    )
    rate = _TUNING_RATE_FACTOR * (settings.learning_rate or usual_rate(job.encoder.architecture.hidden))
    history = trainer.fit(
        "Fine-tuning the model", job.encoder, allowance, rate=rate, new_head=job.encoder.spec.head.output != "embedding"
    )
    say(f"Fine-tuned {job.record.model} for {history.steps:,} steps: validation score {history.best.score:.3f}.")
    return history


def _sorting_batches(job: Job, settings: Settings, allowance: Allowance) -> Iterator[Inputs]:
    tokens = tokenize(job.tokenizer, job.rows.train.texts[:_SORTING_TOKENS])
    tokens = tokens.take(tokens.leading(_SORTING_TOKENS, _SORTING_ROWS))
    tokens = tokens.take(tokens.leading(_MOST_SORTING_TOKENS))
    batches = shuffled_batches(tokens, job.accelerator.token_budget, np.random.default_rng(settings.seed))
    with Progress("Sorting by importance") as progress:
        seen = 0
        while seen < len(tokens) and not (seen and allowance.expired):
            batch = next(batches)
            yield job.accelerator.inputs(batch)
            seen += len(batch.rows)
            progress.update(seen / len(tokens))
