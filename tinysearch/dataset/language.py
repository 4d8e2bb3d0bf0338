"""The language of some rows."""

from collections import Counter

from tinysearch.table import sample_of
from tinysearch.tasks import Texts

ENGLISH = "en"
_ROWS, _CHARACTERS = 300, 300
# A mix needs a multilingual model. Short English texts are often taken for other languages, but not all for one.
_LEAST_ENGLISH, _LEAST_OTHER = 0.7, 0.25


def language_of(texts: Texts) -> str:
    """As an ISO 639 code."""
    import py3langid

    sample, characters = [" ".join(row)[:_CHARACTERS] for row in sample_of(list(texts))[:_ROWS]], Counter[str]()
    for text in sample:
        characters[py3langid.classify(text)[0]] += len(text)
    if characters[ENGLISH] >= _LEAST_ENGLISH * characters.total():
        return ENGLISH
    other = max(characters.keys() - {ENGLISH}, key=lambda code: (characters[code], code))
    return other if characters[other] >= _LEAST_OTHER * characters.total() else py3langid.classify(" ".join(sample))[0]
