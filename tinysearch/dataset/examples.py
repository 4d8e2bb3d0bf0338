"""Rows of text, with or without labels, whatever file they came from."""

from collections.abc import Iterable
from dataclasses import dataclass

from tinysearch.table import is_number


@dataclass(frozen=True)
class Examples:
    """One text or a pair for each row, its label as `labels.py` writes it, and any group that it must stay with."""

    texts: list[tuple[str, ...]]
    labels: list[str] | None
    groups: list[str] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Iterable[int]) -> "Examples":
        """These rows, in this order."""
        rows = list(indices)
        labels, groups = (None if each is None else [each[row] for row in rows] for each in (self.labels, self.groups))
        return Examples([self.texts[row] for row in rows], labels, groups)


def label_names(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct labels: in numerical order if all are numbers, else alphabetical."""
    names = sorted(set(labels), key=lambda name: (name.casefold(), name))
    return tuple(sorted(names, key=float) if all(map(is_number, names)) else names)
