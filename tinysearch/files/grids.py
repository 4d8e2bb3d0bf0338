"""Rows of cells, from delimited text or a sheet: find the header, and check every row against it."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from pathlib import Path
from random import Random

from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.files.limits import require_few_columns
from tinysearch.files.records import Reading, Record, distinct_names, skipped_note
from tinysearch.table import SAMPLE_ROWS, TypedCell, is_number, name_key, trimmed

HEADER_WITHIN = 10
_MOST_WORDS_IN_A_NAME = 4


class Grid:
    """Records that can be read again, and what one pass over them showed. Cells keep their outer spaces."""

    def __init__(self, records: Callable[[], Iterable[Record]], separator: str = ",") -> None:
        self.records, self.separator = records, separator
        self.top: list[Record] = []
        self.last_line = 0
        self.has_row_like_cell = False
        """Whether some cell holds both a line break and the separator."""
        # Random, since files are often sorted or take the classes in turn.
        self._others: list[list[str]] = []
        widths: Counter[int] = Counter()
        random, chance = Random(0).random, 1.0
        for line, cells in records():
            if not (joined := "".join(cells)).strip():
                continue
            self.last_line = line
            if "\n" in joined and any("\n" in cell and separator in cell for cell in cells):
                self.has_row_like_cell = True
            if len(self.top) < HEADER_WITHIN:
                self.top.append((line, cells))
                continue
            widths[len(cells)] += 1
            if random() < chance:
                self._others.append(cells)
                if len(self._others) > SAMPLE_ROWS:
                    self._others, chance = [each for each in self._others if random() < 0.5], chance / 2

        top = [len(cells) for _, cells in self.top]
        every = widths + Counter(top)
        self.width = max(every, key=lambda each: (every[each], each), default=0)
        """The commonest number of cells in a record that is not empty."""
        self.share = every[self.width] / max(every.total(), 1)
        below_titles = top[top.index(self.width) :] if self.width in top else []
        self.is_regular = self.width > 1 and {*below_titles, *widths} == {self.width}

    @property
    def sample(self) -> list[list[str]]:
        return [cells for _, cells in self.top] + self._others


def read_grid(grid: Grid, path: Path, *, header_names: Set[str]) -> Reading:
    if not grid.top:
        return Reading((), [])
    require_few_columns(grid.width, path)
    notes = []
    if (index := _find_header(grid, header_names)) is None:
        header_line, header = 0, [str(position + 1) for position in range(grid.width)]
        notes.append(f"{path} seems to have no header, so its first line is data and columns go by position.")
    else:
        header_line, header = grid.top[index][0], _stripped(grid.top[index][1])
        if header_names.isdisjoint(map(name_key, header)) and any(" " in cell for cell in header):
            notes.append(f"{path}: took {first_few(header)} as the header. If that is data, add a header.")

    def body(skipped: list[int]) -> Iterator[tuple[int, list[str], list[str]]]:
        # Files that were joined end to end repeat their header.
        repeated = header if header_line and grid.width > 1 else None
        for line, cells in grid.records():
            row = _stripped(cells)
            # In a file of one column, "" is how an empty text is written.
            if line > header_line and row != repeated and (any(row) or (grid.width == 1 and cells == [""])):
                yield line, cells, row
            elif line != header_line and line <= grid.last_line:
                skipped.append(line)

    def records() -> Iterator[Record]:
        skipped, ragged, aside, ragged_width = list[int](), list[int](), list[int](), 0
        for line, cells, row in body(skipped):
            # A text that broke at two commas goes on with a space, as no note begins.
            is_note = len(row) > beside and next((cell for cell in cells[beside:] if cell.strip()), " ")[0] != " "
            if is_note and not any(row[len(header) :]):
                aside.append(line)
                del row[beside:]
            if len(row) != width:
                if len(row) < width or any(row[len(header) :]):
                    ragged_width = ragged_width or len(row)
                    ragged.append(line)
                elif any(row[width:]):
                    reading.spilled_lines.append(line)
                    end = max(place for place, cell in enumerate(row, start=1) if cell)
                    row[width - 1] = grid.separator.join(cells[width - 1 : end]).strip()
                del row[width:]
            if not ragged_width:
                yield line, row
        if ragged_width:
            raise InputError(
                f"{path}, line {ragged[0]} has {counted(ragged_width, 'cell')} where {width} are expected"
                f"{f' (uneven are {on_lines(ragged)})' if ragged[1:] else ''}. Give each row every column, "
                f"and put double quotes around text that holds {grid.separator!r} or a line break."
            )
        notes.extend(skipped_note(skipped, path, "empty, title or repeated header row"))
        notes.extend(skipped_note(aside, path, "note", " beside the table"))

    width, beside = _width_without_spill(header, (row for _, _, row in body([])))
    reading = Reading(distinct_names(header[:width]), records(), notes, has_header=index is not None)
    return reading


def _find_header(grid: Grid, header_names: Set[str]) -> int | None:
    """The record with the most known names, else the first below any titles if it is unlike its columns."""
    width, sample = grid.width, [_stripped(cells) for cells in grid.sample]
    top = sample[: HEADER_WITHIN if width > 1 else 1]
    is_title = [len(cells) < width or (width > 1 and not any(cells[1:])) for cells in top]
    first = is_title.index(False) if False in is_title else 0

    def column_below(index: int, position: int) -> Counter[str]:
        rows = (row for row in sample[index + 1 :] if position < len(row))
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
    if width > 1 and any(_is_question_above(cell, values) for cell, values in columns):
        return first
    if not all(_could_name(cell, values) for cell, values in columns):
        return None
    return first if width > 1 and any(_is_closed_set(values) for _, values in columns) else None


def _is_question_above(cell: str, values: Counter[str]) -> bool:
    """As a form heads its answers: far longer than any of them, or with a question mark that none has."""
    if values.total() < HEADER_WITHIN // 2 or cell in values or not _is_closed_set(values):
        return False
    is_asking = (
        (" " in cell or not cell.isascii())
        and cell.endswith(("?", ":", "\uff1f"))
        and not any(each.endswith(cell[-1]) for each in values)
    )
    return is_asking or len(cell.split()) > _MOST_WORDS_IN_A_NAME + max(len(each.split()) for each in values)


def _could_name(cell: str, values: Counter[str]) -> bool:
    is_short = len(cell.split()) <= _MOST_WORDS_IN_A_NAME and not cell.endswith((".", "!"))
    return is_short and not is_number(cell) and cell not in values


def _is_closed_set(values: Counter[str]) -> bool:
    """Whether a word that is not among these values would be out of place."""
    return bool(values) and (all(map(is_number, values)) or 2 * len(values) <= values.total())


def _width_without_spill(header: list[str], rows: Iterable[list[str]]) -> tuple[int, int]:
    """Leave out the unnamed, mostly empty last columns that a spreadsheet adds when a cell breaks apart.

    If the first of those is wholly empty, what lies beyond it is a note. The second number is where notes begin.
    """
    named = len(header)
    while named > 1 and (not header[named - 1] or header[named - 1].startswith("Unnamed: ")):
        named -= 1
    if named == len(header):
        return named, sys.maxsize
    filled: Counter[int] = Counter()
    total = 0
    for row in rows:
        total += 1
        filled.update(place + 1 for place in range(named, min(len(row), len(header))) if row[place])
    width = max((width for width, count in filled.items() if 2 * count > total), default=named)
    return width, width if width < len(header) and not filled[width + 1] else sys.maxsize


def _stripped(cells: list[str]) -> list[str]:
    return [each if type(each) is TypedCell else each.strip() if each > "!" else trimmed(each) for each in cells]
