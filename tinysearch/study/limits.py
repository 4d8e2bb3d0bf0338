"""Whether a model keeps to the limits of its search, by prediction or by measuring the very graph that would ship."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tinysearch.architectures import Architecture, ModelSpec, Precision
from tinysearch.config.clock import Allowance
from tinysearch.errors import BudgetError, TinysearchError
from tinysearch.graph.builder import MAX_FILE_BYTES, estimate_file_bytes, planned_word_bits
from tinysearch.graph.cascade import always_deferring
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.graph.ngrams import Ngrams
from tinysearch.graph.words import WORD_BITS
from tinysearch.profiling.agreement import disagreement, require_on_provider
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say, warn
from tinysearch.results import Latency, Request, SearchResult
from tinysearch.runtime.session import Runner, usable_cores
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.runtime.windows import encode
from tinysearch.study.budget import TIMING_SECONDS, time_teacher
from tinysearch.study.ngrams import ngram_runner
from tinysearch.study.shippable import Shippable
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Texts, task_for
from tinysearch.units import format_bytes, format_ms
from tinysearch_latency import Graph, Timing

_MOST_TIMINGS, _MOST_CALM_TIMINGS = 30, 3


class TooSlowError(BudgetError):
    """A model took `ms`, which is `excess` times its budget. That timing lacks this `margin`."""

    def __init__(self, message: str, ms: float, budget_ms: float, margin: float) -> None:
        super().__init__(message)
        self.ms, self.excess, self.margin = ms, ms / budget_ms, margin


class Measured(NamedTuple):
    """A graph that keeps to the limits. `timing` is the first device's, if that is present."""

    graph: Graph
    dialect: Dialect
    devices: tuple[Latency, ...]
    timing: Timing | None


