"""AutoTinyBERT's claim on five files: at equal latency and after equal training, the searched shape is the best.

The budget is the latency of the whole layers that come nearest to a deep, thin cut with a tenth of the model's layer
weights. A rival with several shapes trains them all, and validation rows choose. Each chosen shape trains with two
seeds. Processes can share the trainings.
"""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from harness import MINILM, Store, command, make_parser, open_supernet, print_table, work_through
from intervals import in_points
from levelling import Leveller
from suite_files import FILES
from tinysearch.architectures import Architecture, Attention, Recipe
from tinysearch.architectures.space import ATTENTION_RATIOS, KEEPS, TILTS, log_uniform
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import Settings
from tinysearch.graph.dialect import SAFE_DIALECT
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.judge import judging_rows, judging_trainer
from tinysearch.study.scoring import SubnetScorer, graph_outputs
from tinysearch.study.trials import Study
from tinysearch.supernet.calibration import calibrate, task_rows
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Detector
from tinysearch.tokenization import encode
from tinysearch.training.loop import usual_rate

NAMES = ("banking77", "sst2", "scicite", "goemotions", "snips")
TEACHER_TIME, KEPT, STEPS, SUPERNET_STEPS = "70s", 0.1, 400, 1500
RIVALS = ("conventional", "whole layers", "random")
# The test rows are scored in this many parts, whose spread gives the interval.
PARTS = 20
# The costs are for these multiples of the first file's budget.
BUDGETS = (1, 1.5, 2, 3, 4)
SIZES = np.geomspace(0.005, 8, 160)


