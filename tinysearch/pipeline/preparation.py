"""Before a supernet trains: store the problem, have the teacher answer, then fine-tune, sort and store the student."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import CHECK_ROWS, CHECK_TOKENS, CHUNK_CHARACTERS, FEWEST_TOKENS
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Inputs
from tinysearch.pipeline.plan import OPENING_TOKENS, SORTING_SHARE, Plan
from tinysearch.problem.networks import OwnNetwork
from tinysearch.problem.records import ROWS
from tinysearch.problem.rows import row_sizes
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.problem.teachers import Teacher
from tinysearch.profiling.workload import reading
from tinysearch.progress import Progress, say
from tinysearch.runtime.batches import leading
from tinysearch.supernet.calibration import task_rows
from tinysearch.supernet.checkpoints import save_student
from tinysearch.supernet.job import Job, TaskJob
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.supernet.records import Supernet, SupernetRecord
from tinysearch.table import SAMPLE_ROWS
from tinysearch.tasks import task_for
from tinysearch.teacher.few_shot import teach_from_few
from tinysearch.teacher.probe import frozen_outputs
from tinysearch.teacher.tuning import fine_tune, probe_only
from tinysearch.teacher.untaught import Untaught
from tinysearch.tokenization import Tokens, encode, shuffled_batches, tokenize
from tinysearch.training.history import Check, History
from tinysearch.training.loop import Trainer
from tinysearch.training.task_trainer import batch_tokens
from tinysearch.workdir import RECORD, WEIGHTS, Unfinished, Workdir, atomic, retrain_cure, write_record

USUAL_STEPS = 2000


@dataclass(frozen=True)
class Prepared:
    """The weights to train, what trains them, and the supernet's record as it stands before the first step."""

    encoder: Encoder
    # Making a trainer tokenises every row, which a supernet that is only refitted does not need.
    make_trainer: Callable[[], Trainer]
    judge: Trainer
    record: SupernetRecord
    # Whether its subnets can be refitted, and what gives rows of so many tokens for that.
    is_sorted: bool
    calibrating_rows: Callable[[int], Tokens]


def prepare_task(supernet: Supernet, job: TaskJob, plan: Plan) -> Prepared:
    """Make the teacher, its answers and the sorted student, reusing whatever is stored."""
    workdir, unfinished = supernet.workdir, supernet.workdir.unfinished("train", supernet.key)
    # A model that we fine-tune depends on how long that took; one that came fine-tuned does not.
    student_key = supernet.key if job.needs_tuning else job.key
    folder, outputs_key = workdir.student(student_key), _outputs_key(workdir, job, student_key)
    outputs = job.teacher_outputs(workdir.teacher_outputs(outputs_key))
    _save_problem(workdir, job)

    def taught_by(teacher: Teacher) -> int:
        # A training that carries on must have the rows that it began with.
        taught = unfinished.once("taught", lambda: _answer(job, teacher, outputs, plan.begin("answers")))
        outputs.extend("train", teacher, Allowance(), taught)
        return taught

    rows_taught = taught_by(job.other_teacher) if job.other_teacher else 0
    length = job.student.max_length
    length = min(length, OPENING_TOKENS) if job.can_be_probed and not plan.cuts else length
    if not folder.exists():
        with reading(job.tokenizer, length):
            tuning = _teach(job, outputs, rows_taught, plan, unfinished) if job.needs_tuning else None
        batches = _sorting_batches(job, plan.allowance.share(SORTING_SHARE))
        encoder = order_by_importance(job.encoder, batches, bf16=job.accelerator.bf16) if job.sorts else job.encoder
        save_student(folder, replace(job.student, tuning=tuning), encoder, job.tokenizer)
    else:
        encoder = Encoder.load(folder / WEIGHTS, job.encoder.spec, job.encoder.architecture, retrain_cure(folder))
    plan.skip("teacher")
    encoder = encoder.to(job.accelerator.device)
    # These compute the same, and the job's own would otherwise stay in memory beside them.
    job.encoder.weights.update(encoder.weights)
    if job.can_be_probed and not (plan.tunes or outputs.is_complete("valid")):
        with reading(job.tokenizer, length):
            valid = encode(job.tokenizer, outputs.task("valid"), job.rows.valid.texts)
        outputs.store("valid", frozen_outputs(encoder, job.accelerator, valid))
    elif not (job.other_teacher or "answers" in plan.weights):
        outputs.extend(
            "valid", Teacher(OwnNetwork(encoder, job.accelerator), job.tokenizer, outputs.task("valid")), Allowance()
        )
    elif not job.other_teacher:
        rows_taught = taught_by(Teacher(OwnNetwork(encoder, job.accelerator), job.tokenizer, outputs.task("valid")))
    record = untrained_record(job, student_key, outputs_key, outputs.task("valid").metric, outputs.score("valid"))
    rows = partial(task_rows, job.rows, job.tokenizer, task_for(job.problem.task_spec))
    trainer, judge = (
        partial(job.trainer, outputs, rows_taught),
        outputs.judge(job.tokenizer, job.accelerator, job.config.trainer),
    )
    return Prepared(encoder, trainer, judge, replace(record, rows_taught=rows_taught), job.sorts, rows)


