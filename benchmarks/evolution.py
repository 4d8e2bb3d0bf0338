"""`evolve` against standard attention at equal measured latency and training, and what its store of weights saves.

It takes about 40 minutes for each job. Once every job has been timed, several processes can share the trainings.
"""

import random
import statistics
import sys
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness import BERT_TINY, MINILM, SST2_TEACHER, Store, command, data_flags, make_parser, print_table, work_through
from intervals import in_points, paired_difference
from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.evolution.op_nas import Evolution, attention_like
from tinysearch.graph.builder import build_graph
from tinysearch.model.branches import Branches
from tinysearch.model.encoder import Encoder
from tinysearch.runtime.session import Runner
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.loaded import GeneralSupernet, LoadedSupernet, TaskSupernet, load_supernet
from tinysearch.supernet.records import Supernet
from tinysearch.tokenization.tokens import tokenize
from tinysearch.training.loop import TrainerConfig
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, Graph, Serving


class Rules(NamedTuple):
    model: str
    budget: str
    tokens: int
    is_plain_text: bool = False


JOBS = {
    "sst2": Rules(SST2_TEACHER, "6ms", 128),
    "mrpc": Rules(MINILM, "8ms", 128),
    "wikitext2": Rules(BERT_TINY, "8ms", 512, is_plain_text=True),
}
TRAIN_MINUTES, EVOLVE_MINUTES, PLAIN_TEXT_MINUTES, FINAL_STEPS, SEEDS = 10, 20, 10, 400, 3
CHILDREN, CHILD_STEPS, FRESH_MIXERS = 3, 200, ("none", "changed", "all")
FFN_SCALES = [step / 16 for step in range(1, 33)]
TURNS, WORTHWHILE_SPEEDUP = 9, 1.15


