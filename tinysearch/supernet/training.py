"""`tinysearch train`: one supernet, from which every budget's model is cut."""

import math
import time
from dataclasses import dataclass, replace

from tinysearch.architectures import Architecture, Space
from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import TRAINING_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.progress import say
from tinysearch.results import TrainResult
from tinysearch.stages.text_materials import describe_checkpoint, held_out_rows, text_trainer
from tinysearch.study.winners import check_architecture
from tinysearch.supernet.job import Job, TaskJob, prepare_task_job
from tinysearch.supernet.preparation import teach
from tinysearch.supernet.records import TEACHER_WEIGHTS, TOKENIZER, Supernet, SupernetRecord
from tinysearch.supernet.text_job import TextJob, prepare_text_job
from tinysearch.training.history import Check, History
from tinysearch.training.loop import Trainer, usual_rate
from tinysearch.workdir import RECORD, WEIGHTS, Unfinished, Workdir, atomic, fingerprint, write_record

_USUAL_STEPS = 2000
_SAVING_SECONDS = 5.0
_UNLIMITED, _UNSHARED = "usual", "unshared"
# A supernet that was cut short at less than this share of the time now on offer was only a first look.
_BRIEF_SHARE = 0.15
_WATCHED_SIZES = (0.05, 0.15, 0.4)
# Without a supernet to train, the teacher's shares of the time are taken from this much of it.
_PREPARING_SHARE = 0.7
# These may differ from one stage to the next.
_INCIDENTAL = ("seed", "accelerator", "token_budget", "draws", "space")


@dataclass(frozen=True)
class _Start:
    """The weights to train, what trains them, and what the teacher has done."""

    encoder: Encoder
    trainer: Trainer
    teacher_key: str
    answers_key: str
    metric: str
    teacher_score: float
    rows_taught: int
    teacher_test_score: float | None = None


def prepare_job(workdir: Workdir, settings: Settings) -> Job:
    remembered, is_new_shape = workdir.remembered(), settings.states("init") and settings.arch
    was_random = (remembered.get("init"), remembered.get("model")) == ("random", settings.model)
    # Random weights took their shape from --arch, which is never remembered.
    current = Supernet.current(workdir) if was_random and settings.init == "random" and not is_new_shape else None
    if current and current.teacher_folder.exists():
        settings = settings.model_copy(update={"arch": current.teacher.shape.architecture})
    return prepare_task_job(settings) if settings.objective == "task" else prepare_text_job(workdir, settings)


def train(workdir: Workdir, job: Job, settings: Settings, allowance: Allowance, *, any_length: bool) -> TrainResult:
    """Train the supernet, or reuse one with these inputs. With `any_length`, it may have had another length."""
    supernet = finished_supernet(workdir, job, settings, any_length=any_length)
    reused = supernet is not None
    if supernet:
        steps = supernet.record.history.steps
        say(f"Reusing the supernet of {steps:,} steps. To train another, run `tinysearch train` with a new --time.")
    else:
        supernet = Supernet(workdir, _key(job, settings))
        _train_supernet(supernet, job, settings, allowance.reserving(_SAVING_SECONDS), shares=True)
    _make_current(supernet, job, settings, allowance)
    record, teacher = supernet.record, supernet.teacher
    return TrainResult(
        path=supernet.folder,
        arch=teacher.shape.architecture,
        task=teacher.goal.task,
        metric=record.metric,
        score=record.history.best.score,
        teacher_score=record.teacher_score,
        rows=teacher.row_counts,
        rows_cut=teacher.rows_cut,
        rows_taught=record.rows_taught,
        steps=record.history.steps,
        reused=reused,
    )


