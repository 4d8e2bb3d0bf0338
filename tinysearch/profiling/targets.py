"""The devices that one model must fit: live ones, and absent ones that only a profile describes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tinysearch.architectures import Architecture, ModelSpec, Precision
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.graph.builder import build_probe
from tinysearch.graph.costs import EVOLVED_KINDS
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.profiling.pricing import Profile
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.workload import Workload
from tinysearch.results import Latency, Request
from tinysearch_latency import Serving


@dataclass(frozen=True)
class Target:
    """One device. It has no `profiler` if it is absent."""

    name: str
    profile: Profile
    profiler: Profiler | None = None

    @property
    def serving(self) -> Serving:
        return self.profile.serving

    @property
    def is_here(self) -> bool:
        """Whether it is the CPU on which this process runs, so that whole requests can be timed."""
        return bool(self.profiler) and self.serving.device == "cpu" and not self.profile.table.route

    def margin(self, precision: Precision, evolved: bool = False) -> float:
        """From a prediction to a promise. Where nothing can be measured, the predictor's own error is added."""
        return self.profile.margin * (1 if self.profiler else 1 + self.profile.errors(precision, evolved).overrun)

    def promise(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> float:
        return self.profile.predict(spec, architecture, precision) * self.margin(precision, architecture.is_evolved)

    def measure(
        self,
        spec: ModelSpec,
        architecture: Architecture,
        precision: Precision,
        dialect: Dialect,
        seconds: float,
        word_bits: int | None = None,
    ) -> tuple[float | None, float]:
        """The measured latency, if the device is here, and the latency that we could promise."""
        if self.profiler is None:
            self.require_prices(spec, architecture, precision)
            return None, self.promise(spec, architecture, precision)
        timed = self.profiler.measure(build_probe(spec, architecture, precision, dialect, word_bits), seconds)
        return timed.ms, timed.promised_ms

    def require_prices(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> None:
        if not self.profile.prices(spec, architecture, precision):
            kinds = ", ".join(sorted(self.profile.unpriced_kinds(spec, architecture, precision))) or "enough"
            raise InputError(
                f"{self.name} has not timed {kinds} blocks in {precision}, and its device is absent. "
                "Run `tinysearch profile --device DEVICE --out FILE` with this --workdir."
            )

    def latency(
        self,
        spec: ModelSpec,
        architecture: Architecture,
        precision: Precision,
        measured_ms: float | None,
        budget_ms: float | None,
        request: Request | None = None,
    ) -> Latency:
        is_priced = self.profile.prices(spec, architecture, precision)
        predicted_ms = self.profile.predict(spec, architecture, precision) if is_priced else None
        margin = None if self.profiler else self.margin(precision, architecture.is_evolved) - 1
        graph_ms = predicted_ms if measured_ms is None else measured_ms
        request_ms = request.ms(graph_ms) if request and graph_ms is not None else None
        figures = budget_ms, predicted_ms, measured_ms, margin, request, request_ms
        return Latency(self.name, self.profile.table.device, self.serving, *figures)


@dataclass(frozen=True)
class Fleet:
    """Targets, live ones first, and the precisions and the dialect that all of them can serve.

    With a `workload`, budgets are for its whole requests. Otherwise they are for the graph alone.
    """

    targets: tuple[Target, ...]
    precisions: tuple[Precision, ...]
    dialect: Dialect = SAFE_DIALECT
    workload: Workload | None = None

    def __iter__(self) -> Iterator[Target]:
        return iter(self.targets)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def first(self) -> Target:
        """The one whose figures stand at the top of a result."""
        return self.targets[0]

    @property
    def is_here(self) -> bool:
        """Whether whole requests can be timed for every device."""
        return all(each.is_here for each in self)

    def cover(self, spec: ModelSpec, largest: Architecture, probes: int, allowance: Allowance) -> None:
        """See that every profile prices this model, timing what a live device's lacks."""
        for index, target in reversed(list(enumerate(self))):
            if target.profiler:
                target.profiler.cover(spec, largest, self.precisions, probes, allowance.share(1 / (index + 1)))
            for precision in self.precisions:
                target.require_prices(spec, largest, precision)

    def cover_evolved(self, spec: ModelSpec, precision: Precision, probes: int, allowance: Allowance) -> None:
        """After `cover`, see that every profile prices formulas and convolutions too."""
        for target in self:
            if target.profiler:
                target.profiler.time_evolved(spec, [precision], probes, allowance)
            elif target.profile.table.unpriced_kinds(precision, {f"{kind}/blocks": 1 for kind in EVOLVED_KINDS}):
                raise InputError(
                    f"{target.name} has not timed formulas and convolutions. Run `tinysearch profile` there."
                )

    def sharpen(self, spec: ModelSpec, shapes: Collection[Architecture], precision: Precision) -> None:
        for target in self:
            if target.profiler:
                target.profiler.sharpen(spec, shapes, precision)
