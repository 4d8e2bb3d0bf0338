"""A device is a timing worker in its own process, so nothing else shares its threads or memory."""

import contextlib
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from tinysearch_latency.values import DeviceInfo, Graph, Serving, Timing


class DeviceError(Exception):
    """The worker could not time a graph."""


class Device:
    """Times graphs at fixed serving settings. Use it as a context manager."""

    def __init__(self, serving: Serving) -> None:
        self.serving = serving
        # A file, since a pipe that nobody reads would fill and block the worker.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        reply = self._ask({"do": "describe"})
        self.info = DeviceInfo(reply["processor"], tuple(reply["features"]), reply["onnxruntime"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._log, self._process:
            pass

    def set_reference(self, graph: Graph) -> None:
        """From now on this graph takes turns with each one timed, which exposes the machine's drift."""
        self._send("set_reference", graph, batch=1, seq_len=128)

    def time(self, graph: Graph, seconds: float, *, min_runs: int = 4) -> Timing:
        """Run the graph for about `seconds`, on random token ids."""
        # A high percentile means little until a few runs lie beyond it.
        tail_runs = round(200 / max(100 - self.serving.percentile, 1))
        reply = self._send("time", graph, seconds=seconds, min_runs=max(min_runs, tail_runs))
        return Timing(tuple(reply["samples"]), tuple(reply["reference_samples"]))

    def _send(self, action: str, graph: Graph, **details: float) -> dict[str, Any]:
        return self._ask(
            {
                "do": action,
                "missing": graph.missing,
                "vocabulary": graph.vocabulary,
                **asdict(self.serving),
                **details,
            },
            graph.model,
        )

    def _ask(self, request: dict[str, Any], payload: bytes = b"") -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        # If the worker has died, the empty reply below says so, with its last words.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request | {"bytes": len(payload)}).encode() + b"\n")
            self._process.stdin.write(payload)
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line:
            code = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip()[-500:]
            raise DeviceError(f"The timing worker stopped with code {code}; is memory short? {last_words}")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise DeviceError(f"ONNX Runtime could not run the graph on {self.serving.device}: {reply['error']}")
        return reply
