"""Predictions as a file: each input row, with what the model says of it added."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from tinysearch.dataset.own_sheets import guarded
from tinysearch.errors import InputError
from tinysearch.table import Table, value_of
from tinysearch.tasks import AnyPrediction
from tinysearch.workdir import atomic

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# These keep each value's type.
TYPED_SUFFIXES = (".jsonl", ".parquet")
Record = dict[str, Any]


class Piece(NamedTuple):
    """Some rows, and for each the fields of its prediction."""

    table: Table
    text_columns: tuple[str, ...]
    said: Sequence[Record]

    @classmethod
    def of(cls, table: Table, text_columns: tuple[str, ...], predictions: Sequence[AnyPrediction]) -> "Piece":
        return cls(table, text_columns, list(map(asdict, predictions)))


def require_sheet(path: Path, *, source: Path | None, overwrite: bool) -> None:
    if path.suffix.lower() not in (suffixes := (*_SEPARATORS, *TYPED_SUFFIXES)) or path.is_dir():
        raise InputError(f"Cannot write predictions to {path}. Give --out a file ending in {', '.join(suffixes)}.")
    if source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"{path} is the file that is being read. Give another --out.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Give --overwrite to replace it, or another --out.")


def write_sheet(path: Path, pieces: Iterable[Piece]) -> None:
    """Write the pieces, of which one is in memory at a time."""
    first = next(rest := iter(pieces))
    write_records(
        path, itertools.chain.from_iterable(map(_records, itertools.chain([first], rest))), first.text_columns
    )


def write_records(
    path: Path, records: Iterable[Record], text_columns: tuple[str, ...], *, must_return: bool = False
) -> None:
    """Write a file that appears only once it is whole. One that `must_return` is guarded for a spreadsheet's sake."""
    suffix = path.suffix.lower()
    plain = ({name: value_of(each) for name, each in record.items()} for record in records)
    with atomic(path) as staging:
        if suffix == ".parquet":
            from tinysearch.reporting.parquet_sheet import write_parquet

            write_parquet(staging, plain)
            return
        # Without the mark, Excel reads the file in the system's code page, and saves its text garbled.
        encoding = "utf-8-sig" if must_return and suffix in _SEPARATORS else "utf-8"
        with staging.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            if suffix not in _SEPARATORS:
                file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in plain)
                return
            # Every text is quoted, since a spreadsheet set to another separator would split one into new cells.
            writer = csv.writer(file, delimiter=_SEPARATORS[suffix], quoting=csv.QUOTE_NONNUMERIC)
            for number, record in enumerate(plain):
                if not number:
                    writer.writerow([guarded(name, is_text=True, must_return=False) for name in record])
                writer.writerow([_cell(value, name in text_columns, must_return) for name, value in record.items()])


def _records(piece: Piece) -> Iterator[Record]:
    prefix = "predicted_"
    while any(name.startswith(prefix) for name in piece.table.names):
        prefix = f"new_{prefix}"
    for row, said in zip(piece.table.rows, piece.said, strict=True):
        yield dict(zip(piece.table.names, row, strict=True)) | {prefix + name: value for name, value in said.items()}


def _cell(value: object, is_text: bool, must_return: bool) -> object:
    if value is None:
        return ""
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else json.dumps(value, ensure_ascii=False)
    return guarded(value, is_text=is_text, must_return=must_return)
