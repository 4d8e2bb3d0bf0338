"""`tinysearch train`: one supernet, from which every budget's model is cut."""

import time
from dataclasses import replace

from tinysearch.architecture import Architecture
from tinysearch.clock import Allowance
from tinysearch.progress import say
from tinysearch.results import TrainResult
from tinysearch.settings import TRAINING_SETTINGS, Settings
from tinysearch.space import Space
from tinysearch.stages.answers import Answers
from tinysearch.stages.job import Job
from tinysearch.stages.records import Supernet, SupernetRecord
from tinysearch.stages.teach import teach
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, WEIGHTS, Workdir, atomic, fingerprint, write_record

_USUAL_STEPS = 2000
_SAVING_SECONDS = 5.0
_UNLIMITED = "usual"
# A supernet that was cut short at less than this share of the time now on offer was only a first look.
_BRIEF_SHARE = 0.15
_WATCHED_SIZES = (0.05, 0.15, 0.4)


def train(workdir: Workdir, job: Job, settings: Settings, allowance: Allowance, *, any_length: bool) -> TrainResult:
    """Train the supernet, or reuse one with these inputs. With `any_length`, it may have had another length."""
    supernet = finished_supernet(workdir, job, settings, any_length=any_length)
    reused = supernet is not None
    if supernet:
        steps = supernet.record.history.steps
        say(f"Reusing the supernet of {steps:,} steps. To train another, run `tinysearch train` with a new --time.")
    else:
        supernet = Supernet(workdir, _key(job, settings))
        _train_supernet(supernet, job, settings, allowance.reserving(_SAVING_SECONDS))
    workdir.remember(settings.remembered(TRAINING_SETTINGS), supernet=supernet.key)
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
            if key == exact or key.endswith(_UNLIMITED) or not is_brief:
                return supernet
    return None


def _inputs(job: Job, settings: Settings) -> str:
    return f"{job.key}-{fingerprint(settings.learning_rate, settings.token_budget, settings.space)[:6]}"


def _key(job: Job, settings: Settings) -> str:
    length = f"{settings.time:g}s" if settings.time else f"{settings.steps}steps" if settings.steps else _UNLIMITED
    return f"{_inputs(job, settings)}-{length}"


def _train_supernet(supernet: Supernet, job: Job, settings: Settings, allowance: Allowance) -> None:
    say(f"Training on {job.accelerator}.")
    space = Space(job.encoder.spec, job.encoder.architecture, stock=settings.space == "stock")
    workdir, started = supernet.workdir, time.monotonic()
    # A model that we fine-tune depends on how long that took; one that came fine-tuned does not.
    teacher_key = supernet.key if job.needs_tuning else job.key
    answers_key = job.key if job.outside_teacher else teacher_key
    if job.needs_tuning and not job.outside_teacher and not workdir.teacher(teacher_key).exists():
        # Any answers left under this key came from weights that have since been deleted.
        workdir.answers(answers_key).unlink(missing_ok=True)
    answers = Answers.load(workdir.answers(answers_key), job.record, job.rows)
    token_budget = settings.token_budget or job.accelerator.token_budget
    tokens_wanted = None if allowance.deadline else (allowance.steps or _USUAL_STEPS) * token_budget
    encoder, rows_taught = teach(job, workdir.teacher(teacher_key), answers, settings, allowance, tokens_wanted)

    trainer = answers.trainer(job.tokenizer, rows_taught, job.accelerator, settings)
    history = trainer.fit(
        "Training the supernet",
        encoder,
        allowance.or_else(
            usual_steps=min(max(trainer.steps_in(3), 200), _USUAL_STEPS), most_steps=max(trainer.steps_in(30), 500)
        ),
        rate=settings.learning_rate or usual_rate(encoder.architecture.hidden),
        draw=space.draw,
        watched=_watched(space),
    )
    record = SupernetRecord(
        teacher_key,
        answers_key,
        time.monotonic() - started,
        trainer.validation.task.metric,
        answers.score("valid"),
        rows_taught,
        history,
    )
    with atomic(supernet.folder) as staging:
        staging.mkdir()
        encoder.save(staging / WEIGHTS)
        write_record(staging / RECORD, record)


def _watched(space: Space) -> list[Architecture]:
    """Subnets across the range, so that the small ones cannot gain at the large ones' expense unseen."""
    usual = space.usual_recipe
    shallow = replace(usual, depth=-(-space.depth // 2))
    return [space.build(recipe, size) for recipe, size in zip((shallow, usual, usual), _WATCHED_SIZES, strict=True)]
