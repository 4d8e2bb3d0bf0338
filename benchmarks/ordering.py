"""AutoTinyBERT's central claim: one set of weights orders shapes as training each alone, for equal steps, does.

It takes about two hours on one core. Several processes can share the work.
"""

import itertools
import math
import random
import statistics
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from harness import BERT_TINY, MINILM, Store, command, make_parser, print_table, work_through
from tinysearch.architectures import Architecture
from tinysearch.architectures.grid import space_named
from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir


class Rules(NamedTuple):
    flags: tuple[object, ...]
    steps_alone: int


JOBS = {
    "kd-refit": Rules(("--model", MINILM, "--objective", "kd"), 250),
    "kd": Rules(("--model", MINILM, "--objective", "kd", "--steps", 3000), 250),
    "random": Rules(
        ("--model", BERT_TINY, "--objective", "mlm", "--init", "random", "--arch", "6-256-1024-4-256", "--steps", 3000),
        400,
    ),
    "refit": Rules(("--model", MINILM, "--task", "embedding", "--max-length", 128, "--no-augment"), 250),
}
# The first few train twice, which gives the noise.
SHAPES, REPEATED = 12, 4
STEP_TOKENS, ADAPTING_STEPS = 512, 25


@dataclass
class Job:
    name: str
    store: Store
    data_dir: Path

    @property
    def workdir(self) -> Path:
        return self.store.folder / self.name

    @property
    def start(self) -> str:
        """Jobs with one start share their trainings alone."""
        return self.name.partition("-")[0]

    def train(self) -> None:
        text = self.data_dir / "wikitext2"
        flags: tuple[object, ...] = (
            "--workdir",
            self.workdir,
            "--data",
            text / "valid.txt",
            "--test",
            text / "test.txt",
        )
        flags += ("--token-budget", STEP_TOKENS, *JOBS[self.name].flags)
        self.store.once(f"{self.name} supernet", command, "train", *flags)

    @cached_property
    def loaded(self) -> LoadedSupernet:
        self.train()
        return load_supernet(Supernet.required(Workdir(self.workdir)), TrainerConfig(token_budget=STEP_TOKENS))

    def shape(self, number: int) -> Architecture:
        """A random one of the paper's space."""
        supernet, rng = self.loaded.supernet, random.Random(number)
        name = "kd" if self.start == "kd" else "mlm"
        return space_named(name, self.loaded.spec, supernet.space.largest, trained_in=supernet.record.space).draw(rng)

    def inherited(self, number: int) -> float:
        def loss(shape: Architecture) -> float:
            return self.loaded.trainer.assess(self.loaded.inherited(shape), shape).loss

        return float(self.store.once(f"{self.name} {number} inherited", lambda: loss(self.shape(number))))

    def adapted(self, number: int) -> float:
        """The inherited weights after a few steps of their own."""

        def loss(shape: Architecture) -> float:
            return self._trained(self.loaded.inherited(shape).extract(shape), ADAPTING_STEPS, seed=9)

        return float(self.store.once(f"{self.name} {number} adapted", lambda: loss(self.shape(number))))

    def alone(self, number: int, seed: int = 0) -> float:
        return float(self.store.once(f"{self.start} {number} alone {seed}", self._train_alone, number, seed))

    def _train_alone(self, number: int, seed: int) -> float:
        """From the weights that the supernet began with, so nothing that it learnt or solved is shared."""
        loaded, shape = self.loaded, self.shape(number)
        whole = loaded.pretrained
        subnet = whole.randomised(shape, seed) if self.name == "random" else loaded.sliced(whole, shape)
        return self._trained(subnet, JOBS[self.name].steps_alone, 1 + seed)

    def _trained(self, subnet: Encoder, steps: int, seed: int) -> float:
        trainer, shape = self.loaded.trainer.with_seed(seed), subnet.architecture
        trainer.fit(str(shape), subnet, Allowance(steps=steps), rate=further_rate(self.loaded, shape), watched=None)
        return trainer.assess(subnet, shape).loss


def summary(job: Job) -> tuple[object, ...]:
    """Two shapes differ if their gap is over twice the deviation of the gap between two runs of one shape."""
    noise = 2 * math.sqrt(statistics.fmean((job.alone(at) - job.alone(at, 1)) ** 2 for at in range(REPEATED)))
    pairs = [sorted(pair, key=job.alone) for pair in itertools.combinations(range(SHAPES), 2)]
    distinct = [(better, worse) for better, worse in pairs if job.alone(worse) - job.alone(better) > noise]
    guesses = job.inherited, job.adapted, lambda at: -job.shape(at).matrix_weights
    right = (sum(guess(better) < guess(worse) for better, worse in distinct) for guess in guesses)
    return job.name, f"{noise:.3f}", len(distinct), *(f"{each} ({each / max(len(distinct), 1):.0%})" for each in right)


def main() -> None:
    parser = make_parser(__doc__, "ordering")
    parser.add_argument("--only", choices=JOBS, nargs="+", default=list(JOBS))
    arguments = parser.parse_args()
    store = Store(arguments.out)
    jobs = [Job(name, store, arguments.data_dir) for name in arguments.only]
    runs = [*((at, 0) for at in range(SHAPES)), *((at, 1) for at in range(REPEATED))]
    for job in jobs:
        work_through([job.train])
        scorings = [partial(score, at) for score in (job.inherited, job.adapted) for at in range(SHAPES)]
        work_through([*scorings, *(partial(job.alone, *each) for each in runs)])
        rows = sorted((job.inherited(at), job.adapted(at), job.alone(at), str(job.shape(at))) for at in range(SHAPES))
        print_table(
            (job.name, "Inherited loss", "Adapted", "Alone"), ((row[3], *(f"{x:.3f}" for x in row[:3])) for row in rows)
        )
    headers = ("Job", "Noise", "Pairs that differ", "Ordered by inherited loss", "Once adapted", "By size")
    print_table(headers, map(summary, jobs))


if __name__ == "__main__":
    main()
