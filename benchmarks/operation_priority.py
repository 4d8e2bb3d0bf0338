"""Evaluations until a known best graph is found: operation priority, plain evolution and random search.

A candidate's score is the share of places at which it has the target's operation, among the places of either.
"""

import itertools
import random
import statistics

import numpy as np

from harness import Store, make_parser, print_table
from intervals import paired_difference
from tinysearch.architectures import Architecture, Formula, parse_formula
from tinysearch.architectures.formula import STANDARD
from tinysearch.architectures.mutation import Place, places, random_formula
from tinysearch.papers.evolution.op_nas import Evolution, Scored
from tinysearch.papers.evolution.rounds import ROUND

# Three changes from standard attention, layer 12 of AutoBERT-Zero's backbone, and another graph for each seed.
TARGETS = ("softsign(P @ logsigmoid(K).T / s) @ V", "softmax(Q @ (K / s + V).T / s) @ V", "drawn")
DRAWN_MUTATIONS = 3
METHODS = ("operation priority", "plain evolution", "random search")
SEEDS, MOST = 20, 1000
START = Architecture.uniform(1, 8, 8, 1, 8)


def drawn_target(seed: int) -> Formula:
    """A few mutations from standard attention, with most of it still in place, so that the score can lead there."""
    rng, standard = random.Random(f"target {seed}"), operations(STANDARD)
    while True:
        own = operations(target := random_formula(rng, DRAWN_MUTATIONS))
        if len(own & standard) > len(standard) / 2 and len(own - standard) >= DRAWN_MUTATIONS:
            return target


def operations(formula: Formula) -> set[tuple[Place, str]]:
    return {(place, node.op) for place, node in places(formula)}


def evaluations(target: str, method: str, seed: int) -> int:
    """`MOST` + 1 if it is not found."""
    best, rng = drawn_target(seed) if target == "drawn" else parse_formula(target), random.Random(seed)
    if method == "random search":
        return next((count for count in range(1, MOST + 1) if random_formula(rng) == best), MOST + 1)
    wanted = operations(best)
    history: list[Scored] = []
    seen = {START}
    evolution = Evolution(START, seed, prioritises=method == METHODS[0], kind_change_chance=0)
    for number in range(MOST):
        child = evolution.child(number, history[: number // ROUND * ROUND], seen)
        mixer = child.architecture.layers[0].mixer if child else None
        formula = mixer.as_formula if mixer else None
        if child is None or formula is None or formula == best:
            return number + 1 if formula else MOST + 1
        own = operations(formula)
        seen.add(child.architecture)
        history.append(Scored(*child, len(own & wanted) / len(own | wanted)))
    return MOST + 1


def compared(counts: list[int], plain: list[int]) -> str:
    """The geometric mean of the ratios over seeds, with its interval."""
    return "{:.2f} ({:.2f} to {:.2f})".format(*np.exp(paired_difference(np.log(counts), np.log(plain))))


def main() -> None:
    parser = make_parser(__doc__, "operation-priority", needs_data=False)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--methods", choices=METHODS, nargs="+", default=METHODS)
    arguments = parser.parse_args()
    store, rows = Store(arguments.out), []

    def counted(target: str, method: str) -> list[int]:
        seeds = range(arguments.seeds)
        return [store.once(f"{target} {method} {seed}", evaluations, target, method, seed) for seed in seeds]

    for target, method in itertools.product(TARGETS, arguments.methods):
        counts, plain = counted(target, method), counted(target, METHODS[1])
        median = f"{statistics.median(counts):g}" if statistics.median(counts) <= MOST else f"over {MOST}"
        found = f"{sum(count <= MOST for count in counts)} of {len(counts)}"
        rows.append((f"`{target}`", method, median, found, "" if method == METHODS[1] else compared(counts, plain)))
    print_table(("Target", "Method", "Median evaluations", f"Found within {MOST}", "As a share of plain's"), rows)


if __name__ == "__main__":
    main()
