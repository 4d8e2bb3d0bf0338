"""The errors that tinysearch raises on purpose. Each message gives the cause and the cure."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class TinysearchError(Exception):
    """Something went wrong that is not a fault in the input."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class InputError(TinysearchError):
    """A file, model, flag or setting cannot be used as given."""

    exit_code = 2


class BudgetError(TinysearchError):
    """A limit on latency, size or lost accuracy is not met."""

    exit_code = 3


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest choice, with a leading space, or nothing if none is near."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def without_passwords(text: str) -> str:
    """With the password of any address masked."""
    return re.sub(r"([?&]\w*password=)[^&\s]*", r"\1***", re.sub(r"(://[^\s:/]*:)\S*@", r"\1***@", text))
