"""Reading a file of examples for a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

from tinysearch.dataset.annotations import with_rasas_examples, with_verdicts_applied
from tinysearch.dataset.columns import HEADER_NAMES, Columns, choose_columns
from tinysearch.dataset.nested import with_nested_roles, with_paths
from tinysearch.dataset.offsets import with_entities
from tinysearch.dataset.own_sheets import OWN_PREFIX, as_before_writing
from tinysearch.dataset.shapes import with_a_row_for_each_text, with_first_word_as_label
from tinysearch.dataset.written_labels import match_labels, refuse_wrapped_labels
from tinysearch.errors import InputError, counted, first_few, on_lines
from tinysearch.files.formats import read_table, stream_table
from tinysearch.progress import say, warn
from tinysearch.runtime.documents import join_fields
from tinysearch.table import Table, holds_lists, name_key, read_list, sample_of
from tinysearch.tasks import TASKS, Detector, Examples, Texts, TokenTask
from tinysearch.tasks.chances import chance_columns, holds_chances, read_chances
from tinysearch.tasks.labels import Clues, LabelColumn
from tinysearch.tasks.layout import Layout
from tinysearch.tasks.ranking import Ranking

NO_LABEL = "none"
_TAKE_CHANCES = {kind.one_class_per_row: kind for kind in TASKS.values() if issubclass(kind, Detector)}


@dataclass(frozen=True)
class Dataset:
    """`notes` are warnings for the caller to print. `unlabelled` has the rows that were skipped for an empty label.

    Where labels are read, `places` and `unlabelled_places` say where those two kinds of row stand in the table.
    """

    examples: Examples
    columns: Columns
    task: str
    notes: tuple[str, ...]
    unlabelled: Texts = ()
    places: Sequence[int] = ()
    unlabelled_places: Sequence[int] = ()


@dataclass(frozen=True)
class ReadOptions:
    """What is known of a file before it is read. Whatever is not is inferred.

    `labelled` is None if labels are read where there are some. Without labels, no row is skipped. `like` is the
    training file's columns, which are preferred where this file has them. `hints` are the model's own tasks.
    `classes` are all that labels may name, and name the places in a list of probabilities.
    `split` chooses from a file of several. `pair` is the user's word on two text columns, and `joins` is false if the
    model is known to read no document of several.
    """

    text: Sequence[str] | None = None
    label: str | None = None
    group: str | None = None
    task: str | None = None
    hints: Sequence[str] = ()
    labelled: bool | None = True
    like: Columns | None = None
    classes: Sequence[str] = ()
    encoding: str | None = None
    split: str = "train"
    pair: bool | None = None
    joins: bool = True

    @property
    def request(self) -> dict[str, Any]:
        by_class = TASKS[self.task].one_class_per_row if self.task else None
        by_class = None if by_class and self.labelled is False else by_class
        return {"header_names": self.header_names, "encoding": self.encoding, "split": self.split, "by_class": by_class}

    @property
    def header_names(self) -> frozenset[str]:
        like = (*self.like.sources, self.like.label) if self.like else ()
        expected = [*(self.text or ()), *(self.label or "").split(","), self.group, *like, f"{OWN_PREFIX}reason"]
        return (HEADER_NAMES | {name_key(name) for name in expected if name and not name.strip().isdecimal()}) - {""}


def read_dataset(path: Path, reading: ReadOptions) -> Dataset:
    return read_with_table(path, reading)[1]


def read_with_table(path: Path, reading: ReadOptions, *, typed: bool = False) -> tuple[Table, Dataset]:
    """Give a file's table too, with a row for each example."""
    layout = _reshaped(as_before_writing(read_table(path, typed=typed, **reading.request), path), path, reading)
    return layout.table, _interpret(layout, reading)


def stream_texts(path: Path, reading: ReadOptions, *, typed: bool = False) -> Iterator[tuple[Table, Dataset]]:
    """A file's texts in pieces, from the columns that are chosen in the first. Each piece comes as the file has it."""
    for written in stream_table(path, typed=typed, **reading.request):
        table = as_before_writing(written, path)
        piece = _interpret(layout := _reshaped(table, path, reading), reading)
        reading = ReadOptions(piece.columns.sources, task=piece.task, labelled=False, pair=len(piece.columns.text) == 2)
        yield table if table.lines is layout.table.lines else layout.table, piece


def require_learnable(dataset: Dataset, path: Path) -> None:
    if (labels := dataset.examples.labels) and (
        found := TASKS[dataset.task].learning_fault(dataset.examples.texts, labels)
    ):
        fault, cure = found
        raise InputError(
            f"{path}: the label column {dataset.columns.label!r} {fault}. {cure}, or choose another with --label."
        )


