"""Telling JSON and YAML from other text, and finding the rows in such a document."""

import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any

import yaml

from tinysearch.errors import InputError, first_few
from tinysearch.files.grids import Grid, read_grid
from tinysearch.files.json_lines import DECODER, EXAMPLE, invalid_json, read_json_lines, read_objects
from tinysearch.files.records import Reading, Request, distinct_names
from tinysearch.files.squad import is_article, questions_in
from tinysearch.files.text_files import TextFile
from tinysearch.table import SPLIT_NAMES, is_number, named_split

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_OBJECT_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"')
_ARRAY_OPENING = re.compile(r'\s*\[\s*["\[]')
_RASA_OPENING = re.compile(r"(\s*\n|(#|version:).*\n)*+nlu:\s")
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def read_json(file: TextFile, request: Request) -> Reading | None:
    """Give the rows of JSON, JSON Lines or YAML, or None if the file is none of those."""
    if file.suffix in (".yml", ".yaml") or _RASA_OPENING.match(file.head):
        return _from_document(_yaml_document(file), file, request)
    top = [line.strip() for line in file.head_lines() if line.strip()][:10]
    first, second = (_parsed(line) for line in [*top, "", ""][:2])
    is_certain = bool(_OBJECT_OPENING.match(file.head)) or (
        file.suffix in (".json", *_LINES_SUFFIXES)
        and (isinstance(first, str) or any(line.startswith(("{", "[")) for line in top))
    )
    if not is_certain and not _ARRAY_OPENING.match(file.head):
        return None
    if len(top) > 1 and (first is not None or (isinstance(second, dict) and not top[0].startswith("["))):
        return read_json_lines(file, request)
    try:
        values = list(_values(file))
    except InputError:
        if is_certain:
            raise
        return None
    return read_objects(values.copy, file, request) if values[1:] else _from_document(values[0][1], file, request)


def _from_document(document: Any, file: TextFile, request: Request) -> Reading:
    if isinstance(document, dict):
        # Rasa keeps its examples beside stories and synonyms, and annotators for spaCy keep theirs beside the classes.
        rows = document.get("annotations" if "classes" in document else "nlu")
        document = rows or dict(document.get("rasa_nlu_data", ())).get("common_examples") or document
    if isinstance(document, dict):
        names = [key for key, each in document.items() if isinstance(each, str) and file.suffix in _LINES_SUFFIXES]
        is_row = _all_are(document.get("tokens"), str) or request.count_names(names)
        if not is_row and (reading := _from_object(document, file, request)):
            return reading
    return _from_array(document if isinstance(document, list) else [document], file, request)


def _yaml_document(file: TextFile) -> Any:
    """Every value stays text, so the label `no` is not false. Aliases are refused, since they multiply without end."""
    text = file.read()
    try:
        if any(isinstance(each, yaml.AliasEvent) for each in yaml.parse(text, yaml.BaseLoader)):
            raise yaml.YAMLError("it has an alias, a value that begins with *")
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read {file.path} as YAML: {' '.join(str(error).split())}. Mend it there.") from None


def _parsed(line: str) -> object:
    try:
        return DECODER.decode(line)
    except (ValueError, RecursionError):
        return None