@dataclass(frozen=True)
class Limits:
    """Those of a `search`, on these devices. A busy machine is waited for only while there is `patience`."""

    search: SearchResult | None
    fleet: Fleet
    patience: Allowance
    # Whether a winner that measures too slow is made to fit, and not refused.
    may_resize: bool = False

    @property
    def max_bytes(self) -> int | None:
        return self.search.max_size_bytes if self.search else None

    def without_cascade(self) -> "Limits":
        """Give the same limits for a lone encoder that reads every row."""
        if self.search is None:
            return self
        devices = tuple(
            replace(each, request=each.request and replace(each.request, deferred=1.0, second_work=0.0))
            for each in self.search.devices
        )
        return replace(self, search=replace(self.search, devices=devices))

    def measure(self, model: Shippable) -> Measured:
        """Build a model's graph and time it, raising a BudgetError if it is too large or too slow."""
        graph, deferring, dialect = self._graph_that_agrees(model, self.fleet.dialect)
        if self.max_bytes and len(graph.model) > self.max_bytes:
            raise BudgetError(
                f"The model is {format_bytes(len(graph.model))}, over the limit of {format_bytes(self.max_bytes)}, so "
                "nothing was exported. Export with the precision and vocabulary that the search chose and no "
                "--word-bits, or search again."
            )
        devices, timings = zip(*(self._latency(model, deferring, dialect, each) for each in self.fleet), strict=True)
        return Measured(graph, dialect, devices, timings[0])

    def predicted_ms(
        self, spec: ModelSpec, architecture: Architecture, precision: Precision, second_work: float = 0.0
    ) -> float | None:
        """Predict the time that a budget limits, on the first device."""
        searched = self._as_searched(target := self.fleet.first)
        request = replace(searched.request, second_work=second_work) if searched and searched.request else None
        latency = target.latency(spec, architecture, precision, None, None, request)
        return latency.request_ms or latency.predicted_ms

    def would_fit(self, spec: ModelSpec, shape: Architecture, precision: Precision, *, packed: bool = False) -> bool:
        """Say whether a shape keeps to the limits with their margin. Only `packed` words have to be timed for that."""
        bits = WORD_BITS[1] if packed else planned_word_bits(spec, shape, self.max_bytes)
        if estimate_file_bytes(spec, shape, precision, bits) > (self.max_bytes or MAX_FILE_BYTES):
            return False
        for target in self.fleet:
            if not ((searched := self._as_searched(target)) and searched.budget_ms):
                continue
            if packed and not target.profiler:
                # No profile has a price for unpacking words.
                return False
            if packed or not target.profile.prices(spec, shape, precision):
                ms = target.measure(spec, shape, precision, self.fleet.dialect, TIMING_SECONDS, bits)[1]
            else:
                ms = target.promise(spec, shape, precision)
            ms = searched.request.ms(ms, self.fleet.first.profile.margin) if searched.request else ms
            if ms > searched.budget_ms:
                return False
        return True

    def has_room(self, model: Shippable, ngrams: Ngrams) -> bool:
        """Say whether the file can hold n-grams beside this model, with its words as the search reckoned them."""
        bits = planned_word_bits(model.spec, model.architecture, self.max_bytes)
        size = estimate_file_bytes(model.spec, model.architecture, model.precision, bits) + ngrams.size_bytes
        return size <= (self.max_bytes or MAX_FILE_BYTES)

    def report_unchecked(self) -> None:
        """Name each way in which these devices are not those that the search held the model to."""
        if self.search is None or self.search.budget_ms is None:
            return
        matches, name = [self._as_searched(target) for target in self.fleet], self.search.budget
        for each in self.search.devices:
            if each not in matches:
                warn(f"The {name} budget on {each.name} ({each.device}; {each.serving}) is not checked here.")
        for target, match in zip(self.fleet, matches, strict=True):
            if match and match.device != target.profile.table.device:
                say(f"The search was for {match.device}. Its budget is now checked on {target.profile.table.device}.")

    def _graph_that_agrees(self, model: Shippable, dialect: Dialect) -> tuple[Graph, Graph, Dialect]:
        """Give a graph with the same outputs on every live device as here. A CPU's flags may promise too much.

        The second graph runs a cascade's costly stage for every row, and is the one to check and to time.
        """
        graph, tokens = model.graph(dialect), model.loaded.judge.validation_tokens
        deferring = always_deferring(graph)
        for target in self.fleet:
            if target.profiler and (fault := disagreement(deferring, tokens, target.profiler.device)):
                safer, is_int8 = replace(dialect, weight_bits=SAFE_DIALECT.weight_bits), model.precision == "int8"
                if not is_int8 or safer == dialect:
                    cure = "Export with --precision fp32." if is_int8 else "Try another provider or version."
                    raise TinysearchError(f"{fault}, so nothing was exported. {cure}")
                warn(f"{fault}, so the weights get {safer.weight_bits} bits.")
                return self._graph_that_agrees(model, safer)
        return graph, deferring, dialect

    def _latency(
        self, model: Shippable, graph: Graph, dialect: Dialect, target: Target
    ) -> tuple[Latency, Timing | None]:
        """Measure the model if the device is here. If it is absent, the prediction with its margin must fit."""
        searched, workload = self._as_searched(target), self.fleet.workload
        budget_ms, shape = searched.budget_ms if searched else None, (model.spec, model.architecture, model.precision)
        request = searched.request if searched else None
        if workload and not (request and request.max_length == model.max_length):
            request = workload.request(
                model.max_length, budget_ms, ngram_runner(model.spec, model.ngrams) if model.ngrams else None
            )
        if request:
            request = replace(request, deferred=self._share_run(model, request), second_work=0.0, second_ms=0.0)
        if request and not target.is_here:
            if workload and isinstance(model.loaded, TaskSupernet):
                request = workload.stretched(request, model.loaded.tokenizer, model.architecture.length)
            say(f"{target.name} gets no text, so tokenising is estimated here, at {format_ms(request.outside_ms)}.")
        if not (profiler := target.profiler):
            target.require_prices(*shape)
            promised_ms = target.promise(*shape)
            promised_ms = request.ms(promised_ms, self.fleet.first.profile.margin) if request else promised_ms
            if budget_ms and promised_ms > budget_ms:
                raise TooSlowError(
                    f"On {target.name} the model is predicted to take up to {format_ms(promised_ms)} "
                    f"({request or target.serving}), over the budget of {format_ms(budget_ms)}, so nothing was "
                    "exported. Search again with these settings.",
                    promised_ms,
                    budget_ms,
                    target.profile.margin_left(target.profile.table.slow_reference_ms),
                )
            return target.latency(*shape, None, budget_ms, request), None

        require_on_provider(graph, profiler)
        answer = _Requests(model, graph, dialect, target).answer if workload and target.is_here else None

        requests_ms: list[float] = []

        def limited_ms(graph_ms: float, calm_timings: int) -> float:
            if not (workload and answer):
                return request.ms(graph_ms) if request else graph_ms
            # As with the graph's timings, only those of a slow spell are dropped, so that no lucky one can decide.
            requests_ms[calm_timings:] = [workload.time(answer)]
            ms = statistics.fmean(requests_ms)
            return ms - (1 - request.deferred) * max(ms - request.outside_ms, 0) if request else ms

        timing, ms = time_within(budget_ms, graph, profiler, limited_ms, self.patience)
        if budget_ms and ms > budget_ms and (before_ms := self._speedup_ms(model, target)) > budget_ms:
            # The teacher is slower now too. It is timed on both sides, in case the slow spell ends meanwhile.
            again = time_within(None, graph, profiler, limited_ms, self.patience)
            # A lucky timing may replace those of a slow spell, but not calm ones.
            timing, ms = again if profiler.is_busy(timing) or again[1] > ms else (timing, ms)
            budget_ms = max(budget_ms, min(before_ms, self._speedup_ms(model, target)))
        if budget_ms and ms > budget_ms:
            raise TooSlowError(
                f"The model measures {format_ms(ms)} on {target.name} ({request or target.serving}), over the budget "
                f"of {format_ms(budget_ms)}, so nothing was exported. "
                "If the machine was busy, export again when it is quiet; otherwise search again.",
                ms,
                budget_ms,
                target.profile.margin_left(timing.reference_ms),
            )
        latency = target.latency(*shape, profiler.ms(timing), budget_ms, request)
        return replace(latency, request_ms=ms if request else None), timing

    def _speedup_ms(self, model: Shippable, target: Target) -> float:
        """Give the time that the search's --speedup allows at this moment, or 0 for another kind of budget."""
        if not (self.search and self.search.speedups):
            return 0.0
        runs = self.fleet.workload.shape[1] if self.fleet.workload else 1.0
        teacher_ms = time_teacher(model.loaded.supernet.lead.student.teacher_shape, target)
        return runs * (teacher_ms or 0.0) / self.search.speedups[0]

    def _share_run(self, model: Shippable, request: Request) -> float:
        """Give the share of the time of a graph that defers every row which this request takes."""
        # A deferred row can be the one at any percentile, so only a mean counts on those that are not.
        if not (model.gate and request.percentile == "mean"):
            return 1.0
        if model.ngrams:
            return model.gate.work
        first_ms = self.fleet.first.profile.predict(model.spec, model.architecture, model.precision)
        return (first_ms + model.gate.work * request.second_ms) / (first_ms + request.second_ms)

    def _as_searched(self, target: Target) -> Latency | None:
        """Give the search's entry for this device or one like it, or its only entry if that has the same settings."""
        searched, device, workload = (
            self.search.devices if self.search else (),
            target.profile.table.device,
            self.fleet.workload,
        )

        def is_alike(each: Latency) -> bool:
            # The length of a request follows from the texts and the vocabulary, and is no setting.
            serving = replace(each.serving, seq_len=target.serving.seq_len) if workload else each.serving
            percentiles = (each and each.percentile for each in (each.request, workload))
            return serving == target.serving and len({*percentiles}) == 1

        alike = [each for each in searched if is_alike(each) and (each.device == device or not searched[1:])]
        return max(alike, key=lambda each: (each.name == target.name, each.measured_ms is None), default=None)


