"""What the reader of every format gives: records, which become tables."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from pathlib import Path

from tinysearch.errors import InputError, counted, on_lines
from tinysearch.files.cells import cells_of, typed_cells
from tinysearch.files.limits import MAX_CELL_CHARACTERS, cell_too_long, require_few_columns
from tinysearch.table import Table, name_key

Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


@dataclass(frozen=True)
class Request:
    """What a reader is told. `header_names` are the name keys that mark a row as a header.

    `split` chooses from a file of several. `by_class` says whether lists of texts are classes, if that is known.
    If `typed`, each cell also keeps the value that it was made from.
    """

    header_names: Set[str]
    encoding: str | None = None
    split: str = "train"
    by_class: bool | None = None
    typed: bool = False

    def cells(self, values: Iterable[object], source: object, line: int) -> list[str]:
        return (typed_cells if self.typed else cells_of)(values, source, line)

    def count_names(self, keys: Iterable[str]) -> int:
        return sum(name_key(key) in self.header_names for key in keys)


@dataclass
class Reading:
    """What the reader of every format gives. `notes` and `spilled_lines` may grow as the records are taken."""

    names: tuple[str, ...]
    records: Iterable[Record]
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    spilled_lines: list[int] = field(default_factory=list)
    is_plain: bool = False

    def tables(self, path: Path, size: int | None) -> Iterator[Table]:
        """Pieces of `size` rows, or one of all rows. The last has the notes, which only then are complete."""
        require_few_columns(len(self.names), path)
        rows: list[list[str]] = []
        lines: list[int] = []
        for line, cells in self.records if self.names else ():
            if len("".join(cells)) > MAX_CELL_CHARACTERS and max(map(len, cells)) > MAX_CELL_CHARACTERS:
                raise cell_too_long(f"{path}, line {line}")
            if len(rows) == size:
                spilled = tuple(each for each in self.spilled_lines if each < line)
                del self.spilled_lines[: len(spilled)]
                yield Table(self.names, rows, lines, self.has_header, spilled, is_plain=self.is_plain)
                rows, lines = [], []
            rows.append(cells)
            lines.append(line)
        if not rows:
            raise InputError(f"{path} has no rows of data. Add one example in each row, below any header.")
        yield Table(
            self.names, rows, lines, self.has_header, tuple(self.spilled_lines), tuple(self.notes), self.is_plain
        )


def skipped_note(lines: list[int], path: Path, noun: str, where: str = "") -> list[str]:
    """Give the note that reports these lines, if there are any."""
    return [f"{path}: skipped {counted(len(lines), noun)}{where} ({on_lines(lines)})."] if lines else []


def distinct_names(header: Iterable[object]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, start=1):
        name = str(cell).strip() or str(position)
        while name in names:
            name = f"{name} (column {position})"
        names[name] = None
    return tuple(names)
