"""`tinysearch predict`: run an export on texts, or on a file's rows."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tinysearch.config.settings import Settings
from tinysearch.dataset.reading import Dataset, ReadOptions, stream_texts
from tinysearch.errors import InputError
from tinysearch.exporting.model import Input, Model
from tinysearch.progress import Progress, say, warn
from tinysearch.reporting.sheets import TYPED_SUFFIXES, Piece, Record, require_sheet, write_sheet
from tinysearch.results import Explanation, PredictResult
from tinysearch.table import Table
from tinysearch.tasks import AnyPrediction, Detector, Examples, Texts
from tinysearch.tokenization import report_cut
from tinysearch.workdir import atomic, fingerprint
from tinysearch.workdir.export_folder import Export

# An interruption loses at most this many rows. An explanation takes a run for each word.
_CHUNK_ROWS, _EXPLAINED_CHUNK_ROWS = 512, 16


class _Answers(NamedTuple):
    predictions: list[AnyPrediction]
    explanations: list[Explanation]
    rows_cut: int


@dataclass
class _Job:
    """A model at work on this many rows in all, and how far it has come."""

    model: Model
    settings: Settings
    progress: Progress
    total: int
    done: int = 0
    rows_cut: int = 0
    reused: int = 0

    def chunks(self, texts: Texts) -> Iterator[Texts]:
        size = self.model.folder.batch * (_EXPLAINED_CHUNK_ROWS if self.settings.explain else _CHUNK_ROWS)
        for start in range(0, len(texts), size):
            yield (chunk := texts[start : start + size])
            self.done += len(chunk)
            self.progress.update(self.done / self.total, f"row {self.done:,} of {self.total:,}")

    def answer(self, texts: Texts) -> _Answers:
        (outputs, rows_cut), top = self.model.outputs(texts, self.settings.role), self.settings.top
        predictions = [each.best(top) if top else each for each in self.model.task.decode(texts, outputs)]
        explained = zip(texts, self.model.explain(texts), strict=True) if self.settings.explain else ()
        self.rows_cut += rows_cut
        return _Answers(predictions, [Explanation(tuple(row), tuple(words)) for row, words in explained], rows_cut)

    def said(self, texts: Texts, kept: Path) -> list[Record]:
        """Give each row's fields, from the folder `kept` if an earlier try has answered the same rows alike."""
        how = self.model.folder.identity, self.settings.role, self.settings.top, self.settings.explain
        path = kept / f"{fingerprint(how, texts)}.json"
        with suppress(OSError, ValueError):
            said, rows_cut = json.loads(path.read_bytes())
            self.rows_cut, self.reused = self.rows_cut + rows_cut, self.reused + len(said)
            return list(said)
        answers = self.answer(texts)
        said = [vars(each) if isinstance(self.model.task, Detector) else asdict(each) for each in answers.predictions]
        if self.settings.explain:
            words = ({"words": list(map(asdict, each.words))} for each in answers.explanations)
            said = [own | more for own, more in zip(said, words, strict=True)]
        with atomic(path) as staging:
            staging.write_text(json.dumps([said, answers.rows_cut]), "ascii")
        return said


def predict(folder: Path, texts: Input | None, settings: Settings) -> PredictResult:
    if (texts is not None) == bool(settings.data):
        raise InputError("Give either texts or --data FILE to predict on.")
    model, out = Model(Export(folder)), settings.out if "out" in settings.stated else None
    if settings.top and not isinstance(model.task, Detector):
        raise InputError(f"--top is for a model with classes to choose from, and this is for {model.task.name}.")
    if settings.explain:
        model.require_explainable()
    if out:
        require_sheet(out, source=settings.data, overwrite=settings.overwrite)
    given = None if texts is None else model.as_rows(texts)
    # Reading the file once beforehand gives the bar its length, and finds a faulty row before any time is spent.
    total = 0
    for _, piece in _tables(model, given, settings):
        if settings.data and not total:
            say(f"{settings.data.name}: text in {' and '.join(map(repr, piece.columns.text))}.")
        for note in piece.notes:
            warn(note)
        total += len(piece.examples)
    answers, tables = list[_Answers](), _tables(model, given, settings)
    with Progress("Predicting") as progress:
        job = _Job(model, settings, progress, total)
        if out:
            _write(out, job, tables)
        else:
            answers = [job.answer(chunk) for _, piece in tables for chunk in job.chunks(piece.examples.texts)]
    report_cut(job.rows_cut, total, model.export.manifest.max_length, Model.READ_MORE)
    predictions = tuple(each for part in answers for each in part.predictions)
    explanations = tuple(each for part in answers for each in part.explanations)
    return PredictResult(predictions, total, job.rows_cut, out, settings.top, explanations)


def _write(out: Path, job: _Job, tables: Iterator[tuple[Table, Dataset]]) -> None:
    """Keep the answers beside the file until it is whole, so that the same command can carry on."""
    kept = out.with_name(f".{out.name}.unfinished")

    def pieces() -> Iterator[Piece]:
        for table, piece in tables:
            said = [each for chunk in job.chunks(piece.examples.texts) for each in job.said(chunk, kept)]
            yield Piece(table, piece.columns.sources, said)

    write_sheet(whole := kept / f"whole{out.suffix}", pieces())
    whole.replace(out)
    shutil.rmtree(kept)
    if job.reused:
        say(f"Reused the answers for {job.reused:,} rows, which had been worked out before.")


def _tables(model: Model, given: Texts | None, settings: Settings) -> Iterator[tuple[Table, Dataset]]:
    """Give each piece of the input as the file has it, and as it is read."""
    columns = model.export.manifest.columns
    if given is not None:
        table = Table(columns.text, list(map(list, given)), list(range(1, len(given) + 1)))
        yield table, Dataset(Examples(list(given), None), replace(columns, fields=()), model.task.name, ())
        return
    assert settings.data
    reading = ReadOptions(
        settings.text, task=model.task.name, labelled=False, like=columns, encoding=settings.encoding, split="test"
    )
    yield from stream_texts(settings.data, reading, typed=settings.out.suffix.lower() in TYPED_SUFFIXES)