@dataclass
class Job:
    name: str
    store: Store
    data_dir: Path
    scale: float

    @cached_property
    def evolved(self) -> dict[str, Any]:
        rules, workdir = JOBS[self.name], ("--workdir", self.store.folder / self.name)
        budget = ("--latency", rules.budget, "--seq-len", rules.tokens)
        flags: tuple[object, ...]
        if rules.is_plain_text:
            text = self.data_dir / self.name
            flags = ("--model", rules.model, "--objective", "mlm", "--max-length", rules.tokens, *budget)
            flags += ("--data", text / "valid.txt", "--test", text / "test.txt", *self._time(PLAIN_TEXT_MINUTES))
        else:
            source = ("--model", rules.model, *data_flags(self.data_dir, self.name))
            self._once("supernet", command, "train", *workdir, *source, *self._time(TRAIN_MINUTES))
            self._once("search", command, "search", *workdir, *budget, "--trials", 20)
            flags = self._time(EVOLVE_MINUTES)
        return dict(self._once("evolve", command, "evolve", *workdir, *flags))

    @cached_property
    def loaded(self) -> LoadedSupernet:
        workdir = self.store.folder / self.name
        return load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig(accelerator="cpu"))

    @cached_property
    def shape(self) -> Architecture:
        """The best evolved finalist, even where standard attention beat it on validation rows."""
        shapes = (Architecture.from_json(each["arch"]) for each in self.evolved["finalists"])
        return next((each for each in shapes if each.is_evolved), None) or sys.exit(f"{self.name}: no finalist fits.")

    @cached_property
    def start(self) -> Architecture:
        shapes = (Architecture.from_json(each["arch"]) for each in self.evolved["finalists"])
        return next(each for each in shapes if not each.is_evolved)

    @cached_property
    def rivals(self) -> dict[str, tuple[Architecture, float]]:
        """Each with its latency as a multiple of ours. One of our size counts only if it is much slower."""
        timed = self._once("rivals", self._timed_rivals)
        return {
            name: (Architecture.from_json(arch), ratio)
            for name, (arch, ratio) in timed.items()
            if name != "equal size" or ratio >= WORTHWHILE_SPEEDUP
        }

    @cached_property
    def children(self) -> list[Architecture]:
        """Random ones, as in an evolution's first round."""
        evolution = Evolution(self.start, random.Random(self.name).getrandbits(32))
        return [born.architecture for number in range(CHILDREN) if (born := evolution.child(number, (), {self.start}))]

    def tested(self, shape: Architecture, seed: int) -> list[float]:
        """For each test row, whether it is right, or on plain text its loss."""
        return list(self._once(f"{shape} {seed}", self._train_and_test, shape, seed))

    def curve(self, shape: Architecture, fresh: str) -> list[tuple[int, float]]:
        """Steps and validation losses."""
        return list(self._once(f"child {shape} {fresh}", self._train_child, shape, fresh))

    def _timed_rivals(self) -> dict[str, tuple[object, float]]:
        ours = self._graph(self._child(self.shape))
        with Device(Serving(seq_len=JOBS[self.name].tokens)) as device:

            def ratio(shape: Architecture) -> float:
                # Short turns, so that the machine's drift reaches both alike.
                theirs = self._graph(self._child(shape))
                turns = ([device.time(each, 0.2).percentile(50) for each in (theirs, ours)] for _ in range(TURNS))
                return statistics.median(their_ms / our_ms for their_ms, our_ms in turns)

            shapes, screened = list(dict.fromkeys(map(self._standard, FFN_SCALES))), cache(ratio)
            above = bisect_left(shapes, 1.0, key=screened)
            nearest = min(shapes[max(above - 1, 0) : above + 1], key=lambda each: abs(screened(each) - 1))
            rivals = {"nearest latency": nearest, "equal size": self._standard(1), "the start": self.start}
            # Timed again, since the nearest was chosen partly by noise.
            return {name: (shape.to_json(), ratio(shape)) for name, shape in rivals.items()}

    def _standard(self, ffn_scale: float) -> Architecture:
        most = self.loaded.supernet.space.largest.layers[0].ffn
        layers = (
            replace(
                each,
                mixer=each.mixer and attention_like(each.mixer),
                ffn=each.ffn and min(most, 16 * max(1, round(each.ffn * ffn_scale / 16))),
            )
            for each in self.shape.layers
        )
        return replace(self.shape, layers=tuple(layers))

    def _train_and_test(self, shape: Architecture, seed: int) -> list[float]:
        """Both sides start from the supernet, so neither has the evolution's own training behind it."""
        loaded, subnet = self.loaded, self._child(shape)
        steps, rate = Allowance(steps=round(FINAL_STEPS * self.scale)), further_rate(loaded, shape)
        loaded.trainer.with_seed(seed).fit(str(shape), subnet, steps, rate=rate)
        runner = Runner(self._graph(subnet).model)
        if isinstance(loaded, GeneralSupernet):
            judge = loaded.judge_of("test")
            rows = (judge.held_out.take(np.array([row])) for row in range(len(judge.held_out)))
            return [replace(judge, held_out=row).assess_graph(subnet, runner, 1).loss for row in rows]
        assert isinstance(loaded, TaskSupernet)
        outputs = runner.run_all(tokenize(loaded.tokenizer, loaded.rows.test.texts), 1)
        return [float(right) for right in outputs.argmax(-1) == loaded.answered("test").targets("test")]

    def _train_child(self, shape: Architecture, fresh: str) -> list[tuple[int, float]]:
        """These mixers are random. All else, with the embeddings, FFNs and norms, is from the first round's store."""
        child, changed = self._child(shape), set(shape.layers) - set(self.start.layers)
        layers = {"none": (), "changed": changed, "all": shape.layers}[fresh]
        blocks, new = tuple(f"{each.source}/mixer/" for each in layers), child.randomised(shape, 0).weights
        mixers = {name: weight for name, weight in new.items() if name.startswith(blocks) and "norm" not in name}
        child = replace(child, weights=child.weights | mixers)
        steps, rate = Allowance(steps=round(CHILD_STEPS * self.scale)), further_rate(self.loaded, shape)
        return [(each.step, each.loss) for each in self.loaded.trainer.fit("A child", child, steps, rate=rate).checks]

    def _child(self, shape: Architecture) -> Encoder:
        return Branches.of(self.loaded.shared).child(shape)

    def _graph(self, subnet: Encoder) -> Graph:
        shipped = self.loaded.trainer.shipped(subnet)
        return build_graph(shipped.spec, shipped.architecture, shipped.arrays(), self.evolved["precision"])

    def _time(self, minutes: float) -> tuple[object, ...]:
        return "--time", f"{minutes * self.scale:g}m"

    def _once(self, name: str, step: Any, *arguments: object) -> Any:
        return self.store.once(f"{self.name} {name}", step, *arguments)


