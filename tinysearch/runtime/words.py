"""Where the words of a text begin and end."""

import re
import unicodedata
from functools import cache
from itertools import chain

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
    return _spans(re.compile(r"\S+"), text)


def raw_words(text: str, tokens: Floats) -> Indices:
    """Split at punctuation too, and between the letters of scripts without spaces, but never within one token."""
    words = _spans(_ASCII_WORD if text.isascii() else _raw_word(), text)
    if not (len(tokens) and len(words)):
        return words
    token = tokens.take(covering(tokens, words[1:, 0]), 0)
    goes_on = (token[:, 0] < words[:-1, 1]) & (words[1:, 0] < token[:, 1])
    if not goes_on.any():
        return words
    return np.column_stack([words[np.append(True, ~goes_on), 0], words[np.append(~goes_on, True), 1]])


@cache
def _raw_word() -> re.Pattern[str]:
    """A combining mark or a joiner belongs to the letter before it, and `re` has no class for those."""
    marks = "".join(each for each in map(chr, range(0x300, 0x1F000)) if unicodedata.category(each)[0] == "M")
    return re.compile(f"[^\\W{_UNSPACED}](?:[^\\W{_UNSPACED}]|[{marks}\u200c\u200d])*|\\S[{marks}]*")


def _spans(pattern: re.Pattern[str], text: str) -> Indices:
    return np.fromiter(chain.from_iterable(map(re.Match.span, pattern.finditer(text))), np.int64).reshape(-1, 2)
