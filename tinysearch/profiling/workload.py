"""The user's own requests: the shape at which they run the graph, and the time that they take."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tinysearch.architectures import Architecture, Head, ModelSpec, weight_shapes
from tinysearch.graph.builder import build_graph
from tinysearch.results import Percentile, Request
from tinysearch.runtime.session import Runner
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.runtime.windows import encode
from tinysearch.tasks import Indices, Outputs, Task, Texts, ragged
from tinysearch.tokenization import Tokens

USUAL_PERCENTILE = 95.0
_COUNTED_REQUESTS, _TIMED_REQUESTS, _PASSES = 2000, 32, 3
# An encoder reads about this much memory in a millisecond, and more than the most would clear no further cache.
_BYTES_IN_A_MS, _MOST_BYTES = 2_000_000, 8_000_000
# After a long text a stand-in takes half as long again as after a short one, until it has run this often.
_WARMING_RUNS = 8


@dataclass(frozen=True)
class Workload:
    """Held-out texts, asked `batch` at a time of a model with this tokenizer and head."""

    texts: Texts
    tokenizer: Tokenizer
    task: Task
    head: Head
    # Whether the model must read all that the tokenizer lets through.
    is_length_fixed: bool = False
    batch: int = 1
    percentile: Percentile = USUAL_PERCENTILE

    @property
    def max_length(self) -> int:
        return int(_cut_of(self.tokenizer)["max_length"])

    @property
    def may_read_less(self) -> bool:
        """Whether a text's first tokens can stand for it. Those of a pair would lack its second text."""
        is_whole = not self.task.spec.windows and self.head.output == "logits" and len(self.texts[0]) == 1
        return is_whole and not self.is_length_fixed and _cut_of(self.tokenizer)["direction"] == "right"

    @property
    def holds_for_most(self) -> bool:
        """Whether few texts are longer than the deciding request."""
        return self.percentile != "mean" and self.percentile >= USUAL_PERCENTILE

    @property
    def tokens_that_count(self) -> float:
        """Reading less of each text saves time only below this length."""
        longest = int(self._requests[1].max()) if self.percentile == "mean" else self.shape[0]
        return longest if longest < self.max_length else math.inf

    @cached_property
    def shape(self) -> tuple[int, float]:
        """Give the tokens in a row of the deciding request, and how many runs of the graph it takes."""
        _, lengths, runs = self._requests
        if self.percentile == "mean":
            return self.tokens_read(self.max_length), float(runs.mean())
        deciding = math.ceil(len(runs) * self.percentile / 100) - 1
        return int(lengths[deciding]), float(runs[deciding])

    def tokens_read(self, length: int) -> int:
        """Give the tokens in a row of the deciding request, if no text is read beyond this length."""
        _, lengths, runs = self._requests
        if self.percentile == "mean":
            return math.ceil(float(np.minimum(lengths, length) @ runs / runs.sum()))
        return min(length, self.shape[0])

    def stretched(self, request: Request, tokenizer: Tokenizer, length: int | None) -> Request:
        """Count another tokenizer's further tokens, up to `length`, as further runs. Graphs are timed at `shape`."""
        if tokenizer is self.tokenizer:
            return request
        other, length = replace(self, tokenizer=tokenizer), length or self.max_length
        runs = other.shape[1] * other.tokens_read(length) / min(length, self.shape[0])
        return replace(request, runs=max(runs, self.shape[1]))

    def request(self, max_length: int, budget_ms: float | None, beside: Runner | None = None) -> Request:
        """Time all of a request but the encoder, for a model that reads this many tokens and runs a graph `beside` it.

        An encoder that fills the budget pushes all other code and data out of the CPU's caches, so one of about that
        size runs between the requests.
        """
        encoder = stand_in(min(_BYTES_IN_A_MS * (budget_ms or math.inf), _MOST_BYTES))
        with reading(self.tokenizer, max_length):
            splitter = SplitterV0(self.tokenizer)

            def answer(texts: Texts) -> None:
                encoded = encode(splitter, self.task, texts)
                if beside:
                    beside.run_all(encoded.windows, self.batch)
                self.task.decode(texts, encoded.gather(self._blank_outputs(encoded.windows)))

            return Request(self.percentile, max_length, self.shape[1], self.time(answer, encoder))

    def time(self, answer: Callable[[Texts], object], between: "StandIn | None" = None) -> float:
        """Give the deciding request's milliseconds. Each is timed in several passes, so a moment's noise is ignored.

        A high percentile lies mostly among the longest requests, so half of the sample is of those. The rest can be
        slow too, since the time to tokenise a text that is cut has little to do with its length. With a stand-in
        `between` the requests, the result is that of the quiet machine.
        """
        requests = self._requests[0]
        beyond = 1.0 if self.percentile == "mean" else 1 - self.percentile / 100
        shorter = len(requests) - min(max(math.ceil(3 * beyond * len(requests)), _PASSES), len(requests))
        sample, shares = list[Texts](), list[float]()
        for part in filter(None, (requests[:shorter], requests[shorter:])):
            timed = min(len(part), _TIMED_REQUESTS * (1 if shorter else 2))
            sample += [part[int((at + 0.5) * len(part) / timed)] for at in range(timed)]
            shares += [len(part) / timed / len(requests)] * timed

        if between:
            times = np.median([between.relative_times(answer, sample) for _ in range(_PASSES)], axis=0)
            times *= between.quiet_ms
        else:
            times = np.median([[ms_of(answer, each) for each in sample] for _ in range(_PASSES)], axis=0)
        if self.percentile == "mean":
            return float(times.mean())
        ordered = np.take(shares, np.argsort(times))
        return float(np.interp(1 - beyond, ordered.cumsum() - ordered / 2, np.sort(times)))

    @cached_property
    def _requests(self) -> tuple[list[Texts], Indices, Indices]:
        """Give the requests from the least work to the most, with each one's padded length and runs of the graph."""
        # The texts repeat if they are too few to fill one request.
        texts = list(islice(cycle(self.texts), max(min(len(self.texts), _COUNTED_REQUESTS), self.batch)))
        encoded = encode(SplitterV0(self.tokenizer, counts_cut=False), self.task, texts)
        firsts = np.arange(0, len(texts) - self.batch + 1, self.batch)
        bounds = encoded.bounds[[*firsts, firsts[-1] + self.batch]]
        lengths = np.maximum.reduceat(encoded.windows.lengths[: bounds[-1]], bounds[:-1])
        requests, runs = (
            [texts[first : first + self.batch] for first in firsts.tolist()],
            -(-np.diff(bounds) // self.batch),
        )
        characters = [sum(len(text) for row in each for text in row) for each in requests]
        order = np.lexsort((characters, lengths * runs))
        return [requests[at] for at in order], lengths[order], runs[order]

    def _blank_outputs(self, windows: Tokens) -> Outputs:
        if self.head.pooling == "none":
            return ragged(np.zeros((len(ids), self.head.outputs), np.float32) for ids in windows.ids)
        return np.zeros((len(windows), self.head.outputs), np.float32)


@dataclass(frozen=True)
class StandIn:
    """An encoder that runs between timed requests, and the times that it has taken in this process when warm.

    Those show how slow this core is at each moment, so that a slow spell does not count on top of the margin.
    """

    run: Callable[[Texts], object]
    times: list[float] = field(default_factory=list)

    def relative_times(self, answer: Callable[[Texts], object], requests: list[Texts]) -> list[float]:
        """Give each request's time as a multiple of this encoder's at that moment."""
        multiples = []
        for at, request in enumerate(requests):
            if at % _WARMING_RUNS == 0:
                self.times.append(min(ms_of(self.run, []) for _ in range(_WARMING_RUNS)))
            else:
                self.run([])
            multiples.append(ms_of(answer, request) / self.times[-1])
        return multiples

    @property
    def quiet_ms(self) -> float:
        return float(np.percentile(self.times, 10))


@cache
def stand_in(size_bytes: float) -> StandIn:
    """Give an int8 encoder of about this size, which reads so few tokens that it takes little time."""
    # Two layers of the usual proportions have 24 weights for the square of their width.
    width = 16 * math.ceil(math.sqrt(size_bytes / 24) / 16)
    spec = ModelSpec(head=Head(pooling="mean")).with_vocabulary(2)
    shape = Architecture.uniform(2, width, 4 * width, 1, width)
    weights = {name: np.ones(each, np.float32) for name, each in weight_shapes(spec, shape).items()}
    runner = Runner(build_graph(spec, shape, weights, "int8").model, cores=1)
    tokens = Tokens([np.ones(2, np.int32)], np.array([2]))
    return StandIn(lambda _: runner.run_all(tokens, 1))


@contextmanager
def reading(tokenizer: Tokenizer, max_length: int) -> Iterator[None]:
    """Have a tokenizer cut at another length meanwhile, since a copy of a large one takes seconds."""
    cut = _cut_of(tokenizer)
    tokenizer.enable_truncation(max_length, direction=cut["direction"])
    try:
        yield
    finally:
        tokenizer.enable_truncation(**cut)


def _cut_of(tokenizer: Tokenizer) -> dict[str, Any]:
    assert tokenizer.truncation
    return tokenizer.truncation


def ms_of(answer: Callable[[Texts], object], texts: Texts) -> float:
    started = time.perf_counter()
    answer(texts)
    return 1000 * (time.perf_counter() - started)
