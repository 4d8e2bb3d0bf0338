"""What a child's first weights are worth in `evolve`: random, from the store, fitted, and after a write-back."""

import argparse
import statistics
from pathlib import Path

from harness import open_supernet, print_table
from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.model.branches import Branches
from tinysearch.model.encoder import Encoder
from tinysearch.papers.evolution.fitting import MixerFitter
from tinysearch.papers.evolution.op_nas import Evolution
from tinysearch.papers.evolution.pacing import child_rate
from tinysearch.study.winners import read_choices

CHILDREN, STEPS = 4, 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True, help="its search's winner is the start")
    lead = open_supernet(parser.parse_args().workdir)
    choice = read_choices(lead.supernet, None, None)[0]
    loaded, start = lead.of_winner(choice.search), choice.architecture
    first = MixerFitter(Branches.of(loaded.best_weights(start)[0]), start, loaded.trainer)

    def trained(child: Encoder, seed: int = 0) -> tuple[float, float]:
        """Its validation loss before and after."""
        trainer, watched = loaded.trainer.with_seed(seed), [child.architecture]
        before = trainer.check(child, watched).loss
        trainer.fit("A child", child, Allowance(steps=STEPS), rate=child_rate(loaded, start, STEPS), watched=None)
        return before, trainer.check(child, watched).loss

    def with_random_mixers(shape: Architecture) -> Encoder:
        child = first.store.child(shape)
        changed = tuple(f"{each.source}/mixer/" for each in shape.layers if each not in start.layers)
        drawn = child.randomised(shape, seed=0).weights.items()
        child.weights.update({name: each for name, each in drawn if name.startswith(changed) and "/norm_" not in name})
        return child

    shapes = [born.architecture for at in range(CHILDREN) if (born := Evolution(start, 0).child(at, (), {start}))]
    fitted = list(map(first.child, shapes))
    losses = {
        "random": [trained(with_random_mixers(each)) for each in shapes],
        "from the store": [trained(first.store.child(each)) for each in shapes],
        "fitted": [*map(trained, fitted)],
    }
    best = min(zip(fitted, losses["fitted"], strict=True), key=lambda each: each[1][1])[0]
    second = MixerFitter(first.store.with_child(best), best.architecture, loaded.trainer)
    losses["fitted, after the best is written back"] = [trained(second.child(each), seed=1) for each in shapes]
    losses["no new mixer"] = [trained(first.child(start))]
    print("\n".join(map(str, shapes)))
    means = {name: map(statistics.fmean, zip(*each, strict=True)) for name, each in losses.items()}
    print_table(
        ("Mixers", "At first", f"After {STEPS} steps"),
        ((name, *(f"{x:.3f}" for x in each)) for name, each in means.items()),
    )


if __name__ == "__main__":
    main()