def _values(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Each value with its line. There are several where indented objects follow each other, as jq writes them."""
    text, line, start, end = file.read(), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise invalid_json(error, file.path, getattr(error, "lineno", line)) from None
        yield line, value


def _from_array(items: Sequence[Any], file: TextFile, request: Request) -> Reading:
    if _all_are(items, list):
        records = [(line, request.cells(item, file.path, line)) for line, item in enumerate(items, start=1)]
        _require_width(items, len(items[0]), file.path)
        return read_grid(Grid(records.copy), file.path, header_names=request.header_names)
    if _all_are(items, dict) and all(is_article(item) for item in items):
        items = list(questions_in(items, file.path))
    return read_objects(lambda: enumerate(items, start=1), file, request)


def _from_object(document: dict[str, Any], file: TextFile, request: Request) -> Reading | None:
    """The table that an object wraps or spells out by column, or None if it is a single row."""
    values = list(document.values())
    if reading := _from_splits(document, file, request) or _from_classes(document, file, request):
        return reading
    if isinstance(document.get("columns"), list) and _all_are(document.get("data"), list):
        names = distinct_names(document["columns"])
        _require_width(document["data"], len(names), file.path)
        return _from_array([dict(zip(names, row, strict=True)) for row in document["data"]], file, request)
    if _all_are(values, dict):
        return _from_array(_rows_of_nested(document, file, request), file, request)

    arrays = [key for key, value in document.items() if _all_are(value, dict)]
    is_by_column = _all_are(values, list) and len(arrays) < len(values)
    if is_by_column and (not arrays or request.count_names(document.keys() - arrays)):
        if len(set(map(len, values))) == 1:
            rows = [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
            return _from_array(rows, file, request)
        if not arrays:
            raise InputError(
                f"{file.path} has columns of different lengths: {first_few(list(document))}. "
                "Even them out, or if they are classes, give --task classification."
            )
    if len(arrays) > 1:
        raise InputError(f"{file.path} holds several tables: {first_few(arrays)}. Save each as a file of its own.")
    if not arrays:
        return None
    reading = _from_array(document[arrays[0]], file, request)
    if others := [key for key in document if key not in (arrays[0], "version", "schema")]:
        reading.notes.append(f"{file.path}: read the rows under {arrays[0]!r}, and ignored {first_few(others)}.")
    return reading


def _from_splits(document: dict[str, Any], file: TextFile, request: Request) -> Reading | None:
    splits = [
        key for name in SPLIT_NAMES if (key := named_split(document, name)) and isinstance(document[key], list | dict)
    ]
    if len(splits) < 2 or (request.by_class and _all_are(document[splits[0]], str) and len(splits) < len(document)):
        return None
    if (chosen := named_split(splits, request.split)) is None:
        raise InputError(
            f"{file.path} has no {request.split} split, only {first_few(splits)}. Give another file for it."
        )
    rows = document[chosen]
    reading = _from_array(rows, file, request) if isinstance(rows, list) else _from_object(rows, file, request)
    if reading is None:
        raise InputError(
            f"{file.path}: the split {chosen!r} holds no table. Make it an array of objects such as {EXAMPLE}."
        )
    others = first_few([key for key in document if key != chosen])
    cure = " To use those splits, give this file as --valid and --test too." * (request.split == "train")
    reading.notes.append(f"{file.path}: read the split {chosen!r}, not {others}.{cure}")
    return reading


def _from_classes(document: dict[str, Any], file: TextFile, request: Request) -> Reading | None:
    """Lists of texts, each under its class. Columns look the same, but for their names, lengths or repeats."""
    lists, named = list(document.values()), request.count_names(document)
    if len(lists) < 2 or not all(each == [] or _all_are(each, str) for each in lists) or named == len(lists):
        return None
    is_even = len(set(map(len, lists))) == 1
    if is_even and any(2 * len(set(each)) <= len(each) or all(map(is_number, each)) for each in lists):
        return None
    if 2 * named >= len(lists) and (is_even or not request.by_class):
        return None
    if is_even and not request.by_class and (named or request.by_class is False or "anchor" in document):
        return None
    if is_even and len(lists) == 2 and not request.by_class:
        raise InputError(
            f"In {file.path}, {first_few(list(document))} could be two classes with their texts, or two columns. "
            f"Give --task classification for classes, or --text {','.join(document)} for columns."
        )
    rows = [{"text": text, "label": name} for name, texts in document.items() for text in texts]
    reading = _from_array(rows, file, request)
    reading.notes.append(f"{file.path}: read its keys as classes. If they are columns, name them with --text.")
    return reading


def _rows_of_nested(document: dict[str, dict[str, Any]], file: TextFile, request: Request) -> list[dict[str, Any]]:
    """pandas writes {column: {row: value}} by default, and {row: {column: value}} on request."""
    inner = dict.fromkeys(key for value in document.values() for key in value)

    def likeness_to_columns(keys: Set[str]) -> tuple[bool, float]:
        return not all(map(str.isdecimal, keys)), request.count_names(keys) / max(len(keys), 1)

    outside, inside = likeness_to_columns(document.keys()), likeness_to_columns(inner.keys())
    if inside > outside:
        return list(document.values())
    if inside == outside or any(len(column) < len(inner) for column in document.values()):
        raise InputError(
            f"Cannot tell whether the keys of {file.path} ({first_few(list(document))}) are rows or columns. "
            f"Save it as an array of objects such as {EXAMPLE}; in pandas, with orient='records'."
        )
    return [{name: column[row] for name, column in document.items()} for row in inner]


def _all_are(items: object, kind: type) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(item, kind) for item in items)


def _require_width(rows: Sequence[list[Any]], width: int, path: Path) -> None:
    for number, row in enumerate(rows, start=1):
        if len(row) != width:
            raise InputError(
                f"{path}, row {number} has {len(row)} values where {width} are expected. "
                f"Give each row every column, or make it an object such as {EXAMPLE}."
            )
