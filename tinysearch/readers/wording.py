"""Small phrases shared by the readers' notes and errors."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[object], limit: int = 5) -> str:
    """The first items of a list that may be long, each cut to fit in a message."""
    shown = [text if len(text) <= 40 else f"{text[:37]}..." for text in map(repr, items[:limit])]
    return ", ".join(shown) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def on_lines(lines: Sequence[int]) -> str:
    return f"line{'' if len(lines) == 1 else 's'} {first_few(lines)}"
