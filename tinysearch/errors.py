"""The errors that tinysearch raises on purpose, and the phrases that they share. Each gives cause and cure."""

import re
from collections.abc import Iterable, Sequence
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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """The first items of a list that may be long, each cut to fit in a message."""
    shown = [text if len(text) <= 40 else f"{text[:37]}..." for text in map(repr, items[:limit])]
    return ", ".join(shown) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def on_lines(lines: Sequence[int]) -> str:
    return f"line{'' if len(lines) == 1 else 's'} {first_few(lines)}"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
