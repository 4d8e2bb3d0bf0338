"""`tinysearch predict`: run an export on texts, or on a file's rows."""

from collections.abc import Iterator
from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.dataset.reading import ReadOptions, stream_texts
from tinysearch.errors import InputError
from tinysearch.exporting.model import Input, Model
from tinysearch.progress import Progress, say, warn
from tinysearch.reporting.sheets import Piece, require_sheet, write_sheet
from tinysearch.results import PredictResult
from tinysearch.table import Table
from tinysearch.tasks import Detector, Texts
from tinysearch.tokenization import report_cut
from tinysearch.workdir.export_folder import Export


def predict(folder: Path, texts: Input | None, settings: Settings) -> PredictResult:
    if (texts is not None) == bool(settings.data):
        raise InputError("Give either texts or --data FILE to predict on.")
    model, out = Model(Export(folder)), settings.out if "out" in settings.stated else None
    if settings.top and not isinstance(model.task, Detector):
        raise InputError(f"--top is for a model with classes to choose from, and this is for {model.task.name}.")
    if out:
        require_sheet(out, source=settings.data, overwrite=settings.overwrite)
    rows = rows_cut = 0

    def pieces() -> Iterator[Piece]:
        nonlocal rows, rows_cut
        for table, names, read in _tables(model, texts, settings):
            with Progress(f"Predicting from row {rows + 1:,}") as progress:
                outputs, cut = model.outputs(read, settings.role, progress)
            rows, rows_cut = rows + len(read), rows_cut + cut
            decoded = model.task.decode(read, outputs)
            yield Piece(table, names, [each.best(settings.top) for each in decoded] if settings.top else decoded)

    if out:
        write_sheet(out, pieces())
    predictions = () if out else tuple(each for piece in pieces() for each in piece.predictions)
    report_cut(rows_cut, rows, model.export.manifest.max_length, Model.READ_MORE)
    return PredictResult(predictions, rows, rows_cut, out, settings.top)


def _tables(model: Model, texts: Input | None, settings: Settings) -> Iterator[tuple[Table, tuple[str, ...], Texts]]:
    """Each piece of the input, the names of its text columns, and its texts."""
    columns = model.export.manifest.columns
    if settings.data is None:
        assert texts is not None
        rows = model.as_rows(texts)
        yield Table(columns.text, list(map(list, rows)), list(range(1, len(rows) + 1))), columns.text, rows
        return
    reading = ReadOptions(
        settings.text, task=model.task.name, labelled=False, like=columns, encoding=settings.encoding, split="test"
    )
    for number, (table, piece) in enumerate(
        stream_texts(settings.data, reading, typed=settings.out.suffix.lower() == ".jsonl")
    ):
        if not number:
            say(f"{settings.data.name}: text in {' and '.join(map(repr, piece.columns.text))}.")
        for note in piece.notes:
            warn(note)
        yield table, piece.columns.sources, piece.examples.texts
