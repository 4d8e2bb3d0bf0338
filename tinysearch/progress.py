"""Messages, through the logger `tinysearch`, and progress: bars on a terminal, plain messages anywhere else."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from tinysearch.units import format_seconds

if TYPE_CHECKING:
    import rich.progress

_FIRST_LINE_SECONDS = 5.0
_LINE_SECONDS = 10.0
_LONGEST_SILENCE = 11.0
# Less of the work than this says nothing about how long the rest will take.
_TELLING_SHARE = 0.01
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot steer the terminal."""
    return text.translate(_CONTROL_CHARACTERS)


class _Terminal(logging.Handler):
    """Prints on whatever stderr now is, unless the program's own logging already does."""

    def emit(self, record: logging.LogRecord) -> None:
        theirs = LOGGER.handlers + logging.root.handlers * LOGGER.propagate
        if not any(getattr(each, "stream", None) is sys.stderr for each in theirs):
            prefix = f"{record.levelname.title()}: " * (record.levelno > logging.INFO)
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


LOGGER = logging.getLogger("tinysearch")
LOGGER.setLevel(LOGGER.level or logging.INFO)
LOGGER.addHandler(_Terminal())


def say(message: str) -> None:
    LOGGER.info(printable(message))


def warn(message: str) -> None:
    LOGGER.warning(printable(message))


@contextmanager
def breaking_silence(describe: Callable[[], str]) -> Iterator[None]:
    """Meanwhile say what `describe` gives whenever nothing else has been said for a while."""
    spoken, has_ended = threading.Event(), False

    def hear(_: logging.LogRecord) -> bool:
        spoken.set()
        return True

    def watch() -> None:
        while not has_ended:
            if not spoken.wait(_LONGEST_SILENCE):
                say(describe())
            # The end is announced after `has_ended` is set, so clearing here cannot lose it.
            spoken.clear()

    LOGGER.addFilter(hear)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        has_ended = True
        spoken.set()
        watcher.join()
        LOGGER.removeFilter(hear)


class Progress:
    """One piece of long work, with the time left. Use it as a context manager."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._started = time.monotonic()
        self._next_line = self._started + _FIRST_LINE_SECONDS
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and LOGGER.isEnabledFor(logging.INFO):
            # Imported here, to keep --help quick.
            from rich import progress as bars
            from rich.console import Console

            columns = (
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.TaskProgressColumn(),
                bars.TextColumn("{task.fields[detail]}", markup=False),
            )
            # No refresh thread: it would compete with whatever is being timed.
            self._bar = bars.Progress(
                *columns,
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task(self._title, total=1.0, detail="")
            self._bar.start()
        return self

    def update(self, fraction: float, detail: str = "") -> None:
        now = time.monotonic()
        seconds_left = (now - self._started) * max(0, 1 - fraction) / max(fraction, _TELLING_SHARE)
        left = f"{format_seconds(seconds_left)} left" if fraction >= _TELLING_SHARE else ""
        status = ", ".join(filter(None, (left, detail)))
        if self._bar:
            self._bar.update(self._task, completed=fraction, detail=status, refresh=True)
        elif now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            say(f"{self._title}: {min(fraction, 1):.0%}, {status}".removesuffix(", "))

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        elapsed = time.monotonic() - self._started
        if error_type is None and elapsed >= _FIRST_LINE_SECONDS:
            say(f"{self._title}: done in {format_seconds(elapsed)}")
