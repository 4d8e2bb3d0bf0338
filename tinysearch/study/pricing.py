"""A device's profile: which probes to time, and what an architecture will cost there."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tinysearch.architecture import Architecture, Attention, Layer
from tinysearch.backbone import Head, ModelSpec, Pooling, Precision
from tinysearch.clock import Allowance
from tinysearch.graph.builder import build_probe
from tinysearch.graph.costs import cost_terms
from tinysearch.progress import Progress, say
from tinysearch.space import log_uniform
from tinysearch.workdir import Workdir, fingerprint, read_record, write_record
from tinysearch_latency import Device, DeviceInfo, Entry, Graph, LookupTable, Predictor, Serving, Terms, Timing

_REFERENCE = Architecture.uniform(2, 256, 512, 4, 256)
_PROBE_SECONDS = 0.12
_FEWEST_PROBES = 12
# A probe that is disturbed by more than this factor is timed again.
_CALM = 1.1
_MOST_RETRIES = 2
# Multiply-adds in the largest probe: about a DistilBERT at 128 tokens.
_MOST_PROBE_WORK = 5e9
_HIDDEN_SIZES = (32, 64, 128, 192, 256, 320, 384, 384, 512, 640, 768, 768, 768, 1024)
# Room for the difference between one timing and the next, and the most that drift may add to it.
_HEADROOM = 1.04
_MOST_DRIFT = 1.4


@dataclass(frozen=True)
class Measurement:
    """A timed graph. `promised_ms` adds room for noise and for the machine's slower moments."""

    ms: float
    promised_ms: float


