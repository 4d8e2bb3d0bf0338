"""CSV, TSV and their kin: find the header among the records, and check every row against it."""

from collections import Counter
from collections.abc import Set
from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.readers.dialects import HEADER_WITHIN, Record, split_records, usual_width
from tinysearch.readers.examples import is_number
from tinysearch.readers.tables import Table, name_key, sample_of
from tinysearch.readers.wording import counted, first_few, on_lines

_MOST_WORDS_IN_A_NAME = 4


def read_delimited(text: str, path: Path, *, header_names: Set[str]) -> Table:
    everything, separator = split_records(text, path, header_names=header_names)
    width, _ = usual_width(everything)
    # In a file of one column, "" is how an empty text is written.
    records = [r for r in everything if "".join(r.cells).strip() or (width == 1 and r.cells == [""])]
    if not records:
        return Table((), [], [])

    notes = []
    header_index = _find_header(records, width, header_names)
    if header_index is None:
        header = [str(position + 1) for position in range(width)]
        body = records
        notes.append(f"{path} seems to have no header, so its first line is data and columns go by position.")
    else:
        header = _stripped(records[header_index].cells)
        if header_names.isdisjoint(map(name_key, header)) and any(" " in cell for cell in header):
            notes.append(f"{path}: took {first_few(header)} as the header. If that is data, add a header.")
        # Files that were joined end to end repeat their header.
        body = [r for r in records[header_index + 1 :] if width == 1 or _stripped(r.cells) != header]
    kept = {line for line, _ in body} | {records[header_index or 0].line}
    if skipped := [line for line, _ in everything if line not in kept and line < records[-1].line]:
        rows_skipped = counted(len(skipped), "empty, title or repeated header row")
        notes.append(f"{path}: skipped {rows_skipped} ({on_lines(skipped)}).")

    named = _without_spill_columns(header, body)
    _require_even_rows(body, path, fewest=len(named), most=len(header), separator=separator)
    spilled = tuple(line for line, cells in body if "".join(cells[len(named) :]).strip())
    rows = [_rejoined(cells, len(named), separator) for _, cells in body]
    lines = [line for line, _ in body]
    return Table(_distinct(named), rows, lines, header_index is not None, spilled, tuple(notes))


def _find_header(records: list[Record], width: int, header_names: Set[str]) -> int | None:
    """The record with the most known names, else the first below any titles if it is unlike its columns."""
    top = [_stripped(cells) for _, cells in records[: HEADER_WITHIN if width > 1 else 1]]
    sample = [cells for _, cells in records[:HEADER_WITHIN] + sample_of(records[HEADER_WITHIN:])]
    is_title = [len(cells) < width or (width > 1 and not any(cells[1:])) for cells in top]
    first = is_title.index(False) if False in is_title else 0

    def column_below(index: int, position: int) -> Counter[str]:
        rows = (_stripped(cells) for cells in sample[index + 1 :] if position < len(cells))
        return Counter(row[position] for row in rows if row != top[index] and row[position])

    def known_names(index: int) -> int:
        # "question" may be a label as well as a name, but then it recurs.
        return sum(
            name_key(cell) in header_names and (width == 1 or cell not in column_below(index, position))
            for position, cell in enumerate(top[index])
        )

    known = [known_names(index) for index in range(len(top))]
    best = max(range(len(top)), key=lambda index: (known[index], index == first))
    if known[best] >= 2 or (known[best] and best == first and not any(map(is_number, top[best]))):
        return best
    numbered = [str(position) for position in range(width)]
    if width > 1 and top[first] in (numbered, ["", *numbered[:-1]]):
        return first
    columns = [(cell, column_below(first, position)) for position, cell in enumerate(top[first]) if cell]
    if not all(_could_name(cell, values) for cell, values in columns):
        return None
    return first if width > 1 and any(_is_closed_set(values) for _, values in columns) else None


def _could_name(cell: str, values: Counter[str]) -> bool:
    is_short = len(cell.split()) <= _MOST_WORDS_IN_A_NAME and not cell.endswith((".", "!"))
    return is_short and not is_number(cell) and cell not in values


def _is_closed_set(values: Counter[str]) -> bool:
    """Whether a word that is not among these values would be out of place."""
    return bool(values) and (all(map(is_number, values)) or 2 * len(values) <= values.total())


def _without_spill_columns(header: list[str], body: list[Record]) -> list[str]:
    """Drop the unnamed, mostly empty last columns that a spreadsheet adds when a cell breaks apart."""
    width = len(header)
    while width > 1 and (not header[width - 1] or header[width - 1].startswith("Unnamed: ")):
        if 2 * sum(bool("".join(cells[width - 1 : width]).strip()) for _, cells in body) > len(body):
            break
        width -= 1
    return header[:width]


def _require_even_rows(body: list[Record], path: Path, *, fewest: int, most: int, separator: str) -> None:
    ragged = [r for r in body if len(r.cells) < fewest or "".join(r.cells[most:]).strip()]
    if ragged:
        line, cells = ragged[0]
        others = f" (so too {on_lines([r.line for r in ragged[1:]])})" if ragged[1:] else ""
        raise InputError(
            f"{path}, line {line} has {counted(len(cells), 'cell')} where {fewest} are expected{others}. "
            f"Give each row every column, and put double quotes around text that holds {separator!r} "
            "or a line break."
        )


def _rejoined(cells: list[str], width: int, separator: str) -> list[str]:
    while len(cells) > width and not cells[-1].strip():
        cells = cells[:-1]
    return _stripped([*cells[: width - 1], separator.join(cells[width - 1 :])])


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip().removeprefix("\ufeff") for cell in cells]


def _distinct(header: list[str]) -> tuple[str, ...]:
    names: list[str] = []
    for position, cell in enumerate(header, start=1):
        name = cell or str(position)
        while name in names:
            name = f"{name} (column {position})"
        names.append(name)
    return tuple(names)
