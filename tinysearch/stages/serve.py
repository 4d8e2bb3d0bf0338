"""`tinysearch eval` and `tinysearch predict`, through an export folder."""

from collections.abc import Sequence
from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.graph.folder import Export
from tinysearch.progress import warn
from tinysearch.readers.batches import Floats
from tinysearch.readers.examples import label_names
from tinysearch.readers.wording import first_few
from tinysearch.results import EvalResult, PredictResult
from tinysearch.settings import Settings
from tinysearch.stages.data import read_rows, report_cut
from tinysearch.tasks import NO_TARGET, TASKS


def evaluate(folder: Path, settings: Settings) -> EvalResult:
    export = Export(folder)
    manifest, task = export.manifest, TASKS[export.manifest.task]
    if settings.data is None:
        raise InputError("There is nothing to score. Give a labelled file as --data.")
    examples = read_rows(settings.data, settings, like=manifest.columns).examples
    labels = examples.labels or []
    targets = task.targets(labels, manifest.classes)
    if unknown := [label for label, target in zip(labels, targets, strict=True) if target == NO_TARGET]:
        fact = f"{len(unknown):,} rows have labels that the model lacks ({first_few(label_names(unknown))})"
        if len(unknown) == len(labels):
            raise InputError(f"All {fact}. Spell them as it does ({first_few(manifest.classes)}), or give --label.")
        warn(f"{fact}, and count as wrong.")
    outputs, rows_cut = _outputs(export, examples.texts)
    return EvalResult(task.metric, task.score(outputs, targets), len(examples), rows_cut)


def predict(folder: Path, texts: Sequence[str | Sequence[str]], settings: Settings) -> PredictResult:
    export = Export(folder)
    manifest = export.manifest
    if bool(len(texts)) == bool(settings.data):
        raise InputError("Give either texts or --data FILE to predict on.")
    if settings.data:
        rows = read_rows(settings.data, settings, labelled=False, like=manifest.columns).examples.texts
    else:
        rows = _as_rows(texts, len(manifest.columns.text))
    outputs, rows_cut = _outputs(export, rows)
    return PredictResult(tuple(TASKS[manifest.task].decode(outputs, manifest.classes)), rows_cut)


def _as_rows(texts: Sequence[str | Sequence[str]], width: int) -> list[tuple[str, ...]]:
    """A model of pairs takes tuples, or plain texts two at a time."""
    plain = [text for text in texts if isinstance(text, str)]
    if len(plain) == len(texts):
        rows = [tuple(plain[start : start + width]) for start in range(0, len(plain), width)]
    else:
        rows = [tuple(text) if isinstance(text, tuple | list) else (text,) for text in texts]  # type: ignore[misc]
    for row in rows:
        if len(row) != width or not all(isinstance(text, str) for text in row):
            raise InputError(f"This model reads {'pairs of texts' if width == 2 else 'single texts'}, not {row!r:.80}.")
        if any("\ud800" <= letter <= "\udfff" for text in row for letter in text):
            raise InputError(f"{row!r:.80} is not valid Unicode. Give the text as UTF-8.")
    return rows


def _outputs(export: Export, rows: Sequence[tuple[str, ...]]) -> tuple[Floats, int]:
    outputs, rows_cut = export.outputs(rows)
    report_cut(rows_cut, len(rows), export.manifest.max_length, "To read more, train with a higher --max-length.")
    return outputs, rows_cut