@dataclass
class Job:
    name: str
    store: Store
    data_dir: Path

    def once(self, step: str, work: Callable[..., Any], *arguments: object) -> Any:
        return self.store.once(f"{self.name} {step}", work, *arguments)

    @cached_property
    def workdir(self) -> Path:
        """Give the folder that holds the teacher, which is trained first if need be."""
        file, workdir = FILES[self.name], self.store.folder / self.name
        self.once("rows", file.prepare, self.data_dir, self.store.folder)
        data = ("--data", file.path(self.store.folder, "train"), "--test", file.path(self.store.folder, "test"))
        self.once("teacher", command, "train", "--model", MINILM, *data, "--time", TEACHER_TIME, "--workdir", workdir)
        return workdir

    @cached_property
    def loaded(self) -> TaskSupernet:
        return open_supernet(self.workdir)

    @cached_property
    def seq_len(self) -> int:
        return int(np.percentile(self.loaded.validation.tokens.lengths, 95))

    @property
    def serving(self) -> tuple[object, ...]:
        return "--workdir", self.workdir, "--seq-len", self.seq_len, "--precision", "int8"

    def leveller(self, reference: Architecture) -> Leveller:
        return Leveller(self.loaded.spec, reference, "int8", self.seq_len)

    def grown(self, recipe: Recipe) -> list[Architecture]:
        return list(dict.fromkeys(self.loaded.supernet.space.build(recipe, size) for size in SIZES))

    @cached_property
    def rivals(self) -> dict[str, dict[str, float]]:
        """Give each rival's shapes, with their latencies as multiples of the budget."""
        found: dict[str, dict[str, float]] = self.once("rivals", self._find_rivals)
        return found

    @cached_property
    def reference(self) -> Architecture:
        return Architecture.from_written(next(iter(self.rivals["whole layers"])))

    @cached_property
    def budget_ms(self) -> float:
        return float(
            self.once("budget", command, "bench", "--arch", self.reference.written, *self.serving)["measured_ms"]
        )

    def _find_rivals(self) -> dict[str, dict[str, float]]:
        space, judge = self.loaded.supernet.space, judging_trainer(self.loaded)
        whole = space.largest
        tenth = space.grow(space.usual_recipe, lambda each: each.matrix_weights <= KEPT * whole.matrix_weights)
        with self.leveller(tenth) as leveller:
            tops = [replace(whole, layers=whole.layers[-depth:]) for depth in range(1, space.depth + 1)]
            reference = leveller.nearest(tops)[0]
        # Refitted losses shortlist the layers to keep.
        drops = [replace(whole, layers=each) for each in itertools.combinations(whole.layers, len(reference.layers))]
        drops.sort(key=lambda each: judge.assess(self.loaded.refitted(each, quickly=True), each).loss)
        with self.leveller(reference) as leveller:
            conventional = [leveller.nearest(self._conventional(depth)) for depth in range(1, space.depth + 1)]
            drawn = (leveller.nearest(self.grown(each)) for each in iter(self._random_recipes(), None))
            found = {
                "conventional": [each for each in conventional if 0.85 < each[1] < 1.15],
                "whole layers": [(each, 1.0) for each in drops[:2]],
                "random": [next(each for each in drawn if 0.95 < each[1] < 1.05)],
            }
        return {name: {shape.written: latency for shape, latency in each} for name, each in found.items()}

    def _conventional(self, depth: int) -> list[Architecture]:
        """Give BERT's proportions at each width, in the first layers and the last."""
        whole = self.loaded.supernet.space.largest
        kept = (*whole.layers[: depth - 1], whole.layers[-1])

        def at(hidden: int) -> Architecture:
            heads = -(-hidden // 32)
            mixer = Attention(heads, hidden // heads)
            return Architecture(hidden, tuple(replace(each, mixer=mixer, ffn=4 * hidden) for each in kept))

        return [at(hidden) for hidden in range(32, whole.hidden + 1, 16)]

    def _random_recipes(self) -> Callable[[], Recipe]:
        space, rng = self.loaded.supernet.space, random.Random(self.name)
        return lambda: Recipe(
            rng.choice(space.hidden_sizes),
            rng.choice(space.head_sizes),
            rng.choice(range(1, space.depth + 1)),
            rng.choice(KEEPS),
            log_uniform(rng, *ATTENTION_RATIOS),
            rng.uniform(*TILTS),
        )

    def levelled(self, shape: Architecture) -> dict[str, float]:
        """Resize a search's winner, which was timed at another moment than the rivals, until it takes their time."""
        with self.leveller(self.reference) as leveller:
            shape, latency = leveller.nearest(self.grown(self.loaded.supernet.space.recipe_of(shape)))
        return {shape.written: latency}

    @cached_property
    def searched(self) -> dict[str, float]:
        limits = ("--latency", f"{self.budget_ms:.3f}ms", "--headroom", "0%", "--students", "same")
        found = self.once("search", command, "search", *self.serving, *limits)
        levelled: dict[str, float] = self.once("searched", self.levelled, Architecture.from_json(found["arch"]))
        return levelled

    def trained(self, written: str, seed: int = 0, supernet: Encoder | None = None) -> dict[str, Any]:
        """Train a shape as `finetune` does, and score its int8 graph on the validation and test rows."""
        loaded, shape = self.loaded, Architecture.from_written(written)
        subnet = supernet.extract(shape) if supernet else loaded.refitted(shape)
        loaded.trainer.with_seed(seed).fit(str(shape), subnet, Allowance(steps=STEPS), rate=further_rate(loaded, shape))
        valid, test = judging_rows(loaded), loaded.rows.test
        task, outputs = valid.task, graph_outputs(subnet, "int8", SAFE_DIALECT, valid, 1)
        task = task.tuned(outputs, valid.targets) if isinstance(task, Detector) else task
        targets = task.targets(test.texts, test.labels or ())
        rows = replace(valid, encoded=encode(loaded.tokenizer, task, test.texts), targets=targets)
        answers = graph_outputs(subnet, "int8", SAFE_DIALECT, rows, 1)
        return {
            "valid": task.score(outputs, valid.targets),
            "loss": valid.assess_rows(outputs).loss,
            "test": task.score(answers, targets),
            "parts": [task.score(answers[at::PARTS], targets[at::PARTS]) for at in range(PARTS)],
        }

    def best_of(self, shapes: dict[str, float]) -> dict[str, Any]:
        runs = ({"arch": each, "latency": ms} | self.once(each, self.trained, each) for each, ms in shapes.items())
        best = max(runs, key=lambda each: each["valid"])
        return averaged(best, self.once(f"{best['arch']} again", self.trained, best["arch"], 1))

    def studied(self, inherited: Callable[[Architecture], Encoder], multiple: float) -> Architecture:
        """Give the default study's best shape, at a multiple of the budget, when subnets get their weights so."""
        loaded, settings = self.loaded, Settings(workdir=self.workdir, precision="int8", seq_len=self.seq_len)
        with open_fleet(settings.select(DeviceConfig), loaded.text_lengths) as fleet, TemporaryDirectory() as folder:
            priced = PricedSpace(loaded.spec, loaded.supernet.space, fleet)
            scorer = SubnetScorer(inherited, loaded.judge, 1, fleet.dialect)
            errors = loaded.block_errors if inherited == loaded.inherited else dict
            study = Study(priced, scorer.quickly, settings.strategy, settings.trials, 0, None, errors)
            budget = Budget("budget", multiple * priced.promise(self.reference, "int8", Budget("none")))
            return study.run(budget, "int8", Path(folder, "study"), Allowance())[0].candidate.arch

    def supernet(self) -> Encoder:
        """Train the subnets together, as the paper does and as `train --steps` would."""
        whole, path = self.loaded.pretrained, self.store.folder / f"{self.name}-supernet.safetensors"

        def train() -> float:
            shared, started = whole.extract(whole.architecture), time.process_time()
            rate, draw = usual_rate(whole.architecture.hidden), self.loaded.supernet.space.draw
            steps = Allowance(steps=SUPERNET_STEPS)
            self.loaded.trainer.fit("The supernet", shared, steps, rate=rate, draw=draw, watched=None)
            shared.save(path)
            return time.process_time() - started

        self.once("supernet", train)
        return Encoder.load(path, whole.spec, whole.architecture, "Delete the benchmark's folder.")

    def from_supernet(self) -> dict[str, Any]:
        shared = self.supernet()
        ((written, latency),) = self.levelled(self.studied(lambda _: shared, 1)).items()
        first, second = (self.trained(written, seed, shared) for seed in (0, 1))
        return averaged({"arch": written, "latency": latency} | first, second)

    def cost(self, shares: bool) -> dict[str, float]:
        """Give the processor's seconds for the weights that all subnets start from, and for the budgets' studies."""
        loaded, shared, started = self.loaded, self.supernet() if shares else None, time.process_time()
        if shared:
            once = self.store.get(f"{self.name} supernet")
        else:
            with TemporaryDirectory() as folder:
                rows = partial(task_rows, loaded.rows, loaded.tokenizer, loaded.validation.task)
                calibrate(Path(folder), loaded.pretrained, rows, loaded.accelerator, Allowance())
            once = time.process_time() - started
        started = time.process_time()
        for multiple in BUDGETS:
            self.studied((lambda _: shared) if shared else loaded.inherited, multiple)
        return {"once": once, "studies": time.process_time() - started}

    def results(self, methods: Sequence[str]) -> dict[str, dict[str, Any]]:
        found = {name: self.best_of(each) for name, each in ({"searched": self.searched} | self.rivals).items()}
        return found | ({"supernet": self.once("from supernet", self.from_supernet)} if "supernet" in methods else {})


def averaged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Give the first seed's run, with the test scores of both seeds averaged."""
    return first | {name: np.mean([first[name], second[name]], axis=0).tolist() for name in ("test", "parts")}


def report(results: dict[str, dict[str, dict[str, Any]]], methods: Sequence[str]) -> None:
    def parts(chosen: Sequence[str]) -> Any:
        """Average the files' parts, each from the one of these methods that validates best there."""
        best = (max((each[method] for method in chosen), key=lambda run: run["valid"]) for each in results.values())
        return np.mean([run["parts"] for run in best], axis=0)

    ours, rows = parts(["searched"]), []
    for method in methods:
        scores = [each[method]["test"] for each in results.values()]
        lead = "" if method == "searched" else in_points(ours, parts([method]))
        rows.append((method, *(f"{each:.3f}" for each in (*scores, statistics.fmean(scores))), lead))
    print_table(("Shape", *results, "Mean", "The search's lead"), rows)
    best = parts(RIVALS)
    print(f"\nOver the rival that validates best on each file, the search leads by {in_points(ours, best)}.")
    shapes = (
        (name, method, f"{run['latency']:.2f}x", f"{run['valid']:.3f}", Architecture.from_written(run["arch"]))
        for name, each in results.items()
        for method, run in each.items()
    )
    print_table(("File", "Method", "Latency", "Validation", "Shape"), shapes)


def main() -> None:
    parser = make_parser(__doc__, "shapes")
    parser.add_argument("--only", choices=NAMES, nargs="+", default=NAMES)
    parser.add_argument("--search-only", action="store_true", help="stop after the steps that need a quiet machine")
    parser.add_argument("--no-supernet", action="store_true", help="leave out the trained supernet and the costs")
    arguments = parser.parse_args()
    store = Store(arguments.out)
    jobs = [Job(name, store, arguments.data_dir) for name in arguments.only]
    for job in jobs:
        _ = job.searched
    if arguments.search_only:
        return
    methods = ("searched", *RIVALS) if arguments.no_supernet else ("searched", *RIVALS, "supernet")
    ways = {} if arguments.no_supernet else {"refit": False, "supernet": True}
    costs = {name: partial(jobs[0].once, f"cost {name}", jobs[0].cost, shares) for name, shares in ways.items()}
    work_through([*(partial(job.results, methods) for job in jobs), *costs.values()])
    report({job.name: job.results(methods) for job in jobs}, methods)
    seconds = ((name, *(f"{each:.0f}" for each in cost().values())) for name, cost in costs.items())
    print_table((f"Seconds for five budgets of {jobs[0].name}", "Once", "Studies"), seconds)


if __name__ == "__main__":
    main()
