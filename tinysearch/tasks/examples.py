"""Rows of text, with or without labels, whatever file they came from."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tinysearch.runtime.arrays import NO_TARGET, Indices
from tinysearch.runtime.arrays import Texts as Texts
from tinysearch.table import is_number

Chances: TypeAlias = dict[str, float]


@dataclass(frozen=True)
class Examples:
    """One text or a pair for each row, its label in its task's form, and any group that it must stay with.

    Where the file gave probabilities, `chances` has each class's, and the label is what they make likeliest.
    """

    texts: list[tuple[str, ...]]
    labels: list[str] | None
    groups: list[str] | None = None
    chances: list[Chances] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Iterable[int]) -> "Examples":
        """These rows, in this order."""
        rows = list(indices)
        labels, groups = (None if each is None else [each[row] for row in rows] for each in (self.labels, self.groups))
        chances = self.chances and [self.chances[row] for row in rows]
        return Examples([self.texts[row] for row in rows], labels, groups, chances)


def label_names(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct labels: in numerical order if all are numbers, else alphabetical."""
    names = sorted(set(labels), key=lambda name: (name.casefold(), name))
    return tuple(sorted(names, key=float) if all(map(is_number, names)) else names)


@lru_cache(maxsize=2**16)
def label_key(name: str) -> str:
    """The same for labels that look alike or differ only in spacing, letter case or a final full stop."""
    visible = (
        each
        for each in unicodedata.normalize("NFKC", name)
        if each.isspace() or unicodedata.category(each) not in ("Cf", "Cc")
    )
    key = " ".join("".join(visible).replace("\ufe0f", "").split()).removeprefix("__label__")
    # The case of a lone letter may be all that tells two classes apart.
    return key.casefold().removesuffix(".") if len(key) > 1 else key


def class_index(classes: Sequence[str], names: Iterable[str | None]) -> Indices:
    """Another file may spell the same label in another way."""
    exact, alike = ({spelt(name): place for place, name in enumerate(classes)} for spelt in (str, label_key))
    # A file that has too few codes to show that they are codes has 401.0 read as 401.
    alike = {name.removesuffix(".0"): place for name, place in alike.items()} | alike
    places = [exact.get(name, alike.get(label_key(name), NO_TARGET)) if name else NO_TARGET for name in names]
    return np.array(places, dtype=np.int64)


def unknown_names(classes: Sequence[str], names: Sequence[str]) -> list[str]:
    return [name for name, index in zip(names, class_index(classes, names), strict=True) if index == NO_TARGET]
