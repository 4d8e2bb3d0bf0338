"""The workdir: where each artefact lives, and how records are written so that none is ever half there.

Costly artefacts sit in folders named by a fingerprint of their inputs. Other inputs therefore
never reuse them, and never destroy them.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from tinysearch.errors import InputError

FORMAT_VERSION = 1
RECORD = "record.json"
WEIGHTS = "weights.safetensors"

T = TypeVar("T")


def fingerprint(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name for a file or folder, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging, retired = (path.with_name(f".{path.name}.{os.getpid()}.{end}") for end in ("new", "old"))
    try:
        yield staging
        if path.is_dir():
            path.rename(retired)
        staging.replace(path)
        shutil.rmtree(retired, ignore_errors=True)
    finally:
        shutil.rmtree(staging) if staging.is_dir() else staging.unlink(missing_ok=True)


def write_record(path: Path, record: object, *, indent: int | None = 2) -> None:
    """Store a dataclass as JSON, with the format's version."""
    fields = TypeAdapter(type(record)).dump_python(record, mode="json")
    with atomic(path) as staging:
        staging.write_text(json.dumps({"format": FORMAT_VERSION} | fields, indent=indent) + "\n", encoding="utf-8")


def read_record(path: Path, kind: type[T], cure: str) -> T:
    """Read what `write_record` stored. `cure` says how to rebuild it, should it be damaged."""
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("format") > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer tinysearch. Upgrade to open it.")
        return TypeAdapter(kind).validate_python(fields)
    except (OSError, ValueError, ValidationError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is missing or damaged. {cure}") from error


@dataclass(frozen=True)
class _State:
    settings: dict[str, Any]
    supernet: str | None = None


@dataclass(frozen=True)
class Workdir:
    """Paths inside a workdir, and the little that it remembers between commands."""

    root: Path

    def teacher(self, key: str) -> Path:
        return self.root / "teachers" / key

    def answers(self, key: str) -> Path:
        return self.root / "answers" / f"{key}.safetensors"

    def supernet(self, key: str) -> Path:
        return self.root / "supernets" / key

    def profile(self, key: str) -> Path:
        return self.root / "profiles" / f"{key}.json"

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
    def locked(self) -> Iterator[None]:
        """Keep other commands from writing here, which would also spoil each other's timings."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.root / ".lock", timeout=0)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"Another command is using {self.root}. Wait for it, or give another --workdir."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot use {self.root} as a workdir: {error.strerror}. Give another --workdir."
            ) from error
        try:
            yield
        finally:
            lock.release()

    @property
    def _state_path(self) -> Path:
        return self.root / "state.json"

    def _state(self) -> _State:
        if not self._state_path.is_file():
            return _State({})
        return read_record(self._state_path, _State, "Delete it and repeat `tinysearch train`, which reuses its work.")
