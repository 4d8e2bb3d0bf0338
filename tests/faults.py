"""Commands in processes of their own, for tests to kill."""

import json
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest

import support
from tinysearch.cli import main as command_line
from tinysearch.workdir import fingerprint
from tinysearch.workdir.tensor_files import load_arrays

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
