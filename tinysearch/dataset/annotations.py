"""What annotation tools write around a label: verdicts, several annotators, lists of one choice, and Rasa's markup."""

import json
import re
from dataclasses import replace
from typing import Any

from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.table import Table, holds_lists, read_list, read_nested
from tinysearch.tasks.layout import Layout, names_a_label

_VERDICTS = frozenset({"accept", "reject", "ignore", ""})
_PRODIGY_FIELDS = frozenset({"_input_hash", "_task_hash", "_view_id", "accept", "spans", "options"})
# In Rasa, [Paris](city), [Paris]{"entity": "city"}, or a list of those objects.
_RASA_ENTITY = re.compile(r"\[([^\]]+)\](?:\(([^):]+)(?::[^)]*)?\)|(\{[^}]*\}|\[\s*\{.*?\}\s*\]))")


def with_rasas_examples(layout: Layout) -> Layout:
    """Give a row for each example of an intent. Synonyms, patterns and lookup tables are not examples."""
    table = layout.table
    if not {"intent", "examples"} <= {*table.names}:
        return layout
    rows, lines, is_yaml = [], [], layout.path.suffix.lower() in (".yml", ".yaml")
    for intent, cell, line in zip(table.column("intent"), table.column("examples"), table.lines, strict=True):
        listed = read_nested(cell) if cell.startswith("[") else None
        examples = [each.strip().removeprefix("-") for each in cell.splitlines() if each.strip().startswith("-")]
        if isinstance(listed, list) and (is_yaml or cell.startswith("[{")):
            examples = [str(each.get("text", "") if isinstance(each, dict) else each) for each in listed]
        elif cell and not examples:
            return layout
        for example in examples if intent else ():
            text, entities = _without_markup(example.strip(), layout, intent)
            rows.append([text, intent, json.dumps(entities)])
            lines.append(line)
    names = "text", "intent", "entities"
    return replace(layout, table=Table(names, rows, lines, notes=table.notes)) if rows else layout


def with_verdicts_applied(layout: Layout, trained_on: str | None) -> Layout:
    """Withhold the labels that an annotator turned down or passed over, and unwrap the rest."""
    layout = _with_prodigys_answers(layout, layout.label or trained_on)
    layout = _with_label_studios_choices(_with_first_annotations(layout, layout.label or trained_on))
    names = {*layout.table.names}
    is_doccano = {"Comments", "label"} <= names or names == {"id", "data", "label"}
    if not (is_doccano and holds_lists(cells := layout.table.column("label"))):
        return layout
    # doccano writes even one class as a list, and a row that nobody has annotated as an empty one.
    return _with_single_choices(_withholding(layout, [each == "[]" for each in cells], "have none"), "label")


def _with_prodigys_answers(layout: Layout, label: str | None) -> Layout:
    table = layout.table
    if "answer" not in table.names or not {"accept"} <= {*(answers := table.column("answer"))} <= _VERDICTS:
        return layout
    if _PRODIGY_FIELDS.isdisjoint(table.names) and not any(map(names_a_label, table.names)):
        return layout
    if label == "answer":
        return _withholding(layout, [each == "ignore" for each in answers], "were ignored")
    if "_view_id" in table.names and "ner" in table.column("_view_id") and label in (None, "spans"):
        raise InputError(
            f"{layout.path} has Prodigy's verdicts on single entities, which say nothing of a text's others. "
            "Give a data set in which whole texts are marked, as ner.manual and ner.correct make."
        )
    layout = _withholding(layout, [each != "accept" for each in answers], "were not accepted")
    if "accept" in table.names and any(map(read_list, table.column("accept"))):
        return _with_single_choices(replace(layout, label=layout.label or "accept"), "accept")
    if "label" in table.names and not label and len({*table.column("label")}) == 1 and "reject" in answers:
        raise InputError(
            f"Every row of {layout.path} asks about the one label {table.column('label')[0]!r}. To learn whether it "
            "is accepted or rejected, give --label answer."
        )
    return layout


