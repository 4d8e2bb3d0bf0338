"""The commands that led to a workdir's result, in a form that repeats them and is safe to share."""

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinysearch.config.parsers import as_percentage
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError, flag
from tinysearch.workdir import Workdir, read_record, write_record

_UNSAID = ("workdir", "config", "storage", "study", "overwrite", "python", "timeout", "checkpoint_every")
_UNITS = {
    "time": lambda seconds: f"{seconds / 60:g}m" if seconds % 60 == 0 else f"{seconds:g}s",
    "latency": lambda budgets: ",".join("+".join(f"{ms:g}ms" for ms in each) for each in budgets),
    "speedup": lambda factors: ",".join(f"{each:g}x" for each in factors),
    "max_size": lambda size: f"{size / 1e6:g}MB",
    "max_drop": as_percentage,
    "headroom": as_percentage,
    "label_map": lambda names: ",".join(f"{label}={name}" for label, name in names.items()),
    "arch": lambda architecture: architecture.written,
    "device": lambda names: ",".join(re.sub(r"^ssh://[^/]*", "ssh://USER@HOST", each) for each in names),
    "via": lambda _: "COMMAND",
}
_MADE = "the supernet"
_ORDER = (_MADE, "run", "profile", "search", "evolve", "finetune", "export")


@dataclass(frozen=True)
class _Commands:
    by_verb: dict[str, str]


def note_command(workdir: Workdir, verb: str, settings: Settings, names: Collection[str]) -> None:
    """A supernet keeps the command that made it and the last of each other verb, with all their settings."""
    if key := workdir.current_supernet:
        given = [name for name in Settings.model_fields if name in names and name in settings.model_fields_set]
        given = [name for name in given if name not in _UNSAID and (name != "init" or name in settings.stated)]
        command = shlex.join(
            ["tinysearch", verb, *(word for name in given for word in _words(name, getattr(settings, name)))]
        )
        earlier = _read(workdir, key)
        made = {_MADE: earlier.get(_MADE, command)}
        if workdir.supernet(key).exists():
            later = ({} if verb == "run" else earlier) | ({} if verb == "train" else {verb: command})
            write_record(_path(workdir, key), _Commands(later | made))


def noted_commands(workdir: Workdir, key: str) -> list[str]:
    noted = _read(workdir, key)
    return list(dict.fromkeys(noted[verb] for verb in _ORDER if verb in noted))


def _path(workdir: Workdir, key: str) -> Path:
    return workdir.supernet(key) / "commands.json"


def _read(workdir: Workdir, key: str) -> dict[str, str]:
    try:
        return read_record(_path(workdir, key), _Commands, "").by_verb
    except InputError:
        # Nothing depends on them, so they are no reason to stop.
        return {}


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag(name if value else f"no_{name}")]
    if value is None or value == ():
        return []
    each = value if isinstance(value, tuple) else (value,)
    return [flag(name), _UNITS[name](value) if name in _UNITS else ",".join(map(_plain, each))]


def _plain(value: object) -> str:
    """A path within the current folder does not give away the folders above it."""
    path = Path(str(value))
    return str(path.relative_to(Path.cwd())) if path.is_absolute() and path.is_relative_to(Path.cwd()) else str(value)
