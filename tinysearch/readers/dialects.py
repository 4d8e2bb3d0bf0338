"""Splitting delimited text into records, with the separator and the quoting that its content shows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Set
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tinysearch.errors import InputError
from tinysearch.readers.tables import name_key

# The comma is last because prose is full of them: any other separator that fits as well is the real one.
_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\0"
_SAMPLE_RECORDS = 500
HEADER_WITHIN = 10
_LINE = re.compile(r".*\n|.+")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')

_STANDARD: dict[str, Any] = {"strict": True, "skipinitialspace": True}
_BARE: dict[str, Any] = {"quoting": csv.QUOTE_NONE}
_BACKSLASHED = {**_STANDARD, "escapechar": "\\"}
_SINGLE_QUOTED = {**_STANDARD, "quotechar": "'"}

# The default refuses a cell of over 128 kB, which is only a long document.
csv.field_size_limit(2**31 - 1)


class Record(NamedTuple):
    line: int
    cells: list[str]


class _QuoteError(Exception):
    """The record that starts on the given line breaks the rules of quoting."""


def split_records(text: str, path: Path, *, header_names: Set[str]) -> tuple[list[Record], str]:
    """The records, empty ones included, and the separator. Cells keep their outer spaces."""
    is_table = path.suffix.lower() in (".csv", ".tsv")
    if hint := _EXCEL_HINT.match(text):
        text, separator = text[hint.end() - 1 :], hint[1]
    else:
        separator = _find_separator(text, header_names, is_table=is_table)
    if separator == _NO_SEPARATOR:
        quoted = _try_records(text, separator, _STANDARD) if is_table else []
        return quoted or _try_records(text, separator, _BARE), separator

    try:
        standard = list(_records(text, separator, _STANDARD))
    except _QuoteError as error:
        # Spaces after a closing quote are a common slip that the csv module refuses.
        trimmed = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', text, flags=re.MULTILINE)
        for source, quoting in ((trimmed, _STANDARD), (text, _BACKSLASHED), (text, _BARE)):
            if _is_regular(records := _try_records(source, separator, quoting)):
                return _unless_rows_were_swallowed(records, text, separator), separator
        if separator == "\t":
            return _try_records(text, separator, _BARE), separator
        raise InputError(
            f"{path}, line {error}: a quoted cell is not closed, or text follows its closing quote. "
            'Close the quote, and double any quotes inside the cell ("").'
        ) from None
    if not _is_regular(standard):
        for quoting in (_BARE, _SINGLE_QUOTED):
            if _is_regular(records := _try_records(text, separator, quoting)):
                return records, separator
    return _unless_rows_were_swallowed(standard, text, separator), separator


def usual_width(records: list[Record]) -> tuple[int, float]:
    """The commonest number of cells in a record that is not empty, and the share of them that have it."""
    widths = Counter(len(cells) for _, cells in records if "".join(cells).strip())
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    return width, widths[width] / max(widths.total(), 1)


def _find_separator(text: str, header_names: Set[str], *, is_table: bool) -> str:
    fits = {separator: _fit(text, separator, header_names) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    reveals_header, share = fits[best]
    if reveals_header:
        return best
    first_line = text.lstrip().partition("\n")[0]
    has_one_name = best not in first_line and name_key(first_line) in header_names
    is_punctuation = not is_table and best in ",;" and 2 * text.count(f"{best} ") > text.count(best)
    return _NO_SEPARATOR if has_one_name or is_punctuation or share <= 0.5 else best


def _fit(text: str, separator: str, header_names: Set[str]) -> tuple[bool, float]:
    """Whether this separator reveals a header, and the share of records that it cuts alike."""
    fits = []
    for quoting in ({"skipinitialspace": True}, _BARE):
        sample = list(islice(_records(text, separator, quoting), _SAMPLE_RECORDS))
        width, share = usual_width(sample)
        reveals_header = any(
            len(cells) > 1 and sum(name_key(cell) in header_names for cell in cells) >= (2 if index else 1)
            for index, (_, cells) in enumerate(sample[:HEADER_WITHIN])
        )
        fits.append((reveals_header, share if width > 1 else 0.0))
    return max(fits)


def _unless_rows_were_swallowed(quoted: list[Record], text: str, separator: str) -> list[Record]:
    """Two stray quotes can pass for one cell of many lines. Then every line alone is a whole row."""
    if not any("\n" in cell and separator in cell for _, cells in quoted for cell in cells):
        return quoted
    bare = _try_records(text, separator, _BARE)
    if not _is_regular(bare):
        return quoted
    # A real cell of several lines may hold just as many commas by chance, but not the column's own values.
    starts = {line for line, _ in quoted}
    values = {(place, cell) for _, cells in quoted for place, cell in enumerate(cells)}
    spanning = [(a, b) for a, b in pairwise(bare) if b.line not in starts and a.cells and b.cells]
    looks_like_rows = all(values & set(enumerate(row.cells)) for pair in spanning for row in pair)
    return bare if separator == "\t" or looks_like_rows else quoted


def _is_regular(records: list[Record]) -> bool:
    """Whether all records have the same width, apart from empty ones and titles at the top."""
    width, _ = usual_width(records)
    widths = [len(cells) for _, cells in records if "".join(cells).strip()]
    return width > 1 and all(each == width for each in widths[min(widths.index(width), HEADER_WITHIN) :])


def _try_records(text: str, separator: str, quoting: dict[str, Any]) -> list[Record]:
    try:
        return list(_records(text, separator, quoting))
    except _QuoteError:
        return []


def _records(text: str, separator: str, quoting: dict[str, Any]) -> Iterator[Record]:
    reader = csv.reader((line[0] for line in _LINE.finditer(text)), delimiter=separator, **quoting)
    line = 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise _QuoteError(line) from None
