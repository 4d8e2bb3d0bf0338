"""A file's cells under their column names, and what a cell can hold: a number, a list or an object."""

import ast
import json
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

_Row = TypeVar("_Row")
SAMPLE_ROWS = 2000
SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
# Stricter than float(), which would take the words "nan" and "infinity" for numbers.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"{_QUOTED}|-?\d+(?:\.\d*)?")
# NumPy leaves out the commas, and Python would then run neighbouring strings together.
_FLAT_LIST = re.compile(rf"[\[(](?:\s*(?:{_ITEM.pattern})(?:\s*,|(?=[\s\])])))*\s*[\])]")


class TypedCell(str):
    """A cell that knows the `value` that it was made from, in the types of JSON."""

    value: object

    @classmethod
    def of(cls, cell: str, value: object) -> "TypedCell":
        typed = cls(cell)
        typed.value = value
        return typed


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
    is_plain: bool = False
    """Whether it is lines of text, in which no separator was found."""
    is_review: bool = False
    """Whether `review` wrote it, so that its labels are the user's last word."""

    def column(self, name: str) -> list[str]:
        position = self.names.index(name)
        return [str(row[position]) for row in self.rows]

    def lost_spaces(self, name: str) -> list[int]:
        """Count the leading spaces that each of a column's cells had in the file."""
        position = self.names.index(name)
        texts = (each if isinstance(each := value_of(row[position]), str) else "" for row in self.rows)
        return [len(text) - len(text.lstrip()) for text in texts]


def trimmed(text: str) -> str:
    """Remove a cell's outer spaces. Offsets into a text count the leading ones, so the cell remembers those."""
    return TypedCell.of(cell, text) if (cell := text.strip()) and text[0].isspace() else cell


def value_of(cell: str) -> object:
    return cell.value if isinstance(cell, TypedCell) else cell


def named_split(keys: Iterable[str], split: str) -> str | None:
    """The key that stands for train, validation or test."""
    by_name = {name_key(key): key for key in keys}
    return next((by_name[name] for name in SPLIT_NAMES.get(split, (split,)) if name in by_name), None)


def sample_of(rows: list[_Row]) -> list[_Row]:
    """Enough rows to judge a column by. Random, since files are often sorted or take the classes in turn."""
    return Random(0).sample(rows, min(len(rows), SAMPLE_ROWS))


def name_key(name: str) -> str:
    """A column name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_number(value: str) -> bool:
    return _NUMBER.fullmatch(value) is not None


def read_nested(cell: str) -> Any:
    """The list or dict in a cell, or None if it holds neither. Nothing is evaluated."""
    if not cell.startswith(("[", "{", "(")):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            if _FLAT_LIST.fullmatch(cell):
                return [ast.literal_eval(item) for item in _ITEM.findall(cell)]
            value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list | dict) else None


def read_list(cell: str) -> list[str] | None:
    """A flat list's items as text, or None."""
    value = read_nested(cell)
    if not isinstance(value, list) or not all(isinstance(item, str | int | float) for item in value):
        return None
    return [str(int(item) if isinstance(item, bool) else item).strip() for item in value]


def holds_lists(cells: list[str]) -> bool:
    return any(cells) and all(read_list(cell) is not None for cell in cells if cell)
