"""Training a student as a supernet, and finding one that is already trained."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from tinysearch.architectures import Architecture, Space
from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import SIDE_SHARE, Allowance
from tinysearch.config.sizes import FEWEST_TOKENS, TRIAL_ROWS
from tinysearch.pipeline.plan import FEWEST_SHARED_STEPS, Plan
from tinysearch.pipeline.preparation import USUAL_STEPS, Prepared
from tinysearch.progress import say
from tinysearch.supernet.calibration import STATES, Sample, calibrate
from tinysearch.supernet.checkpoints import save_checkpoint
from tinysearch.supernet.job import Job
from tinysearch.supernet.records import UNSHARED, Supernet
from tinysearch.supernet.refit import QUICK_BATCHES, refit
from tinysearch.teacher.roles import BRIEF_SHARE
from tinysearch.training.history import Check, History
from tinysearch.training.loop import usual_rate
from tinysearch.workdir import RECORD, Workdir, atomic, fingerprint, write_record

Prepare: TypeAlias = Callable[[Supernet, Job, Plan], Prepared]

_SAVING_SECONDS = 5.0
_UNLIMITED = "usual"
# This ends the key of a supernet whose teacher was left frozen by choice, which does not serve every command.
_FROZEN = "-frozen"
_WATCHED_SIZES = (0.05, 0.15, 0.4)
_DISTILLING_RATE_FACTOR = 3.0


def train_or_reuse(
    workdir: Workdir, job: Job, prepare: Prepare, plan: Plan, *, any_length: bool, may_be_frozen: bool = False
) -> tuple[Supernet, bool]:
    """The supernet, and whether it was there already. With `any_length`, it may have had another length."""
    if supernet := finished_supernet(workdir, job, any_length=any_length, may_be_frozen=may_be_frozen):
        trained = f"of {steps:,} steps" if (steps := supernet.record.history.steps) else "that needed no training"
        say(f"Reusing the supernet {trained}. To train another, run `tinysearch train` with a new --time.")
        return supernet, True
    supernet = Supernet(workdir, _key(job) + (_FROZEN if plan.cuts and not plan.tunes else ""))
    _train(supernet, job, prepare, plan, shares=True)
    return supernet, False


def untrained_supernet(
    workdir: Workdir, job: Job, prepare: Prepare, plan: Plan, wanted: Architecture | None
) -> Supernet:
    """The student as it is, in a supernet's place, once it is clear that the `wanted` shape can be cut from it."""
    if wanted:
        job.student.check(wanted)
    supernet = Supernet(workdir, f"{_key(job)}-{UNSHARED}")
    say("There is no supernet for this model and data, so the model is cut as it is.")
    if not supernet.folder.exists():
        _train(supernet, job, prepare, plan, shares=False)
    return supernet


def finished_supernet(workdir: Workdir, job: Job, *, any_length: bool, may_be_frozen: bool = False) -> Supernet | None:
    """Give a supernet that need not be made again. One with a frozen teacher serves only the same --time."""
    exact = _key(job)
    others = [workdir.current_supernet or "", *workdir.supernets_newest_first()] if any_length else []
    prefix = _inputs(job) if job.config.trainer.learning_rate else job.key
    for key in [*others, exact]:
        supernet = Supernet(workdir, key)
        if key.endswith(_FROZEN):
            if may_be_frozen and key == exact + _FROZEN and supernet.folder.exists():
                return supernet
        elif key.startswith(prefix) and supernet.folder.exists():
            record = supernet.record
            is_brief = supernet.is_stand_in or record.seconds < BRIEF_SHARE * (job.config.time or 0)
            is_brief |= record.races and not record.seconds
            # One that had time for no step, and for the teacher to label few rows, was only a first look.
            fewest_rows = min(TRIAL_ROWS, job.problem.row_counts["train"])
            # A task's teacher that has answered no row was left to do so when a subnet needs it.
            has_rows = record.rows_taught >= fewest_rows or not (record.rows_taught or job.student.is_general)
            is_brief |= not (record.history.steps or job.student.is_self_distilled or has_rows)
            if record.space == job.config.student.space_name and (
                key == exact or key.endswith(_UNLIMITED) or not is_brief
            ):
                return supernet
    return None


def restore_student(supernet: Supernet, job: Job, prepare: Prepare, plan: Plan) -> None:
    if not supernet.is_whole:
        say("The supernet's student or problem is missing, so it is made again.")
        prepare(supernet, job, plan)
    if supernet.problem.key == job.problem.key and supernet.problem.teacher != job.problem.teacher:
        # The same teacher, in another folder.
        write_record(supernet.problem_folder / RECORD, job.problem)


def _inputs(job: Job) -> str:
    config = job.config.trainer
    how = config.learning_rate, config.token_budget, job.config.student.space_name, config.chunk_count, config.draws
    return f"{job.key}-{fingerprint(how)[:6]}"


