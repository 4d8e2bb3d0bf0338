"""The errors that serving raises on purpose. Each gives cause and cure."""

import re
from collections.abc import Sequence


class TinysearchError(Exception):
    """Something went wrong that is not a fault in the input."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class InputError(TinysearchError):
    """A file, model, flag or setting cannot be used as given."""

    exit_code = 2


def without_passwords(text: str) -> str:
    """With the password of any address masked."""
    return re.sub(r"([?&]\w*password=)[^&\s]*", r"\1***", re.sub(r"(://[^\s:/]*:)\S*@", r"\1***@", text))


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """The first items of a list that may be long, each cut to fit in a message."""
    shown = [text if len(text) <= 40 else f"{text[:37]}..." for text in map(repr, items[:limit])]
    return ", ".join(shown) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")
