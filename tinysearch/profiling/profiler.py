"""Timing graphs on a live device, each in turns with a reference graph, and keeping its profile up to date."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import onnx

from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec, Precision
from tinysearch.config.clock import Allowance
from tinysearch.graph.builder import build_probe
from tinysearch.graph.cascade import all_nodes
from tinysearch.graph.costs import EVOLVED_KINDS, is_evolved, multiply_adds
from tinysearch.graph.dialect import CPU_PROVIDERS, Dialect
from tinysearch.profiling.pricing import (
    MOST_MARGIN,
    Profile,
    cache_profile,
    cached_profile,
    profile_key,
    stored_profiles,
)
from tinysearch.profiling.probes import FEWEST_PROBES, Probe, evolved_probe, next_probe, planned_length
from tinysearch.progress import Progress, say, warn
from tinysearch.workdir import Workdir, fingerprint
from tinysearch_latency import Device, Entry, Graph, GraphError, LookupTable, Route, Timing

_REFERENCE = ModelSpec(head=Head(pooling="mean")), Architecture.uniform(2, 256, 512, 4, 256)
_NOTHING = Architecture.uniform(1, 8, 8, 1, 8)
_PROBE_SECONDS = 0.12
# A timing was disturbed if the reference graph ran this much slower than usual, or for a probe, than at its quietest.
_CALM = 1.1
_MOST_RETRIES = 3
# Probes shrink so that this many fit the time. Most are far below the largest, which may take a few shares.
_PROBES_IN_TIME, _MOST_SHARES = 40, 3.0
SURVEY_SECONDS = 105.0


@dataclass(frozen=True)
class Measurement:
    """A timed graph. `promised_ms` adds room for noise and for the machine's slower moments."""

    ms: float
    promised_ms: float


