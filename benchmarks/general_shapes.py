"""AutoTinyBERT's promise: at one latency, a searched general model fine-tunes better than one of the usual shape.

It reuses the `kd` supernet of ordering.py. The search needs a quiet machine; processes can share what follows it.
"""

import statistics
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
FURTHER_STEPS, TUNING_STEPS = 800, 500


def search(job: Job) -> dict[str, Any]:
    """With no headroom, so that the budget is the conventional shape's own latency."""
    budget = tinysearch.bench(arch=CONVENTIONAL, precision="fp32", workdir=job.workdir).measured_ms
    flags = ("--latency", f"{budget:.3f}ms", "--headroom", "0%", "--precision", "fp32")
    found = Architecture.from_json(command("search", "--workdir", job.workdir, *flags)["arch"])
    graphs = [build_probe(job.loaded.spec, each, "fp32") for each in (found, CONVENTIONAL)]
    return {"arch": found.written, "ms": time_in_turns(graphs)}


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
    job = Job("kd", store := Store(arguments.out), arguments.data_dir)
    job.train()
    found = store.once("kd search", search, job)
    shapes = {"searched": Architecture.from_written(found["arch"]), "conventional": CONVENTIONAL}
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
    for (name, shape), ms in zip(shapes.items(), found["ms"], strict=True):
        runs = [scores(name, seed) for seed in range(SEEDS)]
        by_task = (f"{statistics.fmean(run[task] for run in runs):.3f}" for task in TASKS)
        by_seed = ", ".join(f"{statistics.fmean(run.values()):.3f}" for run in runs)
        rows.append((name, shape, f"{ms:.2f} ms", f"{-general(name)['score']:.3f}", *by_task, by_seed))
    print_table(("Shape", "", "Latency", "Distillation loss", *TASKS, "Their mean, by seed"), rows)


if __name__ == "__main__":
    main()
