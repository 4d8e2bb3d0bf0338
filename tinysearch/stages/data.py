"""`tinysearch data`, and the reading of files that other stages share."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.dataset.examples import label_names
from tinysearch.dataset.reading import Dataset, ReadOptions, read_dataset, require_learnable
from tinysearch.errors import InputError, did_you_mean
from tinysearch.progress import say, warn
from tinysearch.results import DataResult
from tinysearch.tasks import TASKS

_PREVIEW_ROWS = 5


def describe_data(path: Path, settings: Settings) -> DataResult:
    """How this file will be read."""
    dataset = read_rows(path, ReadOptions(settings.text, settings.label, settings.group, settings.task, labelled=None))
    require_learnable(dataset, path)
    examples, columns, notes = dataset.examples, dataset.columns, dataset.notes
    preview = tuple(dict(zip(columns.text, texts, strict=True)) for texts in examples.texts[:_PREVIEW_ROWS])
    for row, label in zip(preview, examples.labels or (), strict=False):
        row[columns.label or ""] = label
    if columns.label is None and settings.task is None:
        notes += (f"{path} has no labels, so its task will be the model's own.",)
        warn(notes[-1])
    counts = Counter(TASKS[dataset.task].names_in(examples.labels or ()))
    labels = {name: counts[name] for name in label_names(counts)}
    return DataResult(len(examples), dataset.task, columns.text, columns.label, labels, preview, notes)


def read_rows(path: Path, reading: ReadOptions) -> Dataset:
    """Read a file, saying which columns were used and passing on its warnings."""
    dataset = read_dataset(path, reading)
    label = f", label in {dataset.columns.label!r}" if dataset.columns.label else ""
    say(f"{path.name}: {len(dataset.examples):,} rows, text in {' and '.join(map(repr, dataset.columns.text))}{label}.")
    for note in dataset.notes:
        warn(note)
    return dataset


def checked_metric(name: str, metrics: Sequence[str], task: str) -> str:
    if name not in metrics:
        raise InputError(
            f"--metric {name} is not one for {task}.{did_you_mean(name, metrics)} Use {', '.join(metrics)}."
        )
    return name


def report_cut(rows_cut: int, rows: int, max_length: int, cure: str) -> None:
    if rows_cut:
        warn(f"{rows_cut:,} of {rows:,} rows are longer than {max_length} tokens, so their ends are not read. {cure}")
