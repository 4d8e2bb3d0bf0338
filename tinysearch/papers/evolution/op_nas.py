"""OP-NAS (AutoBERT-Zero): an evolution of mixers that favours the operations that have done well at each place."""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tinysearch.architectures import Architecture, Attention, Formula, GraphAttention, Mixer
from tinysearch.architectures.formula import STANDARD
from tinysearch.architectures.mixers import MIXERS
from tinysearch.architectures.mutation import Place, mutant

_FIRST_CHILDREN, _PARENTS = 8, 5
_ALPHA, _TEMPERATURE = 0.2, 0.1
_KIND_CHANGE_CHANCE = 0.3
_MOST_FIRST_MUTATIONS = 3
_ATTEMPTS = 200


class Draw(NamedTuple):
    """The operation that a mutation put at a place in a layer's formula."""

    source: int
    place: Place
    op: str


class Child(NamedTuple):
    """The start has no score, so the first round's children have no `parent_score`."""

    architecture: Architecture
    draws: tuple[Draw, ...]
    parent_score: float | None


class Scored(NamedTuple):
    """A child whose loss was not finite has no score."""

    architecture: Architecture
    draws: tuple[Draw, ...]
    parent_score: float | None
    score: float | None


class Priorities:
    """For each layer, place and operation, what drawing it gained over the parent each time, scaled from 0 to 1.

    Inherited operations do not count: they would look well tried at places where no mutation has ever put them.
    Plain scores rise as the evolution goes on, so they would favour whatever was drawn last.
    """

    def __init__(self, history: Sequence[Scored]) -> None:
        first_scores = [each.score for each in history if each.parent_score is None and each.score is not None]
        usual = statistics.fmean(first_scores or [0.0])
        gains = [
            None if score is None else score - (usual if parent_score is None else parent_score)
            for _, _, parent_score, score in history
        ]
        known = [gain for gain in gains if gain is not None] or [0.0]
        low, span = min(known), max(known) - min(known) or 1.0
        self._gains: dict[tuple[int, Place], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for child, gain in zip(history, gains, strict=True):
            for source, place, op in child.draws:
                self._gains[source, place][op].append(0.0 if gain is None else (gain - low) / span)

    def choose(self, source: int, place: Place, operations: list[str], rng: random.Random) -> str:
        """An unseen one first. Otherwise by the softmax of each one's upper confidence bound."""
        gains = self._gains[source, place]
        if unseen := [each for each in operations if each not in gains]:
            return rng.choice(unseen)
        draws = sum(map(len, gains.values()))
        bounds = [
            statistics.fmean(gains[each]) + _ALPHA * math.sqrt(2 * math.log(draws) / len(gains[each]))
            for each in operations
        ]
        return rng.choices(operations, [math.exp((each - max(bounds)) / _TEMPERATURE) for each in bounds])[0]


@dataclass(frozen=True)
class Evolution:
    """`admit` gives a child as it will be tried, or None. Without `prioritises`, any operation is as likely."""

    start: Architecture
    seed: int
    admit: Callable[[Architecture], Architecture | None] = lambda each: each
    prioritises: bool = True
    kind_change_chance: float = _KIND_CHANGE_CHANCE

    def child(self, history: Sequence[Scored]) -> Child | None:
        """Breed an architecture that the history lacks. The first few are random changes to the start."""
        rng, priorities = random.Random(f"{self.seed} {len(history)}"), Priorities(history if self.prioritises else ())
        ranked = sorted(history, key=lambda each: -math.inf if each.score is None else each.score)
        parents = ranked[-_PARENTS:] if len(history) >= _FIRST_CHILDREN else []
        seen = {self.start, *(each.architecture for each in history)}
        for _ in range(_ATTEMPTS):
            parent = rng.choice(parents) if parents else Scored(self.start, (), None, None)
            mixers = [layer.mixer for layer in parent.architecture.layers]
            draws: list[Draw] = []
            for _ in range(1 if parents else rng.randint(1, _MOST_FIRST_MUTATIONS)):
                at = rng.choice([index for index, mixer in enumerate(mixers) if mixer])
                mixers[at], drawn = self._mutant(mixers[at], self.start.layers[at].source, priorities, rng)
                draws += drawn
            layers = tuple(replace(layer, mixer=mixer) for layer, mixer in zip(self.start.layers, mixers, strict=True))
            if (admitted := self.admit(replace(self.start, layers=layers))) and admitted not in seen:
                return Child(admitted, tuple(draws), parent.score)
        return None

    def _mutant(
        self, mixer: Mixer | None, source: int, priorities: Priorities, rng: random.Random
    ) -> tuple[Mixer, list[Draw]]:
        assert mixer
        formula, changes_kind = mixer.as_formula, rng.random() < self.kind_change_chance
        if (formula is None) != changes_kind:
            return rng.choice([mixer.as_kind(kind, each) for kind in MIXERS for each in kind.choices]), []
        if formula is None:
            return attention_like(mixer), []
        formula, place, op = mutant(formula, rng, lambda at, operations: priorities.choose(source, at, operations, rng))
        return attention_like(mixer, formula), [Draw(source, place, op)]


def attention_like(mixer: Mixer, formula: Formula = STANDARD) -> Mixer:
    """Of the same size. The standard formula is the built-in attention, whose graph is faster."""
    return mixer.as_kind(Attention) if formula == STANDARD else mixer.as_kind(GraphAttention, formula)
