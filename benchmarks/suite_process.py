"""Runs a checkout's tinysearch as a user would, and watches it from outside."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import psutil

SAMPLE_SECONDS = 0.25
# It also ends when its parent does, so that a killed suite leaves nothing spinning.
_BUSY_LOOP = """import os
parent = os.getppid()
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
while os.getppid() == parent:
    sum(range(1_000_000))"""


def _packages(checkout: Path) -> dict[str, Path]:
    settings = tomllib.loads((checkout / "pyproject.toml").read_text(encoding="utf-8"))
    return {name: checkout / folder for name, folder in settings["tool"]["setuptools"]["package-dir"].items()}


def source_digest(checkout: Path) -> str:
    """Hash the files of a checkout's packages, committed or not."""
    digest = hashlib.sha256()
    for folder in _packages(checkout).values():
        for path in sorted(folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(str(path.relative_to(checkout)).encode() + path.read_bytes())
    return digest.hexdigest()


def copy_program(checkout: Path, target: Path) -> dict[str, str]:
    """Copy a checkout's packages, so that edits during a pass cannot reach it. Return their commit and digest."""
    shutil.rmtree(target, ignore_errors=True)
    for name, folder in _packages(checkout).items():
        shutil.copytree(folder, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    # An installed package is compiled already, so no run should pay for that.
    subprocess.run([sys.executable, "-m", "compileall", "-q", target], check=False, stdout=sys.stderr)
    commit = "an unknown commit"
    with suppress(OSError, subprocess.CalledProcessError):
        line = ["git", "-C", str(checkout), "describe", "--always", "--dirty"]
        commit = subprocess.check_output(line, text=True, stderr=subprocess.DEVNULL).strip()
    return {"commit": commit, "digest": source_digest(checkout)}


def first_time_cache(folder: Path) -> Path:
    """Make a cache folder that links to all of the user's but tinysearch's own, so that no run helps the next."""
    folder.mkdir()
    for entry in Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute().glob("*"):
        if entry.name != "tinysearch":
            (folder / entry.name).symlink_to(entry)
    return folder


@contextmanager
def busy_core() -> Iterator[None]:
    """Keep one core busy."""
    with subprocess.Popen([sys.executable, "-c", _BUSY_LOOP]) as loop:
        try:
            yield
        finally:
            loop.kill()


def watch(line: Sequence[str], folder: Path, environment: Mapping[str, str], limit: float) -> dict[str, Any]:
    """Run a command in a folder for at most `limit` seconds, and keep its output there.

    The peak memory is that of the whole process tree, sampled, and at least the exact peak of its largest process.
    """
    with (
        (folder / "stdout.json").open("wb") as output,
        (folder / "stderr.log").open("w", encoding="utf-8", buffering=1) as log,
        ThreadPoolExecutor(1) as reader,
    ):
        started = time.monotonic()
        process = subprocess.Popen(
            line,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        peak, was_stopped = 0, False
        try:
            assert process.stderr
            stamps = reader.submit(_stamp_lines, process.stderr, log, started)
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                peak = max(peak, _tree_bytes(process.pid))
                if time.monotonic() - started > limit:
                    was_stopped = True
                    os.kill(process.pid, signal.SIGKILL)
                time.sleep(SAMPLE_SECONDS)
            seconds = time.monotonic() - started
            process.returncode = os.waitstatus_to_exitcode(ended[1])
        finally:
            # A worker that outlived the command would slow the next run, and hold stderr open.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        moments = [0.0, *stamps.result(), seconds]
    return {
        "exit_code": process.returncode,
        "was_stopped": was_stopped,
        "seconds": seconds,
        "peak_bytes": max(peak, ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)),
        "silence_seconds": max(later - earlier for earlier, later in pairwise(moments)),
    }


def _stamp_lines(stream: IO[bytes], log: IO[str], started: float) -> list[float]:
    """Log each line with the second at which it came, and return those seconds."""
    stamps = []
    with stream:
        for line in stream:
            stamps.append(time.monotonic() - started)
            log.write(f"{stamps[-1]:7.1f}  {line.decode(errors='replace').rstrip()}\n")
    return stamps


def _tree_bytes(pid: int) -> int:
    """Add up the resident memory of a process and its descendants. Pages that they share count in each."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            # A child that is still being spawned would report all of its parent's memory a second time.
            with suppress(psutil.Error):
                if process is root or process.cpu_times().user > 0:
                    total += process.memory_info().rss
    return total
