"""Where the words of a text begin and end."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache

import numpy as np

from .arrays import Floats, Indices

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
UNSPACED = re.compile(f"[{_UNSPACED}]")
_ASCII_WORD = re.compile(r"\w+|\S")


def covering(spans: Floats | Indices, places: Floats | Indices) -> Indices:
    """For each place, the first span that ends after it, or else the last."""
    return spans[:-1, 1].searchsorted(places, side="right")


def given_words(text: str) -> Indices:
    """Labelled text is its words joined by spaces."""
    return np.array([each.span() for each in re.finditer(r"\S+", text)], np.int64).reshape(-1, 2)


def raw_words(text: str, tokens: Floats) -> Indices:
    """Split at punctuation too, and between the letters of scripts without spaces, but never within one token."""
    return np.array(words_and_tokens(text, tokens[:, :2].tolist())[0], np.int64).reshape(-1, 2)


def words_and_tokens(text: str, spans: Sequence[Sequence[float]]) -> tuple[list[tuple[int, int]], list[int]]:
    """Give the `raw_words`, and the token that covers the start of each. On a sentence, numpy would be slower."""
    words: list[tuple[int, int]] = []
    ends, firsts = [end for _, end in spans[:-1]], []
    for start, end in map(re.Match.span, (_ASCII_WORD if text.isascii() else _raw_word()).finditer(text)):
        first = bisect_right(ends, start)
        if spans and words and spans[first][0] < words[-1][1] and start < spans[first][1]:
            words[-1] = words[-1][0], end
        else:
            words.append((start, end))
            firsts.append(first)
    return words, firsts


@cache
def _raw_word() -> re.Pattern[str]:
    """A combining mark or a joiner belongs to the letter before it, and `re` has no class for those."""
    marks = "".join(each for each in map(chr, range(0x300, 0x1F000)) if unicodedata.category(each)[0] == "M")
    return re.compile(f"[^\\W{_UNSPACED}](?:[^\\W{_UNSPACED}]|[{marks}\u200c\u200d])*|\\S[{marks}]*")
