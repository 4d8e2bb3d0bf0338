"""The language of some rows."""

from collections import Counter

from tinysearch.table import sample_of
from tinysearch.tasks import Texts

ENGLISH = "en"
_ROWS, _CHARACTERS = 300, 300
# A mix needs a multilingual model. Short English texts are often taken for other languages, but not all for one.
_LEAST_ENGLISH, _LEAST_OTHER = 0.7, 0.25


def language_of(texts: Texts) -> str:
    """Give the ISO 639 code of the rows' language. Each row counts once, since some scripts need far fewer letters."""
    import py3langid

    sample = [" ".join(row)[:_CHARACTERS] for row in sample_of(list(texts))[:_ROWS]]
    rows = Counter[str](codes := [py3langid.classify(text)[0] for text in sample])
    if rows[ENGLISH] >= _LEAST_ENGLISH * len(sample):
        return ENGLISH
    other = max(rows.keys() - {ENGLISH}, key=lambda code: (rows[code], code))
    # Letters that English lacks leave no doubt, so such rows count whichever language they are in.
    foreign = sum(
        code == other or (code != ENGLISH and any(each.isalpha() and not each.isascii() for each in text))
        for text, code in zip(sample, codes, strict=True)
    )
    return other if foreign >= _LEAST_OTHER * len(sample) else py3langid.classify(" ".join(sample))[0]
