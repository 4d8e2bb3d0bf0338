"""Where a line may break inside a name, such as `card_not_working` or `cardNotWorking`."""

from itertools import pairwise

from markupsafe import Markup

_JOINERS = "_/\\.:|,;+=>"


def with_seams(name: object) -> Markup:
    """Escaped. A <wbr> adds no character, so the name is copied and searched for as it is."""
    text = str(name)
    cuts = [0, *(at for at in range(1, len(text)) if _is_seam(text, at)), len(text)]
    return Markup("<wbr>").join(text[start:end] for start, end in pairwise(cuts))


def _is_seam(text: str, at: int) -> bool:
    before, after = text[at - 1], text[at]
    if before in _JOINERS:
        # A number such as 1,000.5 is one word.
        return after.isalpha() or (after.isdigit() and before not in ".,:")
    # The last capital of a run begins the next word, as in ATMSupport, unless that is the plural in URLs.
    rest = text[at + 1 : at + 3]
    ends_capitals = before.isupper() and len(rest) == 2 and rest.isalpha() and rest.islower()
    return after.isupper() and (before.islower() or ends_capitals)
