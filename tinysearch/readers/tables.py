"""A file's cells under their column names, before any column has a meaning."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import TypeVar

from tinysearch.errors import InputError
from tinysearch.readers.limits import MAX_CELL_CHARACTERS, cell_too_long, require_few_columns
from tinysearch.readers.wording import counted

Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

_Row = TypeVar("_Row")
SAMPLE_ROWS = 2000
_LINES_SHOWN = 5


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    """Distinct names. A column without one is called by its position, from 1."""
    rows: list[list[str]]
    """One cell for each name, stripped of outer spaces; empty where the file has no value."""
    lines: list[int]
    """The line on which each row starts; its number from 1 where the format has no lines."""
    has_header: bool = True
    spilled_lines: tuple[int, ...] = ()
    """Rows that ran on into unnamed columns, whose cells were joined to the last named one."""
    notes: tuple[str, ...] = ()

    def column(self, name: str) -> list[str]:
        position = self.names.index(name)
        return [row[position] for row in self.rows]


@dataclass
class Reading:
    """What the reader of every format gives. `notes` and `spilled_lines` may grow as the records are taken."""

    names: tuple[str, ...]
    records: Iterable[Record]
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    spilled_lines: list[int] = field(default_factory=list)

    def tables(self, path: Path, size: int | None) -> Iterator[Table]:
        """Pieces of `size` rows, or one of all rows. The last has the notes, which only then are complete."""
        require_few_columns(len(self.names), path)
        rows: list[list[str]] = []
        lines: list[int] = []
        for line, cells in self.records if self.names else ():
            if len("".join(cells)) > MAX_CELL_CHARACTERS and max(map(len, cells)) > MAX_CELL_CHARACTERS:
                raise cell_too_long(f"{path}, line {line}")
            if len(rows) == size:
                spilled = tuple(each for each in self.spilled_lines if each < line)
                del self.spilled_lines[: len(spilled)]
                yield Table(self.names, rows, lines, self.has_header, spilled)
                rows, lines = [], []
            rows.append(cells)
            lines.append(line)
        if not rows:
            raise InputError(f"{path} has no rows of data. Add one example in each row, below any header.")
        yield Table(self.names, rows, lines, self.has_header, tuple(self.spilled_lines), tuple(self.notes))


@dataclass
class Tally:
    """A count of lines that remembers only the first few."""

    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        self.count += 1
        if self.count <= _LINES_SHOWN:
            self.first.append(line)

    def __str__(self) -> str:
        more = f" and {self.count - _LINES_SHOWN:,} more" if self.count > _LINES_SHOWN else ""
        return f"line{'' if self.count == 1 else 's'} {', '.join(map(str, self.first))}{more}"

    def skipped(self, path: Path, noun: str) -> list[str]:
        """The note that reports these lines, if there are any."""
        return [f"{path}: skipped {counted(self.count, noun)} ({self})."] if self.count else []


def distinct_names(header: Iterable[object]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, start=1):
        name = str(cell).strip() or str(position)
        while name in names:
            name = f"{name} (column {position})"
        names[name] = None
    return tuple(names)


def sample_of(rows: list[_Row]) -> list[_Row]:
    """Enough rows to judge a column by. Random, since files are often sorted or take the classes in turn."""
    return Random(0).sample(rows, min(len(rows), SAMPLE_ROWS))


def name_key(name: str) -> str:
    """A column name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())
