"""`tinysearch review`: the rows whose labels deserve a second look, and those most worth labelling next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.dataset.reading import Dataset, ReadOptions, announced, read_with_table
from tinysearch.errors import InputError
from tinysearch.exporting.evaluation import as_export_reads, check_labels, predict_rows
from tinysearch.exporting.model import Model
from tinysearch.reporting.review_sheet import REASON, Entry, review_records, write_review
from tinysearch.reporting.sheets import TYPED_SUFFIXES, require_sheet
from tinysearch.results import ReviewResult
from tinysearch.reviewing.choosing import usual_count, worth_labelling
from tinysearch.reviewing.suspects import UNSURE, suspects, unseen_outputs
from tinysearch.table import Table
from tinysearch.tasks import TASKS, Texts, task_for
from tinysearch.tasks.multilabel import Multilabel
from tinysearch.workdir import Workdir
from tinysearch.workdir.export_folder import Export

_PREVIEW_ROWS = 10


def review(folder: Path, settings: Settings) -> ReviewResult:
    model, out = Model(Export(folder)), settings.out if "out" in settings.stated else None
    if settings.data is None:
        raise InputError("There is nothing to review. Give a file, with or without labels, as --data.")
    if not model.task.suits_linear_models or model.task.scored_by_group:
        able = ", ".join(name for name, kind in TASKS.items() if kind.suits_linear_models and not kind.scored_by_group)
        raise InputError(f"`review` is for {able}, and this export is for {model.task.name}. Use `eval --against`.")
    if out:
        require_sheet(out, source=settings.data, overwrite=settings.overwrite)
    reading = as_export_reads(model, ReadOptions(settings.text, settings.label, encoding=settings.encoding))
    table, dataset = read_with_table(settings.data, reading, typed=bool(out and out.suffix.lower() in TYPED_SUFFIXES))
    announced(dataset, settings.data)
    examples, count = dataset.examples, settings.rows or usual_count(model.task)
    if examples.labels is None:
        entries = _to_label(model, examples.texts, list(range(len(examples))), count)
    else:
        check_labels(model.task, examples.labels)
        listed, others = _judged(model, dataset, settings)
        listed += _to_label(model, dataset.unlabelled, dataset.unlabelled_places, count)
        # Every row is kept, so that the file can take the place of the one that was read.
        placed = {each.row for each in (*listed, *others)}
        others += [Entry(row) for row in range(len(table.rows)) if row not in placed]
        entries = [*listed, *sorted(others, key=lambda each: each.row)]
    table, text_columns = _as_written(table, dataset, model.export.manifest.columns.label)
    records = review_records(table, entries)
    if out:
        write_review(out, records, text_columns)
    preview = tuple(each for each in records[:_PREVIEW_ROWS] if each[REASON])
    counts = Counter(each.reason for each in entries if each.reason)
    return ReviewResult(len(records), dict(counts), preview, out, tuple(records))


def _judged(model: Model, dataset: Dataset, settings: Settings) -> tuple[list[Entry], list[Entry]]:
    """Give the labelled rows that deserve a look, and the others."""
    examples, task = dataset.examples, task_for(replace(model.task.spec, cutoff=None))
    outputs = unseen_outputs(
        model, examples, Workdir(settings.workdir), settings.model if "model" in settings.stated else None
    )
    found, doubts = suspects(task, examples, outputs)
    judged = zip(dataset.places, task.decode(examples.texts, outputs), doubts.tolist(), strict=True)
    entries = {row: Entry(place, "", prediction, doubt) for row, (place, prediction, doubt) in enumerate(judged)}
    listed = [entries.pop(row)._replace(reason=reason) for row, reason in found]
    return listed, list(entries.values())


def _to_label(model: Model, texts: Texts, places: Sequence[int], count: int) -> list[Entry]:
    if not texts:
        return []
    outputs = predict_rows(model, texts)[0]
    chosen = worth_labelling(model.task, texts, outputs, count)
    predictions = model.task.decode([texts[at] for at in chosen], outputs[chosen])
    return [Entry(places[at], UNSURE, each) for at, each in zip(chosen, predictions, strict=True)]


def _as_written(table: Table, dataset: Dataset, trained_label: str | None) -> tuple[Table, tuple[str, ...]]:
    """Give the table with a header and a column for labels, and the names of its text columns."""
    sources, label = dataset.columns.sources, dataset.columns.label
    if label in table.names and dataset.unlabelled_places:
        # A rejected label must not come back as the user's own. Among lists, "" would mean that none applies.
        blank, bare = "<NA>" if dataset.task == Multilabel.name else "", {*dataset.unlabelled_places}
        at = table.names.index(label)
        rows = [[*row[:at], blank, *row[at + 1 :]] if place in bare else row for place, row in enumerate(table.rows)]
        table = replace(table, rows=rows)
    if not table.has_header:
        names = dict(zip(sources, ("text", "text_pair"), strict=False)) if not dataset.columns.fields else {}
        names |= {label: "label"} if label else {}
        table = replace(table, names=tuple(names.get(name, f"column_{name}") for name in table.names))
        sources = tuple(names.get(name, f"column_{name}") for name in sources)
    if label is None:
        # A label that was a position, or several columns of flags, has no name to keep.
        is_named = trained_label and not trained_label.isdecimal() and "," not in trained_label
        name = trained_label if trained_label and is_named else "label"
        if name not in table.names:
            table = replace(table, names=(*table.names, name), rows=[[*row, ""] for row in table.rows])
    return table, sources