class Profile:
    """The stored timings of one device at one set of serving settings."""

    def __init__(self, workdir: Workdir, info: DeviceInfo, serving: Serving) -> None:
        self.path = workdir.profile(fingerprint(asdict(info), asdict(serving)))
        self.table = LookupTable(info, serving)
        self._predictors: dict[Precision, Predictor] = {}
        if self.path.exists():
            self.table = _read_table(self.path)

    def terms(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> Terms:
        return cost_terms(spec, architecture, precision, self.table.serving)

    def prices(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> bool:
        """Whether every kind of block in this model has been timed."""
        return not self.table.unpriced_kinds(precision, self.terms(spec, architecture, precision))

    def predictor(self, precision: Precision) -> Predictor:
        if precision not in self._predictors:
            self._predictors[precision] = Predictor.fit(self.table.timings(precision))
        return self._predictors[precision]

    def predict(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> float:
        """From the fitted prices alone, which rise smoothly with size."""
        return self.predictor(precision).predict(self.terms(spec, architecture, precision))

    def look_up(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> float:
        return self.predictor(precision).look_up(self.terms(spec, architecture, precision))

    def margin(self, reference_ms: float | None = None) -> float:
        """The factor from a latency, taken when the reference ran in `reference_ms`, to one that we promise."""
        drift = self.table.slow_reference_ms / (reference_ms or self.table.usual_reference_ms)
        return _HEADROOM * min(max(drift, 1.0), _MOST_DRIFT)

    def differences_from_others(self) -> Iterator[str]:
        """Why each other profile in the workdir cannot stand in for this one."""
        ours = asdict(self.table.device) | asdict(self.table.serving)
        for path in sorted(set(self.path.parent.glob("*.json")) - {self.path}):
            other = _read_table(path)
            theirs = asdict(other.device) | asdict(other.serving)
            yield ", ".join(f"{name} {theirs[name]} (now {ours[name]})" for name in ours if ours[name] != theirs[name])

    def add(self, entries: Iterable[Entry]) -> None:
        self.table = self.table.with_entries(entries)
        self._predictors.clear()
        write_record(self.path, self.table, indent=None)


class Profiler:
    """A live device and its profile."""

    def __init__(self, workdir: Workdir, device: Device) -> None:
        self.device = device
        self.profile = Profile(workdir, device.info, device.serving)
        device.set_reference(build_probe(ModelSpec(head=Head(pooling="mean")), _REFERENCE, "fp32"))

    def survey(self, spec: ModelSpec, precisions: Sequence[Precision], probes: int, allowance: Allowance) -> None:
        """Time random shapes across the whole range, under both kinds of pooling."""
        rng = random.Random(0)
        poolings: tuple[Pooling, ...] = ("first", "mean")
        spec = replace(spec, backbone=replace(spec.backbone, positions=self.device.serving.seq_len))
        entries = []
        try:
            with Progress("Timing probes") as progress:
                for index in range(probes):
                    if index >= _FEWEST_PROBES and allowance.expired:
                        say(f"Time allowed {index} of {probes} probes. `tinysearch profile` takes them all.")
                        break
                    head = Head(pooling=poolings[index % 2], dense="tanh" if index % 3 else None)
                    architecture = _draw_probe(rng, self.device.serving)
                    entries += [self._probe(replace(spec, head=head), architecture, each) for each in precisions]
                    progress.update((index + 1) / probes)
        finally:
            if len(entries) >= _FEWEST_PROBES * len(precisions):
                self.profile.add(entries)

    def cover(
        self, spec: ModelSpec, largest: Architecture, precisions: Sequence[Precision], probes: int, allowance: Allowance
    ) -> None:
        """Survey whichever precisions the profile cannot yet price this model in."""
        if lacking := [precision for precision in precisions if not self.profile.prices(spec, largest, precision)]:
            for difference in self.profile.differences_from_others():
                say(f"A stored profile does not apply: it has {difference}.")
            say(f"Profiling blocks in {' and '.join(lacking)}: {self.device.info} at {self.device.serving}.")
            self.survey(spec, lacking, probes, allowance)

    def sharpen(self, spec: ModelSpec, shapes: Iterable[tuple[Architecture, Precision]]) -> None:
        """Time these shapes too, so that predictions near them improve."""
        self.profile.add([self._probe(spec, architecture, precision) for architecture, precision in shapes])

    def measure(self, graph: Graph, seconds: float) -> Measurement:
        timing = self._time(graph, seconds, min_runs=12)
        return Measurement(self._ms(timing), self._ms(timing) * self.profile.margin(timing.reference_ms))

    def is_busy(self, timing: Timing) -> bool:
        """Whether the reference graph shows that the machine was slower than usual during this timing."""
        table = self.profile.table
        return bool(table.references_ms) and timing.reference_ms > _CALM * table.usual_reference_ms

    def _probe(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> Entry:
        graph = build_probe(spec, architecture, precision)
        timing = self._time(graph, _PROBE_SECONDS)
        for _ in range(_MOST_RETRIES):
            if self._disturbance(timing) <= _CALM:
                break
            timing = min(timing, self._time(graph, _PROBE_SECONDS), key=self._disturbance)
        terms = self.profile.terms(spec, architecture, precision)
        return Entry(str(architecture), precision, terms, self._ms(timing), timing.reference_ms)

    def _time(self, graph: Graph, seconds: float, min_runs: int = 4) -> Timing:
        timing = self.device.time(graph, seconds, min_runs=min_runs)
        self.profile.table = self.profile.table.with_reference(timing.reference_ms)
        return timing

    def _disturbance(self, timing: Timing) -> float:
        """How unevenly the probe ran, or how slowly the reference did. A busy neighbour slows the two unequally."""
        uneven = timing.percentile(50) / timing.percentile(0)
        return max(uneven, timing.reference_ms / self.profile.table.usual_reference_ms)

    def _ms(self, timing: Timing) -> float:
        return timing.percentile(self.device.serving.percentile)


def _read_table(path: Path) -> LookupTable:
    return read_record(path, LookupTable, "Delete it and run `tinysearch profile`.")


def _draw_probe(rng: random.Random, serving: Serving) -> Architecture:
    """A random shape, with layers alike or not, small enough to time quickly at these settings."""
    tokens, limit = serving.batch * serving.seq_len, _MOST_PROBE_WORK
    while True:
        hidden, depth = rng.choice(_HIDDEN_SIZES), rng.choice((2, 2, 3, 3, 4, 5, 6, 6, 8, 12))
        head_size, heads = (rng.choice((16, 32, 32, 48, 64, 64)), log_uniform(rng, 1, max(2, min(12, hidden / 16))))
        ffn, spread = hidden * log_uniform(rng, 0.15, 4), rng.choice((0.0, 0.7))
        layers, work = [], 0
        for source in range(depth):
            mixer = Attention(max(1, round(heads * rng.uniform(1 - spread, 1 + spread))), head_size)
            units = 32 * max(1, round(ffn * rng.uniform(1 - spread, 1 + spread) / 32))
            # Some blocks go missing, so that norms are priced apart from the blocks before them.
            lost = rng.choice(("mixer", "ffn", "", "", "", "")) if spread and 0 < source < depth - 1 else ""
            layers.append(Layer(source, None if lost == "mixer" else mixer, 0 if lost == "ffn" else units))
            work += tokens * (hidden * (4 * mixer.width + 2 * units) + 2 * serving.seq_len * mixer.width)
        if work <= limit:
            return Architecture(hidden, tuple(layers))
        limit *= 1.01
