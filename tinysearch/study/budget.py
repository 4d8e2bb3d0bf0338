"""What a model must fit within, and which architectures are predicted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinysearch.architectures import Architecture, ModelSpec, Precision, Recipe, Space
from tinysearch.errors import InputError
from tinysearch.graph.builder import MAX_FILE_BYTES, estimate_file_bytes, planned_word_bits
from tinysearch.problem.records import Shape
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.profiling.workload import Workload
from tinysearch.progress import say
from tinysearch.results import Candidate, Request, SearchResult
from tinysearch.units import format_ms

# A graph is timed for this long.
TIMING_SECONDS = 0.8
# The lengths that are tried differ by this factor.
LENGTH_STEP = 2**0.5
_FEWEST_TOKENS, _LENGTHS = 16, 5
# The name of the search that has no budget.
OPEN = "fastest"


@dataclass(frozen=True)
class Budget:
    """`name` is the budget as written, such as 20ms or 10x, and names its export folder.

    `ms` is for the first device. Each device gets its multiple of that in `multiples`, or else the same.
    With a `request`, the limit is on the whole of that. `lengths` are those that an encoder may read, longest first.
    """

    name: str
    ms: float | None = None
    max_bytes: int | None = None
    multiples: tuple[float, ...] = ()
    request: Request | None = None
    # From the time outside the graph, on the quiet machine, to one that we promise.
    margin: float = 1.0
    lengths: tuple[int | None, ...] = (None,)
    # What n-grams take of `max_bytes`, how many tokens they could read with no encoder, and how they then validate.
    ngram_bytes: int = 0
    ngram_length: int | None = None
    ngram_score: float | None = None

    @classmethod
    def of(cls, search: SearchResult, fleet: Fleet) -> "Budget":
        """Give the budget that a search was held to."""
        multiples = tuple((each.budget_ms or 1) / (search.budget_ms or 1) for each in search.devices)
        request, margin = search.devices[0].request, fleet.first.profile.margin
        limits = search.budget, search.budget_ms, search.max_size_bytes, multiples
        return cls(*limits, request, margin, ngram_length=search.ngram_length)

    def ms_for(self, device: int) -> float | None:
        return None if self.ms is None else round(self.ms * self._multiple(device), 9)

    def tightest(self, each_ms: Sequence[float]) -> float:
        """Turn the graph's latency on each device into the single figure that must stay within `ms`."""
        each_ms = [self.request.ms(ms, self.margin) for ms in each_ms] if self.request else each_ms
        return max(ms / self._multiple(device) for device, ms in enumerate(each_ms))

    def admits(self, ms: float, size_bytes: int) -> bool:
        return (self.ms is None or ms <= self.ms) and size_bytes <= self.encoder_bytes

    @property
    def encoder_bytes(self) -> int:
        return (self.max_bytes or MAX_FILE_BYTES) - self.ngram_bytes

    @property
    def outside_share(self) -> float:
        """The share of its time that is gone before the encoder runs."""
        return self.tightest([0.0] * max(len(self.multiples), 1)) / self.ms if self.ms else 0.0

    def _multiple(self, device: int) -> float:
        return self.multiples[device] if self.multiples else 1.0


@dataclass(frozen=True)
class PricedSpace:
    """A supernet's space, with each device's prices on it."""

    spec: ModelSpec
    space: Space
    fleet: Fleet
    # The limit on the file, by which its word embeddings get fewer bits.
    max_bytes: int | None = None

    def size_bytes(self, architecture: Architecture, precision: Precision) -> int:
        word_bits = planned_word_bits(self.spec, architecture, self.max_bytes)
        return estimate_file_bytes(self.spec, architecture, precision, word_bits)

    def price(self, architecture: Architecture, precision: Precision) -> Candidate:
        predicted_ms = self.fleet.first.profile.predict(self.spec, architecture, precision)
        return Candidate(architecture, precision, predicted_ms, self.size_bytes(architecture, precision))

    def promise(self, architecture: Architecture, precision: Precision, budget: Budget) -> float:
        """The predicted latency with its margin, on the device where the budget is tightest."""
        return budget.tightest([target.promise(self.spec, architecture, precision) for target in self.fleet])

    def use(self, architecture: Architecture, precision: Precision, budget: Budget) -> float:
        """Give the share that it takes of what the tighter limit leaves for an encoder."""
        size = self.size_bytes(architecture, precision) / budget.encoder_bytes
        share = self.promise(architecture, precision, budget) / budget.ms if budget.ms else 0.0
        return max(size, (share - budget.outside_share) / max(1 - budget.outside_share, 1e-9))

    def fits(self, candidate: Candidate, budget: Budget) -> bool:
        return budget.admits(self.promise(candidate.arch, candidate.precision, budget), candidate.size_bytes)

    def fill(self, recipe: Recipe, precision: Precision, budget: Budget) -> Candidate:
        """The recipe's largest architecture that is predicted to fit, or its smallest."""
        recipe = replace(recipe, length=recipe.length or budget.lengths[0])
        return self.price(
            self.space.grow(recipe, lambda shape: self.fits(self.price(shape, precision), budget)), precision
        )

    def roomiest_precision(self, budget: Budget) -> Precision:
        """The precision in which more of the model fits. A second stage takes most of the time, so it decides."""
        if budget.request and budget.request.second_work:
            return self.cheapest_precision(self.space.largest, budget)
        return self.cheapest_precision(
            self.fill(self.space.usual_recipe, self.fleet.precisions[0], budget).arch, budget
        )

    def cheapest_precision(self, architecture: Architecture, budget: Budget) -> Precision:
        """The smaller precision under a limit on size, and otherwise the faster, which for a tiny model is fp32."""
        if budget.max_bytes and "int8" in self.fleet.precisions:
            return "int8"
        return min(self.fleet.precisions, key=lambda precision: self.promise(architecture, precision, budget))


