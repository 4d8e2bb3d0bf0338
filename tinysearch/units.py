"""Quantities as people write them. A bare number is refused: 20 could be seconds or milliseconds."""

import re
from collections.abc import Mapping

from tinysearch.errors import InputError

_QUANTITY = re.compile(r"\s*([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)\s*([^\s0-9.]*)\s*")
_SECONDS = {"s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}


def parse_latency(text: object) -> float:
    """Milliseconds."""
    return _parse(text, "latency", {"ms": 1.0, "us": 1e-3, "s": 1e3}, "20ms")


def parse_duration(text: object) -> float:
    """Seconds, from one quantity or several, as in 1h30m."""
    parts = re.split(r"(?<=[a-zA-Z])\s*(?=[0-9])", text) if isinstance(text, str) else [text]
    return sum(_parse(part, "duration", _SECONDS, "10m") for part in parts)


def parse_size(text: object) -> int:
    """Bytes. A megabyte is 10^6 of them."""
    return max(1, round(_parse(text, "size", {"MB": 1e6, "kB": 1e3, "GB": 1e9}, "20MB")))


def parse_speedup(text: object) -> float:
    return _parse(text, "speed-up", {"x": 1.0}, "10x")


def parse_percentage(text: object) -> float:
    """A fraction from 0 to 1."""
    fraction = _parse(text, "percentage", {"%": 0.01}, "2%", allow_zero=True)
    if fraction > 1:
        raise InputError(f"{text!r} is more than 100%. Write a percentage such as 2%.")
    return fraction


def format_ms(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def format_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


def format_bytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e6:.2g} MB"


def _parse(text: object, noun: str, units: Mapping[str, float], example: str, *, allow_zero: bool = False) -> float:
    match = _QUANTITY.fullmatch(str(text))
    factors = {unit.lower(): factor for unit, factor in units.items()}
    if match is None or match[2].lower() not in factors:
        fault = "has no unit" if match and not match[2] else f"is not a {noun}"
        raise InputError(f"{str(text)!r} {fault}. Write a number and a unit ({', '.join(units)}), such as {example}.")
    value = float(match[1]) * factors[match[2].lower()]
    if value == 0 and not allow_zero:
        raise InputError(f"{str(text)!r} is zero. Write a {noun} above that, such as {example}.")
    return value


def in_brackets(interval: tuple[float, float] | None) -> str:
    """With a leading space, or nothing."""
    return f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
