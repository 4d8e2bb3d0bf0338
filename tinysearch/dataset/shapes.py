"""Tables whose rows are not yet one text and its label each."""

import re
from collections import Counter
from dataclasses import replace

from tinysearch.errors import first_few
from tinysearch.table import Table, holds_lists, is_number, name_key, read_list, sample_of
from tinysearch.tasks.layout import LABEL_NAMES, Layout, names_a_label

_LISTS_OF_TEXTS = (
    "patterns",
    "examples",
    "utterances",
    "texts",
    "sentences",
    "phrases",
    "samples",
    "questions",
    "messages",
)
_CLASS_NAMES = (*LABEL_NAMES[0].split(), "tag", *LABEL_NAMES[1].split(), "name")
# No sentence begins with such a word, line after line.
_CODE = re.compile(r"[-+]?\d{1,3}(\.\d+)?|[^\W\d]+[_:/]\w[\w:/-]*")
_FIRST, _REST = "first word", "rest of line"
_ROWS_FOR_A_CLASS, _MOST_LONE = 5, 0.01


def with_a_row_for_each_text(layout: Layout, trained_on: tuple[str, ...]) -> Layout:
    """From a row for each class, with a list of its texts, as chatbots' intent files have."""
    table = layout.table
    texts = layout.find(*map(name_key, layout.text[:1] or _LISTS_OF_TEXTS))
    label = layout.find(*([name_key(layout.label)] if layout.label else _CLASS_NAMES))
    if (
        not (texts and label)
        or layout.text[1:]
        or not holds_lists(layout.sample(texts))
        or holds_lists(layout.sample(label))
    ):
        return layout
    plain = layout.find("text", "sentence", *map(name_key, trained_on))
    are_scores = all(is_number(cell) and "." in cell for cell in table.column(label))
    if are_scores or (not layout.text and plain not in (None, texts)):
        return layout
    lists = [read_list(cell) or [] for cell in table.column(texts)]
    are_words = not any(" " in text for each in lists for text in each) and name_key(texts) not in _LISTS_OF_TEXTS
    others = (table.column(name) for name in table.names if names_a_label(name) and name != label and not layout.label)
    if (
        are_words
        or any(1 < len({*cells}) < len(cells) for cells in others)
        or len(set(table.column(label))) < len(lists)
    ):
        return layout
    each_class = list(zip(lists, table.column(label), table.lines, strict=True))
    rows = [[text, name] for listed, name, _ in each_class for text in listed]
    lines = [line for listed, _, line in each_class for _ in listed]
    note = f"{layout.path}: read each item of {texts!r} as a text of its {label!r}."
    table = Table((texts, label), rows, lines, notes=(*table.notes, note))
    return replace(layout, table=table, text=(texts,), label=label) if rows else layout


def with_first_word_as_label(
    layout: Layout, trained_on: str | None, *, labelled: bool | None, may_infer: bool
) -> Layout:
    """Plain lines of a label, a space and a text become two columns. `trained_on` is the training file's label."""
    if not layout.table.is_plain or layout.text in (("1",), ("text",)):
        return layout
    firsts = Counter(row[0].partition(" ")[0] for row in sample_of(layout.table.rows) if row[0])
    are_few, are_codes = 1 < len(firsts) <= firsts.total() / _ROWS_FOR_A_CLASS, all(map(_CODE.fullmatch, firsts))
    # Prose repeats its first words too, but many of them occur only once.
    are_few = are_few and (are_codes or list(firsts.values()).count(1) <= _MOST_LONE * firsts.total())
    is_stated = layout.label in ("1", _FIRST) or layout.text in (("2",), (_REST,))
    is_as_trained = trained_on == _FIRST and (labelled or are_few or are_codes)
    if not (is_stated or is_as_trained or (may_infer and are_few and are_codes)):
        note = f"{layout.path}: every line begins with {first_few(sorted(firsts))}. For labels, give --label 1."
        notes = (*layout.table.notes, *[note] * (are_few and labelled is None))
        return replace(layout, table=replace(layout.table, notes=notes))
    rows = [[first, rest.strip()] for first, _, rest in (row[0].partition(" ") for row in layout.table.rows)]
    note = f"{layout.path}: read each line's first word as its label. If it is text, give --text 1."
    table = replace(
        layout.table, names=(_FIRST, _REST), rows=rows, notes=(*layout.table.notes, *[note] * (not is_stated))
    )
    return replace(layout, table=table, text=(_REST,), label=_FIRST)
