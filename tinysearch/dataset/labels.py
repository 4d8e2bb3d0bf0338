"""A label column's cells in the one form that each task reads. An empty result skips its row.

A class or a number stays text. Several labels, a sentence's tags and the [start, end] of answers are JSON lists.
"""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.table import is_number, read_list, read_nested
from tinysearch.tasks.tagging import continuation

# 1.0 and 1E+00, but not 01 or 1E5, which are more likely codes.
_WRITTEN_AS_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?[eE][-+]\d+)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
JOINER = re.compile(r"\s*[,;|]\s*")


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


def _classes(column: LabelColumn) -> list[str]:
    spelling = _one_spelling(column.cells, column)
    labels = [spelling[cell] for cell in column.cells]
    # A word among numeric labels, such as "n/a", is a class like any other, but seldom meant as one.
    words = {label for label in set(labels) if label and not is_number(label)}
    stray = [line for line, label in zip(column.lines, labels, strict=True) if label in words]
    if 0 < 2 * len(stray) < len(labels):
        column.notes.append(
            f"{column.path}: most labels are numbers, but not {first_few(sorted(words))} ({on_lines(stray)}). "
            "Each counts as a class; leave a label empty to skip its row."
        )
    return labels


def _label_sets(column: LabelColumn) -> list[str]:
    listed = [read_list(cell) for cell in column.cells]
    for row, (cell, items) in enumerate(zip(column.cells, listed, strict=True)):
        if items is None and read_nested(cell) is not None:
            raise column.refusal(row, f'{first_few([cell])} is no plain list of labels. Write it as ["a", "b"].')
    vectors = [each for each in listed if each]
    # Of one length, with only 0 and 1 and some repeats, these cannot be lists of labels: each place is a label.
    if (
        len({len(each) for each in vectors}) == 1
        and {item for each in vectors for item in each} <= {"0", "1", "0.0", "1.0"}
        and any(len(set(each)) < len(each) or each[0] > each[-1] for each in vectors)
    ):
        listed = [each and [str(place) for place, item in enumerate(each) if float(item)] for each in listed]
    sets = [
        JOINER.split(cell.removeprefix("[").removesuffix("]").strip()) if each is None else each
        for each, cell in zip(listed, column.cells, strict=True)
    ]
    if empty := [line for line, cell in zip(column.lines, column.cells, strict=True) if not cell]:
        column.notes.append(f"{column.path}: no label applies to {counted(len(empty), 'row')} ({on_lines(empty)}).")
    spelling = _one_spelling([name for names in sets for name in names], column)
    return [json.dumps(sorted({spelling[name] for name in names if name}), ensure_ascii=False) for names in sets]


def _numbers(column: LabelColumn) -> list[str]:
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


def _tags(column: LabelColumn) -> list[str]:
    labels = []
    for row, (cell, text) in enumerate(zip(column.cells, column.text_cells, strict=True)):
        tags, tokens = (each.split() if (items := read_list(each)) is None else items for each in (cell, text))
        if tags and len(tags) != len(tokens):
            fault = f"there are {counted(len(tokens), 'word')} but {counted(len(tags), 'tag')}. Give each word one tag."
            raise column.refusal(row, fault)
        # A token with spaces in it is several words.
        by_word = [
            continuation(tag) if place else tag
            for tag, token in zip(tags, tokens, strict=False)
            for place in range(len(token.split()))
        ]
        labels.append(json.dumps(by_word, ensure_ascii=False) if by_word else "")
    return labels


def _answers(column: LabelColumn) -> list[str]:
    labels, lost = [], []
    for row, (cell, context) in enumerate(zip(column.cells, column.text_cells, strict=True)):
        try:
            given = _given_answers(cell)
        except (KeyError, TypeError, ValueError):
            fault = 'the answer is not understood. Write its text, or {"text": ["..."], "answer_start": [12]}.'
            raise column.refusal(row, fault) from None
        spans = [span for text, start in given if (span := _nearest(context, text.strip(), start))]
        lost += [column.lines[row]] * (bool(given) and not spans)
        labels.append(json.dumps(spans) if spans or not given else "")
    if lost:
        column.notes.append(f"{column.path}: {counted(len(lost), 'context')} lack their answer ({on_lines(lost)}).")
    return labels


LABEL_READERS: dict[str, Callable[[LabelColumn], list[str]]] = {
    "classification": _classes,
    "multilabel": _label_sets,
    "regression": _numbers,
    "ranking": _numbers,
    "tagging": _tags,
    "qa": _answers,
}


def _given_answers(cell: str) -> list[tuple[str, int]]:
    """From plain text, a list of texts, a list of objects, or an object of lists."""
    value = None if cell.startswith("(") else read_nested(cell)
    if value is None:
        if cell.startswith("{"):
            raise ValueError(cell)
        value = [cell] if cell else []
    if isinstance(value, dict):
        texts, starts = (
            each if isinstance(each, list) else [each] for each in (value["text"], value.get("answer_start"))
        )
        value = [
            {"text": text, "answer_start": start}
            for text, start in zip(texts, (starts or [None]) * len(texts), strict=False)
        ]
    objects = (each if isinstance(each, dict) else {"text": each} for each in value)
    return [(str(each["text"]), int(float(each.get("answer_start") or 0))) for each in objects if each["text"] != ""]


def _nearest(context: str, answer: str, start: int) -> tuple[int, int] | None:
    """Where the answer stands. A stated place may be a little off, after a change of line ends or spaces."""
    around = (context.find(answer, max(start, 0)), context.rfind(answer, 0, max(start, 0) + len(answer)))
    place = min(around, key=lambda each: abs(each - start) if each >= 0 else math.inf)
    return (place, place + len(answer)) if answer and place >= 0 else None


def _one_spelling(labels: list[str], column: LabelColumn) -> dict[str, str]:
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
