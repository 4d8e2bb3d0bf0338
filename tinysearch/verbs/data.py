"""`tinysearch data`: how a file will be read."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.dataset.class_names import read_classes
from tinysearch.problem.rows import DataConfig, read_training_file
from tinysearch.progress import warn
from tinysearch.results import DataResult
from tinysearch.tasks import TASKS, label_names

_PREVIEW_ROWS = 5


def data(path: Path, settings: Settings) -> DataResult:
    dataset = read_training_file(replace(settings.select(DataConfig), data=path), (), read_classes(settings.classes))
    examples, columns, notes = dataset.examples, dataset.columns, dataset.notes
    preview = tuple(dict(zip(columns.text, texts, strict=True)) for texts in examples.texts[:_PREVIEW_ROWS])
    for row, label in zip(preview, examples.labels or (), strict=False):
        row[columns.label or ""] = label
    if columns.label is None and settings.task is None and not settings.classes:
        notes += (f"{path} has no labels, so its task will be the model's own.",)
        warn(notes[-1])
    counts = Counter(TASKS[dataset.task].names_in(examples.labels or ()))
    labels = {name: counts[name] for name in label_names(counts)}
    return DataResult(len(examples), dataset.task, columns.sources, columns.label, labels, preview, notes)
