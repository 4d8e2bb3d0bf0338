"""Dataclasses as versioned JSON files."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from tinysearch.errors import InputError
from tinysearch.workdir.writing import atomic

FORMAT_VERSION = 1
T = TypeVar("T")


def record_text(record: object, *, indent: int | None = 2) -> str:
    """A dataclass as JSON, with the format's version."""
    fields = TypeAdapter(type(record)).dump_python(record, mode="json")
    return json.dumps({"format": FORMAT_VERSION} | fields, indent=indent) + "\n"


def write_record(path: Path, record: object, *, indent: int | None = 2) -> None:
    with atomic(path) as staging:
        staging.write_text(record_text(record, indent=indent), encoding="utf-8")


def read_record(path: Path, kind: type[T], cure: str) -> T:
    """Read what `write_record` stored. `cure` says how to rebuild it, should it be damaged."""
    try:
        fields = json.loads(path.read_bytes())
        require_known_format(path, fields.pop("format"))
        return TypeAdapter(kind).validate_python(fields)
    except (OSError, ValueError, ValidationError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is missing or damaged. {cure}") from error


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tinysearch. Upgrade to open it.")
