"""An evolution of mixers: each child is one of the best architectures so far, with one layer's mixer changed."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from tinysearch.architectures import Architecture, Attention, Formula, GraphAttention, Mixer
from tinysearch.architectures.formula import STANDARD
from tinysearch.architectures.mixers import MIXERS
from tinysearch.architectures.mutation import mutant

# Each architecture that has been tried, in order, with its validation loss.
Losses: TypeAlias = Mapping[Architecture, float]

_FIRST_CHILDREN, _PARENTS = 8, 5
_KIND_CHANGE_CHANCE = 0.3
_MOST_FIRST_MUTATIONS = 3
_ATTEMPTS = 200


@dataclass(frozen=True)
class Evolution:
    """`admit` gives a child at the size at which it will be tried, or None if it cannot be."""

    start: Architecture
    seed: int
    admit: Callable[[Architecture], Architecture | None] = lambda each: each

    def child(self, losses: Losses) -> Architecture | None:
        """Breed an architecture that has not been tried. The first few are random changes to the start."""
        rng = random.Random(f"{self.seed} {len(losses)}")
        parents = sorted(losses, key=losses.__getitem__)[:_PARENTS] if len(losses) >= _FIRST_CHILDREN else []
        for _ in range(_ATTEMPTS):
            parent = rng.choice(parents) if parents else self.start
            mixers = {at: layer.mixer for at, layer in enumerate(parent.layers) if layer.mixer}
            for _ in range(1 if parents else rng.randint(1, _MOST_FIRST_MUTATIONS)):
                at = rng.choice(list(mixers))
                mixers[at] = _changed(mixers[at], rng)
            # A parent's FFNs may have been thinned for mixers that the child no longer has.
            layers = tuple(replace(layer, mixer=mixers.get(at)) for at, layer in enumerate(self.start.layers))
            child = self.admit(replace(self.start, layers=layers))
            if child and child != self.start and child not in losses:
                return child
        return None


def _changed(mixer: Mixer, rng: random.Random) -> Mixer:
    formula, changes_kind = mixer.as_formula, rng.random() < _KIND_CHANGE_CHANCE
    if (formula is None) != changes_kind:
        return rng.choice([mixer.as_kind(kind, each) for kind in MIXERS for each in kind.choices])
    return attention_like(mixer, STANDARD if formula is None else mutant(formula, rng))


def attention_like(mixer: Mixer, formula: Formula = STANDARD) -> Mixer:
    """Give a mixer of the same size with this formula. The standard one is the built-in attention, which is faster."""
    return mixer.as_kind(Attention) if formula == STANDARD else mixer.as_kind(GraphAttention, formula)
