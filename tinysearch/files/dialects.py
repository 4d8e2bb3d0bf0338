"""Splitting delimited text into records, with the separator and the quoting that its content shows."""

import csv
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any

from tinysearch.errors import InputError
from tinysearch.files.grids import Grid
from tinysearch.files.limits import MAX_CELL_CHARACTERS, cell_too_long
from tinysearch.files.records import Record
from tinysearch.files.text_files import TextFile
from tinysearch.table import name_key

# The comma is last because prose is full of them: any other separator that fits as well is the real one.
_SEPARATORS = "\t;|,"
_SAMPLE_RECORDS = 500
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')

_STANDARD: dict[str, Any] = {"strict": True, "skipinitialspace": True}
_BARE: dict[str, Any] = {"quoting": csv.QUOTE_NONE}
_BACKSLASHED = {**_STANDARD, "escapechar": "\\"}
_OTHER_QUOTINGS = [{**each, "quotechar": quote} for quote in "'`" for each in (_BACKSLASHED, _STANDARD)]

# The default refuses a cell of over 128 kB, which is only a long document.
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CELL_CHARACTERS))


class _SplitError(InputError):
    """The file cannot be split in this way, though it may be in another."""


def find_separator(file: TextFile, header_names: Set[str], *, is_table: bool) -> str | None:
    text = file.head
    if hint := _EXCEL_HINT.match(text):
        return hint[1]
    fits = {separator: _fit(file, separator, header_names) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    reveals_header, share = fits[best]
    first_line = text.lstrip().partition("\n")[0]
    is_punctuation = not is_table and best in ",;" and 2 * len(re.findall(f'{best}["”]? ', text)) > text.count(best)
    # Prose may open with "Question, ...", but then goes on for longer than a header does.
    if reveals_header and not (is_punctuation and any(len(cell.split()) > 2 for cell in first_line.split(best))):
        return best
    has_one_name = best not in first_line and name_key(first_line) in header_names
    is_indent = not is_table and not any(best in line.strip() for line in file.head_lines())
    return None if has_one_name or is_punctuation or is_indent or share <= 0.5 else best


def split_records(file: TextFile, separator: str | None) -> Grid:
    """The records, empty ones included, under the quoting that suits the whole file."""
    separator = separator or "\0"

    def split(quoting: dict[str, Any], *, trim: bool = False) -> Grid:
        return Grid(partial(_records, file, separator, quoting, trim=trim), separator)

    def regular(quoting: dict[str, Any], *, trim: bool = False) -> Grid | None:
        with suppress(_SplitError):
            return grid if (grid := split(quoting, trim=trim)).is_regular else None
        return None

    others = (regular(each) for each in _OTHER_QUOTINGS if _wraps_cells(file, separator, each))
    if other := next(filter(None, others), None):
        return other
    try:
        quoted = split(_STANDARD)
    except _SplitError:
        if separator == "\0":
            return split(_BARE)
        mended = regular(_STANDARD, trim=True) or regular(_BACKSLASHED)
        if mended is None:
            if bare := split(_BARE) if separator == "\t" else regular(_BARE):
                return bare
            raise
        quoted = mended
    if quoted.is_regular or separator == "\0":
        bare = regular(_BARE) if quoted.has_row_like_cell else None
        return bare if bare and (separator == "\t" or _swallowed_rows(quoted, bare)) else quoted
    return regular(_BARE) or regular(_OTHER_QUOTINGS[1]) or quoted


def _wraps_cells(file: TextFile, separator: str, quoting: dict[str, Any]) -> bool:
    """Whether this character quotes cells. Prose may begin and end with one too, so it has to be seen at work."""
    quote, cut = quoting["quotechar"], re.escape(separator)
    escape = "\\\\" + quote if "escapechar" in quoting else quote * 2
    cell = re.compile(
        rf'(?:^|(?<={cut}))(?:"(?:[^"]|"")*"|{quote}((?:[^{quote}]|{escape})*){quote})(?={cut}|$)', re.MULTILINE
    )
    if not re.search(rf"(?:^|{cut}){quote}", text := "\n".join(file.head_lines()[:_SAMPLE_RECORDS]), re.MULTILINE):
        return False
    if "escapechar" in quoting and not re.search(escape, text):
        return False
    wrapped = [each for each in cell.findall(text) if each]
    is_needed = any(re.search(rf"{cut}|\w{escape}\w", each) and "\n" not in each for each in wrapped)
    return is_needed or len(wrapped) >= max(len(text.strip().splitlines()) - 1, 2)


def _fit(file: TextFile, separator: str, header_names: Set[str]) -> tuple[bool, float]:
    """Whether this separator reveals a header, and the share of records that it cuts alike."""
    fits = []
    for quoting in (
        {"skipinitialspace": True},
        _BARE,
        *(each for each in _OTHER_QUOTINGS if _wraps_cells(file, separator, each)),
    ):
        sample: list[Record] = []
        with suppress(_SplitError):
            sample.extend(islice(_records(file, separator, quoting), _SAMPLE_RECORDS))
        grid = Grid(sample.copy)
        reveals_header = any(
            len(cells) > 1 and sum(name_key(cell[:100]) in header_names for cell in cells) >= (2 if line > 1 else 1)
            for line, cells in grid.top
        )
        fits.append((reveals_header, grid.share if grid.width > 1 else 0.0))
    return max(fits)


def _swallowed_rows(quoted: Grid, bare: Grid) -> bool:
    """Two stray quotes can pass for one cell of many lines. Then every line alone is a whole row."""
    # A real cell of several lines may hold just as many commas by chance, but not the column's own values.
    values = {pair for cells in quoted.sample for pair in enumerate(cells)}
    lines = iter(bare.records())
    for (start, cells), (end, _) in pairwise(chain(quoted.records(), [(bare.last_line + 1, list[str]())])):
        spanned = [row for _, row in islice(lines, max(end - start, 0)) if row]
        if len(spanned) > 1:
            own = set(enumerate(cells))
            if any(values.isdisjoint(enumerate(row)) and own.isdisjoint(enumerate(row)) for row in spanned):
                return False
    return True


def _records(file: TextFile, separator: str, quoting: dict[str, Any], *, trim: bool = False) -> Iterator[Record]:
    lines = file.lines()
    if _EXCEL_HINT.match(file.head):
        lines = chain(["\n"], islice(lines, 1, None))
    if trim:
        # Spaces after a closing quote are a common slip that the csv module refuses.
        lines = map(partial(re.compile(rf'" +(?={re.escape(separator)}|$)').sub, '"'), lines)
    reader = csv.reader(lines, delimiter=separator, **quoting)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise _SplitError(str(cell_too_long(f"{file.path}, line {line}"))) from None
        raise _SplitError(
            f"{file.path}, line {line}: a quoted cell is not closed, or text follows its closing quote. "
            'Close the quote, and double any quotes inside the cell ("").'
        ) from None
