"""Dataclasses as versioned JSON files."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from tinysearch.errors import InputError
from tinysearch.runtime.formats import FORMAT_VERSION
from tinysearch.workdir.migration import upgraded
from tinysearch.workdir.writing import atomic

T = TypeVar("T")


def record_text(record: object, *, indent: int | None = 2) -> str:
    """A dataclass as JSON, with the format's version."""
    fields = TypeAdapter(type(record)).dump_python(record, mode="json", by_alias=True)
    return json.dumps({"format": getattr(record, "FORMAT", 1)} | fields, indent=indent) + "\n"


def write_record(path: Path, record: object, *, indent: int | None = 2) -> None:
    with atomic(path) as staging:
        staging.write_text(record_text(record, indent=indent), encoding="utf-8")


def read_record(path: Path, kind: type[T], cure: str, **given: object) -> T:
    """Read what `write_record` stored, but for the fields `given`. `cure` says how to rebuild it if it is damaged."""
    try:
        fields = json.loads(path.read_bytes())
        require_known_format(path, fields.pop("format"))
        return TypeAdapter(kind).validate_python(upgraded(path, fields) | given)
    except (OSError, ValueError, ValidationError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is missing or damaged. {cure}") from error


def require_known_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer tinysearch. Upgrade to open it.")


def retrain_cure(folder: Path) -> str:
    return f"Delete {folder} and run `tinysearch train`."


def as_json(value: object) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
