"""The workdir: where each artefact lives.

Costly artefacts sit in folders named by a fingerprint of their inputs. Other inputs therefore
never reuse them, and never destroy them.
"""

import hashlib
import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tinysearch.errors import BudgetError, InputError
from tinysearch.workdir.migration import FORMAT_1_FOLDER, stored_folder
from tinysearch.workdir.records import read_record, write_record
from tinysearch.workdir.writing import atomic, discard, tidy

DEFAULT_WORKDIR = Path("tinysearch-run")
RECORD = "record.json"
WEIGHTS = "weights.safetensors"
_FOLDERS = f"problems students answers supernets profiles corpora choices unfinished glue {FORMAT_1_FOLDER}"
_OTHER_NAMES = "inputs state.json data-files.json to-label-*.csv report.html .lock .workers .gitignore"

T = TypeVar("T")


def fingerprint(*inputs: object) -> str:
    """Hash these plain values. An object is refused, so that its caller says which of its fields count."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:16]


def named(record: object, names: str) -> dict[str, Any]:
    """Return the fields of a record that `names` lists, with spaces between them."""
    return {name: getattr(record, name) for name in names.split()}


def cache_folder() -> Path:
    """Return the folder for what all of a user's workdirs share. It raises RuntimeError if the user has no home."""
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}.get(sys.platform) or "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).expanduser().absolute() / "tinysearch"


@dataclass(frozen=True)
class _Decision:
    value: Any


@dataclass(frozen=True)
class Unfinished:
    """The checkpoints and decisions of one piece of work, which go when it ends."""

    folder: Path

    def checkpoint(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def once(self, name: str, decide: Callable[[], T]) -> T:
        """A plain value, decided now or before the work broke off."""
        path = self.folder / f"{name}.json"
        if not path.exists():
            write_record(path, _Decision(decide()))
        value: T = read_record(path, _Decision, f"Delete {self.folder} and repeat the command.").value
        return value

    def end(self) -> None:
        discard(self.folder)


@dataclass(frozen=True)
class _State:
    settings: dict[str, Any]
    supernet: str | None = None

    FORMAT: ClassVar[int] = 2


@dataclass(frozen=True)
class Workdir:
    """Paths inside a workdir, and the little that it remembers between commands."""

    root: Path

    def problem(self, key: str) -> Path:
        return stored_folder(self.root / "problems" / key)

    def student(self, key: str) -> Path:
        return stored_folder(self.root / "students" / key)

    def teacher_outputs(self, key: str) -> Path:
        return self.root / "answers" / f"{key}.safetensors"

    def supernet(self, key: str) -> Path:
        return self.root / "supernets" / key

    def profile(self, key: str) -> Path:
        return self.root / "profiles" / f"{key}.json"

    def teacher_choice(self, key: str) -> Path:
        return self.root / "choices" / f"{key}.json"

    def corpus(self, key: str) -> Path:
        return self.root / "corpora" / key

    def unfinished(self, verb: str, *inputs: object) -> Unfinished:
        return Unfinished(self.root / "unfinished" / f"{verb}-{fingerprint(*inputs)}")

    def unfinished_verbs(self) -> list[str]:
        """Of work that no later command has moved on from."""
        since = self._state_path.stat().st_mtime if self._state_path.exists() else 0
        folders = (self.root / "unfinished").glob("[!.]*")
        return sorted({path.name.partition("-")[0] for path in folders if path.stat().st_mtime >= since})

    @property
    def inputs(self) -> Path:
        """Where rows that came as an object are kept as a file."""
        return self.root / "inputs"

    @property
    def current_supernet(self) -> str | None:
        """The key of the supernet that `train` last made or reused."""
        return self._state().supernet

    def supernets_newest_first(self) -> list[str]:
        records = (self.root / "supernets").glob(f"[!.]*/{RECORD}")
        return [path.parent.name for path in sorted(records, key=lambda path: -path.stat().st_mtime)]

    def remembered(self) -> dict[str, Any]:
        return self._state().settings

    def remember(self, settings: Mapping[str, Any], *, supernet: str | None = None) -> None:
        state = self._state()
        merged = {name: value for name, value in {**state.settings, **settings}.items() if value is not None}
        write_record(self._state_path, _State(merged, supernet or state.supernet))

    @contextmanager
    def forgetting_on_error(self, names: Collection[str], devices: Collection[str]) -> Iterator[None]:
        """If the work fails, these settings go back, since one may be the cause. A missed budget keeps `devices`."""
        before: dict[str, Any] = {}
        with suppress(InputError):
            before = self.remembered()
        try:
            yield
        except Exception as error:
            names = [name for name in names if not (isinstance(error, BudgetError) and name in devices)]
            with suppress(InputError, OSError):
                if changed := [name for name in names if self.remembered().get(name) != before.get(name)]:
                    self.remember({name: before.get(name) for name in changed})
            raise

    @contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        """Keep other commands from writing here. The workers of one study may have it `shared`."""
        from filelock import FileLock, Timeout

        workers = self.root / ".workers"
        with ExitStack() as held:
            try:
                self.root.mkdir(parents=True, exist_ok=True)
                with ExitStack() as entering:
                    (entering if shared else held).enter_context(FileLock(self.root / ".lock", timeout=2 * shared))
                    if shared:
                        held.enter_context(FileLock(workers / secrets.token_hex(4)))
                    else:
                        for worker in workers.glob("*"):
                            entering.enter_context(FileLock(worker, timeout=0))
                self._hide_from_git()
            except Timeout as error:
                raise InputError(
                    f"Another command is using {self.root}. Wait for it, or give another --workdir."
                ) from error
            except OSError as error:
                raise InputError(
                    f"Cannot use {self.root} as a workdir: {error.strerror}. Give another --workdir."
                ) from error
            if not shared:
                shutil.rmtree(workers, ignore_errors=True)
                tidy(self.root, "")
                for name in _FOLDERS.split():
                    tidy(self.root / name)
            yield

    def _hide_from_git(self) -> None:
        """Write a .gitignore, since the rows are copied here. It has no `*`, as the folder may hold a user's files."""
        if not (path := self.root / ".gitignore").exists():
            with atomic(path) as staging:
                staging.write_text("".join(f"/{name}\n" for name in f"{_FOLDERS} {_OTHER_NAMES}".split()))

    @property
    def _state_path(self) -> Path:
        return self.root / "state.json"

    def _state(self) -> _State:
        if not self._state_path.is_file():
            return _State({})
        return read_record(self._state_path, _State, "Delete it and repeat `tinysearch train`, which reuses its work.")
