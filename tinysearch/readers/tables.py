"""A file's cells under their column names, before any column has a meaning."""

import re
from dataclasses import dataclass
from random import Random
from typing import TypeVar

_Row = TypeVar("_Row")
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    """Distinct names. A column without one is called by its position, from 1."""
    rows: list[list[str]]
    """One cell for each name, stripped of outer spaces; empty where the file has no value."""
    lines: list[int]
    """The line on which each row starts."""
    has_header: bool = True
    spilled_lines: tuple[int, ...] = ()
    """Rows that ran on into unnamed columns, whose cells were joined to the last named one."""
    notes: tuple[str, ...] = ()

    def column(self, name: str) -> list[str]:
        position = self.names.index(name)
        return [row[position] for row in self.rows]


def sample_of(rows: list[_Row]) -> list[_Row]:
    """Enough rows to judge a column by. Random, since files are often sorted or take the classes in turn."""
    return Random(0).sample(rows, min(len(rows), _SAMPLE_ROWS))


def name_key(name: str) -> str:
    """A column name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())
