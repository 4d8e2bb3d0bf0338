"""Reading a file of examples, and checking that its labels are classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.readers.columns import HEADER_NAMES, Columns, choose_columns
from tinysearch.readers.examples import Examples, is_number, label_names
from tinysearch.readers.formats import read_table
from tinysearch.readers.tables import Table, name_key
from tinysearch.readers.wording import counted, first_few, on_lines

# 1.0 and 1E+00, but not 01 or 1E5, which are more likely codes.
_WRITTEN_AS_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?[eE][-+]\d+)")
_LIST = re.compile(r"\[(|[\d\s.]+|.*[,'\"].*)\]|\{.*:.*\}", re.DOTALL)
# Half-star ratings, 0 to 5, are still a fixed set of classes.
_MOST_FRACTIONAL_CLASSES = 11
_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Dataset:
    examples: Examples
    columns: Columns
    notes: tuple[str, ...]
    """Warnings for the caller to print."""


def read_dataset(
    path: Path,
    *,
    text: Sequence[str] | None = None,
    label: str | None = None,
    labelled: bool = True,
    like: Columns | None = None,
) -> Dataset:
    """Read a CSV, TSV or JSON Lines file, inferring whichever of `text` and `label` is not given.

    With `labelled=False` no label is read and no row is skipped. `like` is the training file's columns,
    which are preferred where this file has them.
    """
    expected = [*(text or ()), label, *((*like.text, like.label) if like else ())]
    header_names = HEADER_NAMES | {name_key(name) for name in expected if name and not name.strip().isdecimal()}
    table = read_table(path, header_names=header_names - {""})
    columns, choices = choose_columns(table, path, text=text, label=label, labelled=labelled, like=like)
    notes = [*table.notes, *choices, *_spill_notes(table, columns, path)]

    texts = list(zip(*map(table.column, columns.text), strict=True))
    if columns.label is None:
        if empty := [line for line, row in zip(table.lines, texts, strict=True) if not all(row)]:
            notes.append(f"{path}: kept {counted(len(empty), 'row')} with an empty text ({on_lines(empty)}).")
        return Dataset(Examples(texts, None), columns, tuple(notes))

    labels, respelt = _one_spelling(table.column(columns.label))
    if respelt:
        notes.append(f"{path}: merged {first_few(respelt)} with the same labels as usually spelt.")
    notes.extend(_stray_word_notes(labels, table.lines, path))
    is_whole = [all(row) and bool(name) for row, name in zip(texts, labels, strict=True)]
    if not any(is_whole):
        raise InputError(
            f"No row of {path} has both text in {first_few(columns.text)} and a label in {columns.label!r}. "
            "Fill them in, or choose other columns with --text and --label."
        )
    if skipped := [line for line, whole in zip(table.lines, is_whole, strict=True) if not whole]:
        notes.append(f"{path}: skipped {counted(len(skipped), 'row')} with no text or no label ({on_lines(skipped)}).")
    examples = Examples(texts, labels).take(row for row, whole in enumerate(is_whole) if whole)
    return Dataset(examples, columns, tuple(notes))


def require_classes(dataset: Dataset, path: Path) -> None:
    """Refuse labels that a classifier cannot learn: one class, scores, lists, or a new value in every row."""
    labels = dataset.examples.labels
    if labels is None:
        raise InputError(f"{path} was read without labels. Name their column with --label.")
    names = label_names(labels)
    numbers = [name.replace(",", ".") for name in names]
    has_fractions = all(map(is_number, numbers)) and not all(float(number).is_integer() for number in numbers)

    if has_fractions and len(names) > max(1, min(_MOST_FRACTIONAL_CLASSES, len(labels) / 2)):
        fault, cure = "holds real-valued scores, not classes", "Bin them into classes"
    elif any(map(_LIST.fullmatch, names)) or _are_joined(names):
        fault, cure = "holds lists of labels", "Give each row one class"
    elif len(names) == 1:
        fault, cure = "has a single class", "Add rows of at least one other class"
    elif len(names) > max(_NEARLY_ALL * len(labels), 4):
        fault, cure = (
            f"has {len(names):,} different values in {len(labels):,} rows",
            "Give each class several rows",
        )
    else:
        return
    raise InputError(
        f"{path}: the label column {dataset.columns.label!r} {fault} ({first_few(names)}). "
        f"{cure}, or choose another column with --label."
    )


def _are_joined(names: tuple[str, ...]) -> bool:
    """Whether some labels are other labels strung together, as in "joy,anger"."""
    known = set(names)
    parts = (re.split(r"\s*[,;|]\s*", name) for name in names)
    return any(len(each) > 1 and known.issuperset(each) for each in parts)


def _one_spelling(labels: list[str]) -> tuple[list[str], list[str]]:
    """The labels, with 1.0 written as 1 and each word in its commonest spelling; the spellings that lost."""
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
    return [spelling[label] for label in labels], respelt


def _stray_word_notes(labels: list[str], lines: list[int], path: Path) -> list[str]:
    """A word among numeric labels, such as "n/a", is a class like any other, but seldom meant as one."""
    words = {label for label in set(labels) if label and not is_number(label)}
    stray = [line for line, label in zip(lines, labels, strict=True) if label in words]
    if not 0 < 2 * len(stray) < len(labels):
        return []
    return [
        f"{path}: most labels are numbers, but not {first_few(sorted(words))} ({on_lines(stray)}). "
        "Each counts as a class; leave a label empty to skip its row."
    ]


def _spill_notes(table: Table, columns: Columns, path: Path) -> list[str]:
    if not table.spilled_lines:
        return []
    rows = f"{counted(len(table.spilled_lines), 'row')} ({on_lines(table.spilled_lines)})"
    if table.names[-1] not in columns.text:
        # If a text broke apart further left, every cell after it is in the wrong column.
        raise InputError(
            f"{path} has cells beyond its last named column in {rows}. "
            "Put double quotes around text that holds the separator, or give those columns names."
        )
    return [f"{path}: joined cells in unnamed columns back onto {table.names[-1]!r} in {rows}."]
