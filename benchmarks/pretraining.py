"""Extracting a subnet against training it afresh, and the search strategies, on WikiText-2. It takes 40 minutes."""

import itertools
import statistics
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tinysearch
from harness import BERT_TINY, Store, command, make_parser, print_table
from tinysearch.architectures import Architecture
from tinysearch.architectures.grid import Grid, Point
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.papers.general import GeneralSupernet
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.trials import Study
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig, usual_rate
from tinysearch.workdir import Workdir

SUPERNET, CONVENTIONAL = "6-256-1024-4-256", Architecture.uniform(3, 128, 512, 2, 128)
SUPERNET_MINUTES, SHAPE_MINUTES = 20, 3
STRATEGIES, SEEDS, TRIALS = ("refine", "evolution", "fast", "random"), 20, 24
GRID_SHAPES, GRID_TOKENS = 300, 2000


def trained(loaded: GeneralSupernet, shape: Architecture, minutes: float, *, inherits: bool) -> dict[str, float]:
    """Its loss on test rows, and the steps that it had."""
    subnet = loaded.shared.extract(shape) if inherits else loaded.pretrained.randomised(shape, 0)
    history = loaded.trainer.fit(
        str(shape), subnet, Allowance.starting_now(60 * minutes), rate=usual_rate(shape.hidden)
    )
    return {"loss": loaded.judge_of("test").assess(subnet, shape).loss, "steps": history.steps}


def coarse_grid(priced: PricedSpace, budget: Budget) -> tuple[Grid, int]:
    """The finest with at most `GRID_SHAPES` shapes that nearly fill the budget, and their number."""
    fine = priced.space
    assert isinstance(fine, Grid)
    for step in itertools.count(2):
        grid = replace(fine, hiddens=fine.hiddens[::step], ffns=fine.ffns[:: 2 * step])
        uses = (priced.use(grid.shape(Point(*each)), "fp32", budget) for each in itertools.product(*grid.axes))
        if (count := sum(0.85 <= use <= 1 for use in uses)) <= GRID_SHAPES:
            return grid, count
    raise AssertionError


def main() -> None:
    parser = make_parser(__doc__, "pretraining")
    parser.add_argument("--scale", type=float, default=1.0, help="of every training time, for a first look")
    arguments = parser.parse_args()
    store, workdir, text = Store(arguments.out), arguments.out / "work", arguments.data_dir / "wikitext2"
    flags = (
        "--model",
        BERT_TINY,
        "--init",
        "random",
        "--arch",
        SUPERNET,
        "--data",
        text / "valid.txt",
        "--test",
        text / "test.txt",
    )
    store.once(
        "supernet",
        command,
        "train",
        "--workdir",
        workdir,
        "--objective",
        "mlm",
        *flags,
        "--time",
        f"{SUPERNET_MINUTES * arguments.scale}m",
    )
    settings, supernet = Settings(workdir=workdir, precision="fp32"), Supernet.required(Workdir(workdir))
    loaded = GeneralSupernet(supernet, TrainerConfig(), None)

    def timed(shape: Architecture) -> float:
        return float(store.once(f"time {shape}", lambda: tinysearch.bench(arch=shape, workdir=workdir).measured_ms))

    def result(shape: Architecture, inherits: bool) -> Any:
        return store.once(
            f"{shape} {inherits}", lambda: trained(loaded, shape, SHAPE_MINUTES * arguments.scale, inherits=inherits)
        )

    budget = Budget("equal", 1.04 * timed(CONVENTIONAL))
    found = store.once(
        "search", command, "search", "--workdir", workdir, "--latency", f"{budget.ms}ms", "--precision", "fp32"
    )
    searched = Architecture.from_json(found["arch"])
    runs = {
        "searched, extracted": (searched, True),
        "searched, from scratch": (searched, False),
    }
    print_table(
        ("Model", "Shape", "ms", "Steps", "Test loss"),
        [
            (
                name,
                shape,
                f"{timed(shape):.2f}",
                result(shape, inherits)["steps"],
                f"{result(shape, inherits)['loss']:.3f}",
            )
            for name, (shape, inherits) in runs.items()
        ],
    )

    space = supernet.space_for(None, loaded.spec)
    with open_fleet(settings.select(DeviceConfig), loaded.text_lengths) as fleet:
        priced = PricedSpace(loaded.spec, space, fleet)
    grid, count = coarse_grid(priced, budget)

    def scored_once(shape: Architecture) -> tuple[float, float]:
        score, loss = store.once(f"grid {shape}", loaded.trainer.assess, loaded.shared, shape, GRID_TOKENS)
        return score, loss

    def best_loss(strategy: str, seed: int) -> list[float]:
        with TemporaryDirectory() as folder:
            trials = Study(replace(priced, space=grid), scored_once, strategy, TRIALS, seed).run(
                budget, "fp32", Path(folder, "study"), Allowance()
            )
        return [trials[0].candidate.loss or 0, len(trials)]

    replays = {
        name: [store.once(f"{name} {seed}", best_loss, name, seed) for seed in range(SEEDS)] for name in STRATEGIES
    }
    print(f"\n{count} shapes of the grid nearly fill the budget.")
    columns = {name: list(zip(*each, strict=True)) for name, each in replays.items()}
    print_table(
        ("Strategy", "Trials", "Best loss", "Its deviation over seeds"),
        (
            (name, f"{statistics.fmean(trials):.0f}", f"{statistics.fmean(best):.4f}", f"{statistics.stdev(best):.4f}")
            for name, (best, trials) in columns.items()
        ),
    )


if __name__ == "__main__":
    main()
