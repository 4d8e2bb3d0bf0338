"""AutoBERT-Zero's two techniques from random weights: operation priority, and a store of weights with write-back.

Each search has the same candidates and steps, on `evolve`'s own vocabulary for trials. Processes can share the work.
"""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from evolution import RATE, START, TOKEN_BUDGET, open_general, text_flags
from harness import Store, command, make_parser, print_table, work_through
from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import TRIAL_TOKENS
from tinysearch.model.branches import Branches
from tinysearch.model.encoder import Encoder
from tinysearch.papers.evolution.op_nas import Evolution, Scored

METHODS = ("plain", "priority", "store")
SEEDS, CANDIDATES, ROUND, STEPS = 3, 48, 8, 100
# The store's winner has had the steps of every round, so a fresh one gets as many from its own time.
FURTHER_STEPS = 400
WHOLE_STEPS = FURTHER_STEPS + CANDIDATES // ROUND * STEPS


def search(results: Store, method: str, seed: int) -> dict[str, Any]:
    loaded = open_general(results.folder / "work")
    trainer, first = loaded.trainer.with_seed(seed).for_trials(loaded.pretrained.randomised(START, seed))
    test = replace(trainer, held_out=loaded.judge_of("test").held_out)

    def trained(encoder: Encoder, steps: int, batches: int = 0) -> tuple[float, float]:
        """Train in place, and give the validation loss and the processor's seconds."""
        started, allowance = time.process_time(), Allowance(steps=steps)
        trainer.with_seed(seed + 100 * batches).fit("Training", encoder, allowance, rate=RATE, watched=None)
        return trainer.assess(encoder, encoder.architecture, TRIAL_TOKENS).loss, time.process_time() - started

    def fresh(shape: Architecture) -> Encoder:
        return first.holding(shape, seed).extract(shape)

    def from_scratch(shape: Architecture) -> tuple[float, float]:
        _, seconds = trained(encoder := fresh(shape), WHOLE_STEPS)
        return test.assess(encoder, shape).loss, seconds

    evolution, store = Evolution(START, seed, prioritises=method != "plain"), Branches.of(first)
    history, seconds = list[Scored](), 0.0
    for number in range(CANDIDATES // ROUND):
        children = []
        for _ in range(ROUND):
            child = evolution.child(history)
            assert child
            if method == "store":
                loss, took = trained(encoder := store.child(child.architecture), STEPS, number)
                children.append((loss, encoder))
            else:
                name = f"candidate {seed} {child.architecture.key}"
                loss, took = results.get(name) or trained(fresh(child.architecture), STEPS)
                results.once(name, list, (loss, took))
            history.append(Scored(*child, -loss))
            seconds += took
        if children:
            store = store.with_child(min(children, key=lambda each: each[0])[1])
    best = max(history[-ROUND:] if method == "store" else history, key=lambda each: each.score or 0).architecture
    anew, took = from_scratch(best)
    reached = anew
    if method == "store":
        _, took = trained(encoder := store.child(best), FURTHER_STEPS, CANDIDATES)
        reached = test.assess(encoder, best).loss
    return {"shape": str(best), "anew": anew, "reached": reached, "seconds": seconds + took}


def main() -> None:
    arguments = make_parser(__doc__, "evolution-techniques").parse_args()
    results = Store(arguments.out)
    flags = (*text_flags(arguments.data_dir), "--token-budget", TOKEN_BUDGET, "--workdir", results.folder / "work")
    work_through([partial(results.once, "corpus", command, "finetune", *flags, "--arch", START, "--steps", 1)])

    def searched(method: str, seed: int) -> Any:
        return results.once(f"{method} {seed}", search, results, method, seed)

    work_through([partial(searched, method, seed) for method in METHODS for seed in range(SEEDS)])
    runs = {method: [searched(method, seed) for seed in range(SEEDS)] for method in METHODS}
    figures = {"seconds": "{:.0f}", "reached": "{:.3f}", "anew": "{:.3f}"}
    rows = (
        (method, *(", ".join(form.format(run[name]) for run in each) for name, form in figures.items()))
        for method, each in runs.items()
    )
    print_table(("Method", "Seconds", "Loss reached", "The winner's, trained anew"), rows)
    print_table(("Method", "Winner"), ((method, each["shape"]) for method in METHODS for each in runs[method]))


if __name__ == "__main__":
    main()
