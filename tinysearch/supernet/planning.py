"""Whether --time can suffice on this machine, from a measurement of how fast the models read."""

import math
import time
from collections.abc import Callable

from tinysearch.problem.networks import OwnNetwork
from tinysearch.problem.teachers import Teacher
from tinysearch.progress import warn
from tinysearch.supernet.job import Job, TaskJob
from tinysearch.tasks import Texts, task_for
from tinysearch.tokenization import encode
from tinysearch.units import format_seconds

_TIMED_TOKENS, _COUNTED_ROWS = 700, 300
# The least that each step needs, in tokens read by the whole model. Training on a token costs three readings.
_SORTING_AND_STATES, _TUNING, _EACH_BUDGET = 25_000, 150_000, 150_000
_TUNING_SHARE = 0.3
_LOADING_SECONDS, _SECONDS_FOR_EACH_BUDGET = 15.0, 25.0


def warn_if_time_is_short(job: Job, budgets: int) -> None:
    """`budgets` is how many models the same time must also search for, train and export."""
    if not isinstance(job, TaskJob) or job.config.time is None or job.config.steps:
        return
    task, valid = task_for(job.problem.task_spec), job.rows.valid.texts
    counted = encode(job.tokenizer, task, valid[:_COUNTED_ROWS])
    row_tokens = float(counted.windows.lengths.sum()) / len(counted)
    timed = valid[: len(counted.leading(_TIMED_TOKENS))]

    student = Teacher(OwnNetwork(job.encoder, job.accelerator), job.tokenizer, task)
    row_seconds = _seconds_for_each(student.answer, timed)
    teacher_seconds = _seconds_for_each(job.other_teacher.answer, timed) if job.other_teacher else row_seconds
    rate = row_tokens / row_seconds
    tuning = len(job.rows.train) * row_seconds if job.problem.has_few_labels else _TUNING / rate * job.needs_tuning
    needed = _LOADING_SECONDS + tuning + _SORTING_AND_STATES / rate
    needed += teacher_seconds * (len(valid) + len(job.rows.test) * bool(budgets))
    needed += budgets * (_SECONDS_FOR_EACH_BUDGET + _EACH_BUDGET / rate)
    if (needed := max(needed, tuning / _TUNING_SHARE)) > job.config.time:
        warn(
            f"Here the model reads about {rate:,.0f} tokens a second, so {format_seconds(job.config.time)} leaves "
            f"little or no time to train it. Give --time {math.ceil(needed / 60)}m or more."
        )


def _seconds_for_each(answer: Callable[[Texts], object], texts: Texts) -> float:
    """The first call also warms up, so the quicker of two counts."""

    def once() -> float:
        started = time.perf_counter()
        answer(texts)
        return time.perf_counter() - started

    return min(once(), once()) / len(texts)