@dataclass(frozen=True)
class BudgetConfig:
    latency: tuple[tuple[float, ...], ...]
    speedup: tuple[float, ...]
    max_size: int | None
    max_drop: float | None

    @property
    def has_limit(self) -> bool:
        return bool(self.latency or self.speedup or self.max_size)

    @property
    def seeks_fastest(self) -> bool:
        """With no latency to meet, --max-drop asks for the fastest model that stays that close to the teacher."""
        return self.max_drop is not None and not (self.latency or self.speedup)

    @property
    def is_open(self) -> bool:
        """With no limit at all, the winner is the fastest model that the judge cannot tell from the best."""
        return not self.has_limit and self.max_drop is None

    @property
    def names(self) -> list[str]:
        names = ["+".join(f"{ms:g}ms" for ms in each) for each in self.latency] + [f"{x:g}x" for x in self.speedup]
        drop, megabytes = (self.max_drop or 0) * 100, (self.max_size or 0) / 1e6
        if self.is_open:
            return [OPEN]
        return names or [f"{drop:g}pct" if self.seeks_fastest else f"{megabytes:g}MB"]

    def require_any(self) -> None:
        if self.is_open:
            raise InputError(
                "No budget is given. Give --latency 20ms, --speedup 10x, --max-size 20MB or --max-drop 1%."
            )


def read_budgets(config: BudgetConfig, teacher: Shape | None, fleet: Fleet) -> list[Budget]:
    """Give each budget. With a workload or --speedup, the fleet's profiles must be ready, since they show its noise."""
    limits, workload = [*config.latency], fleet.workload
    if uneven := [each for each in limits if len(each) not in (1, len(fleet))]:
        raise InputError(
            f"--latency gives {len(uneven[0])} limits joined by +, for these devices: "
            f"{', '.join(target.name for target in fleet)}. Give one for all of them, or one for each."
        )
    if config.speedup:
        request = workload.request(workload.max_length, None) if workload else None
        teacher_ms = [_require_teacher_ms(teacher, target, request) for target in fleet]
        limits = [tuple(ms / speedup for ms in teacher_ms) for speedup in config.speedup]
    budgets = [
        Budget(name, each[0], config.max_size, tuple(ms / each[0] for ms in each) if each[1:] else ())
        for name, each in zip(config.names, limits, strict=bool(limits))
    ]
    budgets = budgets or [Budget(config.names[0], None, config.max_size)]
    if workload is None:
        return budgets
    return [_for_requests(each, workload, fleet.first.profile.margin) for each in budgets]


def _for_requests(budget: Budget, workload: Workload, margin: float) -> Budget:
    """Hold a budget for whole requests, reading less of a text if tokenising would take over half of it."""
    budget = replace(budget, request=workload.request(workload.max_length, budget.ms), margin=margin)
    if not (workload.may_read_less and budget.ms):
        return budget
    longest = workload.shape[0]
    while budget.outside_share > 1 / 2 and longest / LENGTH_STEP >= _FEWEST_TOKENS:
        longest = round(longest / LENGTH_STEP)
        budget = replace(budget, request=workload.request(longest, budget.ms), lengths=(longest,))
    shorter = (round(longest / LENGTH_STEP**step) for step in range(1, _LENGTHS))
    return replace(budget, lengths=(*budget.lengths, *(each for each in shorter if each >= _FEWEST_TOKENS)))


def time_teacher(teacher: Shape | None, target: Target) -> float | None:
    """Give its latency in fp32, as our own graph. None if it has no such graph, or the device cannot say."""
    if teacher is None or teacher.spec.backbone.positions < target.serving.seq_len:
        return None
    shape, profiler = (teacher.spec, teacher.architecture), target.profiler
    if profiler is None:
        return target.profile.predict(*shape, "fp32") if target.profile.prices(*shape, "fp32") else None
    return profiler.ms(profiler.device.time(profiler.probe(*shape, "fp32"), TIMING_SECONDS))


def _quiet_teacher_ms(teacher: Shape | None, target: Target) -> float | None:
    """Give its latency on the quiet machine, for which every subnet is priced."""
    if not (teacher and target.profiler and teacher.spec.backbone.positions >= target.serving.seq_len):
        return time_teacher(teacher, target)
    return target.profiler.quiet_ms(target.profiler.probe(teacher.spec, teacher.architecture, "fp32"), TIMING_SECONDS)


def _require_teacher_ms(teacher: Shape | None, target: Target, request: Request | None) -> float:
    ms = _quiet_teacher_ms(teacher, target)
    if ms is None:
        raise InputError(
            f"--speedup needs the teacher's fp32 latency, which {target.name} cannot give. Give --latency."
        )
    verb = "takes" if target.profiler else "is predicted to take"
    ms, what = (request.ms(ms), f" for {request}") if request else (ms, "")
    say(f"The teacher {verb} {format_ms(ms)} in fp32{what} ({target.serving}).")
    return ms
