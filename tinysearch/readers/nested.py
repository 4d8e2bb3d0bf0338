"""Cells that hold a list or an object, as JSON or as Python and NumPy print them."""

import ast
import json
import re
import warnings
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"{_QUOTED}|-?\d+(?:\.\d*)?")
# NumPy leaves out the commas, and Python would then run neighbouring strings together.
_FLAT_LIST = re.compile(rf"[\[(](?:\s*(?:{_ITEM.pattern})(?:\s*,|(?=[\s\])])))*\s*[\])]")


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
