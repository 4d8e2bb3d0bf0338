"""What a model must fit within, and which architectures are predicted to."""

from dataclasses import dataclass

from tinysearch.architecture import Architecture
from tinysearch.backbone import ModelSpec, Precision
from tinysearch.graph.builder import MAX_FILE_BYTES, estimate_file_bytes
from tinysearch.results import Candidate
from tinysearch.space import Recipe, Space
from tinysearch.study.pricing import Profile


@dataclass(frozen=True)
class Budget:
    """`name` is the budget as written, such as 20ms or 10x, and names its export folder."""

    name: str
    ms: float | None = None
    max_bytes: int | None = None

    def admits(self, ms: float, size_bytes: int) -> bool:
        return (self.ms is None or ms <= self.ms) and size_bytes <= (self.max_bytes or MAX_FILE_BYTES)


@dataclass(frozen=True)
class PricedSpace:
    """A supernet's space, with a profile's prices on it."""

    spec: ModelSpec
    space: Space
    profile: Profile

    @classmethod
    def inside(cls, spec: ModelSpec, largest: Architecture, profile: Profile) -> "PricedSpace":
        return cls(spec, Space.inside(spec, largest), profile)

    def price(self, architecture: Architecture, precision: Precision) -> Candidate:
        predicted_ms = self.profile.predict(self.spec, architecture, precision)
        return Candidate(architecture, precision, predicted_ms, estimate_file_bytes(self.spec, architecture, precision))

    def fits(self, candidate: Candidate, budget: Budget) -> bool:
        return budget.admits(candidate.predicted_ms * self.profile.margin(), candidate.size_bytes)

    def fill(self, recipe: Recipe, precision: Precision, budget: Budget) -> Candidate:
        """The recipe's largest architecture that is predicted to fit, or its smallest."""
        return self.price(
            self.space.grow(recipe, lambda shape: self.fits(self.price(shape, precision), budget)), precision
        )
