"""`tinysearch train`: one supernet, from which every budget's model is cut."""

import time
from dataclasses import dataclass, replace

from tinysearch.architecture import Architecture
from tinysearch.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.grid import space_named
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say
from tinysearch.results import TrainResult
from tinysearch.settings import TRAINING_SETTINGS, Settings, flag
from tinysearch.space import Space
from tinysearch.stages.answers import Answers
from tinysearch.stages.choices import check_architecture
from tinysearch.stages.job import Job, TaskJob, prepare_task_job
from tinysearch.stages.records import TEACHER_WEIGHTS, TOKENIZER, Supernet, SupernetRecord
from tinysearch.stages.teach import teach
from tinysearch.stages.text_job import TextJob, prepare_text_job
from tinysearch.stages.text_materials import describe_checkpoint, text_trainer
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


def prepare_job(workdir: Workdir, settings: Settings) -> Job:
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
    _make_current(supernet, settings)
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
    stated = settings.remembered(tuple(name for name in TRAINING_SETTINGS if settings.states(name)))
    changed = [name for name, value in stated.items() if name not in _INCIDENTAL and value != remembered.get(name)]
    # Random weights take the shape of --arch, which is never remembered.
    if not (changed or stated.get("init") == "random" or (current is None and may_skip and settings.model)):
        return Supernet.required(workdir)
    job = prepare_job(workdir, settings)
    supernet = finished_supernet(workdir, job, settings, any_length=True)
    if supernet is None and not may_skip:
        raise InputError(
            f"{workdir.root} holds no supernet for this {flag((changed or ['init'])[0])}. "
            "Run `tinysearch train` with it, or give --arch to cut one model with no supernet."
        )
    if supernet is None:
        if settings.arch:
            check_architecture(job.record, settings.arch)
        supernet = Supernet(workdir, f"{_key(job, settings)}-{_UNSHARED}")
        say("There is no supernet for this model and data, so the model is cut as it is.")
        if not (supernet.folder.exists() and supernet.teacher_folder.exists()):
            _train_supernet(supernet, job, settings, allowance.share_of_time(_PREPARING_SHARE), shares=False)
    _make_current(supernet, settings)
    return supernet


def finished_supernet(workdir: Workdir, job: Job, settings: Settings, *, any_length: bool) -> Supernet | None:
    """A supernet that `train` would reuse."""
    exact = _key(job, settings)
    others = [workdir.current_supernet or "", *workdir.supernets_newest_first()] if any_length else []
    prefix = _inputs(job, settings) if settings.learning_rate else job.key
    for key in [*others, exact]:
        supernet = Supernet(workdir, key)
        if key.startswith(prefix) and supernet.folder.exists() and supernet.teacher_folder.exists():
            record = supernet.record
            is_brief = not record.history.steps or record.seconds < _BRIEF_SHARE * (settings.time or 0)
            if record.space == settings.space_name and (key == exact or key.endswith(_UNLIMITED) or not is_brief):
                return supernet
    return None


def _make_current(supernet: Supernet, settings: Settings) -> None:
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
    started, unfinished = time.monotonic(), supernet.workdir.unfinished("train", supernet.key)
    if isinstance(job, TextJob):
        start = _start_on_text(supernet.workdir, job, settings)
    else:
        assert isinstance(job, TaskJob)
        start = _start_on_task(supernet, job, settings, allowance, unfinished)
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
    seconds = max(time.monotonic() - started, (settings.time or 0) if allowance.expired else 0)
    record = SupernetRecord(
        start.teacher_key,
        start.answers_key,
        seconds,
        start.metric,
        start.teacher_score,
        start.rows_taught,
        history,
        settings.space_name,
    )
    with atomic(supernet.folder) as staging:
        staging.mkdir()
        if space:
            encoder.save(staging / WEIGHTS)
            describe_checkpoint(staging, job.record, job.tokenizer, encoder, is_supernet=True)
        write_record(staging / RECORD, record)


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
    answers = Answers.load(workdir.answers(answers_key), job.record, job.rows)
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
    score = 0.0 if job.teacher else trainer.assess(encoder, encoder.architecture).score
    return _Start(encoder, trainer, job.key, "", job.record.goal.metric, score, 0)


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
