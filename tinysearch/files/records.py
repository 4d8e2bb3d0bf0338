"""What the reader of every format gives: records, which become tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tinysearch.errors import InputError, counted
from tinysearch.files.limits import MAX_CELL_CHARACTERS, cell_too_long, require_few_columns
from tinysearch.table import Table

Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

_LINES_SHOWN = 5


@dataclass
class Reading:
    """What the reader of every format gives. `notes` and `spilled_lines` may grow as the records are taken."""

    names: tuple[str, ...]
    records: Iterable[Record]
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    spilled_lines: list[int] = field(default_factory=list)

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
                yield Table(self.names, rows, lines, self.has_header, spilled)
                rows, lines = [], []
            rows.append(cells)
            lines.append(line)
        if not rows:
            raise InputError(f"{path} has no rows of data. Add one example in each row, below any header.")
        yield Table(self.names, rows, lines, self.has_header, tuple(self.spilled_lines), tuple(self.notes))


@dataclass
class Tally:
    """A count of lines that remembers only the first few."""

    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        self.count += 1
        if self.count <= _LINES_SHOWN:
            self.first.append(line)

    def __str__(self) -> str:
        more = f" and {self.count - _LINES_SHOWN:,} more" if self.count > _LINES_SHOWN else ""
        return f"line{'' if self.count == 1 else 's'} {', '.join(map(str, self.first))}{more}"

    def skipped(self, path: Path, noun: str) -> list[str]:
        """The note that reports these lines, if there are any."""
        return [f"{path}: skipped {counted(self.count, noun)} ({self})."] if self.count else []


def distinct_names(header: Iterable[object]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for position, cell in enumerate(header, start=1):
        name = str(cell).strip() or str(position)
        while name in names:
            name = f"{name} (column {position})"
        names[name] = None
    return tuple(names)
