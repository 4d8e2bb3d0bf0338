"""Tables whose rows are not yet one text and its label each."""

import re
from collections import Counter
from dataclasses import replace

from tinysearch.errors import first_few
from tinysearch.table import Table, holds_lists, is_number, name_key, read_list, sample_of
from tinysearch.tasks.layout import LABEL_NAMES, Layout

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
_CODE = re.compile(r"[^\W\d]+[_:/]\w[\w:/-]*|[A-Z]{3,}")
_ROWS_FOR_A_CLASS, _MOST_LONE = 5, 0.01


def with_a_row_for_each_text(layout: Layout) -> Layout:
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
    lists = [read_list(cell) or [] for cell in table.column(texts)]
    are_words = not any(" " in text for each in lists for text in each) and name_key(texts) not in _LISTS_OF_TEXTS
    if are_words or len(set(table.column(label))) < len(lists):
        return layout
    each_class = list(zip(lists, table.column(label), table.lines, strict=True))
    rows = [[text, name] for listed, name, _ in each_class for text in listed]
    lines = [line for listed, _, line in each_class for _ in listed]
    note = f"{layout.path}: read each item of {texts!r} as a text of its {label!r}."
    table = Table((texts, label), rows, lines, notes=(*table.notes, note))
    return replace(layout, table=table, text=(texts,), label=label) if rows else layout


def with_first_word_as_label(layout: Layout, *, labelled: bool | None, was_so: bool) -> Layout:
    """Plain lines of a label, a space and a text become the columns 1 and 2. The training file `was_so`, or not."""
    if not layout.table.is_plain:
        return layout
    firsts = Counter(row[0].partition(" ")[0] for row in sample_of(layout.table.rows) if row[0])
    are_few = 1 < len(firsts) <= firsts.total() / _ROWS_FOR_A_CLASS
    are_codes = all(is_number(each) or _CODE.fullmatch(each) for each in firsts)
    # Prose repeats its first words too, but many of them occur only once.
    are_few = are_few and (are_codes or list(firsts.values()).count(1) <= _MOST_LONE * firsts.total())
    is_stated = layout.label == "1" or layout.text == ("2",)
    is_inferred = (was_so or labelled is not False) and (are_codes or (labelled and are_few))
    if not (is_stated or (is_inferred and (are_few or was_so))):
        if not (are_few and labelled is None):
            return layout
        note = f"{layout.path}: every line begins with {first_few(sorted(firsts))}. For labels, give --label 1."
        return replace(layout, table=replace(layout.table, notes=(*layout.table.notes, note)))
    rows = [[first, rest.strip()] for first, _, rest in (row[0].partition(" ") for row in layout.table.rows)]
    note = f"{layout.path}: read each line's first word as its label. If it is text, give --label none."
    notes = (*layout.table.notes, *[note] * (not is_stated))
    table = replace(layout.table, names=("1", "2"), rows=rows, has_header=False, notes=notes)
    return replace(layout, table=table, text=("2",), label="1")
