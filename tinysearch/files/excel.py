"""Excel workbooks: the first visible sheet that has data, read like a delimited file."""

import warnings
from collections.abc import Set
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from tinysearch.errors import InputError, first_few
from tinysearch.files.cells import cells_of
from tinysearch.files.grids import HEADER_WITHIN, Grid, read_grid
from tinysearch.files.limits import require_few_columns, require_modest_unpacking
from tinysearch.files.records import Reading
from tinysearch.table import name_key

_LAST_ROW = 2**20


def read_excel(path: Path, *, header_names: Set[str]) -> Reading:
    try:
        rows, notes = _first_sheet_with_data(path, header_names)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(
            f"{path} is a zip archive, but no readable Excel workbook ({error}). Unpack it, or save it again as .xlsx."
        ) from None
    # A table need not start in column A.
    used = sorted({place for row in rows for place in row})
    require_few_columns(len(used), path)
    grid = Grid(lambda: ((line, [row.get(place, "") for place in used]) for line, row in enumerate(rows, start=1)))
    reading = read_grid(grid, path, header_names=header_names)
    reading.notes[:0] = notes
    return reading


def _first_sheet_with_data(path: Path, header_names: Set[str]) -> tuple[list[dict[int, str]], list[str]]:
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        # zipfile never unpacks more than a member's stated size.
        require_modest_unpacking(sum(each.file_size for each in archive.infolist()), path.stat().st_size, path)
    # A stream, since openpyxl judges a path by its suffix. Its warnings are about styles and extensions.
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        sheets = load_workbook(stream, read_only=True, data_only=True, keep_links=False).worksheets
        found = []
        for sheet in sheets:
            if sheet.sheet_state == "visible" and any(rows := _filled_cells(sheet, path)):
                found.append((sheet, rows))
                # A few rows without a known column name may be only a cover sheet.
                cells = (cell for row in rows for cell in row.values())
                if sum(map(bool, rows)) > HEADER_WITHIN or not header_names.isdisjoint(map(name_key, cells)):
                    break
        else:
            del found[1:]
    if not found:
        return [], []
    sheet, rows = found[-1]
    others = first_few([other.title for other in sheets if other is not sheet])
    note = f"{path}: read the sheet {sheet.title!r}, not {others}. To read another, save it as a file of its own."
    return rows, [note] if others else []


def _filled_cells(sheet: Any, path: Path) -> list[dict[int, str]]:
    from openpyxl.utils.escape import unescape

    # Some writers state a wrong size, and rows beyond it would be lost.
    sheet.reset_dimensions()
    rows = []
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if line > _LAST_ROW:
            raise InputError(f"{path} has more rows than Excel allows. Save it as CSV.")
        filled = {place: _as_shown(value) for place, value in enumerate(values) if value is not None}
        texts = (
            unescape(value).replace("\r\n", "\n") if isinstance(value, str) else value for value in filled.values()
        )
        rows.append({place: cell for place, cell in zip(filled, cells_of(texts, path, line), strict=True) if cell})
    return rows


def _as_shown(value: object) -> object:
    """Excel has one type for 1 and 1.0, and one for dates with and without a time."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.date() if isinstance(value, datetime) and value.time() == time() else value
