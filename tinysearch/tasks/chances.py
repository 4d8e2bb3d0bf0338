"""Labels that are probabilities, as another model writes them: a list, an object, or a column for each class."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from tinysearch.errors import first_few
from tinysearch.table import is_number, read_nested, sample_of
from tinysearch.tasks.examples import Chances
from tinysearch.tasks.labels import LabelColumn, one_spelling
from tinysearch.tasks.layout import Layout

_PREFIX = re.compile(r"^(p|prob|proba|probability|score|chance)[\W_]+", re.IGNORECASE)
_SEPARATOR = re.compile(r"""[\s,;|'"]+""")
# Probabilities are often rounded, or cut to the likeliest few.
_SLACK, _NEARLY_ALL = 0.1, 0.9
# Lists of a few numbers, such as section 2.1, may be labels. With more different ones than this, they are scores.
_MOST_CODES = 50


def chance_columns(stated: Layout) -> Layout | None:
    """The table with one column of objects in place of a column for each class, if it has those."""
    table, names = stated.table, stated.class_columns() if stated.label else _likely_columns(stated)
    rows = list(zip(*map(stated.sample, names), strict=True))
    if len(names) < 2 or not all(is_number(cell) for row in rows for cell in row if cell):
        return None
    if not _has_fractions(_values(stated, names)):
        return None
    classes = [_PREFIX.sub("", name) for name in names] if all(map(_PREFIX.match, names)) else names
    cells = [
        json.dumps({name: cell or "0" for name, cell in zip(classes, row, strict=True)}) if any(row) else ""
        for row in zip(*map(table.column, names), strict=True)
    ]
    return replace(stated, table=stated.with_column(label := ",".join(names), cells), label=label)


def _likely_columns(stated: Layout) -> list[str]:
    """They add up to 1, or else the task is stated and no other column could hold its labels."""
    free = {name: stated.sample(name) for name in stated.class_columns()}
    in_range = [name for name, cells in free.items() if _are_chances(cells)]
    # A column of 0 and 1 alone may be some flag.
    unflagged = [name for name in in_range if {float(cell) for cell in free[name] if cell} not in ({0, 1}, {1})]
    names = max(unflagged, in_range, key=lambda each: _share_adding_up(_values(stated, each), 1.0))
    has_rival = any(name not in names and 2 * len({*cells}) <= len(cells) for name, cells in free.items())
    return (
        names if _share_adding_up(_values(stated, names), 1.0) > _NEARLY_ALL or (stated.task and not has_rival) else []
    )


def _values(stated: Layout, names: Sequence[str]) -> list[list[float]]:
    return [[float(cell) for cell in row if cell] for row in zip(*map(stated.sample, names), strict=True) if any(row)]


def holds_chances(cells: Sequence[str]) -> bool:
    sample = [cell for cell in sample_of(list(cells)) if cell]
    rows = [(cell, row) for cell in sample if (row := _parse(cell))]
    if 2 * len(rows) <= len(sample):
        return False
    values = [list(row.values()) for _, row in rows]
    if any("{" in cell for cell, _ in rows):
        return True
    numbers = {value for row in values for value in row}
    are_vectors = len({len(row) for row in values}) == 1 and all(cell[0] in "[(" for cell, _ in rows)
    if max(map(len, values)) < 2 or not _has_fractions(values):
        return are_vectors and len(values[0]) > 1 and _share_adding_up(values, 100.0) > _NEARLY_ALL
    is_in_range = min(numbers) >= 0 and max(numbers) <= 1
    return is_in_range or (are_vectors and (len(numbers) > _MOST_CODES or _share_adding_up(values, 100.0) > 0.5))


def read_chances(column: LabelColumn, names: Sequence[str], *, exclusive: bool | None) -> tuple[list[Chances], bool]:
    """Each row's probabilities, and whether its classes exclude each other. `names` are those of a list's places."""
    rows = [_parse(cell) if cell else {} for cell in column.cells]
    if None in rows:
        fault = (
            f"{first_few([column.cells[rows.index(None)]])} is no list or object of probabilities, as the others are."
        )
        raise column.refusal(rows.index(None), f"{fault} Mend it, or empty it to skip the row.")
    filled = {at: row for at, row in enumerate(rows) if row}
    whole = 100.0 if _share_adding_up([list(row.values()) for row in filled.values()], 100.0) > 0.5 else 1.0
    width = len(names) or len(next((row for at, row in filled.items() if "{" not in column.cells[at]), ()))
    for at, row in filled.items():
        _require_chances(column, at, [value / whole for value in row.values()], width, exclusive)
        if names and "{" not in column.cells[at]:
            filled[at] = dict(zip(names, row.values(), strict=True))
    spelling = one_spelling([name for row in filled.values() for name in row], column)
    totals = {at: whole if exclusive is False else sum(row.values()) for at, row in filled.items()}
    chances = [{spelling[name]: p / totals[at] for name, p in filled.get(at, {}).items()} for at in range(len(rows))]
    return chances, exclusive is not False


def _require_chances(column: LabelColumn, at: int, values: list[float], width: int, exclusive: bool | None) -> None:
    cell = first_few([column.cells[at]])
    if min(values) < 0 or max(values) > 1 + 1e-6:
        cure = 'Turn logits into probabilities, or if these are labels, write them as ["c1.5", "c2.1"].'
        raise column.refusal(at, f"{cell} holds numbers that are no probabilities. {cure}")
    if "{" not in column.cells[at] and len(values) != width:
        raise column.refusal(at, f"{cell} has {len(values)} probabilities, for {width} classes. Give one for each.")
    if (exclusive is None and abs(sum(values) - 1) > _SLACK) or (exclusive and not sum(values)):
        cure = "Give --task multilabel if several labels can apply, or --task classification to rescale them."
        raise column.refusal(at, f"the probabilities {cell} add up to {sum(values):.2g}, not 1. {cure}")


def _parse(cell: str) -> Chances | None:
    """A list's classes are named by their places, from 0."""
    if "{" not in cell:
        parts = list(filter(None, _SEPARATOR.split(cell.strip("[]()"))))
        pairs: list[tuple[object, object]] = list(enumerate(parts))
    elif isinstance(nested := read_nested(cell), dict):
        pairs = list(nested.items())
    else:
        # As a transformers pipeline gives them.
        pairs = [(each.get("label"), each.get("score")) for each in nested or () if isinstance(each, dict)]
    if not pairs or not all(name is not None and is_number(str(value)) for name, value in pairs):
        return None
    return {str(name).strip(): float(str(value)) for name, value in pairs}


def _are_chances(cells: list[str]) -> bool:
    return any(cells) and all(is_number(cell) and 0 <= float(cell) <= 1 for cell in cells if cell)


def _has_fractions(rows: Sequence[Sequence[float]]) -> bool:
    return not all(value.is_integer() for row in rows for value in row)


def _share_adding_up(rows: Sequence[Sequence[float]], total: float) -> float:
    return sum(abs(sum(row) / total - 1) <= _SLACK for row in rows) / max(len(rows), 1)