def _key(job: Job) -> str:
    seconds, steps = job.config.time, job.config.steps
    return f"{_inputs(job)}-" + (f"{seconds:g}s" if seconds else f"{steps}steps" if steps else _UNLIMITED)


def _train(supernet: Supernet, job: Job, prepare: Prepare, plan: Plan, *, shares: bool) -> None:
    largest = job.encoder.architecture
    space = space_named(job.config.student.space_name, job.student.spec, largest) if shares else None
    if space and job.student.ends_in_last_layer:
        space = replace(space, keeps_last=True)
    say(f"Training on {job.accelerator}.")
    unfinished = supernet.workdir.unfinished("train", supernet.key)
    began, prepared = unfinished.once("began", time.time), prepare(supernet, job, plan)
    encoder, history = prepared.encoder, prepared.record.history
    solves = prepared.is_sorted and job.student.can_be_refitted and not job.config.steps
    if space and solves and "states" in plan.weights:
        folder = supernet.workdir.student(prepared.record.student_key) / STATES
        rows, calibrating = prepared.calibrating_rows, plan.begin("states")
        samples = calibrate(folder, encoder, rows, job.accelerator, calibrating, adds=True)
        # A search that follows scores subnets for itself.
        if "sharing" in plan.weights or "study" not in plan.weights:
            history = _refit_history(prepared, samples, space)
    plan.skip("states")
    has_time = unfinished.once("has-time", lambda: "sharing" in plan.weights)
    shared = _share(supernet, job, prepared, space, history if solves else None, plan) if space and has_time else None
    if space and not shared:
        say("Subnets get their weights by a refit, so the supernet is not trained.")
    history = shared or history
    # With no time to cut it, the teacher was only a first look, which a run with another --time must not reuse.
    seconds = min(time.time() - began, job.config.time or math.inf) if plan.cuts else 0.0
    with atomic(supernet.folder) as staging:
        write_record(staging / RECORD, replace(prepared.record, seconds=seconds, history=history, races=solves))
        if shared or (shares and job.student.is_general):
            save_checkpoint(staging, job.student, job.tokenizer, encoder, is_supernet=bool(shared))


def _share(
    supernet: Supernet, job: Job, prepared: Prepared, space: Space, refitted: History | None, plan: Plan
) -> History | None:
    """Train the subnets together, unless they have been `refitted` and a brief training does not beat that."""
    trainer, whole = prepared.make_trainer(), prepared.encoder
    allowance = (
        plan.begin("sharing")
        .reserving(_SAVING_SECONDS)
        .or_else(usual_steps=min(max(trainer.steps_in(3), 200), USUAL_STEPS), most_steps=max(trainer.steps_in(30), 500))
    )
    rate = trainer.config.learning_rate or _rate_factor(job) * usual_rate(whole.architecture.hidden)
    fit = partial(trainer.fit, rate=rate, draw=space.draw, watched=_watched(space))
    unfinished = supernet.workdir.unfinished("train", supernet.key)
    if refitted and not unfinished.once("pays", lambda: _training_pays(prepared, fit, refitted, allowance)):
        return None
    return fit("Training the supernet", whole, allowance, checkpoint=unfinished.checkpoint("supernet"))


def _rate_factor(job: Job) -> float:
    """Matching attention scores through a narrower stream is far from what the layers were pretrained to do."""
    return _DISTILLING_RATE_FACTOR if job.problem.task_spec.task == "kd" and not job.student.from_random else 1.0


def _refit_history(prepared: Prepared, samples: Sequence[Sample], space: Space) -> History:
    """How the watched subnets validate with no training at all."""
    subnets = (refit(prepared.encoder, samples[:QUICK_BATCHES], each, thorough=False) for each in _watched(space))
    each = [prepared.judge.assess(subnet, subnet.architecture, FEWEST_TOKENS) for subnet in subnets]
    return History((Check(0, *map(statistics.fmean, zip(*each, strict=True))),), 0)


def _training_pays(prepared: Prepared, fit: Callable[..., History], refitted: History, allowance: Allowance) -> bool:
    """Whether a brief training already beats the refit. A step costs about a batch through the whole model."""
    whole, started = prepared.encoder, time.monotonic()
    prepared.judge.assess(whole, whole.architecture, prepared.judge.token_budget)
    affordable = (
        math.inf if allowance.deadline is None else (allowance.seconds_left or 0) / (time.monotonic() - started)
    )
    if min(affordable, allowance.steps or math.inf) < FEWEST_SHARED_STEPS:
        return False
    trial = fit("Trying to train the supernet", whole.extract(whole.architecture), allowance.share(SIDE_SHARE))
    return trial.best.merit > refitted.best.merit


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
