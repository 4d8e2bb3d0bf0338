"""The limits on what is read, so that a wrong or hostile file is refused before it fills the memory."""

from pathlib import Path

from tinysearch.errors import InputError

MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 16_000_000
MAX_COLUMNS = 10_000
MAX_NESTING = 32
# Prose packs to a third of its size and dull logs to a fiftieth. Small files may pack as well as they like.
MAX_UNPACKING_RATIO = 200
FREELY_UNPACKED_BYTES = 100_000_000
# What a row and a cell count for, beside their text. Empty ones pack to nothing, and still fill the memory.
ROW_BYTES, CELL_BYTES = 32, 8


def cell_too_long(place: object) -> InputError:
    return InputError(
        f"{place} has a cell of more than {MAX_CELL_CHARACTERS:,} characters, which is the limit. "
        "Split the text into several rows, or close the quote if one was left open."
    )


def nested_too_deeply(place: object) -> InputError:
    return InputError(f"{place} is nested too deeply: the limit is {MAX_NESTING} levels. Flatten the value.")


def require_few_columns(count: int, path: Path) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{path} has more than {MAX_COLUMNS:,} columns, which is the limit. "
            "Put one example in each row, and give all rows the same columns."
        )


def require_modest_unpacking(unpacked: int, packed: int, path: Path) -> None:
    if unpacked > max(FREELY_UNPACKED_BYTES, MAX_UNPACKING_RATIO * packed):
        raise InputError(
            f"{path} unpacks to more than {MAX_UNPACKING_RATIO} times its size, which is the limit. "
            "If you trust it, save it as a plain CSV, without any empty columns, and give that file."
        )
