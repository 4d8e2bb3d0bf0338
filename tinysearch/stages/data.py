"""`tinysearch data`, and the reading of files that other stages share."""

from collections import Counter
from pathlib import Path

from tinysearch.progress import say, warn
from tinysearch.readers.columns import Columns
from tinysearch.readers.dataset import Dataset, read_dataset, require_classes
from tinysearch.readers.examples import label_names
from tinysearch.results import DataResult
from tinysearch.settings import Settings

_PREVIEW_ROWS = 5


def describe_data(path: Path, settings: Settings) -> DataResult:
    """How this file will be read."""
    dataset = read_rows(path, settings)
    require_classes(dataset, path)
    examples, columns = dataset.examples, dataset.columns
    assert examples.labels and columns.label
    counts = Counter(examples.labels)
    preview = tuple(
        dict(zip(columns.text, texts, strict=True)) | {columns.label: label}
        for texts, label in zip(examples.texts[:_PREVIEW_ROWS], examples.labels, strict=False)
    )
    labels = {name: counts[name] for name in label_names(counts)}
    return DataResult(len(examples), settings.task, columns.text, columns.label, labels, preview, dataset.notes)


def read_rows(path: Path, settings: Settings, *, labelled: bool = True, like: Columns | None = None) -> Dataset:
    """Read a file, saying which columns were used and passing on its warnings."""
    dataset = read_dataset(
        path, text=settings.text, label=settings.label if labelled else None, labelled=labelled, like=like
    )
    label = f", label in {dataset.columns.label!r}" if dataset.columns.label else ""
    say(f"{path.name}: {len(dataset.examples):,} rows, text in {' and '.join(map(repr, dataset.columns.text))}{label}.")
    for note in dataset.notes:
        warn(note)
    return dataset


def report_cut(rows_cut: int, rows: int, max_length: int, cure: str) -> None:
    if rows_cut:
        warn(f"{rows_cut:,} of {rows:,} rows are longer than {max_length} tokens, so their ends are not read. {cure}")
