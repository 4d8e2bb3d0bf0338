"""Kills commands at seeded random moments, then checks that the same command finishes and that nothing is damaged.

It uses the tests' tiny checkpoints, so run it in a checkout.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest

from harness import Store, make_parser, print_table
from tinysearch.cli import main as command_line
from tinysearch.workdir import fingerprint
from tinysearch.workdir.tensor_files import load_arrays

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import support

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# Each command is a fork of one process that has loaded torch, so no kill is wasted on imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "faults",
        "tinysearch.verbs.run",
        "tinysearch.verbs.evolve",
        "tinysearch.study.searcher",
        "transformers.models.bert.modeling_bert",
        "sklearn.linear_model",
    ]
)


def jobs(model: Path, reviews: Path, corpus: Path) -> dict[str, list[object]]:
    search, task = (
        ["--latency", "50ms", "--trials", 8, "--probes", 12, "--precision", "fp32"],
        ["--model", model, "--data", reviews],
    )
    text = ["--model", model, "--data", corpus, "--objective", "mlm", "--max-length", 24]
    lines = {
        "run --latency": ["run", *task, *search, "--steps", 60],
        "run --arch": ["run", *task, "--arch", "2-32-48-4-32", "--precision", "fp32", "--steps", 60],
        "run --objective mlm --arch": ["run", *text, "--arch", "2-24-32-2-16", "--precision", "fp32", "--steps", 60],
        "evolve": ["evolve", *task, "--arch", "2-32-32-2-16", "--trials", 18, "--steps", 4],
    }
    return {name: [*line, "--token-budget", 256, "--checkpoint-every", "0.1s"] for name, line in lines.items()}


def start(line: Sequence[object], folder: Path, prepare: Callable[[], object] | None = None) -> Any:
    folder.mkdir(parents=True, exist_ok=True)
    (process := PROCESSES.Process(target=_run, args=([str(word) for word in line], folder, prepare))).start()
    return process


def finish(line: Sequence[object], folder: Path) -> float:
    """Gives the seconds that it took."""
    process, started = start(line, folder), time.monotonic()
    process.join()
    assert process.exitcode == 0, (folder / "log").read_text()
    return time.monotonic() - started


def weights(folder: Path) -> dict[str, str]:
    """A fingerprint of each file of weights. Reading every record and array on the way shows that none is damaged."""
    files = [
        path for path in folder.rglob("*") if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    for path in files:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
    stored = {path: load_arrays(path, "")[0] for path in files if path.suffix == ".safetensors"}
    return {
        str(path.relative_to(folder)): fingerprint({name: each.tolist() for name, each in arrays.items()})
        for path, arrays in stored.items()
    }


def kill_and_finish(line: Sequence[object], folder: Path, wait: Callable[[], object], number: int) -> dict[str, Any]:
    process = start(line, folder)
    wait()
    if process.is_alive():
        os.kill(process.pid, number)
    process.join()
    was_stopped, said = process.exitcode != 0, (folder / "log").read_text() if (folder / "log").exists() else ""
    weights(folder)
    finish(line, folder)
    litter = [str(path) for pattern in (".*-scratch", "unfinished/*") for path in folder.rglob(pattern)]
    carried_on = any(words in (folder / "log").read_text().lower() for words in ("carrying on", "the study holds"))
    return {
        "stopped": was_stopped,
        "stage": _stage(said),
        "carried_on": carried_on,
        "litter": litter,
        "weights": weights(folder),
    }


def repeatable(name: str, found: dict[str, str]) -> dict[str, str]:
    """A search follows timings, so its winner may differ from run to run."""
    return {path: each for path, each in found.items() if not ("--latency" in name and "subnets" in path)}


def _run(line: list[str], folder: Path, prepare: Callable[[], object] | None) -> None:
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (folder / "log").open("w") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    support.shorten_timings(pytest.MonkeyPatch())
    if prepare:
        prepare()
    command_line(line)


def _stage(said: str) -> str:
    signs = {
        "Profiling": "profile",
        "Training on": "teacher",
        "has labelled": "supernet or search",
        "Objective": "supernet or search",
    }
    signs |= {"Evolving": "evolve", " further, on": "finetune", "Exporting": "export"}
    return max(((said.rfind(sign), stage) for sign, stage in signs.items() if sign in said), default=(0, "reading"))[1]


def main() -> None:
    parser = make_parser(__doc__, "faults", needs_data=False)
    parser.add_argument("--kills", type=int, default=50)
    arguments = parser.parse_args()
    store, out = Store(arguments.out), arguments.out.absolute()
    model = support.save_checkpoint(out / "model", "bert", head=False)
    lines = jobs(
        model,
        support.write_csv(out / "reviews.csv", support.make_rows(500, 0)),
        support.write_corpus(out / "text.txt", 300),
    )

    def unbroken(line: list[object]) -> dict[str, Any]:
        with TemporaryDirectory() as folder:
            return {"seconds": finish(line, Path(folder)), "weights": weights(Path(folder))}

    def killed(name: str, rng: random.Random) -> dict[str, Any]:
        with TemporaryDirectory() as folder:
            return kill_and_finish(
                lines[name],
                Path(folder),
                lambda: time.sleep(rng.random() * whole[name]["seconds"]),
                rng.choice(SIGNALS),
            )

    whole = {name: store.once(f"unbroken {name}", unbroken, line) for name, line in lines.items()}
    runs: list[tuple[str, dict[str, Any]]] = []
    attempt = 0
    while len(runs) < arguments.kills:
        name = list(lines)[(attempt := attempt + 1) % len(lines)]
        if (run := store.once(f"kill {attempt}", killed, name, random.Random(attempt)))["stopped"]:
            runs.append((name, run))
    rows = []
    for name in lines:
        own = [run for each, run in runs if each == name]
        same = sum(repeatable(name, run["weights"]) == repeatable(name, whole[name]["weights"]) for run in own)
        rows.append(
            (
                f"`{name}`",
                len(own),
                sum(run["carried_on"] for run in own),
                same,
                sum(bool(run["litter"]) for run in own),
            )
        )
    print_table(("Command", "Killed, then finished", "From a checkpoint", "Same weights", "Left litter"), rows)
    print(f"\nKilled in: {dict(Counter(run['stage'] for _, run in runs))}")


if __name__ == "__main__":
    main()
