"""Fields within a cell's JSON, as columns that are named by dotted paths."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tinysearch.errors import InputError, first_few
from tinysearch.files.cells import cells_of
from tinysearch.table import Table, read_nested, sample_of
from tinysearch.tasks.layout import LABEL_NAMES, TEXT_NAMES, Layout, name_tier, names_an_id

# Where Label Studio keeps the first answer's choices, and where spaCy keeps a text's classes.
_KNOWN_LABELS = ("annotations.0.result.value.choices", "cats")
_MOST_DEPTH, _SAMPLE_ROWS = 3, 50


def with_paths(layout: Layout, wanted: Iterable[str | None]) -> Layout:
    """With a column for each of these names that is a path into another."""
    for name in wanted:
        if name and name not in layout.table.names and (cells := _cells_at(layout.table, name)) and any(cells):
            rows = [[*row, cell] for row, cell in zip(layout.table.rows, cells, strict=True)]
            layout = replace(layout, table=replace(layout.table, names=(*layout.table.names, name), rows=rows))
    return layout


def with_nested_roles(layout: Layout, *, labelled: bool) -> Layout:
    """Where no plain column could be the text or the label, a field with a usual name takes its place."""
    table = replace(layout.table, rows=sample_of(layout.table.rows)[:_SAMPLE_ROWS])
    nested = [name for name in table.names if any(cell.startswith(("{", "[{", "[[")) for cell in table.column(name))]
    if not nested or layout.find("context") or (layout.find("tokens") and not layout.find("spans")):
        return layout
    flat = {name: table.column(name) for name in table.names if name not in nested}
    paths = [
        *dict.fromkeys(
            path for name in nested for cell in table.column(name) for path in _paths(name, read_nested(cell))
        )
    ]
    varied = (name for name, cells in flat.items() if 2 * len({*cells}) > len(cells) and not names_an_id(name))
    has_text = any(name_tier(name, TEXT_NAMES) for name in flat) or any(
        re.search(r"[^\W\d]{2}", flat[name][0]) for name in varied if "annotations" not in nested
    )
    text = layout.text or (() if has_text else _best_named(layout, paths, TEXT_NAMES, "text"))
    layout = with_paths(replace(layout, text=text), text)
    if layout.label or not labelled or any(name_tier(name, LABEL_NAMES) for name in table.names):
        return layout
    known = [path for path in (*_KNOWN_LABELS, *paths) if path.rpartition(".")[2] in ("choices", "cats")]
    known = [path for path in known if path in nested or any(_cells_at(table, path))]
    has_classes = any(1 < len({*cells}) <= len(cells) / 2 for cells in flat.values())
    label = known[:1] or (() if has_classes else _best_named(layout, paths, LABEL_NAMES, "label"))
    return with_paths(replace(layout, label=next(iter(label), None)), label)


def _best_named(layout: Layout, paths: list[str], tiers: tuple[str, ...], role: str) -> tuple[str, ...]:
    tier = {path: found for path in paths if (found := name_tier(path.rpartition(".")[2], tiers))}
    if len(best := [path for path in tier if tier[path] == min(tier.values())]) > 1:
        raise InputError(
            f"Cannot read {layout.path}: the {role} could be any of {first_few(best)}. Choose with --{role}."
        )
    return tuple(best)


def _paths(prefix: str, value: object, depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict) and depth < _MOST_DEPTH:
        for key, each in value.items():
            yield f"{prefix}.{key}"
            yield from _paths(f"{prefix}.{key}", each, depth + 1)


def _cells_at(table: Table, path: str) -> list[str]:
    """Several values make a list in every row. One alone, even in a list, is a plain cell."""
    column = next((name for name in table.names if path.startswith(f"{name}.")), None)
    if column is None:
        return []
    steps = path.removeprefix(f"{column}.").split(".")
    rows = [list(_values_at(read_nested(cell), steps)) for cell in table.column(column)]
    has_several = any(len(values) > 1 for values in rows)
    # Where the whole cell is empty, as for a task that nobody has annotated, no list is known to be empty.
    blanks = ("<NA>" if has_several and cell in ("", "[]") else "" for cell in table.column(column))
    values = (row if has_several and row else next(iter(row), blank) for row, blank in zip(rows, blanks, strict=True))
    return cells_of(values, path, 1)


def _values_at(value: object, steps: list[str]) -> Iterator[object]:
    """A number picks from a list. A name goes into each of its items."""
    if isinstance(value, list) and steps and steps[0].isdecimal():
        yield from (each for item in value[int(steps[0]) :][:1] for each in _values_at(item, steps[1:]))
    elif isinstance(value, list):
        yield from (each for item in value for each in _values_at(item, steps))
    elif steps and isinstance(value, dict):
        yield from _values_at(value.get(steps[0]), steps[1:])
    elif not steps and value is not None:
        yield value
