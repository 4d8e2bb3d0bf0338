"""Telling JSON from other text, and finding the rows in a JSON document."""

import re
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any

from tinysearch.errors import InputError, first_few
from tinysearch.files.cells import cells_of
from tinysearch.files.grids import Grid, read_grid
from tinysearch.files.json_lines import DECODER, EXAMPLE, invalid_json, read_json_lines, read_objects
from tinysearch.files.records import Reading, distinct_names
from tinysearch.files.text_files import TextFile
from tinysearch.table import name_key

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_OBJECT_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"')
_ARRAY_OPENING = re.compile(r'\s*\[\s*["\[]')
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def read_json(file: TextFile, *, header_names: Set[str]) -> Reading | None:
    """The rows of JSON or JSON Lines, or None if the file is neither, whatever its suffix."""
    top = [line.strip() for line in file.head_lines() if line.strip()][:10]
    first, second = (_parsed(line) for line in [*top, "", ""][:2])
    is_certain = bool(_OBJECT_OPENING.match(file.head)) or (
        file.suffix in (".json", *_LINES_SUFFIXES)
        and (isinstance(first, str) or any(line.startswith(("{", "[")) for line in top))
    )
    if not is_certain and not _ARRAY_OPENING.match(file.head):
        return None
    if len(top) > 1 and (first is not None or (isinstance(second, dict) and not top[0].startswith("["))):
        return read_json_lines(file)
    try:
        values = list(_values(file))
    except InputError:
        if is_certain:
            raise
        return None
    document = values[0][1]
    if len(values) == 1 and isinstance(document, list):
        return _from_array(document, file.path, header_names)
    if len(values) == 1 and isinstance(document, dict):
        is_row = "tokens" in document and _all_are(document["tokens"], str)
        if file.suffix in _LINES_SUFFIXES:
            is_row |= any(name_key(key) in header_names and isinstance(each, str) for key, each in document.items())
        if not is_row and (reading := _from_object(document, file.path, header_names)):
            return reading
    return read_objects(values.copy, file.path)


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


def _from_array(items: Sequence[Any], path: Path, header_names: Set[str]) -> Reading:
    if _all_are(items, list):
        records = [(line, cells_of(item, path, line)) for line, item in enumerate(items, start=1)]
        _require_width(items, len(items[0]), path)
        return read_grid(Grid(records.copy), path, header_names=header_names)
    if _all_are(items, dict) and all(_is_article(item) for item in items):
        items = list(_questions(items, path))
    return read_objects(lambda: enumerate(items, start=1), path)


def _from_object(document: dict[str, Any], path: Path, header_names: Set[str]) -> Reading | None:
    """The table that an object wraps or spells out by column, or None if it is a single row."""
    values = list(document.values())
    if isinstance(document.get("columns"), list) and _all_are(document.get("data"), list):
        names = distinct_names(document["columns"])
        _require_width(document["data"], len(names), path)
        return _from_array([dict(zip(names, row, strict=True)) for row in document["data"]], path, header_names)
    if _all_are(values, dict):
        return _from_array(_rows_of_nested(document, path, header_names), path, header_names)

    arrays = [key for key, value in document.items() if _all_are(value, dict)]
    is_by_column = _all_are(values, list) and len(arrays) < len(values)
    if is_by_column and (not arrays or any(name_key(key) in header_names for key in document.keys() - arrays)):
        if len(set(map(len, values))) == 1:
            rows = [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
            return _from_array(rows, path, header_names)
        if not arrays:
            raise InputError(f"{path} has columns of different lengths: {first_few(list(document))}. Even them out.")
    if len(arrays) > 1:
        raise InputError(f"{path} holds several tables: {first_few(arrays)}. Save each as a file of its own.")
    if not arrays:
        return None
    reading = _from_array(document[arrays[0]], path, header_names)
    if others := [key for key in document if key not in (arrays[0], "version", "schema")]:
        reading.notes.append(f"{path}: read the rows under {arrays[0]!r}, and ignored {first_few(others)}.")
    return reading


def _rows_of_nested(document: dict[str, dict[str, Any]], path: Path, header_names: Set[str]) -> list[dict[str, Any]]:
    """pandas writes {column: {row: value}} by default, and {row: {column: value}} on request."""
    inner = dict.fromkeys(key for value in document.values() for key in value)

    def likeness_to_columns(keys: Set[str]) -> tuple[bool, float]:
        return not all(map(str.isdecimal, keys)), sum(name_key(key) in header_names for key in keys) / max(len(keys), 1)

    outside, inside = likeness_to_columns(document.keys()), likeness_to_columns(inner.keys())
    if inside > outside:
        return list(document.values())
    if inside == outside or any(len(column) < len(inner) for column in document.values()):
        raise InputError(
            f"Cannot tell whether the keys of {path} ({first_few(list(document))}) are rows or columns. "
            f"Save it as an array of objects such as {EXAMPLE}; in pandas, with orient='records'."
        )
    return [{name: column[row] for name, column in document.items()} for row in inner]


def _is_article(item: dict[str, Any]) -> bool:
    paragraphs = item.get("paragraphs")
    return isinstance(paragraphs, list) and all(isinstance(each, dict) and "qas" in each for each in paragraphs)


def _questions(articles: Sequence[dict[str, Any]], path: Path) -> Iterator[dict[str, Any]]:
    """SQuAD's nested form as the Hub's flat one."""
    for number, article in enumerate(articles, start=1):
        try:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    answers = [] if question.get("is_impossible") is True else question.get("answers")
                    yield {
                        "id": question.get("id"),
                        "title": article.get("title"),
                        "question": question["question"],
                        "context": paragraph["context"],
                        # No answers at all, as in a file to predict, is not the same as an impossible question.
                        "answers": None
                        if answers is None
                        else {
                            "text": [answer["text"] for answer in answers],
                            "answer_start": [int(answer["answer_start"]) for answer in answers],
                        },
                    }
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{path}, article {number} is not in SQuAD's form ({error!r}). Give each paragraph a context and "
                "qas, each of those a question, and each answer a text and an answer_start."
            ) from None


def _all_are(items: object, kind: type) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(item, kind) for item in items)


def _require_width(rows: Sequence[list[Any]], width: int, path: Path) -> None:
    for number, row in enumerate(rows, start=1):
        if len(row) != width:
            raise InputError(
                f"{path}, row {number} has {len(row)} values where {width} are expected. "
                f"Give each row every column, or make it an object such as {EXAMPLE}."
            )