def time_within(
    budget_ms: float | None,
    graph: Graph,
    profiler: Profiler,
    limited_ms: Callable[[float, int], float],
    patience: Allowance,
) -> tuple[Timing, float]:
    """Time a graph, and from that what its budget limits. While that is over the budget, the timing is extended.

    Only spells that slow the reference graph too are waited out. `limited_ms` is given the graph's time, and how many
    earlier timings count toward it.
    """
    ms, counted = 0.0, list[Timing]()
    for attempt in range(_MOST_TIMINGS):
        timing = profiler.time(graph, TIMING_SECONDS, min_runs=20)
        earlier_ms, ms = ms, limited_ms(profiler.ms(pooled := sum(counted, timing)), len(counted))
        if budget_ms is None or ms <= budget_ms:
            if earlier_ms:
                warn(f"The machine's speed varies: a moment earlier, the model took {format_ms(earlier_ms)}.")
            break
        if not profiler.is_busy(timing):
            counted.append(timing)
        if len(counted) == _MOST_CALM_TIMINGS or (attempt and patience.expired):
            break
    return pooled, ms


class _Requests:
    """A model that answers in this process, as its export will."""

    def __init__(self, model: Shippable, graph: Graph, dialect: Dialect, target: Target) -> None:
        self._task, self._batch = task_for(model.loaded.supernet.problem.task_spec), target.serving.batch
        self._splitter, threads = SplitterV0(model.tokenizer), min(target.serving.threads, usable_cores())
        self._runner = Runner(graph.model, threads, weight_bits=dialect.weight_bits, cores=threads)

    def answer(self, texts: Texts) -> None:
        encoded = encode(self._splitter, self._task, texts)
        self._task.decode(texts, encoded.gather(self._runner.run_all(encoded.windows, self._batch)))
