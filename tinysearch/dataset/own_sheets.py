"""The apostrophe that keeps a spreadsheet from changing a cell, and reading our own sheets back without it."""

import re
from dataclasses import replace
from pathlib import Path

from tinysearch.table import Table, name_key

# The columns that `review` adds begin with this, so that none is taken for a text or a label.
OWN_PREFIX = "tinysearch_"
_OWN = re.compile(f"{name_key(OWN_PREFIX)}(reason|suggests|doubt|line)")
_PREDICTED = re.compile(r"(new_)*predicted_(labels?|score|spans|answer|embedding)")
_FORMULA = r"\s*[=+\-@]|[\t\r]"
# A spreadsheet would save these as other numbers, or as dates.
_CONVERTED = r"(0\d[\d.]*|\d+([-/:eE]\d+)+|\d+\.\d*0|\d{12,})\Z"
_RUNS, _CHANGES, _GUARDED = map(re.compile, (_FORMULA, _CONVERTED, rf"'+({_FORMULA}|{_CONVERTED})"))
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def guarded(cell: str, *, is_text: bool, must_return: bool) -> str:
    """Keep a spreadsheet from running a cell, and if it `must_return` as it is, from taking it for a number."""
    runs = _RUNS.match(cell) and (is_text or not _NEGATIVE_NUMBER.fullmatch(cell))
    # The user's own apostrophe gets another, so that reading it back takes off only ours.
    return f"'{cell}" if runs or _GUARDED.match(cell) or (must_return and _CHANGES.match(cell)) else cell


def as_before_writing(table: Table, path: Path) -> Table:
    """Undo what tinysearch did to a table, if it wrote this one: the apostrophes, and the columns of a review."""
    kept = [at for at, name in enumerate(table.names) if not _OWN.fullmatch(name_key(name))]
    if not kept or (len(kept) == len(table.names) and not any(map(_PREDICTED.fullmatch, table.names))):
        return table
    has_guards = path.suffix.lower() not in (".jsonl", ".parquet")

    def plain(cell: str) -> str:
        return cell[1:] if has_guards and _GUARDED.match(cell) else cell

    names, rows = (plain(table.names[at]) for at in kept), ([plain(row[at]) for at in kept] for row in table.rows)
    return replace(table, names=tuple(names), rows=list(rows), is_review=len(kept) < len(table.names))
