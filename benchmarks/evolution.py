"""`evolve` against standard attention at equal measured latency and training, and what its store of weights saves.

It takes about 45 minutes for each job.
"""

import random
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import tinysearch
from harness import MINILM, SST2_TEACHER, Store, command, data_flags, make_parser, open_materials, print_table
from intervals import in_points
from tinysearch.architecture import Architecture
from tinysearch.clock import Allowance
from tinysearch.graph.builder import build_graph
from tinysearch.graph.runtime import Runner
from tinysearch.model.branches import Branches
from tinysearch.readers.tokens import tokenize
from tinysearch.stages.finetune import further_rate
from tinysearch.stages.task_materials import TaskMaterials
from tinysearch.study.op_nas import Evolution, attention_like

# The data, the model, the budget and the tokens that are timed.
JOBS = {
    "sst2": ("sst2", SST2_TEACHER, "10ms", 128),
    "mrpc": ("mrpc", MINILM, "8ms", 128),
    "long": ("mrpc", MINILM, "40ms", 512),
}
TRAIN_MINUTES, EVOLVE_MINUTES, FINAL_STEPS, SEEDS = 10, 20, 400, 3
CHILDREN, CHILD_STEPS = 3, 200


def right_after_training(
    materials: TaskMaterials, shape: Architecture, precision: Any, seed: int, steps: int
) -> list[bool]:
    """Both sides start from the supernet, so neither has the evolution's own training behind it."""
    subnet, test = Branches.of(materials.shared).child(shape), materials.rows.test
    replace(materials.trainer, seed=seed).fit(
        str(shape), subnet, Allowance(steps=steps), rate=further_rate(materials, shape)
    )
    runner = Runner(build_graph(subnet.spec, shape, subnet.arrays(), precision).model)
    outputs = runner.run_all(tokenize(materials.tokenizer, test.texts), 1)
    right: list[bool] = (outputs.argmax(-1) == materials.answered("test").targets("test")).tolist()
    return right


def equally_fast(shape: Architecture, workdir: Path, precision: str) -> list[tuple[object, float]]:
    """The shape, and standard attention with its FFNs scaled to the nearest latency, each with its milliseconds."""

    def timed(each: Architecture) -> tuple[object, float]:
        return each.to_json(), tinysearch.bench(arch=each, workdir=workdir, precision=precision).measured_ms or 0.0

    def standard(scale: float) -> Architecture:
        layers = (
            replace(
                each, mixer=each.mixer and attention_like(each.mixer), ffn=min(most, 16 * round(each.ffn * scale / 16))
            )
            for each in shape.layers
        )
        return replace(shape, layers=tuple(layers))

    ours, most = timed(shape), open_materials(workdir).supernet.space.largest.layers[0].ffn
    return [
        ours,
        min(
            (timed(standard(scale)) for scale in (0.7, 0.85, 1, 1.15, 1.3, 1.5, 2)),
            key=lambda each: abs(each[1] - ours[1]),
        ),
    ]


def steps_to_match(materials: TaskMaterials, shape: Architecture, steps: int) -> int:
    """The steps in which a child from the store reaches the best loss of one whose mixers start afresh."""
    stored, rate = Branches.of(materials.shared).child(shape), further_rate(materials, shape)
    new = {
        name: weight
        for name, weight in stored.randomised(shape, 0).weights.items()
        if "/mixer/" in name and "norm" not in name
    }
    fresh = replace(stored, weights=stored.extract(shape).weights | new)
    slow, quick = (
        materials.trainer.fit("A child", each, Allowance(steps=steps), rate=rate) for each in (fresh, stored)
    )
    return next((each.step for each in quick.checks if each.loss <= min(one.loss for one in slow.checks)), steps + 1)


def main() -> None:
    parser = make_parser(__doc__, "evolution")
    parser.add_argument("--only", choices=JOBS, nargs="+", default=list(JOBS))
    parser.add_argument("--scale", type=float, default=1.0, help="of every training, for a first look")
    arguments = parser.parse_args()
    store, scale, rows, children = Store(arguments.out), arguments.scale, [], []
    for name in arguments.only:
        data, model, budget, tokens = JOBS[name]
        workdir = arguments.out / data
        store.once(
            f"{data} supernet",
            command,
            "train",
            "--workdir",
            workdir,
            "--model",
            model,
            *data_flags(arguments.data_dir, data),
            "--time",
            f"{TRAIN_MINUTES * scale}m",
        )
        start = store.once(
            f"{name} search",
            command,
            "search",
            "--workdir",
            workdir,
            "--latency",
            budget,
            "--seq-len",
            tokens,
            "--trials",
            20,
        )
        evolved = store.once(
            f"{name} evolve", command, "evolve", "--workdir", workdir, "--time", f"{EVOLVE_MINUTES * scale}m"
        )
        materials, precision = open_materials(workdir), evolved["precision"]
        # The best evolved finalist, even where standard attention beat it on validation rows.
        pair = store.once(
            f"{name} pair", equally_fast, Architecture.from_json(evolved["finalists"][0]["arch"]), workdir, precision
        )
        ours, theirs = (
            np.mean(
                [
                    store.once(
                        f"{name} {arch} {seed}",
                        right_after_training,
                        materials,
                        Architecture.from_json(arch),
                        precision,
                        seed,
                        round(FINAL_STEPS * scale),
                    )
                    for seed in range(SEEDS)
                ],
                0,
            )
            for arch, _ in pair
        )
        latencies = (f"{ms:.2f}" for _, ms in pair)
        rows.append(
            (
                name,
                evolved["candidates"],
                Architecture.from_json(pair[0][0]),
                *latencies,
                f"{ours.mean():.3f}",
                f"{theirs.mean():.3f}",
                in_points(ours, theirs),
            )
        )
        evolution, steps = (
            Evolution(Architecture.from_json(start["arch"]), random.Random(name).getrandbits(32)),
            round(CHILD_STEPS * scale),
        )
        shapes = (evolution.child(number, (), {evolution.start}) for number in range(CHILDREN))
        needed = [store.once(f"{name} child {each}", steps_to_match, materials, each, steps) for each in shapes if each]
        children.append((name, steps, f"{statistics.fmean(needed):.0f}"))
    print_table(
        ("Job", "Candidates", "Evolved", "Its ms", "Attention's ms", "Accuracy", "Attention's", "Lead in points"), rows
    )
    print_table(("Job", "Steps with new mixers", "Steps from the store to the same loss"), children)


if __name__ == "__main__":
    main()
