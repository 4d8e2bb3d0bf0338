"""A file's label column, and what several tasks need in order to read one or to tell that it is theirs."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tinysearch.errors import InputError, first_few
from tinysearch.table import is_number
from tinysearch.tasks.examples import Texts, label_key, label_names

# 1.0 and 1E+00, but not 01 or 1E5, which are more likely codes.
_WRITTEN_AS_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?[eE][-+]\d+)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MAY_BE_MISSING = frozenset({"na", "n/a", "n.a.", "null", "nil", "none", "nan", "missing", "undefined", "-", "--", "?"})
# As spreadsheets, pandas and databases write it.
_SURELY_MISSING = re.compile(r"#(N/A|NULL!|VALUE!|REF!|NAME\?|NUM!|DIV/0!|NV)|<NA>|NaN|\\N")
JOINER = re.compile(r"\s*[,;|]\s*")
_HASH = re.compile(r"(?<=\S)#(?=[^\s#])")
# No number is written as 008.5, so that is a code. Beside fractions, 47.10 may be one, and is left as it is.
_PADDED_CODE, _ENDS_IN_ZERO = re.compile(r"0\d+\.\d+"), re.compile(r"\d+\.\d+0")
_LIST = re.compile(r"\[(|[\d\s.]+|.*[,'\"].*)\]|\{.*:.*\}", re.DOTALL)
# Half-star ratings, 0 to 5, are still a fixed set of classes.
_MOST_FRACTIONAL_CLASSES = 11


@dataclass
class LabelColumn:
    """`text_cells` are those of the last text column, as the file has them but for their `lost_spaces`."""

    path: Path
    cells: list[str]
    text_cells: list[str]
    lines: list[int]
    notes: list[str] = field(default_factory=list)
    lost_spaces: Sequence[int] = ()

    def refusal(self, row: int, fault: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {fault}")

    def blank_missing(self) -> set[int]:
        """Empty each cell that says "missing", and give their rows. Among words, most such could be a class."""
        names = {*self.cells} - {""}
        marks = {name for name in names if name.casefold() in _MAY_BE_MISSING or _SURELY_MISSING.fullmatch(name)}
        if not marks:
            return set()
        rest = names - marks
        are_words = len(rest) < 2 or not all(_are_numbers([name]) or _LIST.fullmatch(name) for name in rest)
        missing = {name for name in marks if not are_words or _SURELY_MISSING.fullmatch(name)}
        # Beside lists, these are the empty one. Beside a few whole numbers, "none" is the grade below them.
        nothing = {name for name in missing if name in ("none", "-") and not _are_numbers([*rest])}
        missing -= nothing | ({"none"} if len(rest) <= _MOST_FRACTIONAL_CLASSES else set())
        # "none" is a usual class, unless it is written as Python writes it, and the others are not.
        is_usual = {"none", *["None"] * any(name[0].isupper() for name in rest)}
        if doubtful := sorted(marks - missing - nothing - is_usual):
            cure = "If it means that the label is missing, leave the cell empty."
            self.notes.append(f"{self.path}: {first_few(doubtful)} counts as a class. {cure}")
        if missing:
            self.notes.append(f"{self.path}: took {first_few(sorted(missing))} to mean that a row has no label.")
        rows = {row for row, cell in enumerate(self.cells) if cell in missing}
        self.cells[:] = ["" if cell in missing or cell in nothing else cell for cell in self.cells]
        return rows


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
    """For each label: 1.0 as 1 unless the labels are codes, and a word in its commonest spelling."""
    usual: dict[str, str] = {}
    spelling, respelt = {}, []
    counts = Counter(labels)
    has_fractions = any(is_number(label) and not float(label).is_integer() for label in counts)
    are_codes = any(
        _PADDED_CODE.fullmatch(each) or (has_fractions and _ENDS_IN_ZERO.fullmatch(each)) for each in counts
    )
    for label, _ in counts.most_common():
        is_whole = not are_codes and _WRITTEN_AS_FLOAT.fullmatch(label) and float(label).is_integer()
        plain = str(int(float(label))) if is_whole else label
        plain = plain if label_key(plain) else ""
        spelling[label] = usual.setdefault(label_key(plain), plain)
        if spelling[label] != plain:
            respelt.append(label)
    if respelt:
        column.notes.append(f"{column.path}: merged {first_few(respelt)} with the same labels as usually spelt.")
    if twins := sorted(key for key in usual if len(key) == 1 and key != key.lower() and key.lower() in usual):
        pairs = first_few([f"{key} and {key.lower()}" for key in twins])
        column.notes.append(f"{column.path}: {pairs} are different classes. If they mean the same, spell them alike.")
    return spelling


def are_scores(names: Sequence[str], rows: int) -> bool:
    numbers = [name.replace(",", ".") for name in names]
    has_fractions = all(map(is_number, numbers)) and not all(float(number).is_integer() for number in numbers)
    has_fractions = has_fractions and not any(map(_PADDED_CODE.fullmatch, names))
    return has_fractions and len(names) > max(1, min(_MOST_FRACTIONAL_CLASSES, rows / 2))


def are_lists(names: Sequence[str]) -> bool:
    """In brackets, or labels strung together, as in "joy,anger": they occur alone too, or in more than one place."""
    if _are_numbers(names) and not _are_number_lists(names):
        return False
    return any(map(_LIST.fullmatch, names)) or _are_joined(names, joiner_of(names))


def joiner_of(names: Collection[str]) -> re.Pattern[str]:
    """doccano joins labels with #, which may also be part of one, as in FOOD#QUALITY or C#."""
    return _HASH if _are_joined(names, _HASH) and not _are_joined(names, JOINER) else JOINER


def _are_joined(names: Collection[str], joiner: re.Pattern[str]) -> bool:
    known, joined = set(names), [parts for name in names if len(parts := joiner.split(name)) > 1]
    do_move = not {parts[0] for parts in joined}.isdisjoint(part for parts in joined for part in parts[1:])
    return any(map(known.issuperset, joined)) or do_move


def _are_numbers(names: Sequence[str]) -> bool:
    return all(is_number(name.replace(",", ".")) for name in names)


def _are_number_lists(names: Sequence[str]) -> bool:
    """Whether "1,12" means two labels and not a decimal: all such parts occur alone too, and they are no halves."""
    parts = [name.split(",") for name in names if "," in name]
    are_known = all(first != second and {first, second} <= {*names} for first, second in parts)
    return are_known and any(second not in ("0", "5") for _, second in parts)
