"""Altered copies of training rows, for the teacher to label.

The edits need not keep a row's meaning, since its label is discarded: they only show the
student how the teacher behaves near the data.
"""

import random
import sys
from collections.abc import Callable, Sequence
from functools import cache

_REPLACE_CHANCE = 0.12
_DROP_CHANCE = 0.08
_SPLICE_CHANCE = 0.3
_BARE_CHANCE, _MOST_BARE_WORDS = 0.4, 4
# A small teacher on a CPU takes about three minutes to read this much.
MOST_CHARACTERS = 15_000_000


def augment(
    texts: Sequence[tuple[str, ...]],
    count: int,
    seed: int,
    other_words: Sequence[str] = (),
    characters: int = MOST_CHARACTERS,
) -> list[tuple[str, ...]]:
    """Make up to `count` new, distinct rows, and stop early once they hold this many `characters`.

    `other_words` come into the rows too, and make up some by themselves.
    """
    # Each replaced word comes from another text, so splitting that text anew would take quadratic time.
    rng, known, split = random.Random(seed), set(texts), cache(_pieces)
    rows: list[tuple[str, ...]] = []
    while len(rows) < count and characters > 0:
        rows.append(_alter(rng.choice(texts), texts, other_words, split, rng))
        characters -= sum(map(len, rows[-1]))
    return [row for row in dict.fromkeys(rows) if row not in known]


def _pieces(text: str, by_character: bool) -> tuple[str, ...]:
    """Split a text into words or characters. Equal ones share their memory."""
    return tuple(map(sys.intern, text if by_character else text.split())) or (text,)


def _alter(
    row: tuple[str, ...],
    texts: Sequence[tuple[str, ...]],
    other_words: Sequence[str],
    split: Callable[[str, bool], tuple[str, ...]],
    rng: random.Random,
) -> tuple[str, ...]:
    """Edit one text of the row, so that a pair stays related."""
    side = rng.randrange(len(row))
    # Scripts without spaces are edited by character.
    by_character = " " not in row[side] and not row[side].isascii()

    def another() -> tuple[str, ...]:
        return split(rng.choice(texts)[side], by_character)

    def stand_in() -> str:
        return rng.choice(other_words if other_words and rng.random() < 0.5 else another())

    words: Sequence[str] = split(row[side], by_character)
    if other_words and rng.random() < _BARE_CHANCE:
        words = rng.choices(other_words, k=rng.randint(1, _MOST_BARE_WORDS))
    elif rng.random() < _SPLICE_CHANCE:
        ending = another()
        words = [*words[: rng.randint(1, len(words))], *ending[rng.randrange(len(ending)) :]]
    else:
        kept = [word for word in words if rng.random() >= _DROP_CHANCE] or words
        certain = rng.randrange(len(kept))
        words = [
            stand_in() if place == certain or rng.random() < _REPLACE_CHANCE else word
            for place, word in enumerate(kept)
        ]
    return (*row[:side], ("" if by_character else " ").join(words), *row[side + 1 :])
