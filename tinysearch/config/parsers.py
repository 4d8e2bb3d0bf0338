"""Options as people write them, turned into values."""

import io
import os
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from tinysearch import units
from tinysearch.errors import InputError
from tinysearch_latency import parse_device


def checked(parse: Callable[[Any], Any]) -> BeforeValidator:
    def validate(value: Any) -> Any:
        try:
            return parse(value)
        except InputError as error:
            raise ValueError(str(error)) from error

    return BeforeValidator(validate)


def listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else [value]


def each(parse: Callable[[Any], Any]) -> BeforeValidator:
    return checked(lambda value: tuple(dict.fromkeys(map(parse, listed(value)))))


def read_label_map(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(label): str(name) for label, name in value.items()}
    pairs = [str(part).partition("=") for part in listed(value)]
    mapping = {label.strip(): name.strip() for label, _, name in pairs if label.strip() and name.strip()}
    if len(mapping) < len(pairs):
        raise InputError(f"{value!r} is not a label map. Give each label once, as in 0=NEGATIVE,1=POSITIVE.")
    return mapping


def model_name(value: Any) -> Any:
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    is_folder = isinstance(name, str) and name and os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112
    return str(Path(name).expanduser().resolve()) if is_folder else name


def each_given(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def read_devices(value: Any) -> tuple[str, ...]:
    names = tuple(str(name) for given in each_given(value) for name in listed(given))
    for name in names:
        parse_device(name)
    return names


def read_commands(value: Any) -> tuple[tuple[str, ...], ...]:
    """Each is a line, split as a shell would split it, or else its words."""
    lines = each_given(value)
    return tuple(tuple(map(str, line) if isinstance(line, list | tuple) else shlex.split(str(line))) for line in lines)


def read_files(value: Any) -> list[Any]:
    """Commas separate names, unless a file has that very name."""
    given = each_given(value)
    return [name for each in given for name in ([each] if os.path.isfile(str(each)) else listed(each))]  # noqa: PTH113


def read_classes(value: Any) -> list[Any]:
    """Names, each with any description after a colon, or else one file."""
    if isinstance(value, Mapping):
        value = [f"{name}: {text or ''}" for name, text in value.items()]
    if isinstance(value, str | os.PathLike) and os.path.isfile(os.path.expanduser(value)):  # noqa: PTH111, PTH113
        return [str(Path(value).expanduser().absolute())]
    return [os.fspath(name) if isinstance(name, os.PathLike) else name for name in listed(value)]


def read_latency(value: Any) -> tuple[float, ...]:
    """One limit for every device, or one for each, as in 5ms+80ms."""
    return tuple(map(units.parse_latency, value.split("+") if isinstance(value, str) else [value]))


def read_seq_len(value: Any) -> Any:
    if value != "auto" and not (str(value).isdecimal() and len(str(value)) < 7 and int(value) > 0):
        raise InputError(f"Give a number of tokens under a million, or auto, not {value!r}.")
    return value


def read_percentile(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        if value == "mean" or (not isinstance(value, bool) and 0 < float(value) <= 100):
            return value
    raise InputError(f"Give a number above 0 and up to 100, or mean, not {value!r}.")


def read_word_bits(value: Any) -> int | None:
    if value is not None and str(value) not in ("auto", "1", "2", "3", "4", "8", "32"):
        raise InputError(f"Give 1, 2, 3, 4, 8, 32 or auto, not {value!r}.")
    return None if value in (None, "auto") else int(value)


def encoding_name(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is no text encoding. Give one such as utf-8, cp1252 or shift-jis.") from None
    return name


def metric_name(name: str) -> str:
    plain = re.sub(r"[-\s]+", "_", name.strip().lower())
    return {"mcc": "matthews", "f1_macro": "macro_f1", "f1_micro": "micro_f1", "em": "exact_match"}.get(plain, plain)


def read_rate(value: Any) -> Any:
    """A percentage, or a fraction."""
    return units.parse_percentage(value) if isinstance(value, str) and "%" in value else not_boolean(value)


def read_address(value: Any) -> Any:
    if not isinstance(value, SecretStr) and not (isinstance(value, str) and re.match(r"[\w+]+://", value)):
        raise ValueError("Give a database's address, such as postgresql://USER@HOST/DATABASE.")
    return value


def in_seconds(seconds: float) -> str:
    return f"{seconds:f}s"


def not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"Give a number, not {value!r}.")
    return value


def read_headroom(value: Any) -> float | None:
    return None if value == "auto" else units.parse_percentage(value)


def as_percentage(fraction: float | None) -> str:
    return "auto" if fraction is None else f"{100 * fraction:g}%"


Number = BeforeValidator(not_boolean)
UserPath: TypeAlias = Annotated[Path, AfterValidator(Path.expanduser)]
File: TypeAlias = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
ModelName: TypeAlias = Annotated[str, BeforeValidator(model_name), Field(min_length=1)]
Count: TypeAlias = Annotated[int, Field(ge=1, le=10**9), Number]
ColumnNames: TypeAlias = Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1)]
