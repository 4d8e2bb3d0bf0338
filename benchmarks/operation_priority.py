"""Evaluations until a known best graph is found: operation priority, plain evolution and random search.

A candidate's score is the share of places at which it has the target's operation, among the places of either.
"""

import random
import statistics

from harness import Store, make_parser, print_table
from tinysearch.architecture import Architecture
from tinysearch.formula import parse_formula
from tinysearch.study.nursery import ROUND
from tinysearch.study.op_nas import Evolution, Scored, formula_of, places, random_formula

# Three changes from standard attention, and layer 12 of AutoBERT-Zero's backbone.
TARGETS = ("softsign(P @ logsigmoid(K).T / s) @ V", "softmax(Q @ (K / s + V).T / s) @ V")
METHODS = ("operation priority", "plain evolution", "random search")
SEEDS, MOST = 20, 1000
START = Architecture.uniform(1, 8, 8, 1, 8)


def evaluations(target: str, method: str, seed: int) -> int:
    """`MOST` + 1 if it is not found."""
    best, rng = parse_formula(target), random.Random(seed)
    if method == "random search":
        return next((count for count in range(1, MOST + 1) if random_formula(rng) == best), MOST + 1)
    wanted = {(place, node.op) for place, node in places(best)}
    history: list[Scored] = []
    seen = {START}
    evolution = Evolution(START, seed, prioritises=method == METHODS[0], kind_change_chance=0)
    for number in range(MOST):
        child = evolution.child(number, history[: number // ROUND * ROUND], seen)
        formula = formula_of(child.layers[0].mixer) if child else None
        if child is None or formula is None or formula == best:
            return number + 1 if formula else MOST + 1
        own = {(place, node.op) for place, node in places(formula)}
        seen.add(child)
        history.append((child, len(own & wanted) / len(own | wanted)))
    return MOST + 1


def main() -> None:
    store, rows = Store(make_parser(__doc__, "operation-priority", needs_data=False).parse_args().out), []
    for target in TARGETS:
        for method in METHODS:
            counts = [
                store.once(f"{target} {method} {seed}", evaluations, target, method, seed) for seed in range(SEEDS)
            ]
            median = f"{statistics.median(counts):g}" if statistics.median(counts) <= MOST else f"over {MOST}"
            rows.append((f"`{target}`", method, median, f"{sum(count <= MOST for count in counts)} of {SEEDS}"))
    print_table(("Target", "Method", "Median evaluations", f"Found within {MOST}"), rows)


if __name__ == "__main__":
    main()
