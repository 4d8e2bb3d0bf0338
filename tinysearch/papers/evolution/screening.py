"""Which of many children are worth training: those whose new mixers fit best for what they cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.papers.evolution.fitting import MixerFitter
from tinysearch.papers.evolution.op_nas import Child, Evolution, Scored

# For each that is trained.
SCREENED = 8
# Convolutions enter unscreened where they bring the cost below this share of the start's, as on long inputs.
_WORTHWHILE_COST = 0.85


@dataclass(frozen=True)
class Screen:
    """`cost` is the share of the budget that a child's mixers would take with the start's FFNs."""

    evolution: Evolution
    cost: Callable[[Architecture], float]

    def best(self, count: int, history: Sequence[Scored], fitter: MixerFitter, allowance: Allowance) -> list[Child]:
        """Unseen children of this history. If time runs out, fewer are screened."""
        most_cost = _WORTHWHILE_COST * self.cost(self.evolution.start)
        sure = [] if history else self.evolution.convolutional()
        sure = [each for each in sure if self.cost(each.architecture) < most_cost][-count:]
        seen, measured = {self.evolution.start, *(each.architecture for each in history)}, {}
        seen |= {each.architecture for each in sure}
        for number in range(SCREENED * count):
            if number >= count and allowance.expired:
                break
            if (born := self.evolution.child(SCREENED * len(history) + number, history, seen)) is None:
                break
            seen.add(born.architecture)
            measured[born] = fitter.error(born.architecture), self.cost(born.architecture)
        children = list(measured)
        return [*sure, *(children[at] for at in least_dominated(list(measured.values())))][:count]


def least_dominated(points: Sequence[tuple[float, float]]) -> list[int]:
    """Their places, by how many others are no worse in both numbers, and then by the first number."""
    beaten = [sum(other[0] <= each[0] and other[1] <= each[1] for other in points) for each in points]
    return sorted(range(len(points)), key=lambda at: (beaten[at], points[at]))
