"""Altered copies of training rows, for the teacher to label.

The edits need not keep a row's meaning, since its label is discarded: they only show the
student how the teacher behaves near the data.
"""

import random
from collections.abc import Sequence

_REPLACE_CHANCE = 0.12
_DROP_CHANCE = 0.08
_SPLICE_CHANCE = 0.3
_BARE_CHANCE, _MOST_BARE_WORDS = 0.4, 4


def augment(
    texts: Sequence[tuple[str, ...]], count: int, seed: int, other_words: Sequence[str] = ()
) -> list[tuple[str, ...]]:
    """Up to `count` new, distinct rows. `other_words` come into them too, and make up some by themselves."""
    rng = random.Random(seed)
    known = set(texts)
    rows = (_alter(rng.choice(texts), texts, other_words, rng) for _ in range(count))
    return [row for row in dict.fromkeys(rows) if row not in known]


def _alter(
    row: tuple[str, ...], texts: Sequence[tuple[str, ...]], other_words: Sequence[str], rng: random.Random
) -> tuple[str, ...]:
    """Edit one text of the row, so that a pair stays related."""
    side = rng.randrange(len(row))
    # Scripts without spaces are edited by character.
    by_character = " " not in row[side] and not row[side].isascii()

    def pieces(text: str) -> list[str]:
        return (list(text) if by_character else text.split()) or [text]

    def another() -> list[str]:
        return pieces(rng.choice(texts)[side])

    def stand_in() -> str:
        return rng.choice(other_words if other_words and rng.random() < 0.5 else another())

    words = pieces(row[side])
    if other_words and rng.random() < _BARE_CHANCE:
        words = rng.choices(other_words, k=rng.randint(1, _MOST_BARE_WORDS))
    elif rng.random() < _SPLICE_CHANCE:
        ending = another()
        words = words[: rng.randint(1, len(words))] + ending[rng.randrange(len(ending)) :]
    else:
        kept = [word for word in words if rng.random() >= _DROP_CHANCE] or words
        certain = rng.randrange(len(kept))
        words = [
            stand_in() if place == certain or rng.random() < _REPLACE_CHANCE else word
            for place, word in enumerate(kept)
        ]
    return (*row[:side], ("" if by_character else " ").join(words), *row[side + 1 :])
