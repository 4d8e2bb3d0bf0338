"""A table as a task may rearrange it, and the column names that suggest a role."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from tinysearch.table import Table, name_key, sample_of

# A name in an earlier tier beats one in a later tier. Two in the same tier are ambiguous.
TEXT_NAMES = (
    "text sentence",
    "message review content body comment tweet utterance document query question input prompt description",
)
LABEL_NAMES = (
    "label labels goldlabel",
    "class target y category intent sentiment quality isduplicate",
    "score rating stars topic emotion polarity relevance tags",
)
_ID_NAME = re.compile(r"(?i:^(.*[\W_])?(id|idx|index|uuid|guid)$|^unnamed: )|[a-z](Id|ID)$")


@dataclass(frozen=True)
class Layout:
    """A table, perhaps rearranged, and whatever is now known of how to read it."""

    path: Path
    table: Table
    text: tuple[str, ...]
    label: str | None
    task: str | None
    group: str | None = None
    # The rows whose labels an annotator turned down or passed over.
    withheld: frozenset[int] = frozenset()

    def noting(self, fact: str) -> "Layout":
        return replace(self, table=replace(self.table, notes=(*self.table.notes, f"{self.path}: {fact}")))

    def find(self, *keys: str) -> str | None:
        """The column with the first of these name keys."""
        by_key = {name_key(name): name for name in self.table.names}
        return next((by_key[key] for key in keys if key in by_key), None)

    def sample(self, name: str) -> list[str]:
        return sample_of(self.table.column(name))

    def class_columns(self) -> list[str]:
        """Return the columns that could each stand for a class: those of `--label a,b`, or any if none is the label."""
        if self.label:
            found = [self.find(name_key(part)) for part in self.label.split(",")]
            return [name for name in found if name] if all(found) and not self.find(name_key(self.label)) else []
        if not self.table.has_header or any(map(names_a_label, self.table.names)):
            return []
        return [name for name in self.table.names if not names_an_id(name) and name != self.group]

    def with_column(self, name: str, cells: list[str]) -> Table:
        """The table with this column in place of the one of that name, or else first."""
        table = self.table
        at, is_new = (table.names.index(name), False) if name in table.names else (0, True)
        rows = [[*row[:at], cell, *row[at + (not is_new) :]] for row, cell in zip(table.rows, cells, strict=True)]
        return replace(table, names=(name, *table.names) if is_new else table.names, rows=rows)


def names_a_label(name: str) -> bool:
    return name_tier(name, LABEL_NAMES) > 0


def names_an_id(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def name_tier(name: str, tiers: tuple[str, ...]) -> int:
    """The name's tier from 1, or 0 if it is in none. A repeated name has the tier of the original."""
    key = name_key(name.partition(" (column ")[0])
    return next((tier for tier, names in enumerate(tiers, start=1) if key in names.split()), 0)
