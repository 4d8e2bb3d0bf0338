"""The latency that a request sees: `predict` on one of the user's own texts, with tokenising and decoding."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from tokenizers import Tokenizer

from tinysearch.errors import InputError
from tinysearch.exporting.records import ExportRecord
from tinysearch.graph.builder import build_graph, fits_in_a_file
from tinysearch.graph.words import WordStorage
from tinysearch.problem.networks import OwnNetwork
from tinysearch.problem.rows import cut_to, part_read
from tinysearch.profiling.workload import ms_of
from tinysearch.results import RequestLatency
from tinysearch.runtime.folder import Folder
from tinysearch.runtime.model import Model
from tinysearch.runtime.session import Runner, usable_cores
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Texts
from tinysearch_latency import Graph

_SECONDS, _MOST_ROWS, _FEWEST_ROWS = 2.0, 400, 3
_LONGEST_WAIT = 3.0
# A larger teacher is slow to load, and is timed only for show.
_MOST_TEACHER_BYTES = 600e6


def lone_runner(graph: Graph, threads: int, weight_bits: int | None = None) -> Runner:
    """It keeps to its threads even for a text of many windows, or a rate for each core would be flattered."""
    return Runner(graph.model, threads := min(threads, usable_cores()), weight_bits=weight_bits, cores=threads)


def time_export(
    loaded: TaskSupernet, tokenizer: Tokenizer, folder: Folder, runner: Runner, teacher: RequestLatency | None
) -> RequestLatency:
    """Time the export on the texts that its teacher was timed on."""
    model = Model(folder, SplitterV0(tokenizer), runner)
    # A report shows the earlier exports beside the new one, so they settle which texts are timed.
    others = [teacher, *(each.result.requests for each in ExportRecord.readable(loaded.supernet.lead))]
    return _timed(lambda rows: model.decoder.decode(rows, model.run(rows)[0]), loaded, runner.threads, others)


def time_teachers_requests(loaded: TaskSupernet, threads: int) -> RequestLatency | None:
    """As an fp32 graph if tinysearch can write one, or else in its own library. None if it cannot run on this CPU."""
    other, threads = loaded.supernet.student.other_teacher, min(threads, usable_cores())
    # One with hypotheses reads each text once for every class.
    if loaded.supernet.student.teacher_bytes > _MOST_TEACHER_BYTES or (other and other.hypotheses):
        return None
    try:
        teacher = loaded.teacher()
    except InputError:
        return None
    own = teacher.network.encoder if isinstance(teacher.network, OwnNetwork) else None
    if own and fits_in_a_file(own.spec, own.architecture, "fp32"):
        # How the words are stored hardly changes its speed, and in fp32 they can take a gigabyte to write.
        graph = build_graph(own.spec, own.architecture, own.arrays(), "fp32", words=WordStorage(8))
        teacher = replace(teacher, network=lone_runner(graph, threads))
    elif loaded.accelerator.device.type != "cpu":
        return None
    others = [each.result.teacher_requests for each in ExportRecord.readable(loaded.supernet.lead)]
    with _torch_threads(threads):
        return _timed(lambda rows: teacher.task.decode(rows, teacher.answer(rows)), loaded, threads, others)


def _timed(
    answer: Callable[[Texts], object], loaded: TaskSupernet, threads: int, others: list[RequestLatency | None]
) -> RequestLatency:
    """Time the same test texts as the first of the `others` did, or with no other, as many as there is time for."""
    rows, count = loaded.rows.test.texts, next((each.rows for each in others if each), None)
    # They are shuffled, since a slow model has time for only the first.
    texts = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]]
    # The start of the longest text warms the model up, and sets up whatever long texts need.
    longest = max(texts, key=lambda row: sum(map(len, row)))
    answer(cut_to([longest], part_read(loaded.tokenizer, in_windows=False)))
    times, end = list[float](), time.perf_counter() + _SECONDS
    for row in texts[:count]:
        if times and not count and time.perf_counter() > end + _LONGEST_WAIT * (len(times) < _FEWEST_ROWS):
            break
        times.append(ms_of(answer, [row]))
    median, high = np.percentile(times, (50, 95)).tolist()
    mean = statistics.fmean(times)
    return RequestLatency(median, high, 1000 / mean / threads, len(times), mean)


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
