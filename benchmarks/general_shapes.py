"""AutoTinyBERT's promise: at one latency, a searched general model fine-tunes better than one of the usual shape.

It reuses the `kd-refit` job of ordering.py. The search needs a quiet machine; processes can share what follows it.
"""

import math
import statistics
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tinysearch
from harness import Store, command, make_parser, print_table, time_in_turns, work_through
from ordering import Job
from tinysearch.architectures import Architecture
from tinysearch.graph.builder import build_probe

CONVENTIONAL = Architecture.uniform(4, 192, 768, 12, 192)
TASKS, SEEDS = ("sst2", "mrpc", "stsb"), 3
TIMINGS, LEVEL = 7, (0.96, 1.02)
SCORED_TRIALS = 16
FURTHER_STEPS, TUNING_STEPS = 800, 300


def search(job: Job, *fitness: object) -> dict[str, Any]:
    """With no headroom, so that the budget is the conventional shape's own latency."""
    timings = (tinysearch.bench(arch=CONVENTIONAL, precision="fp32", workdir=job.workdir) for _ in range(TIMINGS))
    budget = min(each.measured_ms or math.inf for each in timings)
    flags = ("--latency", f"{budget:.3f}ms", "--headroom", "0%", "--precision", "fp32", *fitness)
    return {"arch": Architecture.from_json(command("search", "--workdir", job.workdir, *flags)["arch"]).written}


def levelled(job: Job, written: str) -> dict[str, Any]:
    """The machine's speed drifts, so the FFNs are resized until the two shapes are level when timed in turns."""
    shape = Architecture.from_written(written)
    while not LEVEL[0] <= (latency := relative_latency(job, shape)) <= LEVEL[1]:
        ffn = max(round(shape.layers[0].ffn / latency / 4), 1) * 4
        shape = replace(shape, layers=tuple(replace(each, ffn=ffn) for each in shape.layers))
    return {"arch": shape.written, "latency": latency}


def relative_latency(job: Job, shape: Architecture) -> float:
    ours, theirs = time_in_turns([build_probe(job.loaded.spec, each, "fp32") for each in (shape, CONVENTIONAL)])
    return ours / theirs


def glue(model: str, data_dir: Path, seed: int) -> dict[str, float]:
    with TemporaryDirectory() as scratch:
        for task in TASKS:
            Path(scratch, task).symlink_to((data_dir / task).absolute())
        flags = ("--data", scratch, "--workdir", Path(scratch, "work"), "--steps", TUNING_STEPS, "--seed", seed)
        return {each["task"]: each["score"] for each in command("glue", "--model", model, *flags)["tasks"]}


def main() -> None:
    parser = make_parser(__doc__, "ordering")
    parser.add_argument("--search-only", action="store_true", help="stop before the trainings that can be shared")
    arguments = parser.parse_args()
    job = Job("kd-refit", store := Store(arguments.out), arguments.data_dir)
    job.train()
    tuning = ("--score-on", arguments.data_dir / "stsb" / "train.tsv", "--score-steps", TUNING_STEPS)
    searches = {
        "by loss": ("--trials", 2 * SCORED_TRIALS),
        "by the paper's rule": ("--strategy", "fast"),
        "by a task": ("--strategy", "evolution", "--trials", SCORED_TRIALS, *tuning),
    }
    found = {"conventional": {"arch": CONVENTIONAL.written, "latency": 1.0}}
    for name, flags in searches.items():
        written = store.once(f"kd search {name}", search, job, *flags)["arch"]
        found[name] = store.once(f"kd levelled {name}", levelled, job, written)
    shapes = {name: Architecture.from_written(str(each["arch"])) for name, each in found.items()}
    if arguments.search_only:
        return

    def general(name: str) -> Any:
        flags = ("--workdir", job.workdir, "--arch", shapes[name], "--steps", FURTHER_STEPS)
        with store.claim("the kd workdir"):
            return store.once(f"kd further {name}", command, "finetune", *flags)

    def scores(name: str, seed: int) -> Any:
        return store.once(f"kd glue {name} {seed}", lambda: glue(general(name)["path"], arguments.data_dir, seed))

    work_through([partial(scores, name, seed) for seed in range(SEEDS) for name in shapes])
    rows = []
    for name, shape in shapes.items():
        runs = [scores(name, seed) for seed in range(SEEDS)]
        by_task = (f"{statistics.fmean(run[task] for run in runs):.3f}" for task in TASKS)
        by_seed = ", ".join(f"{statistics.fmean(run.values()):.3f}" for run in runs)
        rows.append(
            (name, shape, f"{found[name]['latency']:.2f}x", f"{-general(name)['score']:.3f}", *by_task, by_seed)
        )
    print_table(("Shape", "", "Latency", "Distillation loss", *TASKS, "Their mean, by seed"), rows)


if __name__ == "__main__":
    main()