def _wants_labels(layout: Layout, reading: ReadOptions) -> bool | None:
    is_declined = (reading.label or "").casefold() == NO_LABEL and not layout.find(NO_LABEL)
    return False if is_declined or (reading.task and not TASKS[reading.task].has_labels) else reading.labelled


def _reshaped(table: Table, path: Path, reading: ReadOptions) -> Layout:
    """With a row for each example, and a column for each field that is to be read."""
    layout = Layout(path, table, tuple(reading.text or ()), reading.label, reading.task, reading.group)
    labelled, like = _wants_labels(layout, reading), reading.like or Columns((), None)
    layout = replace(layout, label=None) if labelled is False else layout
    may_infer = labelled is not False and not reading.classes and (labelled or not like.text)
    layout = with_first_word_as_label(layout, like.label, labelled=labelled, may_infer=bool(may_infer))
    layout = with_rasas_examples(layout)
    layout = layout if labelled is False else with_verdicts_applied(layout, like.label)
    layout = with_paths(layout, (*layout.text, layout.label, layout.group, *like.sources, like.label))
    shared = [name for name in like.fields if name in layout.table.names] or like.text
    if not (shared and {*shared, like.label or shared[0]} <= {*layout.table.names}):
        layout = with_nested_roles(layout, labelled=labelled is not False)
    return with_a_row_for_each_text(layout, like.sources)


def _interpret(layout: Layout, reading: ReadOptions) -> Dataset:
    given, table, path = layout, layout.table, layout.path

    def named(column: str) -> str:
        is_position = column not in table.names and column.strip().isdecimal() and 1 <= int(column) <= len(table.names)
        return table.names[int(column) - 1] if is_position else column

    label, group = (name and named(name) for name in (layout.label, layout.group))
    layout = replace(layout, text=tuple(map(named, layout.text)), label=label, group=group)
    if reading.like and table.has_header:
        layout = _as_in_training(layout, reading.like)
    labelled = _wants_labels(layout, reading)
    if labelled is False:
        tokens = None if layout.text or layout.find("text", "sentence") else layout.find("tokens", "words")
        text = (tokens,) if tokens and holds_lists(layout.sample(tokens)) else layout.text
        layout = replace(layout, label=None, text=text)
    else:
        layout = with_entities(layout, reading.like, is_label_stated=bool(reading.label))
        found = (kind.find_layout(layout) for kind in reversed(TASKS.values()) if layout.task in (None, kind.name))
        layout = (chance_columns(layout) if _may_have_chances(layout) else None) or next(filter(None, found), layout)
    table = layout.table
    # A task that needs a pair or marks places in its text reads no document of several columns.
    kinds = [TASKS[name] for name in ([layout.task] if layout.task else reading.hints) if name in TASKS]
    joins = reading.joins and (not kinds or any(kind.text_counts == (1, 2) for kind in kinds))
    may_rank = not layout.task and Ranking.name in reading.hints
    columns, choices = choose_columns(
        layout, labelled=labelled, like=reading.like, pair=reading.pair, joins=joins, may_rank=may_rank
    )
    notes = [*table.notes, *choices, *_spill_notes(table, columns, path)]
    texts = list(zip(*(_as_text(table.column(name)) for name in columns.sources), strict=True))
    texts = [(join_fields(row),) for row in texts] if columns.fields else texts
    cells = table.column(columns.label) if columns.label else None
    cells = cells and ["" if row in layout.withheld else cell for row, cell in enumerate(cells)]
    if cells and not any(cells) and labelled is None and reading.like:
        # A file that is yet to be labelled may have the column already.
        cells, columns = None, replace(columns, label=None)
    last = columns.sources[-1]
    column = cells and LabelColumn(path, cells, table.column(last), table.lines, notes, table.lost_spaces(last))
    missing = (
        column.blank_missing() if column and not issubclass(TASKS.get(layout.task or "", object), TokenTask) else set()
    )
    missing |= layout.withheld
    labels = chances = None
    if column and _may_have_chances(layout) and holds_chances(column.cells):
        exclusive = TASKS[layout.task].one_class_per_row if layout.task else None
        columns = replace(columns, places=tuple(reading.classes))
        chances, exclusive = read_chances(column, columns.places, exclusive=exclusive)
        labels = [_TAKE_CHANCES[exclusive].likeliest_label(each) if each else "" for each in chances]
        layout = replace(layout, task=_TAKE_CHANCES[exclusive].name)
    elif column and _may_have_chances(layout) and reading.classes and layout.task:
        is_one = TASKS[layout.task].one_class_per_row
        missing |= match_labels(column, reading.classes, is_one=is_one, is_held_out=reading.like is not None)
    elif column and _may_have_chances(layout) and reading.like is None:
        refuse_wrapped_labels(column)
    clues = Clues(texts, columns.text, cells, reading.hints)
    task = layout.task or next(kind.name for kind in reversed(TASKS.values()) if kind.claims(clues))
    counts = TASKS[task].text_counts
    if columns.fields and counts == (1,) and not layout.task:
        return _interpret(replace(given, task=task), reading)
    if len(columns.text) not in counts or (columns.fields and counts == (1,)):
        wanted = "one text column" if counts == (1,) else "two text columns, the question or query first"
        raise InputError(f"{path}: {task} takes {wanted}, not {first_few(columns.text)}. Choose with --text or --task.")
    group = columns.group or (columns.text[0] if TASKS[task].scored_by_group else None)
    groups = table.column(group) if group else None

    if not column:
        if empty := [line for line, row in zip(table.lines, texts, strict=True) if not all(row)]:
            rows = f"{counted(len(empty), 'row')} with an empty text ({on_lines(empty)})"
            notes.append(f"{path} has {rows}. Training skips such rows, and predictions keep them.")
        return Dataset(Examples(texts, None, groups), columns, task, tuple(notes))

    labels = labels or TASKS[task].read_labels(column)
    labels = ["" if row in missing else label for row, label in enumerate(labels)] if missing else labels
    is_whole = [all(row) and bool(name) for row, name in zip(texts, labels, strict=True)]
    if not any(is_whole):
        raise InputError(
            f"No row of {path} has both text in {first_few(columns.text)} and a label in {columns.label!r}. "
            f"Fill them in, choose other columns with --text and --label, or give --label {NO_LABEL}."
        )
    examples = Examples(texts, labels, groups, chances)
    if skipped := [line for line, whole in zip(table.lines, is_whole, strict=True) if not whole]:
        notes.append(f"{path}: skipped {counted(len(skipped), 'row')} with no text or no label ({on_lines(skipped)}).")
        examples = examples.take(row for row, whole in enumerate(is_whole) if whole)
    bare = [at for at, (row, name) in enumerate(zip(texts, labels, strict=True)) if not name and all(row)]
    places = list(compress(range(len(texts)), is_whole)) if skipped else range(len(texts))
    return Dataset(examples, columns, task, tuple(notes), [texts[at] for at in bare], places, bare)


