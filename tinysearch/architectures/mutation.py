"""Random changes to a formula that leave it legal."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

from tinysearch.architectures.formula import BINARY, INPUTS, STANDARD, UNARY, Formula
from tinysearch.errors import InputError

# The operands to follow from the result to one node.
Place: TypeAlias = tuple[int, ...]


def places(node: Formula, place: Place = ()) -> Iterator[tuple[Place, Formula]]:
    yield place, node
    for index, operand in enumerate(node.operands):
        yield from places(operand, (*place, index))


def mutant(formula: Formula, rng: random.Random) -> Formula:
    """Give the formula with one node replaced, inserted, deleted or rewired. Each legal operation is as likely."""
    while True:
        place, node = rng.choice(list(places(formula)))
        options = defaultdict(list)
        for op, operands in _edits(node, rng.choice([*map(Formula, INPUTS), *formula.nodes[:-1]])):
            options[op].append(operands)
        while options:
            variants = options.pop(op := rng.choice(list(options)))
            for operands in rng.sample(variants, len(variants)):
                with suppress(InputError):
                    if (whole := _with(formula, place, Formula(op, operands)).as_attention()) != formula:
                        return whole


def random_formula(rng: random.Random, mutations: int | None = None) -> Formula:
    formula = STANDARD
    for _ in range(mutations or rng.randint(1, 12)):
        formula = mutant(formula, rng)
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