class Profiler:
    """A live device and its profile."""

    def __init__(self, workdir: Workdir, device: Device) -> None:
        self.device, self._workdir = device, workdir
        # A table with no timings, which names this device and its settings.
        self.blank = LookupTable(device.info, device.serving, self.route_key(device.route), covers_lengths=True)
        self.profile = Profile.kept_in(workdir, self.blank)
        # An earlier release's profile of this one length serves until a survey is made at the same length.
        if not self.profile.table.entries or self.profile.table.serving != device.serving:
            single = Profile.kept_in(workdir, replace(self.blank, covers_lengths=False))
            self.profile = single if single.table.entries else self.profile
        self.profile.serving = device.serving
        self._dialect = Dialect.suiting([self.profile.table])

    @staticmethod
    def route_key(route: Route) -> str:
        """A profile is made to be shared, so it holds no host name or command."""
        return fingerprint(str(route)) if str(route) else ""

    def precision_refusal(self, precision: Precision) -> str | None:
        """Why the device's provider cannot serve our graphs in this precision, or None if it can."""
        return self.refusal(self.probe(*_REFERENCE, precision), batch=1, seq_len=128)

    def refusal(self, graph: Graph, **shape: int) -> str | None:
        """Why the device's provider cannot serve this graph, or None if it takes most of the matrix products."""
        if self.device.serving.device in CPU_PROVIDERS:
            return None
        try:
            left = self.device.operators_left_to_cpu(graph, **shape)
        except GraphError as error:
            return str(error)
        every = [node.op_type for node in all_nodes(onnx.load_from_string(graph.model).graph)]
        if 2 * sum(map(_is_product, left)) > sum(map(_is_product, every)):
            return f"{self.device.name} would leave the matrix products to the CPU."
        return None

    def reference_ms(self, table: LookupTable) -> float:
        """Time the reference graph now, as it was timed for this table."""
        nothing = self.probe(ModelSpec(Backbone(positions=self.device.serving.seq_len)), _NOTHING, "fp32")
        return self.device.time(
            nothing, _PROBE_SECONDS / 2, min_runs=8, reference=self._reference, reference_len=table.reference_len
        ).reference_ms

    def probe(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> Graph:
        return build_probe(spec, architecture, precision, self._dialect)

    def adopt(self, table: LookupTable, name: str) -> bool:
        """Say whether these timings are of this device at its present speed, and if so use them where it has none."""
        differences = table.differences(self.blank)
        if not differences and table.references_ms:
            # A speed that no margin could explain is that of another machine of the same name.
            ms = self.reference_ms(table)
            if not table.fast_reference_ms / MOST_MARGIN < ms < MOST_MARGIN * table.slow_reference_ms:
                differences = [f"timings {table.usual_reference_ms / ms:.2g} times as long"]
        if differences:
            say(f"{name} is not a profile of {self.device.name}: it has {', '.join(differences)}.")
            return False
        say(f"{name} matches {self.device.name}, so it serves as that device's profile.")
        if not self.profile.table.entries:
            self.profile.switch_to(self._workdir.profile(profile_key(table)), table)
        return True

    def survey(self, spec: ModelSpec, precisions: Sequence[Precision], probes: int, allowance: Allowance) -> None:
        """Time shapes of all sizes and lengths. Each is stored at once, and a survey that broke off is carried on."""
        self._leave_single_length()
        profile, serving = self.profile, self.device.serving
        allowance = allowance if allowance.deadline else Allowance.starting_now(SURVEY_SECONDS)
        if profile.table.pending:
            say(f"Carrying on from {len(profile.table.pending)} timings that were kept.")
        else:
            # How the machine drifted during an earlier survey says little about it now.
            profile.table = replace(profile.table, references_ms=(self.reference_ms(profile.table),))
        timed: list[tuple[Probe, Entry]] = []
        with Progress("Timing probes") as progress:
            while True:
                taken = {p: [each for each in profile.table.pending if each.precision == p] for p in precisions}
                precision = min(precisions, key=lambda each: len(taken[each]))
                done = len(taken[precision])
                if done >= probes or (done >= FEWEST_PROBES and allowance.expired):
                    break
                shares = len(precisions) * max(min(probes, _PROBES_IN_TIME) - done, 2 * _MOST_SHARES) / _MOST_SHARES
                most_ms = 1000 * (allowance.seconds_left or 0) / shares / (serving.fewest_runs + 2)
                chosen = next_probe(spec, serving, taken[precision], most_ms)
                # A survey that has too little time for its fewest probes takes them more briefly.
                seconds = (allowance.seconds_left or 0) / len(precisions) / max(FEWEST_PROBES - done, 1) / 2
                seconds = min(max(seconds, _PROBE_SECONDS / 4), _PROBE_SECONDS)
                timed.append((chosen, entry := self.entry(chosen, precision, seconds)))
                profile.store(replace(profile.table, pending=(*profile.table.pending, entry)))
                progress.update((done + 1) / probes)
        profile.store(replace(profile.table.with_survey_ended(precisions), serving=serving))
        self._time_disturbed_again(timed, allowance)
        if done < probes:
            say(f"Time allowed {done} of {probes} probes. `tinysearch profile --time 5m` takes more.")
        if 1 + profile.table.noise > MOST_MARGIN:
            warn(
                f"{self.device.name} is too noisy to trust: one graph's time varied by {profile.table.noise:.0%}. "
                "Stop its other work and profile it again."
            )
        else:
            cache_profile(profile.table)

    def _time_disturbed_again(self, timed: list[tuple[Probe, Entry]], allowance: Allowance) -> None:
        """A slow spell can outlast many probes, so only the whole survey shows which were taken in one."""
        for _, at in itertools.product(range(_MOST_RETRIES), range(len(timed))):
            probe, entry = timed[at]
            if self._is_disturbed(entry.reference_ms) and not allowance.expired:
                again = self.entry(probe, cast(Precision, entry.precision))
                timed[at] = probe, min(entry, again, key=lambda each: each.ms)
                self.profile.add([timed[at][1]])

    def cover(
        self, spec: ModelSpec, largest: Architecture, precisions: Sequence[Precision], probes: int, allowance: Allowance
    ) -> None:
        """Survey whichever precisions the profile cannot yet price this model in, starting from the cached one."""
        if self._unsurveyed(spec, largest, precisions):
            self._leave_single_length()
        is_from_cache = self._start_from_cache()
        lacking = self._unsurveyed(spec, largest, precisions)
        evolving = [each for each in precisions if self.profile.unpriced_kinds(spec, largest, each) & EVOLVED_KINDS]
        if is_from_cache and not allowance.expired:
            lacking += self._reopen_brief_surveys([each for each in precisions if each not in lacking], probes)
        if lacking:
            for other in stored_profiles(self._workdir):
                if differences := other.table.differences(self.blank):
                    say(f"A stored profile does not apply: it has {', '.join(differences)}.")
            say(f"Profiling blocks in {' and '.join(lacking)}: {self.device.info} at {self.blank.settings}.")
            self.survey(spec, lacking, probes, allowance)
        self.time_evolved(spec, evolving, probes, allowance)

    def _unsurveyed(self, spec: ModelSpec, largest: Architecture, precisions: Sequence[Precision]) -> list[Precision]:
        """Return the precisions in which the profile needs a survey to price this model."""
        return [
            each
            for each in precisions
            if each not in self.profile.precisions or self.profile.unpriced_kinds(spec, largest, each) - EVOLVED_KINDS
        ]

    def _leave_single_length(self) -> None:
        """Turn from a profile of one length, whose file stays as it is, to the workdir's profile of all lengths."""
        if not self.profile.table.covers_lengths:
            kept = Profile.kept_in(self._workdir, self.blank)
            self.profile.switch_to(kept.path, kept.table)

    def _start_from_cache(self) -> bool:
        """Give a workdir that has no timings its own copy of the cached ones if they fit, and say whether they did."""
        own = self.profile.table
        cached = None if own.entries or own.pending else cached_profile(own)
        if cached is None or not self.adopt(cached.table, str(cached.path)):
            return False
        self.profile.store(cached.table)
        return True

    def _reopen_brief_surveys(self, precisions: Sequence[Precision], probes: int) -> list[Precision]:
        """Return the precisions with under half of these probes, and have the next survey carry on from theirs."""
        entries = self.profile.probes().entries
        brief = [each for each in precisions if sum(entry.precision == each for entry in entries) < probes / 2]
        pending = tuple(entry for entry in entries if entry.precision in brief)
        self.profile.table = replace(self.profile.table, pending=pending)
        return brief

    def time_evolved(self, spec: ModelSpec, precisions: Sequence[Precision], probes: int, allowance: Allowance) -> None:
        """After a survey, see that formulas and convolutions have a third as many probes as it had, time allowing."""
        with Progress("Timing formulas and convolutions") as progress:
            for index, precision in itertools.product(range(probes // 3), precisions):
                entries = [each for each in self.profile.table.entries if each.precision == precision]
                if index >= len(EVOLVED_KINDS) and allowance.expired:
                    break
                if sum(is_evolved(each.terms) for each in entries) <= index:
                    most_work = statistics.median(multiply_adds(each.terms) for each in entries)
                    serving = self.device.serving
                    if self.profile.table.covers_lengths:
                        serving = replace(serving, seq_len=planned_length(serving, index // len(EVOLVED_KINDS)))
                    self.profile.add([self.entry(evolved_probe(spec, serving, index, most_work), precision)])
                progress.update((index + 1) / (probes // 3))

    def sharpen(self, spec: ModelSpec, shapes: Iterable[Architecture], precision: Precision) -> None:
        """Time these shapes too, so that predictions near them improve."""
        for architecture in shapes:
            self.profile.add([self.entry(Probe(spec, architecture, self.device.serving.seq_len), precision)])

    def measure(self, graph: Graph, seconds: float) -> Measurement:
        if self.profile.is_relative:
            return Measurement(ms := self.quiet_ms(graph, seconds, min_runs=12), ms * self.profile.margin)
        timing = self._recorded(graph, seconds, min_runs=12)
        return Measurement(self.ms(timing), self.ms(timing) * self.profile.margin_left(timing.reference_ms))

    def quiet_ms(self, graph: Graph, seconds: float, min_runs: int = 4) -> float:
        """Give a graph's time on the quiet machine.

        A slow spell slows a large graph less than the reference, so only the calmest of a few timings is corrected.
        """
        timings = [self._recorded(graph, seconds, min_runs)]
        while len(timings) < _MOST_RETRIES and self._is_disturbed(timings[-1].reference_ms):
            timings.append(self._recorded(graph, seconds, min_runs))
        calmest = min(timings, key=lambda each: each.reference_ms)
        return self.ms(calmest) / max(self.profile.slowness(calmest.reference_ms), 1.0)

    def _is_disturbed(self, reference_ms: float) -> bool:
        return reference_ms > _CALM * self.profile.table.fast_reference_ms

    def time(self, graph: Graph, seconds: float, min_runs: int, seq_len: int | None = None) -> Timing:
        length = self.profile.table.reference_len
        return self.device.time(
            graph, seconds, min_runs=min_runs, reference=self._reference, seq_len=seq_len, reference_len=length
        )

    def ms(self, timing: Timing) -> float:
        return timing.percentile(self.device.serving.percentile)

    def is_busy(self, timing: Timing) -> bool:
        """Whether the reference graph shows that the machine was slower than usual during this timing."""
        table = self.profile.table
        return bool(table.references_ms) and timing.reference_ms > _CALM * table.usual_reference_ms

    @cached_property
    def _reference(self) -> Graph:
        return self.probe(*_REFERENCE, "fp32")

    def entry(self, probe: Probe, precision: Precision, seconds: float = _PROBE_SECONDS) -> Entry:
        """Time a probe at its own length."""
        graph = self.probe(probe.spec, probe.architecture, precision)
        timing = self._recorded(graph, seconds, min_runs=2, seq_len=probe.seq_len)
        terms = self.profile.terms_at(probe.seq_len, probe.spec, probe.architecture, precision)
        return Entry(probe.architecture.written, precision, terms, self.ms(timing), timing.reference_ms)

    def _recorded(self, graph: Graph, seconds: float, min_runs: int, seq_len: int | None = None) -> Timing:
        timing = self.time(graph, seconds, min_runs, seq_len)
        self.profile.table = self.profile.table.with_reference(timing.reference_ms)
        return timing


def _is_product(operator: str) -> bool:
    return any(name in operator for name in ("MatMul", "Gemm", "Attention"))
