"""Values of any type as cells: lists and objects as JSON, a missing value as "", booleans in lower case."""

import json
import math
from collections.abc import Iterable, Mapping

from tinysearch.files.limits import MAX_NESTING, nested_too_deeply
from tinysearch.table import TypedCell, trimmed

_ENCODER = json.JSONEncoder(ensure_ascii=False)


class Fraction(str):
    """A number with a point or an exponent, as its JSON file spells it."""


def cells_of(values: Iterable[object], source: object, line: int) -> list[str]:
    try:
        return [each.strip() if type(each) is str and each.isascii() and each > "!" else _cell(each) for each in values]
    except RecursionError:
        raise nested_too_deeply(f"{source}, line {line}") from None


def typed_cells(values: Iterable[object], source: object, line: int) -> list[str]:
    cells = zip(cells_of(values := list(values), source, line), values, strict=True)
    return [TypedCell.of(cell, _plain(value, 0, numbers=True)) for cell, value in cells]


def _cell(value: object) -> str:
    if type(value) is int:
        return str(value)
    if (plain := _plain(value, 0)) is None:
        return ""
    text = plain if isinstance(plain, str) else _ENCODER.encode(plain)
    # Half of an escaped emoji is valid JSON, but no tokenizer accepts it.
    return trimmed(text.encode(errors="replace").decode())


def _plain(value: object, depth: int, *, numbers: bool = False) -> object:
    """The value in the types of JSON. Unless `numbers` are wanted, a fraction keeps its spelling."""
    if numbers and isinstance(value, Fraction):
        return float(value) if math.isfinite(float(value)) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if value != value else value
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        if depth == MAX_NESTING:
            raise RecursionError
        if isinstance(value, Mapping):
            return {str(key): _plain(each, depth + 1, numbers=numbers) for key, each in value.items()}
        items = value if isinstance(value, list | tuple) else sorted(value, key=str)
        return [each if type(each) is str else _plain(each, depth + 1, numbers=numbers) for each in items]
    if isinstance(value, bytes):
        # Older Parquet writers store text as bytes. Others are images and the like.
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"<{len(value)} bytes>"
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return _plain(listed, depth)
    # By name, so that pandas need not be imported.
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
