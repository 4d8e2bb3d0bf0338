"""The rule of three rows: an export may single out a token only if at least three distinct rows hold it.

Whatever treats some tokens unlike others, such as a vocabulary or trained word vectors, can be read back from the
file. So it has to be made from these counts, in which a rare token is the same as one that never occurs.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tinysearch.runtime.batches import leading
from tinysearch.tasks import Indices, Texts
from tinysearch.tokenization.tokens import tokenize

FEWEST_ROWS = 3
# A token that is rare in this much text matters little, and counting more would take long.
_COUNTED_CHARACTERS, _MOST_CHARACTERS_IN_A_TOKEN = 8_000_000, 8


def rows_holding(rows: Iterable[NDArray[np.int32]], vocabulary: int) -> Indices:
    """Count the distinct rows that hold each token, giving 0 where they are too few."""
    distinct = {held.tobytes(): held for held in map(np.unique, rows)}
    counts = np.bincount(np.concatenate([np.zeros(0, np.int64), *distinct.values()]), minlength=vocabulary)
    return np.where(counts >= FEWEST_ROWS, counts, 0)


def counted_texts(column: Iterable[str], read: slice = slice(None)) -> list[str]:
    """Give the part that is `read` of as many of the leading distinct texts as are worth counting."""
    distinct = [text[read] for text in dict.fromkeys(column)]
    return distinct[: len(leading(np.array(list(map(len, distinct))), _COUNTED_CHARACTERS, FEWEST_ROWS))]


def texts_holding(tokenizer: Tokenizer, texts: Texts) -> Indices:
    """Count as `rows_holding` does, in the leading texts. They must be the user's own, not altered copies.

    The texts of a pair are counted apart, since one query or paragraph may stand in many pairs.
    """
    cut, vocabulary = tokenizer.truncation, max(tokenizer.get_vocab().values()) + 1
    most = _MOST_CHARACTERS_IN_A_TOKEN * cut["max_length"] if cut else _COUNTED_CHARACTERS
    read = slice(-most, None) if cut and cut["direction"] == "left" else slice(most)

    def counts(column: Iterable[str]) -> Indices:
        return rows_holding(tokenize(tokenizer, [(text,) for text in counted_texts(column, read)]).ids, vocabulary)

    return np.asarray(np.max([counts(column) for column in zip(*texts, strict=True)], axis=0))
