"""What each step of a plan needs on this machine, from a measurement of how fast the job's models read."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from tinysearch.config.sizes import BASELINE_CHARACTERS, BATCH_TOKENS, CHECK_ROWS, TRIAL_ROWS
from tinysearch.pipeline.plan import (
    FEWEST_SHARED_STEPS,
    FEWEST_SPARE,
    GRAPH_SPEED,
    LEAST_SHARE,
    LITTLE_TEXT_FACTOR,
    STEPS,
    TRAIN_STEPS,
    VALIDATIONS,
    Plan,
)
from tinysearch.problem.networks import OwnNetwork
from tinysearch.problem.records import Rows
from tinysearch.problem.rows import characters_in
from tinysearch.problem.teachers import Teacher
from tinysearch.profiling.workload import reading
from tinysearch.progress import warn
from tinysearch.results import SearchResult
from tinysearch.study.ngrams import MOST_TOKENS
from tinysearch.supernet.job import Job, TaskJob
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.tasks import Texts, task_for
from tinysearch.tokenization import encode, tokenize
from tinysearch.training.pace import Pace
from tinysearch.units import format_seconds


@contextmanager
def planned(plan: Plan, job: Job, *, budgets: int = 1, warns: bool = True) -> Iterator[None]:
    """Fit the plan to this job and this machine, and meanwhile let it follow the machine's pace."""
    if isinstance(job, TaskJob):
        if not job.needs_tuning:
            plan.skip("teacher")
        if not job.suits_ngrams:
            plan.skip("n-grams")
        plan.scale("answers", LITTLE_TEXT_FACTOR if job.rows.valid_is_altered else 1)
    else:
        plan.skip("teacher", "answers", "n-grams", "race")
        plan.needs = {name: step.seconds for name, step in STEPS.items()}
    if not (isinstance(job, TaskJob) and (seconds := plan.allowance.seconds_left) is not None):
        del job
        yield
        return
    with Pace.kept() as pace:
        needs, rate, row_seconds = _measure_needs(job, budgets)
        needs["comparison"] = min(needs["comparison"], LEAST_SHARE * seconds)
        plan.needs, plan.slowness, plan.epoch_seconds = needs, pace.slowness, 3 * row_seconds * len(job.rows.train)
        if job.sorts and job.student.can_be_refitted and not job.config.steps:
            steps = plan.seconds().get("sharing", 0) * rate / job.accelerator.token_budget
            if steps < FEWEST_SHARED_STEPS:
                plan.skip("sharing")
        if warns and job.config.time and not job.config.steps:
            _warn_if_short(plan, job.config.time, seconds, rate)
        # The caller may be done with the job's weights long before the plan ends.
        del job
        yield


def follow_search(plan: Plan, loaded: LoadedSupernet, found: SearchResult) -> None:
    """Note the winners' score, and the time that their measured speed needs for an export's rows."""
    plan.note_score(found.score)
    if isinstance(loaded, TaskSupernet):
        tokens = len(_scored_texts(loaded.rows)) * loaded.validation.tokens.lengths.sum() / len(loaded.validation)
        ms = sum(map(_graph_ms, found.results or (found,)))
        plan.needs["scoring"] = float(tokens) * ms / 1000 / (found.serving.batch * found.serving.seq_len)


def _graph_ms(found: SearchResult) -> float:
    request = found.devices[0].request
    return (found.measured_ms or found.predicted_ms) + (request.second_work * request.second_ms if request else 0)


def _scored_texts(rows: Rows) -> Texts:
    return rows.test.texts + VALIDATIONS * rows.valid.texts


def _measure_needs(job: TaskJob, budgets: int) -> tuple[dict[str, float], float, float]:
    """Give each step's seconds, the tokens that the whole model reads in a second, and its seconds for a row."""
    task, valid = task_for(job.problem.task_spec), job.rows.valid.texts
    counted = encode(job.tokenizer, task, valid[:CHECK_ROWS])
    timed = valid[: len(counted.leading(BATCH_TOKENS))]
    whole = Teacher(OwnNetwork(job.encoder, job.accelerator), job.tokenizer, task)
    reading_seconds = _seconds(partial(whole.answer, timed))
    rate = float(counted.windows.lengths[: counted.bounds[len(timed)]].sum()) / reading_seconds
    slower = _seconds(partial(job.other_teacher.answer, timed)) / reading_seconds if job.other_teacher else 1.0
    largest = max(job.encoder.weights.values(), key=torch.numel)
    copying = _seconds(largest.clone) * sum(map(torch.numel, job.encoder.weights.values())) / largest.numel()
    row_seconds = float(counted.windows.lengths.sum()) / len(counted) / rate

    needs = {name: step.seconds + step.tokens / rate + step.copies * copying for name, step in STEPS.items()}
    if job.suits_ngrams:
        # N-grams gain the most for their time, but only from all the rows. Fitting takes as long as tokenising.
        sample = job.rows.train.texts[:TRIAL_ROWS]
        with reading(job.tokenizer, MOST_TOKENS):
            seconds = _seconds(partial(tokenize, job.tokenizer, sample)) * len(job.rows.train) / len(sample)
        needs["n-grams"] += min(2 * seconds, 4 * LEAST_SHARE * (job.config.time or 0))
        # The baseline is fitted in the training's time, and takes about ten times as long as tokenising its text.
        needs["training"] += 10 * seconds * min(BASELINE_CHARACTERS / max(characters_in(job.rows.train.texts), 1), 1)
    needs["answers"] += slower * row_seconds * len(valid)
    needs["scoring"] = row_seconds * len(_scored_texts(job.rows)) / GRAPH_SPEED
    needs = {
        name: need * (1 if name in ("profile", "n-grams", *TRAIN_STEPS) else budgets) for name, need in needs.items()
    }
    return needs | {"comparison": slower * row_seconds * len(job.rows.test)}, rate, row_seconds


def _warn_if_short(plan: Plan, given: float, left: float, rate: float) -> None:
    needed = (given - left + sum(plan.needs.get(name, 0.0) for name in plan.weights)) / (1 - FEWEST_SPARE)
    if needed > given:
        warn(
            f"Here the model reads about {rate:,.0f} tokens a second, so {format_seconds(given)} leaves "
            f"little or no time to train it. Give --time {math.ceil(needed / 60)}m or more."
        )


def _seconds(work: Callable[[], object]) -> float:
    """The first call also warms up, so the quicker of two counts."""

    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once(), once())