def evolution_row(job: Job) -> tuple[object, ...]:
    result = job.evolved
    winner = "evolved" if Architecture.from_json(result["arch"]).is_evolved else "standard attention"
    return job.name, f"{result['seconds'] / 60:.1f}", result["candidates"], result["steps"], winner, f"`{job.shape}`"


def contest_row(job: Job, rival: str) -> tuple[object, ...]:
    shape, ratio = job.rivals[rival]
    ours, theirs = (np.array([job.tested(each, seed) for seed in range(SEEDS)]) for each in (job.shape, shape))
    if JOBS[job.name].is_plain_text:
        lead = "{:+.3f} ({:+.3f} to {:+.3f})".format(*paired_difference(theirs.mean(0), ours.mean(0)))
    else:
        lead = in_points(ours.mean(0), theirs.mean(0))
    scores = (", ".join(f"{score:.3f}" for score in each.mean(1)) for each in (ours, theirs))
    return job.name, rival, f"{ratio:.2f}x", *scores, lead


def child_row(job: Job, shape: Architecture) -> tuple[object, ...]:
    def steps_to_best_loss(fresh: str) -> str:
        steps, wanted = min(job.curve(shape, fresh), key=lambda check: check[1])
        return f"{next((step for step, loss in job.curve(shape, 'none') if loss <= wanted), 'never')} against {steps}"

    return job.name, f"`{shape}`", *map(steps_to_best_loss, FRESH_MIXERS[1:])


def main() -> None:
    parser = make_parser(__doc__, "evolution")
    parser.add_argument("--only", choices=JOBS, nargs="+", default=list(JOBS))
    parser.add_argument("--scale", type=float, default=1.0, help="of every training, for a first look")
    parser.add_argument("--evolve-only", action="store_true", help="stop before the trainings that can be shared")
    arguments = parser.parse_args()
    store = Store(arguments.out if arguments.scale == 1 else arguments.out / f"scale-{arguments.scale:g}")
    jobs = [Job(name, store, arguments.data_dir, arguments.scale) for name in arguments.only]
    contestants = [(job, shape) for job in jobs for shape in (job.shape, *(each for each, _ in job.rivals.values()))]
    print_table(("Job", "Minutes", "Candidates", "Steps each", "Winner", "Best evolved"), map(evolution_row, jobs))
    if arguments.evolve_only:
        return
    children = [(job, shape) for job in jobs for shape in job.children]
    work_through(
        [partial(job.tested, shape, seed) for job, shape in contestants for seed in range(SEEDS)]
        + [partial(job.curve, shape, fresh) for job, shape in children for fresh in FRESH_MIXERS]
    )
    print_table(
        ("Job", "Attention", "Its latency", "Evolved, by seed", "Attention, by seed", "Evolved's lead"),
        (contest_row(job, rival) for job in jobs for rival in job.rivals),
    )
    print_table(
        ("Job", "Child", "Steps, against new changed mixers", "Steps, against all mixers new"),
        (child_row(*each) for each in children),
    )


if __name__ == "__main__":
    main()
