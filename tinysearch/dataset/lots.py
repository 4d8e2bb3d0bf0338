"""The record of which rows were kept from a model. It names no row, so an export can hold it.

Serving reads this record, so the module imports nothing that only training needs.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tinysearch.tasks import Examples

# `content_of`, or a cache of it, where several steps read the same rows.
ContentOf: TypeAlias = Callable[[tuple[str, ...]], str]

_MARK = re.compile(r"([^\w\s])")


@dataclass(frozen=True)
class Draw:
    """How one generation drew its test rows from a file of this many `rows`, so that a later one can draw them again.

    It chose among the test rows of the draw before it, and the rows added since then with a lot `below` this.
    `digests` confirm the repeated draw: one covers the file with all its test rows, and the other the file with
    those that their lots alone chose, which a corrected label seldom changes.
    """

    rows: int
    below: float
    digests: tuple[str, ...]


@dataclass(frozen=True)
class KeptApart:
    """The rows that neither a model nor any export that it descends from has learnt. The default vouches for none.

    A row's lot is a number from 0 to 1, drawn from its text, or `by_group` from the name of its group.
    """

    seed: int = 0
    by_group: bool = False
    # The last draw's test rows were not learnt. Each draw's file starts with the file of the one before.
    draws: tuple[Draw, ...] = ()
    # Of the rows outside that file, none was learnt if `is_file_only`, and otherwise none with a lot `below` this.
    is_file_only: bool = False
    below: float = 0.0
    # No row at all with a lot below this was learnt, so it holds however the file has changed.
    always_below: float = 0.0

    @property
    def new_below(self) -> float:
        """Give the lot below which a row that is added to the file is known to be unseen."""
        return 1.0 if self.is_file_only else self.below

    def lot(self, content: str) -> float:
        """Draw the lot of the row that has this `content_of`."""
        seeded = f"{self.seed}\n{content}".encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(seeded).digest()[:6]) / 2**48

    def lots(self, examples: Examples, content: ContentOf) -> list[float]:
        names = examples.groups or [""] * len(examples)
        return [self.lot(content((name,) if name else row)) for row, name in zip(examples.texts, names, strict=True)]

    def with_unlabelled_rows(self) -> "KeptApart":
        """Allow for unlabelled rows, which may join the file later. They have no group to draw a lot for."""
        return replace(self, is_file_only=False, below=0.0 if self.by_group else self.below)


def digests_of(examples: Examples, choices: Iterable[set[int]]) -> tuple[str, ...]:
    """Hash all the texts and groups together with each choice of rows."""
    whole = ascii((examples.texts, examples.groups))
    return tuple(hashlib.sha256(f"{whole}{sorted(rows)}".encode()).hexdigest() for rows in choices)


def normalised(text: str) -> str:
    """The text without case or spacing. Spaces around every word make a substring a run of whole words."""
    words = " ".join(_MARK.split(text.casefold())).split()
    return f" {' '.join(words)} "


def content_of(row: Sequence[str]) -> str:
    """Write a row so that copies which differ only in case or spacing are equal."""
    return "\n".join(map(normalised, row))


def contents_of(rows: Iterable[Sequence[str]]) -> set[str]:
    return set(map(content_of, rows))
