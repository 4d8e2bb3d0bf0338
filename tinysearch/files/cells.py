"""Values of any type as cells: lists and objects as JSON, a missing value as "", booleans in lower case."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from tinysearch.files.limits import MAX_NESTING, nested_too_deeply
from tinysearch.table import TypedCell

_ENCODER = json.JSONEncoder(ensure_ascii=False)


class Fraction(str):
    """A number with a point or an exponent, as its JSON file spells it."""


def cells_of(values: Iterable[object], source: object, line: int) -> list[str]:
    try:
        return [value.strip() if type(value) is str and value.isascii() else _cell(value) for value in values]
    except RecursionError:
        raise nested_too_deeply(f"{source}, line {line}") from None


def typed_cells(values: Iterable[object], source: object, line: int) -> list[str]:
    cells = list(map(TypedCell, cells_of(values := list(values), source, line)))
    for cell, value in zip(cells, values, strict=True):
        cell.value = _plain(value, 0, numbers=True)
    return list(cells)


def with_answers_aligned(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Answers are offsets into the context, so they must move when it loses its leading spaces."""
    context, answers = row.get("context"), row.get("answers")
    if not (isinstance(context, str) and context[:1].isspace() and isinstance(answers, Mapping)):
        return row
    starts, lost = _plain(answers.get("answer_start"), 0), len(context) - len(context.lstrip())
    if not isinstance(starts, list):
        return row
    moved = [max(start - lost, 0) if isinstance(start, int) and start > 0 else start for start in starts]
    return {**row, "answers": {**answers, "answer_start": moved}}


def _cell(value: object) -> str:
    if type(value) is int:
        return str(value)
    if (plain := _plain(value, 0)) is None:
        return ""
    text = plain if isinstance(plain, str) else _ENCODER.encode(plain)
    # Half of an escaped emoji is valid JSON, but no tokenizer accepts it.
    return text.encode(errors="replace").decode().strip()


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
