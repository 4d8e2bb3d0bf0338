"""Labels as a language model writes them: in fences or JSON, after a prefix, within a sentence, or refused."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.table import name_key, read_list, read_nested
from tinysearch.tasks.examples import label_key
from tinysearch.tasks.labels import LabelColumn, joiner_of

_FENCE = re.compile(r"```(?:\w+(?=\s))?")
_MARKUP = " \t\r\n*_`\"'\u201c\u201d.!#<>[]()"
_LABEL_WORD = r"(?:labels?|categor(?:y|ies)|class(?:es|ification)?|answer|intent|sentiment|topics?|output)"
_PREFIX = re.compile(rf".*?\b{_LABEL_WORD}\b[^:=]*?(?:[:=]|\b(?:is|are|would be)\b:?)|.*\bclassif\w+ .*?\bas\b", re.I)
_REASON = re.compile(r"\s[-\u2013\u2014]\s|\s\(|\.\s|,? because\b")
_REFUSAL = re.compile(r"(I.m sorry|I am sorry|Sorry,|I apologi[sz]e|I (cannot|can.t|am unable|.m unable)|As an AI)\b")
_MOST_NAME_WORDS = 3


def match_labels(column: LabelColumn, classes: Sequence[str], *, is_one: bool, is_held_out: bool) -> set[int]:
    """Write each label as the class that it names, and give the rows whose label names none.

    In held-out rows, what looks like another class stays, since skipping it would flatter the score.
    """
    known = {key(name): name for key in (_loose_key, label_key) for name in classes}
    joiner = joiner_of({*column.cells, *classes})

    def named(cell: str) -> list[str]:
        for reading in _readings(cell):
            items = read_list(reading)
            parts = [reading] if items is None else items
            parts = joiner.split(reading) if items is None and not _class_of(reading, known) else parts
            if all(found := [_class_of(part, known) for part in parts]) and found:
                return list(dict.fromkeys(filter(None, found)))
        return []

    found = {cell: named(cell) for cell in dict.fromkeys(column.cells) if cell and (is_one or read_list(cell) != [])}
    lists = [cell for cell in column.cells if is_one and found.get(cell, ())[1:]]
    others = [cell for cell, names in found.items() if not names and len(cell.split()) <= _MOST_NAME_WORDS]
    unmatched = {cell for cell, names in found.items() if not names or (is_one and names[1:])}
    skipped = {row for row, cell in enumerate(column.cells) if cell in unmatched}
    if 10 * len(lists) > (count := sum(map(bool, column.cells))):
        raise InputError(f"{column.path} has several classes in a row ({first_few(lists)}). Give --task multilabel.")
    # Beside a class that no row has, another name is likelier to be that class, misspelt, than an invention.
    is_unused = {*classes} - {name for names in found.values() for name in names}
    if (others and (is_held_out or is_unused)) or 2 * len(skipped) > count:
        raise InputError(
            f"{column.path} has labels that --classes lacks ({first_few(others or sorted(unmatched))}). "
            "Add them, spell them alike, or give --label none to ignore that column."
        )
    if odd := [cell for cell, names in found.items() if is_one and cell not in unmatched and cell not in classes]:
        column.notes.append(f"{column.path}: matched labels such as {first_few(odd)} with --classes.")
    if skipped:
        commonest = Counter(column.cells[row] for row in sorted(skipped)).most_common()
        column.notes.append(
            f"{column.path}: took {counted(len(skipped), 'row')} to have no label "
            f"({on_lines([column.lines[row] for row in sorted(skipped)])}), since "
            f"{first_few([cell for cell, _ in commonest])} cannot be matched with --classes."
        )
    written = {cell: "".join(names[:1]) if is_one else json.dumps(names) for cell, names in found.items()}
    column.cells[:] = ["" if cell in unmatched else written.get(cell, cell) for cell in column.cells]
    return skipped


def refuse_wrapped_labels(column: LabelColumn) -> None:
    """With no classes to go by, refuse labels that are others in a wrapper, and name those that read as refusals."""
    counts = Counter(filter(None, column.cells))
    bare = {cell: next(iter(_readings(cell, bare_first=True)), cell) for cell in counts}
    plain = {
        label_key(cell): cell for cell, _ in counts.most_common()[::-1] if label_key(bare[cell]) == label_key(cell)
    }
    is_marked = re.compile(rf'```|\*\*|^["{{]|\b{_LABEL_WORD}\b|\bclassif', re.I).search
    wrapped = [
        cell
        for cell in counts
        if "```" in cell or (is_marked(cell) and label_key(cell) not in plain and label_key(bare[cell]) in plain)
    ]
    refusals = [cell for cell in counts if _REFUSAL.match(cell) and 20 * counts[cell] * len(counts) < counts.total()]
    # One common label that ends in another, as "First class: Business" does, is a class of its own.
    if wrapped[1:] or any("```" in cell or 10 * counts[cell] < counts.total() for cell in wrapped):
        classes = sorted({plain.get(label_key(bare[cell]), bare[cell]) for cell in wrapped})
        odd = [*wrapped, *filter(_REFUSAL.match, counts)]
        raise InputError(
            f"{column.path} has {counted(len(odd), 'label')} that seem to be a language model's words around a class, "
            f"or in place of one ({first_few(odd)}). Each would become a class of its own. Name all the real ones, "
            f"such as {first_few(classes)}, with --classes, and these are then matched or skipped."
        )
    if refusals:
        column.notes.append(
            f"{column.path}: {first_few(refusals)} counts as a class, but reads like a language model's refusal. "
            "To skip such rows, name the real classes with --classes."
        )


def _class_of(text: str, known: dict[str, str]) -> str | None:
    return known.get(label_key(text)) or known.get(_loose_key(text.strip(_MARKUP)))


def _loose_key(name: str) -> str:
    """Ignore spaces, underscores and hyphens between words. Other marks may be all that tells C from C++."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", label_key(name))


def _readings(cell: str, *, bare_first: bool = False) -> Iterable[str]:
    """Give a cell as it is, and then with more and more of its wrapping taken off."""
    readings = list(dict.fromkeys(filter(None, _unwrapped(cell))))
    return [each.strip(_MARKUP) for each in readings[::-1]] if bare_first else readings


def _unwrapped(cell: str) -> Iterator[str]:
    yield cell
    yield (text := _FENCE.sub(" ", cell).strip())
    if isinstance(fields := read_nested(text), dict):
        for name, value in fields.items():
            if len(fields) == 1 or re.fullmatch(_LABEL_WORD, name_key(str(name))):
                yield value if isinstance(value, str) else json.dumps(value, default=str)
        return
    lines = text.splitlines() or [""]
    prefixed = (line[found.end() :].strip() for line in lines if (found := _PREFIX.match(line[:200])))
    yield (text := next((each for each in prefixed if each.strip(_MARKUP)), lines[-lines[0].endswith(":")]))
    yield _REASON.split(text)[0]
