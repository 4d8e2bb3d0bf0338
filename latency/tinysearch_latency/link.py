"""The pipe to a timing worker. Nothing here waits for ever, whatever the other end does."""

import base64
import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tinysearch_latency.route import Route

# The worker starts each of its lines with this, which sets them apart from banners.
_MARK = b"@tinysearch "
_LAST_WORDS = 400
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?:  .*\n)*(?:\w+Error: )?")
_MOST_LINE_BYTES = 2**26


class DeviceError(Exception):
    """The device failed while it worked."""


class UnusableDeviceError(DeviceError):
    """The device cannot be reached, or cannot do what was asked of it."""


class Link:
    """Starts the worker at the end of a route, and exchanges messages with it. `command` replaces Python's."""

    def __init__(self, route: Route, command: Sequence[str] = ()) -> None:
        self._route = route
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._chatter = self._unfinished = b""
        # A file, since a pipe that nobody reads would fill and block the worker.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command, pipe = command or route.command(), subprocess.PIPE
        try:
            self._process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=self._log, env=_environment())
        except OSError as error:
            self._log.close()
            raise UnusableDeviceError(f"{command[0]!r} could not be run: {error.strerror}.") from error
        threading.Thread(target=self._listen, daemon=True).start()

    def start(self) -> dict[str, Any]:
        """Type the worker in at Python's prompt. It greets us before we send more, so the prompt swallows nothing."""
        source = Path(__file__).with_name("worker.py").read_bytes().hex()
        program = (
            f"try: exec(bytes.fromhex('{source}'), {{'__name__': '__main__'}})\n"
            "except BaseException: sys.excepthook(*sys.exc_info())\n"
            "finally: os._exit(1)"
        )
        return self._exchange(f"import sys; sys.path[:] = filter(None, sys.path); import os; exec({program!r})\n")

    def start_in_node(self) -> dict[str, Any]:
        """Send the other worker, as the line that `Route.node_command` waits for."""
        source = base64.b64encode(Path(__file__).with_name("worker.mjs").read_bytes()).decode()
        return self._exchange(f"data:text/javascript;base64,{source}\n")

    def ask(self, request: dict[str, Any], payload: bytes = b"") -> dict[str, Any]:
        return self._exchange(json.dumps(request | {"bytes": len(payload)}) + "\n", payload)

    def close(self) -> None:
        """A worker beyond the process that we started ends when its input closes."""
        assert self._process.stdin
        with contextlib.suppress(PermissionError):
            self._process.kill()
        self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._log.close()

    def _exchange(self, line: str, payload: bytes = b"") -> dict[str, Any]:
        threading.Thread(target=self._write, args=(line.encode(), payload), daemon=True).start()
        while True:
            try:
                reply = self._replies.get(timeout=self._route.timeout)
            except queue.Empty:
                raise DeviceError(f"it was silent for {self._route.timeout:g}s.{self._last_words()}") from None
            if reply is None:
                self._replies.put(None)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(2)
                raise DeviceError(f"it stopped with code {self._process.returncode}.{self._last_words()}")
            try:
                # An empty message only says that the worker is still busy.
                if message := dict(json.loads(reply)):
                    return message
            except (ValueError, TypeError) as error:
                raise DeviceError(f"its reply was garbled: {reply[:80]!r}.") from error

    def _write(self, *parts: bytes) -> None:
        assert self._process.stdin
        # If the worker has died, the listener says so.
        with contextlib.suppress(OSError, ValueError):
            for part in parts:
                view = memoryview(part)
                while view:
                    view = view[self._process.stdin.write(view[: 2**20]) :]

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            while chunk := stream.read(2**16):
                *lines, self._unfinished = (self._unfinished[-_MOST_LINE_BYTES:] + chunk).split(b"\n")
                for line in lines:
                    chatter, mark, reply = line.partition(_MARK)
                    if mark:
                        self._replies.put(reply)
                    else:
                        self._chatter = (self._chatter + chatter + b"\n")[-_LAST_WORDS:]
        self._replies.put(None)

    def _last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 4 * _LAST_WORDS))
        said = (self._chatter + self._unfinished[-_LAST_WORDS:] + b"\n" + self._log.read()).decode(errors="replace")
        words = " ".join(_TRACEBACK.sub("", said).replace(">>>", "").split())[-_LAST_WORDS:]
        return f' Its last words: "{words}".' if words else ""


def _environment() -> dict[str, str]:
    """A command that stays on this machine, such as taskset, finds our own Python first."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "PATH": path, "PYTHONSAFEPATH": "1", "PYTHONSTARTUP": ""}
