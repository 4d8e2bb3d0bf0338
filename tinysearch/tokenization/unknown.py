"""The characters of a job's rows that a tokenizer cannot read, such as emoji."""

import re
import unicodedata

import numpy as np
from tokenizers import Tokenizer

from tinysearch.tasks import Texts
from tinysearch.tokenization.frequency import FEWEST_ROWS, counted_texts

# The selectors of text and emoji style, the joiner, and the skin tones.
_EMOJI_MODIFIERS = "\ufe0e\ufe0f\u200d\U0001f3fb\U0001f3fc\U0001f3fd\U0001f3fe\U0001f3ff"
_WORD = re.compile(r"\w+|\S")


def frequent_unknowns(tokenizer: Tokenizer, texts: Texts) -> list[str]:
    """Find the unknown characters that keep to the rule of three rows. Their order says nothing of their counts.

    The texts of a pair are counted apart. ASCII is taken to be known, so most English rows are never looked into.
    """
    found: set[str] = set()
    for place in range(len(texts[0]) if texts else 0):
        column = counted_texts(row[place] for row in texts if not row[place].isascii())
        counts = np.bincount(np.frombuffer("".join(column).encode("utf-32-le"), np.uint32))
        common = (chr(code) for code in np.flatnonzero(counts >= FEWEST_ROWS) if code > 127)
        found |= _held_by_enough({each for each in common if _is_unknown(tokenizer, each)}, column)
    if any(unicodedata.category(each) == "So" for each in found):
        # An unknown modifier would take the next word with it. All are added whatever the rows hold, so none is a clue.
        found |= {each for each in _EMOJI_MODIFIERS if _is_unknown(tokenizer, each)}
    return sorted(found, key=lambda each: (each in _EMOJI_MODIFIERS, each))


def _is_unknown(tokenizer: Tokenizer, character: str) -> bool:
    model, step = tokenizer.model, tokenizer.normalizer
    # WordPiece may know a character at the start of a word and not within one, so it is tried in both places.
    read = tokenizer.encode(character * 2, add_special_tokens=False)
    # Unigram does not name its unknown token, but spells it as the text that it stands for.
    is_misspelt = any(
        model.id_to_token(at) not in (token, None) for at, token in zip(read.ids, read.tokens, strict=True)
    )
    if not (is_misspelt or getattr(model, "unk_token", None) in read.tokens):
        return False
    # A letter that is known in either place gets no token of its own, which would split the words that hold it.
    places = "", getattr(model, "continuing_subword_prefix", None) or ""
    return unicodedata.category(character)[0] not in "LMN" or any(
        all(model.token_to_id(place + part) is None for place in places)
        for part in (step.normalize_str(character) if step else character).strip()
    )


def _held_by_enough(characters: set[str], texts: list[str]) -> set[str]:
    """Texts with the same words are one row, whatever their case, order and spacing."""
    holders: dict[str, set[frozenset[str]]] = {each: set() for each in characters}
    lacking = set(characters)
    for text in texts if lacking else ():
        if held := lacking.intersection(text):
            words = frozenset(_WORD.findall(text.casefold()))
            for each in held:
                holders[each].add(words)
            lacking -= {each for each in held if len(holders[each]) >= FEWEST_ROWS}
    return characters - lacking
