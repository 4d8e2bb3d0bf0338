"""Before a supernet trains: store the problem, have the teacher answer, then fine-tune, sort and store the student."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Inputs
from tinysearch.problem.corpus import held_out_rows
from tinysearch.problem.networks import OwnNetwork
from tinysearch.problem.records import ROWS, TEACHER_WEIGHTS, Problem, Rows
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.problem.teachers import Teacher
from tinysearch.progress import Progress, say
from tinysearch.supernet.calibration import corpus_rows
from tinysearch.supernet.job import Job, TaskJob
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.supernet.records import TOKENIZER, Student, Supernet, SupernetRecord
from tinysearch.supernet.text_job import TextJob, text_trainer
from tinysearch.supernet.tuning import tune
from tinysearch.tokenization import shuffled_batches, tokenize
from tinysearch.training.history import Check, History
from tinysearch.training.loop import Trainer
from tinysearch.training.task_trainer import batch_tokens
from tinysearch.workdir import RECORD, WEIGHTS, Workdir, atomic, read_record, retrain_cure, write_record

# Shares of the time that is left when each step begins.
_SORTING_SHARE = 0.05
_HELD_OUT_SHARE = 0.04
# With little real text, altered rows are all that keeps a student from learning it by heart.
_ANSWERING_SHARE, _SHARE_WITH_LITTLE_TEXT = 0.28, 0.75
_SORTING_TOKENS, _SORTING_ROWS, _MOST_SORTING_TOKENS = 10_000, 256, 20_000
_MANY_ROWS, _COMPARED_TOKENS = 2000, 4000
USUAL_STEPS = 2000
# Stored outputs are taken for a teacher's own if they are this close to it, on this many rows.
_TOLERANCE, _CHECKED_ROWS = 1e-3, 32


@dataclass(frozen=True)
class Prepared:
    """The weights to train, what trains them, and the supernet's record as it stands before the first step."""

    encoder: Encoder
    trainer: Trainer
    record: SupernetRecord


def prepare_student(supernet: Supernet, job: Job, allowance: Allowance) -> Prepared:
    """Whatever is stored is reused."""
    if isinstance(job, TextJob):
        return _prepare_for_text(supernet.workdir, job)
    assert isinstance(job, TaskJob)
    workdir, unfinished = supernet.workdir, supernet.workdir.unfinished("train", supernet.key)
    # A model that we fine-tune depends on how long that took; one that came fine-tuned does not.
    student_key = supernet.key if job.needs_tuning else job.key
    folder, outputs_key = workdir.student(student_key), _outputs_key(workdir, job, student_key)
    outputs = job.teacher_outputs(workdir.teacher_outputs(outputs_key))
    _save_problem(workdir, job, folder)

    def taught_by(teacher: Teacher) -> int:
        # A training that carries on must have the rows that it began with.
        taught = unfinished.once("taught", lambda: _answer(job, teacher, outputs, allowance))
        outputs.extend("train", teacher, Allowance(), taught)
        return taught

    rows_taught = taught_by(job.other_teacher) if job.other_teacher else 0
    if not folder.exists():
        tuning = tune(job, outputs, rows_taught, allowance, unfinished) if job.needs_tuning else None
        batches = _sorting_batches(job, allowance.share(_SORTING_SHARE))
        encoder = order_by_importance(job.encoder, batches, bf16=job.accelerator.bf16) if job.sorts else job.encoder
        save_student(folder, replace(job.student, tuning=tuning), encoder, job.tokenizer)
    encoder = Encoder.load(folder / WEIGHTS, job.encoder.spec, job.encoder.architecture, retrain_cure(folder))
    encoder = encoder.to(job.accelerator.device)
    if not job.other_teacher:
        rows_taught = taught_by(Teacher(OwnNetwork(encoder, job.accelerator), job.tokenizer, outputs.task("valid")))
    record = _untrained(job, student_key, outputs_key, outputs.task("valid").metric, outputs.score("valid"))
    return Prepared(encoder, job.trainer(outputs, rows_taught), replace(record, rows_taught=rows_taught))


def _prepare_for_text(workdir: Workdir, job: TextJob) -> Prepared:
    _save_problem(workdir, job, folder := workdir.student(job.key))
    trainer = text_trainer(workdir, job.student, job.tokenizer, job.teacher, job.accelerator, job.config.trainer)
    if not folder.exists():
        encoder = job.encoder
        if job.student.is_self_distilled:
            tokens = corpus_rows(trainer.corpus, _SORTING_TOKENS)
            batches = map(job.accelerator.inputs, tokens.batches(job.accelerator.token_budget))
            # Each head must still match the teacher's of the same number.
            encoder = order_by_importance(
                encoder.to(job.accelerator.device), batches, bf16=job.accelerator.bf16, moves_heads=False
            )
        save_student(folder, job.student, encoder, job.tokenizer)
    encoder = Encoder.load(folder / WEIGHTS, job.encoder.spec, job.encoder.architecture, retrain_cure(folder))
    encoder = encoder.to(job.accelerator.device)
    valid = test = 0.0
    if job.rival:
        judges = trainer, replace(trainer, held_out=held_out_rows(workdir, job.problem, "test"))
        valid, test = (each.assess(job.rival.to(encoder.device), job.rival.architecture).score for each in judges)
    record = _untrained(job, job.key, "", job.problem.task_spec.metric, valid)
    return Prepared(encoder, trainer, replace(record, teacher_test_score=test))


