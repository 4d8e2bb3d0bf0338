"""What annotation tools write around a label: verdicts, several annotators, lists of one choice, and Rasa's markup."""

import json
import re
from dataclasses import replace
from typing import Any

from tinysearch.errors import InputError, counted, on_lines
from tinysearch.table import Table, read_list, read_nested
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
    rows, lines = [], []
    for intent, cell, line in zip(table.column("intent"), table.column("examples"), table.lines, strict=True):
        if cell.startswith("-"):
            examples = [each.strip().removeprefix("-") for each in cell.splitlines() if each.strip().startswith("-")]
        elif cell.startswith("[{"):
            examples = [str(each.get("text", "")) for each in read_nested(cell) or () if isinstance(each, dict)]
        elif cell:
            return layout
        for example in examples if intent and cell else ():
            text, entities = _without_markup(example.strip(), layout, intent)
            rows.append([text, intent, json.dumps(entities)])
            lines.append(line)
    names = "text", "intent", "entities"
    return replace(layout, table=Table(names, rows, lines, notes=table.notes)) if rows else layout


def with_verdicts_applied(layout: Layout) -> Layout:
    """Withhold the labels that an annotator turned down or passed over, and unwrap the rest."""
    layout = _with_label_studios_choices(_with_first_annotations(_with_prodigys_answers(layout)))
    # doccano writes even one class as a list, and a row that nobody has annotated as an empty one.
    return _with_single_choices(layout, "label") if {"Comments", "label"} <= {*layout.table.names} else layout


def _with_prodigys_answers(layout: Layout) -> Layout:
    table = layout.table
    if "answer" not in table.names or not {"accept"} <= {*(answers := table.column("answer"))} <= _VERDICTS:
        return layout
    if _PRODIGY_FIELDS.isdisjoint(table.names) and not any(map(names_a_label, table.names)):
        return layout
    if layout.label == "answer":
        return _withholding(layout, [each == "ignore" for each in answers], "were ignored")
    layout = _withholding(layout, [each != "accept" for each in answers], "were not accepted")
    if "accept" in table.names and any(map(read_list, table.column("accept"))):
        return _with_single_choices(replace(layout, label=layout.label or "accept"), "accept")
    if "label" in table.names and not layout.label and len({*table.column("label")}) == 1 and "reject" in answers:
        raise InputError(
            f"Every row of {layout.path} asks about the one label {table.column('label')[0]!r}. To learn whether it "
            "is accepted or rejected, give --label answer."
        )
    return layout


def _with_first_annotations(layout: Layout) -> Layout:
    """Keep the first of Label Studio's annotations that was not skipped."""
    if "annotations" not in layout.table.names or not any('"result"' in each for each in layout.sample("annotations")):
        return layout
    given = [each if isinstance(each, list) else [] for each in map(read_nested, layout.table.column("annotations"))]
    done = [[each for each in row if isinstance(each, dict) and not each.get("was_cancelled")] for row in given]
    # A stated path may pick any annotator.
    kept = done if (layout.label or "").startswith("annotations.") else [row[:1] for row in done]
    layout = replace(layout, table=layout.with_column("annotations", [json.dumps(row) for row in kept]))
    if kept is not done and (several := sum(len(row) > 1 for row in done)):
        layout = layout.noting(f"read the first annotation of {counted(several, 'row')} that had several.")
    return _withholding(layout, [not row for row in done], "were skipped or not annotated")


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
    if not (rows := [row for row, is_withheld in enumerate(marks) if is_withheld]):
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
