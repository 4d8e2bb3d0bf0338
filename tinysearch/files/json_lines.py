"""JSON Lines, and any other run of objects whose keys are the columns."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tinysearch.errors import InputError
from tinysearch.files.cells import Fraction
from tinysearch.files.limits import CELL_BYTES, nested_too_deeply, require_few_columns, require_modest_unpacking
from tinysearch.files.records import Reading, Record, Request, distinct_names
from tinysearch.files.text_files import TextFile

EXAMPLE = '{"text": "a fine film", "label": "good"}'
# Fractions keep their spelling. NaN is how Python writes a missing value.
DECODER = json.JSONDecoder(parse_float=Fraction, parse_constant=lambda _: None, strict=False)


def read_json_lines(file: TextFile, request: Request) -> Reading:
    def values() -> Iterator[tuple[int, object]]:
        for line, source in enumerate(file.lines(), start=1):
            if source := source.strip():
                try:
                    yield line, DECODER.decode(source)
                except (ValueError, RecursionError) as error:
                    raise invalid_json(error, file.path, line) from None

    return read_objects(values, file, request)


def read_objects(values: Callable[[], Iterable[tuple[int, Any]]], file: TextFile, request: Request) -> Reading:
    """Numbered objects, or strings, as rows. They are read twice, since the last may bring a new key."""
    names: dict[str, str] = {}
    kind: Any = None
    path, rows = file.path, 0
    for line, value in values():
        rows += 1
        kind = kind or (str if isinstance(value, str) else dict)
        if not isinstance(value, kind) and not (kind is str and value is None):
            wanted = "a string like the first" if kind is str else "a JSON object"
            raise InputError(f"{path}, line {line} is not {wanted}. Make each row an object, such as {EXAMPLE}.")
        if kind is not str and not value.keys() <= names.keys():
            names.update({key: str(key).strip() for key in value})
            require_few_columns(len(names), path)
    require_modest_unpacking(rows * len(names) * CELL_BYTES, file.size, path)
    if kind is str:
        return Reading(("text",), ((line, request.cells([value], path, line)) for line, value in values()))
    keys = list(dict.fromkeys(names.values()))
    has_odd_keys = any(key != name for key, name in names.items())

    def records() -> Iterator[Record]:
        for line, value in values():
            row = {names[key]: each for key, each in value.items()} if has_odd_keys else value
            if len(row) < len(value):
                raise InputError(f"{path}, line {line} has two keys that differ only in spaces. Rename one.")
            yield line, request.cells(map(row.get, keys), path, line)

    return Reading(distinct_names(keys), records())


def invalid_json(error: Exception, path: Path, line: int) -> InputError:
    if isinstance(error, RecursionError):
        return nested_too_deeply(f"{path}, line {line}")
    cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return InputError(
        f"{path}, line {line} is not valid JSON ({cause}). "
        f"Write an array of objects, or one whole object on each line, such as {EXAMPLE}."
    )
