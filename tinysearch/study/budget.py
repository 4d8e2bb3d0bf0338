"""What a model must fit within, and which architectures are predicted to."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinysearch.architectures import Architecture, ModelSpec, Precision, Recipe, Space
from tinysearch.graph.builder import MAX_FILE_BYTES, estimate_file_bytes
from tinysearch.profiling.targets import Fleet
from tinysearch.results import Candidate


@dataclass(frozen=True)
class Budget:
    """`name` is the budget as written, such as 20ms or 10x, and names its export folder.

    `ms` is for the first device. Each device gets its multiple of that in `multiples`, or else the same.
    """

    name: str
    ms: float | None = None
    max_bytes: int | None = None
    multiples: tuple[float, ...] = ()

    def ms_for(self, device: int) -> float | None:
        return None if self.ms is None else round(self.ms * self._multiple(device), 9)

    def tightest(self, each_ms: Sequence[float]) -> float:
        """One latency for each device, as the single figure that must stay within `ms`."""
        return max(ms / self._multiple(device) for device, ms in enumerate(each_ms))

    def admits(self, ms: float, size_bytes: int) -> bool:
        return (self.ms is None or ms <= self.ms) and size_bytes <= (self.max_bytes or MAX_FILE_BYTES)

    def _multiple(self, device: int) -> float:
        return self.multiples[device] if self.multiples else 1.0


@dataclass(frozen=True)
class PricedSpace:
    """A supernet's space, with each device's prices on it."""

    spec: ModelSpec
    space: Space
    fleet: Fleet

    def price(self, architecture: Architecture, precision: Precision) -> Candidate:
        predicted_ms = self.fleet.first.profile.predict(self.spec, architecture, precision)
        return Candidate(architecture, precision, predicted_ms, estimate_file_bytes(self.spec, architecture, precision))

    def promise(self, architecture: Architecture, precision: Precision, budget: Budget) -> float:
        """The predicted latency with its margin, on the device where the budget is tightest."""
        return budget.tightest([target.promise(self.spec, architecture, precision) for target in self.fleet])

    def use(self, architecture: Architecture, precision: Precision, budget: Budget) -> float:
        """The share that it takes of the tighter limit."""
        size = estimate_file_bytes(self.spec, architecture, precision) / (budget.max_bytes or MAX_FILE_BYTES)
        return max(size, self.promise(architecture, precision, budget) / budget.ms if budget.ms else 0.0)

    def fits(self, candidate: Candidate, budget: Budget) -> bool:
        return budget.admits(self.promise(candidate.arch, candidate.precision, budget), candidate.size_bytes)

    def fill(self, recipe: Recipe, precision: Precision, budget: Budget) -> Candidate:
        """The recipe's largest architecture that is predicted to fit, or its smallest."""
        return self.price(
            self.space.grow(recipe, lambda shape: self.fits(self.price(shape, precision), budget)), precision
        )

    def roomiest_precision(self, budget: Budget) -> Precision:
        """The precision in which more of the model fits."""
        precisions = self.fleet.precisions
        if budget.max_bytes and "int8" in precisions:
            return "int8"
        typical = self.fill(self.space.usual_recipe, precisions[0], budget).arch
        return min(precisions, key=lambda precision: self.promise(typical, precision, budget))