def supernet_or_model(workdir: Workdir, settings: Settings, allowance: Allowance, *, may_skip: bool) -> Supernet:
    """The supernet of these settings. If there is none and it `may_skip` that, the model stands in as it is."""
    current, remembered = Supernet.current(workdir), workdir.remembered()
    stated = [name for name in TRAINING_SETTINGS if settings.states(name) and name not in _INCIDENTAL]
    if not (stated or (current is None and may_skip and settings.model)):
        return Supernet.required(workdir)
    if current and all(value == remembered.get(name) for name, value in settings.remembered(tuple(stated)).items()):
        # Another seed is for this stage, and must not split the rows anew.
        settings = settings.model_copy(update={"seed": remembered.get("seed", 0)})
    # Only reading the model and the data shows whether they have changed.
    job = prepare_job(workdir, settings)
    supernet = finished_supernet(workdir, job, settings.model_copy(update={"time": None}), any_length=True)
    if current and current.key.startswith(job.key) and (current.record.history.steps or not may_skip):
        supernet = current
    if supernet is None and not may_skip:
        raise InputError(
            f"{workdir.root} holds no supernet for this model and data, as they are now. "
            "Run `tinysearch train`, or give --arch to cut one model with no supernet."
        )
    allowance = allowance.share_of_time(_PREPARING_SHARE)
    if supernet is None:
        if settings.arch:
            check_architecture(job.record, settings.arch)
        supernet = Supernet(workdir, f"{_key(job, settings)}-{_UNSHARED}")
        say("There is no supernet for this model and data, so the model is cut as it is.")
        if not supernet.folder.exists():
            _train_supernet(supernet, job, settings, allowance, shares=False)
    _make_current(supernet, job, settings, allowance)
    return supernet


def finished_supernet(workdir: Workdir, job: Job, settings: Settings, *, any_length: bool) -> Supernet | None:
    """A supernet that `train` would reuse."""
    exact = _key(job, settings)
    others = [workdir.current_supernet or "", *workdir.supernets_newest_first()] if any_length else []
    prefix = _inputs(job, settings) if settings.learning_rate else job.key
    for key in [*others, exact]:
        supernet = Supernet(workdir, key)
        if key.startswith(prefix) and supernet.folder.exists():
            record = supernet.record
            is_brief = not record.history.steps or record.seconds < _BRIEF_SHARE * (settings.time or 0)
            if record.space == settings.space_name and (key == exact or key.endswith(_UNLIMITED) or not is_brief):
                return supernet
    return None


def _make_current(supernet: Supernet, job: Job, settings: Settings, allowance: Allowance) -> None:
    if not supernet.teacher_folder.exists():
        say("The supernet's teacher is missing, so it is made again.")
        _start(supernet, job, settings, allowance)
    supernet.workdir.remember(settings.remembered(TRAINING_SETTINGS), supernet=supernet.key)
    supernet.workdir.unfinished("train", supernet.key).end()


def _inputs(job: Job, settings: Settings) -> str:
    how = settings.learning_rate, settings.token_budget, settings.space_name, settings.chunk_count, settings.draws
    return f"{job.key}-{fingerprint(how)[:6]}"


def _key(job: Job, settings: Settings) -> str:
    length = f"{settings.time:g}s" if settings.time else f"{settings.steps}steps" if settings.steps else _UNLIMITED
    return f"{_inputs(job, settings)}-{length}"


def _train_supernet(supernet: Supernet, job: Job, settings: Settings, allowance: Allowance, *, shares: bool) -> None:
    largest = job.encoder.architecture
    space = space_named(settings.space_name, job.record.spec, largest) if shares else None
    say(f"Training on {job.accelerator}.")
    unfinished = supernet.workdir.unfinished("train", supernet.key)
    began, start = unfinished.once("began", time.time), _start(supernet, job, settings, allowance)
    encoder, trainer = start.encoder, start.trainer
    if space:
        history = trainer.fit(
            "Training the supernet",
            encoder,
            allowance.or_else(
                usual_steps=min(max(trainer.steps_in(3), 200), _USUAL_STEPS), most_steps=max(trainer.steps_in(30), 500)
            ),
            rate=settings.learning_rate or usual_rate(largest.hidden),
            draw=space.draw,
            watched=_watched(space),
            checkpoint=unfinished.checkpoint("supernet"),
        )
    else:
        history = History((Check(0, start.teacher_score, 0.0),), 0)
    seconds = min(time.time() - began, settings.time or math.inf)
    record = SupernetRecord(
        start.teacher_key,
        start.answers_key,
        seconds,
        start.metric,
        start.teacher_score,
        start.rows_taught,
        history,
        settings.space_name,
        start.teacher_test_score,
    )
    with atomic(supernet.folder) as staging:
        staging.mkdir()
        if space:
            encoder.save(staging / WEIGHTS)
            describe_checkpoint(staging, job.record, job.tokenizer, encoder, is_supernet=True)
        write_record(staging / RECORD, record)


