"""A file's label column, and what several tasks need in order to read one or to tell that it is theirs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tinysearch.errors import InputError, first_few
from tinysearch.table import is_number
from tinysearch.tasks.examples import Texts, label_names

# 1.0 and 1E+00, but not 01 or 1E5, which are more likely codes.
_WRITTEN_AS_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?[eE][-+]\d+)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
JOINER = re.compile(r"\s*[,;|]\s*")
_LIST = re.compile(r"\[(|[\d\s.]+|.*[,'\"].*)\]|\{.*:.*\}", re.DOTALL)
# Half-star ratings, 0 to 5, are still a fixed set of classes.
_MOST_FRACTIONAL_CLASSES = 11


@dataclass
class LabelColumn:
    """`text_cells` are those of the last text column, as the file has them."""

    path: Path
    cells: list[str]
    text_cells: list[str]
    lines: list[int]
    notes: list[str] = field(default_factory=list)

    def refusal(self, row: int, fault: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {fault}")


@dataclass(frozen=True)
class Clues:
    """What a file's task is inferred from. `cells` are its labels, and `hints` the tasks of the model's own head."""

    texts: Texts
    text_names: Sequence[str]
    cells: list[str] | None
    hints: Sequence[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells or () if cell]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return label_names(self.filled)

    @property
    def are_numbers(self) -> bool:
        return bool(self.names) and _are_numbers(self.names) and not _are_number_lists(self.names)


def read_numbers(column: LabelColumn) -> list[str]:
    with_commas = [cell for cell in column.cells if "," in cell]
    if with_commas and (all(map(_THOUSANDS.fullmatch, with_commas)) or any("." in cell for cell in column.cells)):
        fault = f"the comma in {with_commas[0]!r} could mark decimals or thousands. Write numbers as 1234.5."
        raise column.refusal(column.cells.index(with_commas[0]), fault)
    numbers = [{"true": "1", "false": "0"}.get(cell.casefold(), cell.replace(",", ".")) for cell in column.cells]
    for row, number in enumerate(numbers):
        if number and not (is_number(number) and abs(float(number)) < 1e15):
            fault = f"the label {first_few([number])} is not a usable number. Mend it, or empty it to skip the row."
            raise column.refusal(row, fault)
    return numbers


def one_spelling(labels: list[str], column: LabelColumn) -> dict[str, str]:
    """For each label: 1.0 as 1, and a word in its commonest spelling."""
    usual: dict[str, str] = {}
    spelling, respelt = {}, []
    for label, _ in Counter(labels).most_common():
        is_whole = _WRITTEN_AS_FLOAT.fullmatch(label) and float(label).is_integer()
        plain = str(int(float(label))) if is_whole else label
        key = unicodedata.normalize("NFKC", plain)
        # The case of a lone letter may be all that tells two classes apart.
        key = key.casefold().removesuffix(".") if len(key) > 1 else key
        spelling[label] = usual.setdefault(key, plain)
        if spelling[label] != plain:
            respelt.append(label)
    if respelt:
        column.notes.append(f"{column.path}: merged {first_few(respelt)} with the same labels as usually spelt.")
    return spelling


def are_scores(names: Sequence[str], rows: int) -> bool:
    numbers = [name.replace(",", ".") for name in names]
    has_fractions = all(map(is_number, numbers)) and not all(float(number).is_integer() for number in numbers)
    return has_fractions and len(names) > max(1, min(_MOST_FRACTIONAL_CLASSES, rows / 2))


def are_lists(names: Sequence[str]) -> bool:
    """In brackets, or labels strung together, as in "joy,anger": they occur alone too, or in more than one place."""
    if _are_numbers(names) and not _are_number_lists(names):
        return False
    known, joined = set(names), [parts for name in names if len(parts := JOINER.split(name)) > 1]
    do_move = not {parts[0] for parts in joined}.isdisjoint(part for parts in joined for part in parts[1:])
    return any(map(_LIST.fullmatch, names)) or any(map(known.issuperset, joined)) or do_move


def _are_numbers(names: Sequence[str]) -> bool:
    return all(is_number(name.replace(",", ".")) for name in names)


def _are_number_lists(names: Sequence[str]) -> bool:
    """Whether "1,12" means two labels and not a decimal: all such parts occur alone too, and they are no halves."""
    parts = [name.split(",") for name in names if "," in name]
    are_known = all(first != second and {first, second} <= {*names} for first, second in parts)
    return are_known and any(second not in ("0", "5") for _, second in parts)
