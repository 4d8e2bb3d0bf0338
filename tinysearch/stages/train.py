"""`tinysearch train`: one supernet, from which every budget's model is cut."""

from dataclasses import replace

from tinysearch.architecture import Architecture
from tinysearch.clock import Allowance
from tinysearch.config import TRAINING_SETTINGS, Settings
from tinysearch.progress import say
from tinysearch.results import TrainResult
from tinysearch.space import Space
from tinysearch.stages.job import Job
from tinysearch.stages.records import Supernet, SupernetRecord
from tinysearch.stages.teach import make_trainer, teach
from tinysearch.tasks import TASKS
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, WEIGHTS, Workdir, atomic, fingerprint, write_record

_USUAL_STEPS = 2000
_SAVING_SECONDS = 3.0
_WATCHED_SIZES = (0.05, 0.15, 0.4)


def train(workdir: Workdir, job: Job, settings: Settings, allowance: Allowance, *, any_length: bool) -> TrainResult:
    """Train the supernet, or reuse one with these inputs. With `any_length`, however long it trained for."""
    supernet = finished_supernet(workdir, job, settings, any_length=any_length)
    reused = supernet is not None
    if supernet:
        say("Reusing the supernet trained on these inputs. For a longer one, run `tinysearch train --time 30m`.")
    else:
        supernet = Supernet(workdir, _key(job, settings))
        _train_supernet(supernet, job, settings, allowance.reserving(_SAVING_SECONDS))
    workdir.remember(settings.remembered(TRAINING_SETTINGS), supernet=supernet.key)
    record, teacher = supernet.record, supernet.teacher
    return TrainResult(
        path=supernet.folder,
        arch=teacher.shape.architecture,
        task=teacher.task,
        metric=TASKS[teacher.task].metric,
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
    keys = [_key(job, settings)]
    if any_length:
        keys = [*filter(None, [workdir.current_supernet]), *keys, *workdir.supernets_newest_first()]
    found = (Supernet(workdir, key) for key in keys if key.startswith(_inputs(job, settings)))
    return next((each for each in found if each.folder.exists() and each.teacher_folder.exists()), None)


def _inputs(job: Job, settings: Settings) -> str:
    return fingerprint(job.key, settings.learning_rate, settings.token_budget)


def _key(job: Job, settings: Settings) -> str:
    length = f"{settings.time:g}s" if settings.time else f"{settings.steps}steps" if settings.steps else "usual"
    return f"{_inputs(job, settings)}-{length}"


def _train_supernet(supernet: Supernet, job: Job, settings: Settings, allowance: Allowance) -> None:
    say(f"Training on {job.accelerator}.")
    # A model that we fine-tune depends on how long that took; one that came fine-tuned does not.
    teacher_key = supernet.key if job.needs_tuning else job.key
    token_budget = settings.token_budget or job.accelerator.token_budget
    tokens_wanted = None if allowance.deadline else (allowance.steps or _USUAL_STEPS) * token_budget
    encoder, answers, rows_taught = teach(
        job, supernet.workdir.teacher(teacher_key), settings, allowance, tokens_wanted
    )

    trainer = make_trainer(job, answers, rows_taught, settings)
    space = Space.inside(encoder.spec, encoder.architecture)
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
    record = SupernetRecord(teacher_key, answers.score("valid", job.rows.valid), rows_taught, history)
    with atomic(supernet.folder) as staging:
        staging.mkdir()
        encoder.save(staging / WEIGHTS)
        write_record(staging / RECORD, record)


def _watched(space: Space) -> list[Architecture]:
    """Subnets across the range, so that the small ones cannot gain at the large ones' expense unseen."""
    usual = space.usual_recipe
    shallow = replace(usual, depth=-(-space.depth // 2))
    return [space.build(recipe, size) for recipe, size in zip((shallow, usual, usual), _WATCHED_SIZES, strict=True)]