def _may_have_chances(layout: Layout) -> bool:
    return layout.task is None or issubclass(TASKS[layout.task], Detector)


def _as_in_training(layout: Layout, like: Columns) -> Layout:
    """With the training file's label columns, if this file has them and no others are stated."""
    parts = [like.label] if like.label in layout.table.names else (like.label or "").split(",")
    is_there = all(part and layout.find(name_key(part)) and part not in layout.text for part in parts)
    return replace(layout, label=like.label) if is_there and not layout.label else layout


def _as_text(cells: list[str]) -> list[str]:
    """A column of token lists reads as words with one space between them."""
    if not holds_lists(sample_of(cells)):
        return cells
    return [cell if (tokens := read_list(cell)) is None else " ".join(" ".join(tokens).split()) for cell in cells]


def _spill_notes(table: Table, columns: Columns, path: Path) -> list[str]:
    if not table.spilled_lines:
        return []
    rows = f"{counted(len(table.spilled_lines), 'row')} ({on_lines(table.spilled_lines)})"
    if table.names[-1] not in columns.sources:
        # If a text broke apart further left, every cell after it is in the wrong column.
        raise InputError(
            f"{path} has cells beyond its last named column in {rows}. "
            "Put double quotes around text that holds the separator, or give those columns names. "
            "Leave an empty column between the table and a note."
        )
    return [f"{path}: joined cells in unnamed columns back onto {table.names[-1]!r} in {rows}."]


def read_rows(path: Path, reading: ReadOptions) -> Dataset:
    """Read a file, saying which columns were used and passing on its warnings."""
    return announced(read_dataset(path, reading), path)


def announced(dataset: Dataset, path: Path) -> Dataset:
    what = "probabilities" if dataset.examples.chances else "label"
    label = f", {what} in {dataset.columns.label!r}" if dataset.columns.label else ""
    say(f"{path.name}: {len(dataset.examples):,} rows, text in {' and '.join(map(repr, dataset.columns.text))}{label}.")
    for note in dataset.notes:
        warn(note)
    return dataset
