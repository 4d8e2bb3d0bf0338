"""Excel workbooks: the first visible sheet that has data, read like a delimited file."""

import warnings
from collections import Counter
from datetime import datetime, time
from itertools import groupby
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from tinysearch.errors import InputError, first_few
from tinysearch.files.grids import HEADER_WITHIN, Grid, read_grid
from tinysearch.files.limits import CELL_BYTES, ROW_BYTES, require_few_columns, require_modest_unpacking
from tinysearch.files.records import Reading, Request


def read_excel(path: Path, request: Request) -> Reading:
    try:
        rows, notes = _first_sheet_with_data(path, request)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{path} is a zip archive, but no readable Excel workbook ({error}). Unpack it, or save it again as .xlsx."
        ) from None
    used, aside = _table_columns(rows, request)
    require_few_columns(len(used), path)
    require_modest_unpacking(len(rows) * len(used) * CELL_BYTES, path.stat().st_size, path)
    notes += [f"{path}: skipped what stands beside the table ({first_few(aside)})."] * bool(aside)
    empty = request.cells([None], path, 0)[0]
    grid = Grid(
        lambda: (
            (line, [row.get(place, empty) for place in used] if row else []) for line, row in enumerate(rows, start=1)
        )
    )
    reading = read_grid(grid, path, header_names=request.header_names)
    reading.notes[:0] = notes
    return reading


def _table_columns(rows: list[dict[int, str]], request: Request) -> tuple[list[int], list[str]]:
    """A table need not start in column A. Nearly empty columns beyond an empty one are notes, and give their cells."""
    counts = Counter(place for row in rows for place in row)
    named = {place for row in rows[:HEADER_WITHIN] for place, cell in row.items() if request.count_names([cell])}
    most, used = max(counts.values(), default=0), list[int]()
    for _, run in groupby(enumerate(sorted(counts)), lambda each: each[1] - each[0]):
        block = [place for _, place in run]
        used += block if any(place in named or 2 * counts[place] > most for place in block) else []
    kept = set(used)
    return used, [cell for row in rows for place, cell in row.items() if place not in kept]


def _first_sheet_with_data(path: Path, request: Request) -> tuple[list[dict[int, str]], list[str]]:
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        # zipfile never unpacks more than a member's stated size.
        require_modest_unpacking(sum(each.file_size for each in archive.infolist()), path.stat().st_size, path)
    # A stream, since openpyxl judges a path by its suffix. Its warnings are about styles and extensions.
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        sheets = load_workbook(stream, read_only=True, data_only=True, keep_links=False).worksheets
        found = []
        for sheet in sheets:
            if sheet.sheet_state == "visible" and any(rows := _filled_cells(sheet, path, request)):
                found.append((sheet, rows))
                # A few rows without a known column name may be only a cover sheet.
                cells = (cell for row in rows for cell in row.values())
                if sum(map(bool, rows)) > HEADER_WITHIN or request.count_names(cells):
                    break
        else:
            del found[1:]
    if not found:
        return [], []
    sheet, rows = found[-1]
    others = first_few([other.title for other in sheets if other is not sheet])
    note = f"{path}: read the sheet {sheet.title!r}, not {others}. To read another, save it as a file of its own."
    return rows, [note] if others else []


def _filled_cells(sheet: Any, path: Path, request: Request) -> list[dict[int, str]]:
    from openpyxl.utils.escape import unescape

    # Some writers state a wrong size, and rows beyond it would be lost.
    sheet.reset_dimensions()
    rows, spanned, size = list[dict[int, str]](), 0, path.stat().st_size
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        # openpyxl gives every empty row above a filled cell, and every empty cell to its left.
        spanned += ROW_BYTES + CELL_BYTES * len(values)
        require_modest_unpacking(spanned, size, path)
        if not values:
            rows.append({})
            continue
        filled = {place: _as_shown(value) for place, value in enumerate(values) if value is not None}
        texts = (
            unescape(value).replace("\r\n", "\n") if isinstance(value, str) else value for value in filled.values()
        )
        rows.append({place: cell for place, cell in zip(filled, request.cells(texts, path, line), strict=True) if cell})
    return rows


def _as_shown(value: object) -> object:
    """Excel has one type for 1 and 1.0, and one for dates with and without a time."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.date() if isinstance(value, datetime) and value.time() == time() else value
