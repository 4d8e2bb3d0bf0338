"""Tables that are laid out for one task: token lists, questions with answers, triplets, and a column for each label."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tinysearch.dataset.columns import names_a_label, names_an_id
from tinysearch.errors import InputError, first_few
from tinysearch.table import Table, holds_lists, name_key, read_list, read_nested, sample_of
from tinysearch.tasks.spec import TaskName

_TOKEN_NAMES = ("tokens", "words", "token", "word", "sentence", "text")
_TAG_NAMES = ("nertags", "ner", "tags", "labels", "label", "tag")
_TRIPLET_NAMES = (
    ("query", "question", "anchor"),
    ("positive", "positives", "pos"),
    ("negative", "negatives", "neg"),
)
_FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


@dataclass(frozen=True)
class Layout:
    """A table, perhaps rearranged, and whatever is now known of how to read it."""

    table: Table
    text: tuple[str, ...]
    label: str | None
    task: TaskName | None
    group: str | None = None

    def find(self, *keys: str) -> str | None:
        """The column with the first of these name keys."""
        by_key = {name_key(name): name for name in self.table.names}
        return next((by_key[key] for key in keys if key in by_key), None)

    def sample(self, name: str) -> list[str]:
        return sample_of(self.table.column(name))


def recognise(stated: Layout, path: Path) -> Layout:
    """Stated columns and a stated task always stand."""
    finders = (("tagging", _tagged), ("qa", _answered), ("ranking", _triplets), ("multilabel", _flagged))
    found = (finder(stated, path) for task, finder in finders if stated.task in (None, task))
    return next(filter(None, found), stated)


def _tagged(stated: Layout, path: Path) -> Layout | None:
    tokens = stated.find(*map(name_key, stated.text[:1] or _TOKEN_NAMES))
    if tokens is None or stated.text[1:] or not holds_lists(stated.sample(tokens)):
        return None
    lists = [name for name in stated.table.names if name != tokens and holds_lists(stated.sample(name))]
    tags = stated.find(*([name_key(stated.label)] if stated.label else _TAG_NAMES))
    if tags is None and not stated.label and lists[1:]:
        raise InputError(f"Cannot read {path}: the tags could be any of {first_few(lists)}. Choose with --label.")
    tags = tags or stated.label or next(iter(lists), None)
    if tags not in lists and not stated.text and stated.find("text", "sentence") not in (None, tokens):
        return None
    return replace(stated, text=(tokens,), label=tags, task="tagging" if tags in lists else stated.task)


def _answered(stated: Layout, path: Path) -> Layout | None:
    question, context = stated.find("question", "query"), stated.find("context", "passage", "paragraph", "document")
    question, context = map(stated.find, map(name_key, stated.text[:2])) if stated.text[1:] else (question, context)
    answer = stated.find(*([name_key(stated.label)] if stated.label else ("answers", "answer", "answertext")))
    if not (question and context and answer) or len(stated.text) not in (0, 2):
        return None
    table = stated.table
    pairs = [each for each in sample_of(list(zip(table.column(answer), table.column(context), strict=True))) if each[0]]
    is_nested = all(isinstance(read_nested(cell), list | dict) for cell, _ in pairs)
    # "yes" and "no" occur in many a context too, but are classes.
    is_quoted = 2 * sum(cell in text for cell, text in pairs) > len(pairs) and len({cell for cell, _ in pairs}) > 3
    if not (stated.task or (pairs and (is_nested or is_quoted))):
        return None
    if not is_nested and (start := stated.find("answerstart", "start")):
        cells = zip(table.column(answer), table.column(start), strict=True)
        merged = [json.dumps({"text": [cell] if cell else [], "answer_start": [place]}) for cell, place in cells]
        table = _with_column(table, answer, merged)
    return Layout(table, (question, context), answer, "qa", stated.group or stated.find("title", "article") or context)


def _triplets(stated: Layout, path: Path) -> Layout | None:
    query, positive, negative = (stated.find(*keys) for keys in _TRIPLET_NAMES)
    if stated.text or stated.label or not (query and positive and negative):
        return None
    if stated.group:
        raise InputError(f"{path} holds triplets, which are grouped by query. Leave out --group, or write it as pairs.")
    rows: dict[tuple[str, ...], int] = {}
    for name, relevance in ((positive, "1"), (negative, "0")):
        for line, asked, cell in zip(stated.table.lines, *map(stated.table.column, (query, name)), strict=True):
            passages = read_list(cell)
            for passage in [cell] if passages is None else passages:
                rows.setdefault((asked, passage, relevance), line)
    ordered = sorted(rows, key=rows.__getitem__)
    note = f"{path}: read {query!r}, {positive!r} and {negative!r} as {len(rows):,} distinct pairs of relevance 1 or 0."
    table = Table(("query", "passage", "relevance"), list(map(list, ordered)), sorted(rows.values()))
    return Layout(replace(table, notes=(*stated.table.notes, note)), table.names[:2], "relevance", "ranking")


def _flagged(stated: Layout, path: Path) -> Layout | None:
    table = stated.table
    if stated.label:
        names = [stated.find(name_key(part)) for part in stated.label.split(",")]
        if stated.find(name_key(stated.label)) or not all(names):
            return None
    elif any(map(names_a_label, table.names)) or not table.has_header:
        return None
    else:
        free = (name for name in table.names if not names_an_id(name) and name != stated.group)
        names = [name for name in free if _is_mostly_flags(table.column(name))]
    flags = [name for name in names if name]
    if len(flags) < 2:
        return None
    labels = []
    for line, *cells in zip(table.lines, *map(table.column, flags), strict=True):
        if not _are_flags(cells):
            raise InputError(f"{path}, line {line}: the label columns hold {first_few(cells)}. Write 0 or 1 in each.")
        chosen = [name for name, cell in zip(flags, cells, strict=True) if _FLAGS.get(cell.casefold())]
        labels.append(json.dumps(chosen))
    label = ",".join(flags)
    if not stated.label:
        rivals = [name for name in table.names if name not in flags and 2 * len({*table.column(name)}) <= len(labels)]
        passed_over = f", but not {first_few(rivals)}" if rivals else ""
        note = f"{path}: took each of {first_few(flags)} as a label{passed_over}; --label chooses otherwise."
        table = replace(table, notes=(*table.notes, note))
    return replace(stated, table=_with_column(table, label, labels), label=label, task="multilabel")


def _is_mostly_flags(cells: list[str]) -> bool:
    """Stray values do not disqualify a column, or its label would be lost unnoticed. They are refused instead."""
    values = [_FLAGS.get(cell.casefold()) if cell else False for cell in cells]
    return True in values and False in values and 10 * values.count(None) <= len(values)


def _are_flags(cells: Sequence[str]) -> bool:
    return all(cell.casefold() in _FLAGS for cell in cells if cell)


def _with_column(table: Table, name: str, cells: list[str]) -> Table:
    """In place of the column of that name, or else first."""
    at, is_new = (table.names.index(name), False) if name in table.names else (0, True)
    rows = [[*row[:at], cell, *row[at + (not is_new) :]] for row, cell in zip(table.rows, cells, strict=True)]
    return replace(table, names=(name, *table.names) if is_new else table.names, rows=rows)
