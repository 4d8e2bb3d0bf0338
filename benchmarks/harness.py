"""What the benchmarks share: their flags, a store that makes them resumable, and timed commands."""

import argparse
import hashlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from tinysearch_latency import Device, Graph, Serving

if TYPE_CHECKING:
    from tinysearch.supernet.loaded import TaskSupernet

SST2_TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"

# Training and test files, below --data-dir.
FILES = {
    "sst2": ("sst2/train.tsv", "sst2/dev.tsv"),
    "banking77": ("banking77/train.csv", "banking77/test.csv"),
    "mrpc": ("mrpc/train.tsv", "mrpc/dev.tsv"),
    "wnut-17": ("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll"),
}


def make_parser(description: str | None, name: str, *, needs_data: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("benchmark-runs") / name, help="repeat to resume")
    if needs_data:
        parser.add_argument("--data-dir", type=Path, required=True, help=f"holds {', '.join(FILES)}")
    return parser


class BusyError(Exception):
    """Another process is taking this step."""


class Store:
    """Finished steps, kept in `results.json`, which processes may share. Figures from two machines are never mixed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / "results.json"
        with Device(Serving()) as device:
            machine = f"{device.info}, {device.cores} cores"
        if (first := self._keep("machine", machine)) != machine:
            sys.exit(f"{folder} was begun on {first}, not {machine}. Give another --out.")
        self.machine = machine
        print(machine)

    def get(self, name: str) -> Any:
        """Return a finished step's result, or None if it has not been taken."""
        return self._read().get(name)

    def forget(self, *names: str) -> None:
        """Drop these steps' results, so that they are taken again."""
        with FileLock(self.folder / "locks" / "results"):
            self._write({name: result for name, result in self._read().items() if name not in names})

    def once(self, name: str, step: Callable[..., Any], *arguments: Any) -> Any:
        if name not in (results := self._read()):
            with self.claim(name):
                if name not in (results := self._read()):
                    print(f"-- {time.strftime('%X')} {name}", file=sys.stderr, flush=True)
                    return self._keep(name, step(*arguments))
        return results[name]

    @contextmanager
    def claim(self, name: str) -> Iterator[None]:
        try:
            held = FileLock(self.folder / "locks" / hashlib.sha256(name.encode()).hexdigest()).acquire(blocking=False)
        except Timeout:
            raise BusyError(name) from None
        with held:
            yield

    def _read(self) -> dict[str, Any]:
        return json.loads(self._path.read_text()) if self._path.exists() else {}

    def _keep(self, name: str, result: Any) -> Any:
        with FileLock(self.folder / "locks" / "results"):
            results = {name: result} | self._read()
            self._write(results)
        return results[name]

    def _write(self, results: dict[str, Any]) -> None:
        # Readers take no lock, so the file is replaced whole.
        (staging := self._path.with_suffix(".partial")).write_text(json.dumps(results))
        staging.replace(self._path)


def work_through(tasks: Sequence[Callable[[], object]]) -> None:
    """Always take the first task that no other process has, until all are done."""
    waiting = list(tasks)
    while waiting:
        for task in waiting:
            with suppress(BusyError):
                task()
                waiting.remove(task)
                break
        else:
            time.sleep(2)


# A child's peak memory starts at its parent's, so a small process stands between the benchmark and the command.
_MEASURING = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss)
sys.exit(bool(status))"""


def command(*arguments: object) -> dict[str, Any]:
    """Run tinysearch in its own process. Gives its JSON, with `seconds` and `peak_bytes` added."""
    started = time.monotonic()
    line = [sys.executable, "-m", "tinysearch", *map(str, arguments), "--json"]
    finished = subprocess.run([sys.executable, "-c", _MEASURING, *line], stdout=subprocess.PIPE, check=False)
    if finished.returncode:
        sys.exit(f"Failed: {' '.join(line)}")
    output, _, peak = finished.stdout.rstrip().rpartition(b"\n")
    peak_bytes = int(peak) * (1 if sys.platform == "darwin" else 1024)
    return {**json.loads(output), "seconds": time.monotonic() - started, "peak_bytes": peak_bytes}


def time_in_turns(graphs: Sequence[Graph], seq_len: int = 128, turns: int = 9) -> list[float]:
    """Each one's median. The turns are short, so that the machine's drift reaches all alike."""
    with Device(Serving(seq_len=seq_len)) as device:
        timed = [[device.time(each, 0.2).percentile(50) for each in graphs] for _ in range(turns)]
    return [statistics.median(each) for each in zip(*timed, strict=True)]


def data_flags(data_dir: Path, name: str) -> list[object]:
    return ["--data", data_dir / FILES[name][0], "--test", data_dir / FILES[name][1]]


def open_supernet(workdir: Path) -> "TaskSupernet":
    # Imported here: a child process's peak memory starts from its parent's, and this loads torch.
    from tinysearch.supernet.loaded import TaskSupernet
    from tinysearch.supernet.records import Supernet
    from tinysearch.training.loop import TrainerConfig
    from tinysearch.workdir import Workdir

    return TaskSupernet(Supernet.required(Workdir(workdir)), TrainerConfig(accelerator="cpu"), vocab_size=None)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for docs/."""
    print()
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(map(str, row))} |")