def _untrained(job: Job, student_key: str, outputs_key: str, metric: str, score: float) -> SupernetRecord:
    history = History((Check(0, score, 0.0),), 0)
    return SupernetRecord(student_key, outputs_key, 0.0, metric, score, 0, history, job.config.student.space_name)


def _save_problem(workdir: Workdir, job: Job, student_folder: Path) -> None:
    if student_folder in workdir.format_1_students():
        return
    if not (folder := workdir.problem(job.problem.key)).exists():
        with atomic(folder) as staging:
            write_record(staging / RECORD, job.problem)
            if isinstance(job, TaskJob):
                write_record(staging / ROWS, job.rows.whole(), indent=None)
            elif isinstance(job, TextJob) and job.teacher:
                job.teacher.save(staging / TEACHER_WEIGHTS)


def save_student(folder: Path, student: Student, encoder: Encoder, tokenizer: Tokenizer) -> None:
    with atomic(folder) as staging:
        write_record(staging / RECORD, student)
        encoder.save(staging / WEIGHTS)
        (staging / TOKENIZER).write_text(tokenizer.to_str(), encoding="utf-8")


def _outputs_key(workdir: Workdir, job: TaskJob, student_key: str) -> str:
    """The problem's, unless the student is fine-tuned to be its own teacher."""
    if job.problem.teacher is None:
        if not workdir.student(student_key).exists():
            # Any outputs left under this key came from weights that have since been deleted.
            workdir.teacher_outputs(student_key).unlink(missing_ok=True)
        return student_key
    # Format 1 kept them under the start of a student's key, which does not say what teacher they came from.
    known = [key for key in (job.key, job.problem.key) if workdir.teacher_outputs(key).exists()]
    others = (each.name[: len(job.key)] for each in workdir.format_1_students() if _has_outputs_for(job, workdir, each))
    return next(itertools.chain(known, others), job.problem.key)


def _has_outputs_for(job: TaskJob, workdir: Workdir, folder: Path) -> bool:
    """Whether this student of format 1 had the job's task, length and rows, and a teacher that answers alike."""
    teacher, path = job.other_teacher, workdir.teacher_outputs(folder.name[: len(job.key)])
    if teacher is None or not path.exists():
        return False
    with suppress(InputError):
        problem = read_record(folder / RECORD, Problem, "")
        if (
            problem.task_spec == job.problem.task_spec
            and read_record(folder / RECORD, Student, "", problem=problem).max_length == job.student.max_length
            and read_record(folder / ROWS, Rows, "").whole().key_inputs == job.rows.whole().key_inputs
        ):
            stored = job.teacher_outputs(path).held_out("valid")[:_CHECKED_ROWS]
            fresh = teacher.answer(job.rows.valid.texts[: len(stored)])
            ours, theirs = (np.vstack(list(each)) for each in (fresh, stored))
            return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE)
    return False


def _answer(job: TaskJob, teacher: Teacher, answers: TeacherOutputs, allowance: Allowance) -> int:
    """As many training rows as there is time for, or as the steps will read."""
    config = job.config.trainer
    for split in ("valid", "test"):
        answers.extend(split, teacher, allowance.share(_HELD_OUT_SHARE), every=config.checkpoint_every)
    wanted = None
    if not allowance.deadline:
        tokens = tokenize(job.tokenizer, answers.texts("train"))
        tokens_in_step = batch_tokens(config, job.accelerator, answers.task("valid"), tokens) * config.chunk_count
        wanted = len(tokens.leading((allowance.steps or USUAL_STEPS) * tokens_in_step))
    answerer, total = teacher, len(answers.texts("train")[:wanted])
    if total > max(_MANY_ROWS, len(answers.outputs["train"])) and not allowance.expired:
        exact = answers.outputs["valid"][
            : len(tokenize(job.tokenizer, answers.texts("valid")).leading(_COMPARED_TOKENS))
        ]
        answerer = teacher.quickened(answers.texts("valid")[: len(exact)], exact)
    share = _SHARE_WITH_LITTLE_TEXT if job.rows.valid_is_altered else _ANSWERING_SHARE
    answers.extend("train", answerer, allowance.share(share), wanted, config.checkpoint_every)
    taught, rows = len(answers.outputs["train"][:wanted]), len(job.rows.train)
    labelled = sum(row < rows for row in job.rows.teaching_order()[:taught])
    others = f", and {taught - labelled:,} unlabeled or altered ones" if taught > labelled else ""
    rest = "; true labels serve for the rest" if labelled < rows and job.rows.train.labels else ""
    who = "The teacher" if answerer is teacher else "The teacher, in int8,"
    say(f"{who} has labelled {labelled:,} of {rows:,} training rows{others}{rest}.")
    return taught


def _sorting_batches(job: TaskJob, allowance: Allowance) -> Iterator[Inputs]:
    texts = job.rows.real_texts if job.problem.has_few_labels else job.rows.train.texts
    tokens = tokenize(job.tokenizer, texts[:_SORTING_TOKENS])
    tokens = tokens.take(tokens.leading(_SORTING_TOKENS, _SORTING_ROWS))
    tokens = tokens.take(tokens.leading(_MOST_SORTING_TOKENS))
    batches = shuffled_batches(tokens, job.accelerator.token_budget, np.random.default_rng(job.config.trainer.seed))
    with Progress("Sorting by importance") as progress:
        seen = 0
        while seen < len(tokens) and not (seen and allowance.expired):
            batch = next(batches)
            yield job.accelerator.inputs(batch)
            seen += len(batch.rows)
            progress.update(seen / len(tokens))