def untrained_record(job: Job, student_key: str, outputs_key: str, metric: str, score: float) -> SupernetRecord:
    history = History((Check(0, score, 0.0),), 0)
    return SupernetRecord(student_key, outputs_key, 0.0, metric, score, 0, history, job.config.student.space_name)


def _save_problem(workdir: Workdir, job: TaskJob) -> None:
    if not (folder := workdir.problem(job.problem.key)).exists():
        with atomic(folder) as staging:
            write_record(staging / RECORD, job.problem)
            write_record(staging / ROWS, job.rows.whole(), indent=None)


def _teach(job: TaskJob, outputs: TeacherOutputs, rows_taught: int, plan: Plan, unfinished: Unfinished) -> History:
    how, allowance = (job.accelerator, job.config.trainer, job.student.from_random), plan.begin("teacher")
    model = Untaught(job.student.model, job.encoder, job.tokenizer, job.rows, *how)
    if job.problem.has_few_labels:
        return teach_from_few(model, outputs, allowance, unfinished)
    if job.can_be_probed and not plan.cuts:
        # A first look reads few rows, and tokenising all of a large file for it would take seconds.
        rows = replace(job.rows, train=job.rows.train.take(range(min(len(job.rows.train), SAMPLE_ROWS))))
        outputs = replace(outputs, rows=rows)
    trainer = job.trainer(outputs, rows_taught)
    if job.can_be_probed and not plan.tunes:
        return probe_only(model, trainer, allowance)
    history = fine_tune(model, trainer, allowance, unfinished, probes=job.can_be_probed)
    if job.can_train_once and "answers" in plan.weights and not history.steps:
        plan.learn_from_labels()
    return history


def _outputs_key(workdir: Workdir, job: TaskJob, student_key: str) -> str:
    """The problem's, unless the student is fine-tuned to be its own teacher."""
    if job.problem.teacher is None:
        if not workdir.student(student_key).exists():
            # Any outputs left under this key came from weights that have since been deleted.
            workdir.teacher_outputs(student_key).unlink(missing_ok=True)
        return student_key
    return job.problem.key


def _answer(job: TaskJob, teacher: Teacher, answers: TeacherOutputs, allowance: Allowance) -> int:
    """Have the teacher answer the training rows that there is time for, or that the steps will read."""
    config = job.config.trainer
    answers.extend("valid", teacher, Allowance(), every=config.checkpoint_every)
    wanted = None
    if not allowance.deadline:
        tokens = tokenize(job.tokenizer, answers.texts("train"))
        tokens_in_step = batch_tokens(config, job.accelerator, answers.task("valid"), tokens) * config.chunk_count
        wanted = len(tokens.leading((allowance.steps or USUAL_STEPS) * tokens_in_step))
    answerer, total = teacher, len(answers.texts("train")[:wanted])
    if total > max(SAMPLE_ROWS, len(answers.outputs["train"])) and not allowance.expired:
        exact = answers.outputs["valid"][: len(tokenize(job.tokenizer, answers.texts("valid")).leading(FEWEST_TOKENS))]
        answerer = teacher.quickened(answers.texts("valid")[: len(exact)], exact)
    answers.extend("train", answerer, allowance, wanted, config.checkpoint_every)
    taught, rows = len(answers.outputs["train"][:wanted]), len(job.rows.train)
    labelled = sum(row < rows for row in job.rows.teaching_order()[:taught])
    others = f", and {taught - labelled:,} unlabeled or altered ones" if taught > labelled else ""
    rest = "; true labels serve for the rest" if labelled < rows and job.rows.train.labels else ""
    who = "The teacher" if answerer is teacher else "The teacher, in int8,"
    say(f"{who} has labelled {labelled:,} of {rows:,} training rows{others}{rest}.")
    return taught


def _sorting_batches(job: TaskJob, allowance: Allowance) -> Iterator[Inputs]:
    texts = job.rows.real_texts if job.problem.has_few_labels else job.rows.train.texts
    sizes = row_sizes(texts[:SAMPLE_ROWS])
    tokens = tokenize(job.tokenizer, texts[: len(leading(sizes, CHUNK_CHARACTERS // 4, CHECK_ROWS))])
    tokens = tokens.take(tokens.leading(CHECK_TOKENS, CHECK_ROWS))
    tokens = tokens.take(tokens.leading(2 * CHECK_TOKENS))
    batches = shuffled_batches(tokens, job.accelerator.token_budget, np.random.default_rng(job.config.trainer.seed))
    with Progress("Sorting by importance") as progress:
        seen = 0
        while seen < len(tokens) and not (seen and allowance.expired):
            batch = next(batches)
            yield job.accelerator.inputs(batch)
            seen += len(batch.rows)
            progress.update(seen / len(tokens))
