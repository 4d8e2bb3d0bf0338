"""OP-NAS (AutoBERT-Zero): an evolution of mixers that favours the operations that have done well at each place."""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tinysearch.architecture import KERNELS, Architecture, Attention, Convolution, GraphAttention, Mixer
from tinysearch.errors import InputError
from tinysearch.formula import BINARY, INPUTS, STANDARD, UNARY, Formula

# The operands to follow from the result to one node.
Place: TypeAlias = tuple[int, ...]
# A candidate whose loss was not finite has no score.
Scored: TypeAlias = tuple[Architecture, float | None]
Choose: TypeAlias = Callable[[Place, list[str]], str]

_PARENTS = 5
_ALPHA, _TEMPERATURE = 0.5, 0.1
_KIND_CHANGE_CHANCE = 0.3
_MOST_FIRST_MUTATIONS = 3
_ATTEMPTS = 200


class Priorities:
    """For each layer, place and operation, the scores of the candidates that had it there, scaled from 0 to 1."""

    def __init__(self, history: Sequence[Scored]) -> None:
        known = [score for _, score in history if score is not None] or [0.0]
        low, span = min(known), max(known) - min(known) or 1.0
        self._scores: dict[tuple[int, Place], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for architecture, score in history:
            for layer in architecture.layers:
                for place, node in places(formula) if (formula := formula_of(layer.mixer)) else ():
                    self._scores[layer.source, place][node.op].append(0.0 if score is None else (score - low) / span)

    def choose(self, source: int, place: Place, operations: list[str], rng: random.Random) -> str:
        """An unseen one first. Otherwise by the softmax of each one's upper confidence bound."""
        scores = self._scores[source, place]
        if unseen := [each for each in operations if each not in scores]:
            return rng.choice(unseen)
        draws = sum(map(len, scores.values()))
        bounds = [
            statistics.fmean(scores[each]) + _ALPHA * math.sqrt(2 * math.log(draws) / len(scores[each]))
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
    # Of the history, which only grows, at its latest length.
    _priorities: dict[int, Priorities] = field(default_factory=dict, init=False, compare=False)

    def child(self, number: int, history: Sequence[Scored], seen: Collection[Architecture]) -> Architecture | None:
        """An unseen one, fixed by these arguments. With no history, it is a random change to the start."""
        rng, ranked = (
            random.Random(f"{self.seed} {number}"),
            sorted(history, key=lambda each: -math.inf if each[1] is None else each[1]),
        )
        if self._priorities.keys() != {len(history)}:
            self._priorities.clear()
            self._priorities[len(history)] = Priorities(history if self.prioritises else ())
        priorities = self._priorities[len(history)]
        for _ in range(_ATTEMPTS):
            mixers = [layer.mixer for layer in (rng.choice(ranked[-_PARENTS:])[0] if ranked else self.start).layers]
            for _ in range(1 if ranked else rng.randint(1, _MOST_FIRST_MUTATIONS)):
                at = rng.choice([index for index, mixer in enumerate(mixers) if mixer])
                mixers[at] = self._mutant(mixers[at], self.start.layers[at].source, priorities, rng)
            layers = tuple(replace(layer, mixer=mixer) for layer, mixer in zip(self.start.layers, mixers, strict=True))
            if (child := self.admit(replace(self.start, layers=layers))) and child not in seen:
                return child
        return None

    def _mutant(self, mixer: Mixer | None, source: int, priorities: Priorities, rng: random.Random) -> Mixer:
        assert mixer
        formula, changes_kind = formula_of(mixer), rng.random() < self.kind_change_chance
        if (formula is None) != changes_kind:
            return Convolution(mixer.heads, mixer.head_size, rng.choice(KERNELS))
        if formula:
            formula = mutant(formula, rng, lambda place, operations: priorities.choose(source, place, operations, rng))
        return attention_like(mixer, formula or STANDARD)


def formula_of(mixer: Mixer | None) -> Formula | None:
    return mixer.formula if isinstance(mixer, GraphAttention) else STANDARD if isinstance(mixer, Attention) else None


def attention_like(mixer: Mixer, formula: Formula = STANDARD) -> Mixer:
    """Of the same size. The standard formula is the built-in attention, whose graph is faster."""
    sizes = mixer.heads, mixer.head_size
    return Attention(*sizes) if formula == STANDARD else GraphAttention(*sizes, formula)


def places(node: Formula, place: Place = ()) -> Iterator[tuple[Place, Formula]]:
    yield place, node
    for index, operand in enumerate(node.operands):
        yield from places(operand, (*place, index))


def mutant(formula: Formula, rng: random.Random, choose: Choose) -> Formula:
    """With one node replaced, inserted, deleted or rewired. `choose` picks operations until one is legal."""
    while True:
        place, node = rng.choice(list(places(formula)))
        options = defaultdict(list)
        for op, operands in _edits(node, rng.choice([*map(Formula, INPUTS), *formula.nodes[:-1]])):
            options[op].append(operands)
        while options:
            variants = options.pop(op := choose(place, list(options)))
            for operands in rng.sample(variants, len(variants)):
                with suppress(InputError):
                    if (whole := _with(formula, place, Formula(op, operands)).as_attention()) != formula:
                        return whole


def random_formula(rng: random.Random) -> Formula:
    formula = STANDARD
    for _ in range(rng.randint(1, 12)):
        formula = mutant(formula, rng, lambda _, operations: rng.choice(operations))
    return formula


def _edits(node: Formula, other: Formula) -> Iterator[tuple[str, tuple[Formula, ...]]]:
    if len(node.operands) == 1:
        yield from ((op, node.operands) for op in UNARY)
    elif node.operands:
        left, right = node.operands
        # A product takes its right operand turned, and the pairwise operations do not.
        turned = right.operands[0] if right.op == "transpose" else Formula("transpose", (right,))
        yield from ((op, (left, each)) for op in BINARY for each in (right, turned))
    else:
        yield from ((name, ()) for name in INPUTS)
    yield from ((op, (node,)) for op in UNARY)
    yield from ((op, pair) for op in BINARY for pair in ((node, other), (other, node)))
    yield from ((each.op, each.operands) for each in (*node.operands, other))


def _with(node: Formula, place: Place, new: Formula) -> Formula:
    if not place:
        return new
    operands = (_with(each, place[1:], new) if at == place[0] else each for at, each in enumerate(node.operands))
    return Formula(node.op, tuple(operands))