def _start(supernet: Supernet, job: Job, settings: Settings, allowance: Allowance) -> _Start:
    if isinstance(job, TextJob):
        return _start_on_text(supernet.workdir, job, settings)
    assert isinstance(job, TaskJob)
    return _start_on_task(supernet, job, settings, allowance, supernet.workdir.unfinished("train", supernet.key))


def _start_on_task(
    supernet: Supernet, job: TaskJob, settings: Settings, allowance: Allowance, unfinished: Unfinished
) -> _Start:
    workdir = supernet.workdir
    # A model that we fine-tune depends on how long that took; one that came fine-tuned does not.
    teacher_key = supernet.key if job.needs_tuning else job.key
    answers_key = job.key if job.outside_teacher else teacher_key
    if job.needs_tuning and not job.outside_teacher and not workdir.teacher(teacher_key).exists():
        # Any answers left under this key came from weights that have since been deleted.
        workdir.answers(answers_key).unlink(missing_ok=True)
    answers = TeacherOutputs.load(workdir.answers(answers_key), job.record, job.rows)
    tokens_in_step = (settings.token_budget or job.accelerator.token_budget) * settings.chunk_count
    tokens_wanted = None if allowance.deadline else (allowance.steps or _USUAL_STEPS) * tokens_in_step
    encoder, rows_taught = teach(
        job, workdir.teacher(teacher_key), answers, settings, allowance, tokens_wanted, unfinished
    )
    trainer = answers.trainer(job.tokenizer, rows_taught, job.accelerator, settings)
    return _Start(
        encoder, trainer, teacher_key, answers_key, trainer.validation.task.metric, answers.score("valid"), rows_taught
    )


def _start_on_text(workdir: Workdir, job: TextJob, settings: Settings) -> _Start:
    if not (folder := workdir.teacher(job.key)).exists():
        with atomic(folder) as staging:
            staging.mkdir()
            job.encoder.save(staging / WEIGHTS)
            if job.teacher:
                job.teacher.save(staging / TEACHER_WEIGHTS)
            (staging / TOKENIZER).write_text(job.tokenizer.to_str(), encoding="utf-8")
            write_record(staging / RECORD, job.record)
    # A copy, since the model may be its own teacher.
    encoder = job.encoder.extract(job.encoder.architecture).to(job.accelerator.device)
    trainer = text_trainer(workdir, job.record, job.tokenizer, job.teacher, job.accelerator, settings)
    valid = test = 0.0
    if job.rival:
        rival, judge = (
            job.rival.to(encoder.device),
            replace(trainer, held_out=held_out_rows(workdir, job.record, "test")),
        )
        valid, test = (each.assess(rival, rival.architecture).score for each in (trainer, judge))
    return _Start(encoder, trainer, job.key, "", job.record.goal.metric, valid, 0, test)


def _watched(space: Space) -> list[Architecture]:
    """Subnets across the range, so that the small ones cannot gain at the large ones' expense unseen."""
    usual = space.usual_recipe
    shallow = replace(usual, depth=-(-space.depth // 2))
    if space.is_uniform:
        hiddens = space.hidden_sizes
        thirds = (
            replace(shallow, hidden=hiddens[2 * len(hiddens) // 3]),
            replace(usual, hidden=hiddens[len(hiddens) // 3]),
            usual,
        )
        return [space.build(recipe, 2 * size) for recipe, size in zip(thirds, _WATCHED_SIZES, strict=True)]
    return [space.build(recipe, size) for recipe, size in zip((shallow, usual, usual), _WATCHED_SIZES, strict=True)]