def _with_first_annotations(layout: Layout, label: str | None) -> Layout:
    """Put Label Studio's skipped annotations last, and give each question of the first a column."""
    if "annotations" not in layout.table.names or not any('"result"' in each for each in layout.sample("annotations")):
        return layout
    given = [each if isinstance(each, list) else [] for each in map(read_nested, layout.table.column("annotations"))]
    rows = [sorted((each for each in row if isinstance(each, dict)), key=_is_skipped) for row in given]
    cells = [json.dumps(row, ensure_ascii=False) for row in rows]
    layout = replace(layout, table=layout.with_column("annotations", cells))
    if several := sum(not all(map(_is_skipped, row[1:])) for row in rows):
        layout = layout.noting(f"{counted(several, 'row')} had several annotations, of which the first is the default.")
    layout = _withholding(layout, [all(map(_is_skipped, row)) for row in rows], "were skipped or not annotated")
    results = [[each for first in row[:1] for each in first.get("result") or ()] for row in rows]
    # A choice that has a start is about one entity, and not about the text.
    chosen = [
        {
            each.get("from_name", ""): value["choices"]
            for each in row
            if {"choices"} == {*(value := each.get("value", ()))}
        }
        for row in results
    ]
    questions = sorted({name for row in chosen for name in row})
    if not questions and any("start" in each.get("value", ()) for row in results for each in row):
        return replace(layout, label=layout.label or "annotations")
    for name in questions if questions[1:] else ():
        if name not in layout.table.names:
            cells = [json.dumps(row.get(name, []), ensure_ascii=False) for row in chosen]
            layout = _with_single_choices(replace(layout, table=layout.with_column(name, cells)), name)
    if questions[1:] and not label and layout.task != "tagging":
        raise InputError(f"{layout.path} answers several questions: {first_few(questions)}. Choose with --label.")
    return replace(layout, label=label) if questions[1:] and label in questions else layout


def _is_skipped(annotation: dict[str, Any]) -> bool:
    return bool(annotation.get("was_cancelled"))


def _with_label_studios_choices(layout: Layout) -> Layout:
    """Its tables hold one choice as plain text, and several as an object."""
    table = layout.table
    names = [name for name in table.names if any(row.startswith('{"choices"') for row in table.column(name))]
    for name in names:
        chosen = (read_nested(cell) if cell.startswith('{"choices"') else None for cell in table.column(name))
        cells = [
            json.dumps(each["choices"] if each else [cell], ensure_ascii=False) if cell else ""
            for each, cell in zip(chosen, table.column(name), strict=True)
        ]
        is_label = layout.label == f"{name}.choices" or (not layout.label and names == [name])
        layout = replace(layout, table=layout.with_column(name, cells), label=name if is_label else layout.label)
        layout = _with_single_choices(layout, name)
    return layout


def _with_single_choices(layout: Layout, name: str) -> Layout:
    """Lists that never hold two labels are classes, unless the task is known to be another."""
    lists = [read_list(cell or "[]") for cell in layout.table.column(name)]
    if layout.task not in (None, "classification") or any(each is None or each[1:] for each in lists):
        return layout
    return replace(layout, table=layout.with_column(name, ["".join(each or ()) for each in lists]))


def _withholding(layout: Layout, marks: list[bool], reason: str) -> Layout:
    if layout.table.is_review or not (rows := [row for row, is_withheld in enumerate(marks) if is_withheld]):
        return layout
    lines = on_lines([layout.table.lines[row] for row in rows])
    layout = replace(layout, withheld=layout.withheld.union(rows))
    return layout.noting(f"took no label from the rows that {reason} ({lines}).")


def _without_markup(example: str, layout: Layout, intent: str) -> tuple[str, list[tuple[int, int, str]]]:
    text, done, entities = "", 0, []
    for found in _RASA_ENTITY.finditer(example):
        details: Any = read_nested(found[3]) if found[3] else {"entity": found[2]}
        details = details[0] if isinstance(details, list) else details
        if not isinstance(details, dict) or "entity" not in details:
            raise InputError(
                f"{layout.path}: {found[0]!r}, in the intent {intent!r}, names no entity. "
                f'Write it as [{found[1]}](kind) or [{found[1]}]{{"entity": "kind"}}.'
            )
        text += example[done : found.start()]
        entities.append((len(text), len(text) + len(found[1]), str(details["entity"])))
        text, done = text + found[1], found.end()
    return text + example[done:], entities
