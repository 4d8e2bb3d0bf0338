"""Entities that are marked by their characters, as words with a tag each."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tinysearch.dataset.columns import Columns, choose_columns
from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.runtime.words import words_and_tokens
from tinysearch.table import holds_lists, name_key, read_nested, sample_of
from tinysearch.tasks.labels import LabelColumn, one_spelling
from tinysearch.tasks.layout import TEXT_NAMES, Layout, name_tier, names_a_label, names_an_id
from tinysearch.tasks.tagging import Tagging

_EDGE_NAMES = (("start", "end"), ("start_offset", "end_offset"), ("startOffset", "endOffset"))
_FEW_MARKS = 3
# Columns that only an annotation tool writes.
_BOOKKEEPING = ("annotations", "annotationid", "leadtime", "inputhash", "taskhash", "viewid", "comments", "answer")
_KIND_NAMES = ("label", "labels", "entity", "entity_group", "type", "tag")


class _Mark(NamedTuple):
    """An entity as the file gives it, with its own text if the file has that."""

    start: int
    end: int
    kind: str
    text: str | None = None


def with_entities(layout: Layout, like: Columns | None, *, is_label_stated: bool) -> Layout:
    """Read entities that are marked by offsets, unless the file has another label and the task is not tagging."""
    names, label = layout.table.names, layout.label and layout.find(name_key(layout.label))
    marked = [name for name in names if not name.startswith(("predict", "draft")) and _holds_offsets(layout, name)]
    tokens = layout.find("tokens")
    if not marked or layout.find("context") or (label not in marked and tokens and holds_lists(layout.sample(tokens))):
        return layout
    if layout.task not in (None, Tagging.name) and label in marked:
        raise InputError(f"{layout.path}: {label!r} marks entities. Give --task tagging, or another --label.")
    if label not in marked:
        if is_label_stated or layout.task not in (None, Tagging.name):
            return layout
        if layout.task is None and (layout.label or _has_classes(layout, marked)):
            return layout.noting(f"{marked[0]!r} marks entities, which --task tagging reads.")
        if marked[1:]:
            raise InputError(f"Cannot read {layout.path}: the entities could be {first_few(marked)}. Give --label.")
    layout = replace(layout, label=(label := label if label and label in marked else marked[0]))
    columns = choose_columns(layout, labelled=True, like=like, pair=None, joins=False, may_rank=False)[0]
    return _with_tagged_words(layout, (not layout.text and layout.find("text")) or columns.sources[0], label)


def _has_classes(layout: Layout, marked: list[str]) -> bool:
    """Say whether a column beside the entities is likelier the label, as it is beside a post's hashtags."""
    others = [name for name in layout.table.names if name not in marked and not names_an_id(name)]
    if any(map(names_a_label, marked)) or any(map(names_a_label, others)):
        return not any(map(names_a_label, marked))
    columns = (
        layout.sample(name) for name in others if name_key(name) != "relations" and not name_tier(name, TEXT_NAMES)
    )
    return not layout.find(*_BOOKKEEPING) and any(1 < len({*cells}) <= len(cells) / 2 for cells in columns)


def _holds_offsets(layout: Layout, name: str) -> bool:
    cells = [cell for cell in layout.table.column(name) if cell.startswith(("[{", "[[", "[(", "{", "[ "))]
    return any(next(_marks_in(read_nested(cell)), None) for cell in sample_of(cells))


def _with_tagged_words(layout: Layout, text: str, label: str) -> Layout:
    """Split each text as `predict` would, and never at an entity's edge alone, which would give its place away."""
    table, withheld, tokens, tags = layout.table, layout.withheld, [], []
    found = [[*_marks_in(read_nested(cell))] for cell in table.column(label)]
    kinds = LabelColumn(layout.path, [each.kind.strip() for row in found for each in row], [], table.lines)
    spelling = one_spelling(kinds.cells, kinds)
    lines: dict[str, list[int]] = {"widened": [], "overlap": [], "empty": []}
    rows = zip(table.column(text), table.lost_spaces(text), table.column(label), table.lines, strict=True)
    for row, (cell, lost, marked, line) in enumerate(rows):
        words = words_and_tokens(cell, [])[0]
        if marked and not found[row] and read_nested(marked) is None and row not in withheld:
            raise InputError(
                f"{layout.path}, line {line}: {first_few([marked])} is no list of entities. "
                'Write each as [start, end, "KIND"], or leave the cell empty for none.'
            )
        marks = [each._replace(kind=spelling[each.kind.strip()]) for each in found[row] if cell and row not in withheld]
        marks, own = _placed(marks, cell, lost, words), ["O"] * len(words)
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
        if cell and not (marks or row in withheld):
            lines["empty"].append(line)
        tokens.append(json.dumps([cell[start:end] for start, end in words], ensure_ascii=False))
        tags.append(json.dumps(own, ensure_ascii=False))
    if len(lines["widened"]) > max(_FEW_MARKS, sum(each.count('"B-') for each in tags) / 2):
        raise InputError(
            f"{layout.path}: most entities begin or end within a word ({on_lines(lines['widened'])}), so their offsets "
            "count something else. Count characters from 0, with the end one past the last, and save the file as JSON."
        )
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
    layout = replace(
        layout, table=replace(layout.with_column(text, tokens), notes=(*table.notes, *kinds.notes, *notes))
    )
    return replace(layout, table=layout.with_column(label, tags), text=(text,), label=label, task="tagging")


def _placed(marks: list[_Mark], text: str, lost: int, words: list[tuple[int, int]]) -> list[_Mark]:
    """Bring marks to the text as it was read, which has `lost` its leading spaces."""
    marks = [each._replace(start=each.start - lost, end=each.end - lost) for each in marks]
    if marks and max(text, default="") > "\uffff":
        # Tools that run in a browser may count an emoji as two.
        places = dict(
            enumerate([*(at for at, char in enumerate(text) for _ in range(1 + (char > "\uffff"))), len(text)])
        )
        halved = [
            each._replace(start=places.get(each.start, each.start), end=places.get(each.end, each.end))
            for each in marks
        ]
        starts, ends = ({word[side] for word in words} for side in (0, 1))
        marks = max(marks, halved, key=lambda all_: sum((each.start in starts) + (each.end in ends) for each in all_))
    return [_at_its_text(each, text) for each in marks]


def _at_its_text(mark: _Mark, text: str) -> _Mark:
    """A mark that quotes its text stands where that is nearest, since a change of line ends moves the offsets."""
    if (quoted := (mark.text or "").strip()).casefold() == text[mark.start : mark.end].casefold():
        return mark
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
            # Of Label Studio's annotations, only the first counts.
            is_annotated = bool(value) and isinstance(value[0], dict) and "result" in value[0]
            yield from (mark for each in (value[:1] if is_annotated else value) for mark in _marks_in(each))
