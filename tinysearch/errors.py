"""The errors that tinysearch raises on purpose, and the phrases that they share. Each gives cause and cure."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from tinysearch.runtime.errors import InputError as InputError
from tinysearch.runtime.errors import TinysearchError as TinysearchError
from tinysearch.runtime.errors import first_few as first_few
from tinysearch.runtime.errors import without_passwords as without_passwords


class BudgetError(TinysearchError):
    """A limit on latency, size or lost accuracy is not met."""

    exit_code = 3


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the nearest choice, with a leading space, or nothing if none is near."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def on_lines(lines: Sequence[int]) -> str:
    return f"line{'' if len(lines) == 1 else 's'} {first_few(lines)}"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
