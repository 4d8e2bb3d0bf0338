"""The language of some rows."""

from collections import Counter

from tinysearch.table import sample_of
from tinysearch.tasks import Texts

ENGLISH = "en"
_ROWS, _CHARACTERS = 300, 300
# Short English texts are often taken for another language, and a mix needs a multilingual model.
_LEAST_ENGLISH = 0.7


def language_of(texts: Texts) -> str:
    """As an ISO 639 code."""
    import py3langid

    characters: Counter[str] = Counter()
    for row in sample_of(list(texts))[:_ROWS]:
        text = " ".join(row)[:_CHARACTERS]
        characters[py3langid.classify(text)[0]] += len(text)
    if characters[ENGLISH] >= _LEAST_ENGLISH * characters.total():
        return ENGLISH
    return max(characters.keys() - {ENGLISH}, key=lambda code: (characters[code], code))
