"""The teacher's part of `train`: fit the model to the task, sort it, and cache the teacher's answers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Inputs
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.problem.teachers import OwnNetwork, Teacher
from tinysearch.progress import Progress, say
from tinysearch.supernet.job import TaskJob
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.supernet.records import ROWS, TOKENIZER, retrain_cure
from tinysearch.tokenization.batches import shuffled_batches
from tinysearch.tokenization.tokens import tokenize
from tinysearch.training.history import History
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, WEIGHTS, Unfinished, atomic, write_record

# Shares of the time that is left when each step begins.
_TUNING_SHARE = 0.4
_SORTING_SHARE = 0.05
_HELD_OUT_SHARE = 0.04
_ANSWERING_SHARE = 0.28

_TUNING_RATE_FACTOR = 0.7
_SORTING_TOKENS, _SORTING_ROWS, _MOST_SORTING_TOKENS = 10_000, 256, 20_000
_MANY_ROWS, _COMPARED_TOKENS = 2000, 4000


def teach(
    job: TaskJob,
    folder: Path,
    answers: TeacherOutputs,
    settings: Settings,
    allowance: Allowance,
    tokens_wanted: int | None,
    unfinished: Unfinished,
) -> tuple[Encoder, int]:
    """The sorted model, and how many rows the teacher has answered for training. Cached work is reused."""

    def answered_by(teacher: Teacher) -> int:
        # A training that carries on must have the rows that it began with.
        taught = unfinished.once("taught", lambda: _answer(job, teacher, answers, settings, allowance, tokens_wanted))
        answers.extend("train", teacher, Allowance(), taught)
        return taught

    rows_taught = answered_by(job.outside_teacher) if job.outside_teacher else 0
    if not folder.exists():
        tuning = _tune(job, answers, rows_taught, settings, allowance, unfinished) if job.needs_tuning else None
        batches = _sorting_batches(job, settings, allowance.share(_SORTING_SHARE))
        encoder = order_by_importance(job.encoder, batches, bf16=job.accelerator.bf16) if job.sorts else job.encoder
        with atomic(folder) as staging:
            staging.mkdir()
            encoder.save(staging / WEIGHTS)
            (staging / TOKENIZER).write_text(job.tokenizer.to_str(), encoding="utf-8")
            write_record(staging / ROWS, job.rows, indent=None)
            write_record(staging / RECORD, replace(job.record, tuning=tuning))
    encoder = Encoder.load(folder / WEIGHTS, job.encoder.spec, job.encoder.architecture, retrain_cure(folder))
    encoder = encoder.to(job.accelerator.device)
    if not job.outside_teacher:
        rows_taught = answered_by(Teacher(OwnNetwork(encoder, job.accelerator), job.tokenizer, answers.task("valid")))
    return encoder, rows_taught


def _answer(
    job: TaskJob,
    teacher: Teacher,
    answers: TeacherOutputs,
    settings: Settings,
    allowance: Allowance,
    tokens_wanted: int | None,
) -> int:
    for split in ("valid", "test"):
        answers.extend(split, teacher, allowance.share(_HELD_OUT_SHARE), every=settings.checkpoint_every)
    wanted = len(tokenize(job.tokenizer, answers.texts("train")).leading(tokens_wanted)) if tokens_wanted else None
    answerer, total = teacher, len(answers.texts("train")[:wanted])
    if total > max(_MANY_ROWS, len(answers.outputs["train"])) and not allowance.expired:
        exact = answers.outputs["valid"][
            : len(tokenize(job.tokenizer, answers.texts("valid")).leading(_COMPARED_TOKENS))
        ]
        answerer = teacher.quickened(answers.texts("valid")[: len(exact)], exact)
    answers.extend("train", answerer, allowance.share(_ANSWERING_SHARE), wanted, settings.checkpoint_every)
    taught, rows = len(answers.outputs["train"][:wanted]), len(job.rows.train)
    labelled = sum(row < rows for row in job.rows.teaching_order()[:taught])
    others = f", and {taught - labelled:,} unlabeled or altered ones" if taught > labelled else ""
    rest = "; true labels serve for the rest" if labelled < rows and job.rows.train.labels else ""
    who = "The teacher" if answerer is teacher else "The teacher, in int8,"
    say(f"{who} has labelled {labelled:,} of {rows:,} training rows{others}{rest}.")
    return taught


def _tune(
    job: TaskJob,
    answers: TeacherOutputs,
    rows_taught: int,
    settings: Settings,
    allowance: Allowance,
    unfinished: Unfinished,
) -> History:
    trainer = answers.trainer(job.tokenizer, rows_taught, job.accelerator, settings)
    allowance = allowance.share_of_time(_TUNING_SHARE).or_else(
        usual_steps=min(max(trainer.steps_in(4), 150), 1500), most_steps=max(trainer.steps_in(8), 300)
    )
    rate = _TUNING_RATE_FACTOR * (settings.learning_rate or usual_rate(job.encoder.architecture.hidden))
    new_head = job.encoder.spec.head.output != "embedding" and not job.record.from_random
    history = trainer.fit(
        "Fine-tuning the model",
        job.encoder,
        allowance,
        rate=rate,
        new_head=new_head,
        checkpoint=unfinished.checkpoint("tuning"),
    )
    say(f"Fine-tuned {job.record.model} for {history.steps:,} steps: validation score {history.best.score:.3f}.")
    return history


def _sorting_batches(job: TaskJob, settings: Settings, allowance: Allowance) -> Iterator[Inputs]:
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
