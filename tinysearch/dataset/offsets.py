"""Entities that are marked by their characters, as words with a tag each."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.runtime.words import words_and_tokens
from tinysearch.table import read_nested, sample_of
from tinysearch.tasks.layout import Layout

_EDGE_NAMES = (("start", "end"), ("start_offset", "end_offset"), ("startOffset", "endOffset"))
_KIND_NAMES = ("label", "labels", "entity", "entity_group", "type", "tag")


class _Mark(NamedTuple):
    """An entity as the file gives it, with its own text if the file has that."""

    start: int
    end: int
    kind: str
    text: str | None = None


def holds_offsets(layout: Layout, name: str) -> bool:
    cells = [cell for cell in layout.table.column(name) if cell.startswith(("[{", "[[", "[(", "{", "[ "))]
    return any(next(_marks_in(read_nested(cell)), None) for cell in sample_of(cells))


def with_tagged_words(layout: Layout, text: str, label: str) -> Layout:
    """Split each text as `predict` would, and never at an entity's edge alone, which would give its place away."""
    table, withheld, tokens, tags = layout.table, layout.withheld, [], []
    lines: dict[str, list[int]] = {"widened": [], "overlap": [], "empty": []}
    rows = zip(table.column(text), table.lost_spaces(text), table.column(label), table.lines, strict=True)
    for row, (cell, lost, marked, line) in enumerate(rows):
        words = words_and_tokens(cell, [])[0]
        if (value := read_nested(marked)) is None and marked and row not in withheld:
            raise InputError(
                f"{layout.path}, line {line}: {first_few([marked])} is no list of entities. "
                'Write each as [start, end, "KIND"], or leave the cell empty for none.'
            )
        marks, own = [] if row in withheld else _placed([*_marks_in(value)], cell, lost, words), ["O"] * len(words)
        for start, end, kind, _ in sorted({*marks}, key=lambda each: (each.start - each.end, each.start, each.kind)):
            covered = [at for at, word in enumerate(words) if word[0] < end and start < word[1]]
            if not covered or start < -lost:
                raise InputError(
                    f"{layout.path}, line {line}: the {kind!r} from {start + lost} to {end + lost} marks no word of "
                    f"{text!r}. Count characters from 0, with the end one past the last, or choose another --text."
                )
            if any(own[at] != "O" for at in covered):
                lines["overlap"].append(line)
                continue
            if words[covered[0]][0] < start or end < words[covered[-1]][1]:
                lines["widened"].append(line)
            own[covered[0] : covered[-1] + 1] = [f"B-{kind}", *[f"I-{kind}"] * (len(covered) - 1)]
        if not (marks or row in withheld):
            lines["empty"].append(line)
        tokens.append(json.dumps([cell[start:end] for start, end in words], ensure_ascii=False))
        tags.append(json.dumps(own, ensure_ascii=False))
    facts = {
        "widened": "widened {} that began or ended within a word",
        "overlap": "left out {} that lay within a longer one",
        "empty": "took {} with no marks to have no entity. Remove any that nobody annotated",
    }
    notes = [
        f"{layout.path}: {facts[name].format(counted(len(at), 'row' if name == 'empty' else 'mark'))} ({on_lines(at)})."
        for name, at in lines.items()
        if at
    ]
    layout = replace(layout, table=replace(layout.with_column(text, tokens), notes=(*table.notes, *notes)))
    return replace(layout, table=layout.with_column(label, tags), text=(text,), label=label, task="tagging")


def _placed(marks: list[_Mark], text: str, lost: int, words: list[tuple[int, int]]) -> list[_Mark]:
    """Bring marks to the text as it was read, which has `lost` its leading spaces."""
    marks = [each._replace(start=each.start - lost, end=each.end - lost) for each in marks]
    if marks and max(text, default="") > "\uffff":
        # Tools that run in a browser may count an emoji as two.
        places = dict(
            enumerate([*(at for at, char in enumerate(text) for _ in range(1 + (char > "\uffff"))), len(text)])
        )
        halved = [each._replace(start=places.get(each.start, -1), end=places.get(each.end, -1)) for each in marks]
        starts, ends = ({word[side] for word in words} for side in (0, 1))
        marks = max(marks, halved, key=lambda all_: sum((each.start in starts) + (each.end in ends) for each in all_))
    return [_at_its_text(each, text) for each in marks]


def _at_its_text(mark: _Mark, text: str) -> _Mark:
    """A mark that quotes its text stands where that is nearest, since a change of line ends moves the offsets."""
    quoted = (mark.text or "").strip()
    starts = [found.start() for found in re.finditer(re.escape(quoted), text)] if quoted else []
    start = min(starts, key=lambda each: abs(each - mark.start), default=None)
    return mark if start is None else mark._replace(start=start, end=start + len(quoted))


def _marks_in(value: Any) -> Iterator[_Mark]:
    if isinstance(value, dict):
        edges = next((pair for pair in _EDGE_NAMES if all(type(value.get(name)) is int for name in pair)), None)
        kind = next((value[name] for name in _KIND_NAMES if value.get(name) not in (None, "", [])), None)
        if edges is None or kind is None:
            # What a model suggested is no annotation, and a relation repeats the entities that it joins.
            inner = (each for name, each in value.items() if name not in ("prediction", "head_span", "child_span"))
            yield from (mark for each in inner for mark in _marks_in(each))
        elif value.get("answer", "accept") == "accept":
            text = value["text"] if isinstance(value.get("text"), str) else None
            yield _Mark(value[edges[0]], value[edges[1]], str(kind[0] if isinstance(kind, list) else kind), text)
    elif isinstance(value, list | tuple):
        if [type(each) for each in value[:3]] == [int, int, str]:
            yield _Mark(*value[:3])
        else:
            yield from (mark for each in value for mark in _marks_in(each))
