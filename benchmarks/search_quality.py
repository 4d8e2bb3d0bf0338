"""Whether the search beats random search, and whether inherited scores order subnets as further training does.

It needs a classifier's workdir, whose validation rows no model has seen.
"""

import itertools
import random
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from harness import Store, make_parser, open_supernet, print_table
from intervals import paired_difference
from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.config.resolve import resolve_settings
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.scoring import TRIAL_ROWS, TRIAL_TOKENS, SubnetScorer
from tinysearch.study.trials import Study
from tinysearch.supernet.finetuning import subnet_rate
from tinysearch.supernet.loaded import TaskSupernet

BUDGET = Budget("2ms", 2.0)
STRATEGIES, SEEDS, TRIALS = ("refine", "tpe", "random"), 3, 40
SUBNETS, SUBNET_MS, STEPS = 12, (0.7, 4.0), 150


def search(loaded: TaskSupernet, priced: PricedSpace, strategy: str, seed: int, journal: Path) -> dict[str, float]:
    """The best trial, judged on the validation rows that the study did not read."""
    rows = loaded.validation
    scorer = SubnetScorer(loaded.inherited, loaded.judge, 1, priced.fleet.dialect)
    best = Study(priced, scorer.quickly, strategy, TRIALS, seed).run(BUDGET, "int8", journal, Allowance())[0].candidate
    unread = rows.take(np.arange(len(rows.leading(TRIAL_TOKENS, TRIAL_ROWS)), len(rows)))
    return replace(loaded.judge, validation=unread).assess(loaded.inherited(best.arch), best.arch)._asdict()


def before_and_after(loaded: TaskSupernet, architecture: Architecture) -> dict[str, Any]:
    subnet, trainer, rows = loaded.inherited(architecture).extract(architecture), loaded.trainer, loaded.validation
    before = trainer.assess(subnet, architecture)
    rate = subnet_rate(architecture, loaded.supernet.space.largest)
    replace(trainer, validation=rows.leading(1500)).fit("Training", subnet, Allowance(steps=STEPS), rate=rate)
    right = trainer.accelerator.outputs(subnet, architecture, rows.tokens).argmax(-1) == rows.targets
    return {"arch": str(architecture), "inherited": before.score, "right": right.tolist()}


def main() -> None:
    parser = make_parser(__doc__, "search-quality", needs_data=False)
    parser.add_argument("--workdir", type=Path, required=True)
    arguments = parser.parse_args()
    store, loaded = Store(arguments.out), open_supernet(arguments.workdir)
    settings = resolve_settings({"workdir": arguments.workdir}, frozenset({"workdir"}))
    with open_fleet(settings.select(DeviceConfig), loaded.text_lengths) as fleet:
        priced = PricedSpace(loaded.spec, loaded.supernet.space, fleet)

    rows = []
    for strategy in STRATEGIES:
        runs = [
            store.once(
                f"{strategy} {seed}",
                search,
                loaded,
                priced,
                strategy,
                seed,
                arguments.out / f"{strategy}-{seed}.journal",
            )
            for seed in range(SEEDS)
        ]
        scores, losses = ([run[key] for run in runs] for key in ("score", "loss"))
        rows.append(
            (
                strategy,
                f"{statistics.fmean(scores):.3f}",
                f"{statistics.fmean(losses):.3f}",
                f"{min(losses):.3f} to {max(losses):.3f}",
            )
        )
    print_table(("Strategy", "Accuracy", "Loss", "Range of loss"), rows)

    rng = random.Random(0)
    drawn = (priced.space.draw(rng) for _ in itertools.count())
    in_range = (each for each in drawn if SUBNET_MS[0] <= priced.price(each, "int8").predicted_ms <= SUBNET_MS[1])
    subnets = [store.once(f"subnet {index}", before_and_after, loaded, next(in_range)) for index in range(SUBNETS)]
    agreements = []
    for first, second in itertools.combinations(subnets, 2):
        difference, low, high = paired_difference(first["right"], second["right"])
        if low > 0 or high < 0:
            agreements.append(difference * (first["inherited"] - second["inherited"]) > 0)
    print(
        f"\nInherited scores order {sum(agreements)} of the {len(agreements)} pairs that differ beyond their interval."
    )


if __name__ == "__main__":
    main()
