"""Predictions as a file: each input row, with what the model says of it added."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from tinysearch.errors import InputError
from tinysearch.table import Table, value_of
from tinysearch.tasks import AnyPrediction
from tinysearch.workdir import atomic

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".jsonl": None}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


class Piece(NamedTuple):
    table: Table
    text_columns: tuple[str, ...]
    predictions: Sequence[AnyPrediction]


def require_sheet(path: Path, *, source: Path | None, overwrite: bool) -> None:
    if path.suffix.lower() not in _SEPARATORS or path.is_dir():
        raise InputError(f"Cannot write predictions to {path}. Give --out a file ending in {', '.join(_SEPARATORS)}.")
    if source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"{path} is the file that is being read. Give another --out.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Give --overwrite to replace it, or another --out.")


def write_sheet(path: Path, pieces: Iterable[Piece]) -> None:
    """One piece is in memory at a time, and the file appears only once it is whole."""
    separator = _SEPARATORS[path.suffix.lower()]
    with atomic(path) as staging, staging.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        # Every text is quoted, since a spreadsheet set to another separator would split one into new cells.
        writer = csv.writer(file, delimiter=separator or ",", quoting=csv.QUOTE_NONNUMERIC)
        for number, (record, text_columns) in enumerate(each for piece in pieces for each in _records(piece)):
            if separator is None:
                file.write(
                    json.dumps({name: value_of(each) for name, each in record.items()}, ensure_ascii=False) + "\n"
                )
                continue
            if not number:
                writer.writerow([_cell(name, is_text=True) for name in record])
            writer.writerow([_cell(value, is_text=name in text_columns) for name, value in record.items()])


def _records(piece: Piece) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    prefix = "predicted_"
    while any(name.startswith(prefix) for name in piece.table.names):
        prefix = f"new_{prefix}"
    for row, prediction in zip(piece.table.rows, piece.predictions, strict=True):
        added = {prefix + name: value for name, value in asdict(prediction).items()}
        yield dict(zip(piece.table.names, row, strict=True)) | added, piece.text_columns


def _cell(value: object, *, is_text: bool) -> object:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else json.dumps(value, ensure_ascii=False)
    is_harmless = not _FORMULA.match(value) or (not is_text and _NEGATIVE_NUMBER.fullmatch(value))
    return value if is_harmless else f"'{value}"
