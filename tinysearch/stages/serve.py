"""`tinysearch eval` and `tinysearch predict`, through an export folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tinysearch.config.settings import Settings
from tinysearch.dataset.examples import Examples, label_names
from tinysearch.dataset.reading import ReadOptions, stream_texts
from tinysearch.errors import InputError, first_few
from tinysearch.progress import Progress, say, warn
from tinysearch.reporting.sheets import Piece, require_sheet, write_sheet
from tinysearch.results import EvalResult, PredictResult
from tinysearch.serving.folder import SUBNET, Export
from tinysearch.serving.model import Model
from tinysearch.stages.data import checked_metric, read_rows, report_cut
from tinysearch.table import Table
from tinysearch.tasks import TASKS, Task, Texts, task_for
from tinysearch.tasks.arrays import Outputs
from tinysearch.tasks.embedding import cosines, recall_at_10
from tinysearch.tasks.task import unknown_names
from tinysearch.tasks.thresholds import Detector


def load(folder: Path, backend: str) -> Model:
    export = Export(folder)
    if backend == "onnx":
        return Model(export)
    if backend != "torch" or SUBNET not in export.manifest.files:
        raise InputError(f"{folder} has no {backend!r} backend. Use onnx, or torch after `export --format onnx,hf`.")
    from tinysearch.model.encoder import Encoder
    from tinysearch.problem.teachers import OwnNetwork
    from tinysearch.training.accelerator import Accelerator

    encoder = Encoder.load(
        folder / SUBNET, export.manifest.spec, export.manifest.arch, "Export it again with --overwrite."
    )
    return Model(export, OwnNetwork(encoder, Accelerator(encoder.weights["head/out"].device, bf16=False)))


def evaluate(folder: Path, settings: Settings) -> EvalResult:
    model = Model(Export(folder))
    goal = replace(model.task.goal, labelled=True)
    if settings.data is None:
        raise InputError("There is nothing to score. Give a labelled file as --data.")
    if goal.task == "embedding":
        return _evaluate_pairs(model, settings.data, settings)
    task = task_for(replace(goal, metric=checked_metric(settings.metric or goal.metric, model.task.metrics, goal.task)))
    reading = ReadOptions(settings.text, settings.label, task=goal.task_name, like=model.export.manifest.columns)
    examples = read_rows(settings.data, reading).examples
    if examples.labels is None:
        raise InputError("A score needs labels. Name their column with --label.")
    _check_labels(task, examples.labels)
    (outputs, rows_cut), targets = _outputs(model, examples.texts), task.targets(examples.texts, examples.labels)
    rates = task.rates(outputs, targets) if isinstance(task, Detector) and goal.cutoff else {}
    return EvalResult(task.metric, task.score(outputs, targets), len(examples), rows_cut, rates)


def predict(folder: Path, texts: Sequence[str | Sequence[str]], settings: Settings) -> PredictResult:
    if bool(len(texts)) == bool(settings.data):
        raise InputError("Give either texts or --data FILE to predict on.")
    model, out = Model(Export(folder)), settings.out if settings.states("out") else None
    if out:
        require_sheet(out, source=settings.data, overwrite=settings.overwrite)
    rows = rows_cut = 0

    def pieces() -> Iterator[Piece]:
        nonlocal rows, rows_cut
        for table, names, read in _tables(model, texts, settings):
            with Progress(f"Predicting from row {rows + 1:,}") as progress:
                outputs, cut = model.outputs(read, settings.role, progress)
            rows, rows_cut = rows + len(read), rows_cut + cut
            yield Piece(table, names, model.task.decode(read, outputs))

    if out:
        write_sheet(out, pieces())
    predictions = () if out else tuple(each for piece in pieces() for each in piece.predictions)
    report_cut(rows_cut, rows, model.export.manifest.max_length, Model.READ_MORE)
    return PredictResult(predictions, rows, rows_cut, out)


def _tables(
    model: Model, texts: Sequence[str | Sequence[str]], settings: Settings
) -> Iterator[tuple[Table, tuple[str, ...], Texts]]:
    """Each piece of the input, the names of its text columns, and its texts."""
    columns = model.export.manifest.columns
    if settings.data is None:
        rows = model.as_rows(texts)
        yield Table(columns.text, list(map(list, rows)), list(range(1, len(rows) + 1))), columns.text, rows
        return
    reading = ReadOptions(settings.text, task=model.task.goal.task_name, labelled=False, like=columns)
    for number, (table, piece) in enumerate(stream_texts(settings.data, reading)):
        if not number:
            say(f"{settings.data.name}: text in {' and '.join(map(repr, piece.columns.text))}.")
        for note in piece.notes:
            warn(note)
        yield table, piece.columns.text, piece.examples.texts


def _check_labels(task: Task, labels: list[str]) -> None:
    mentions = [task.goal.renamed.get(name, name) for name in task.names_in(labels)]
    if unknown := unknown_names(task.goal.classes, mentions):
        unit = "rows" if task.goal.task == "classification" else "mentions"
        fact = f"{len(unknown):,} {unit} have labels that the model lacks ({first_few(label_names(unknown))})"
        if len(unknown) == len(mentions):
            raise InputError(f"All {fact}. Spell them as it does ({first_few(task.goal.classes)}), or give --label.")
        warn(f"{fact}, and count as wrong.")


def _evaluate_pairs(model: Model, path: Path, settings: Settings) -> EvalResult:
    """An embedder is scored on pairs: by how alike they are said to be, or else by finding each query's passage."""
    pairs = read_rows(path, ReadOptions(settings.text, settings.label, task="regression", labelled=None)).examples
    pairs = pairs.take(index for index, row in enumerate(pairs.texts) if all(row))
    if not pairs or len(pairs.texts[0]) == 1:
        raise InputError(f"An embedder is scored on pairs, and {path} has none. Name their two columns with --text.")
    metrics = TASKS["regression"].metrics[:2] if pairs.labels else ("recall@10",)
    metric = checked_metric(settings.metric or metrics[0], metrics, "an embedder on these pairs")
    firsts, first_cut = _outputs(model, [row[:1] for row in pairs.texts])
    places = {text: place for place, text in enumerate(dict.fromkeys(row[1] for row in pairs.texts))}
    seconds, second_cut = _outputs(model, [(text,) for text in places], "query" if pairs.labels else "passage")
    score = _pair_score(model.task, metric, pairs, firsts, seconds, [places[row[1]] for row in pairs.texts])
    return EvalResult(metric, score, len(pairs), first_cut + second_cut)


def _pair_score(task: Task, metric: str, pairs: Examples, firsts: Outputs, seconds: Outputs, own: list[int]) -> float:
    if pairs.labels is None:
        return recall_at_10(firsts, seconds, own)
    scorer = task_for(replace(task.goal, task="regression", metric=metric))
    return scorer.score(cosines(firsts, seconds[own])[:, np.newaxis], scorer.targets(pairs.texts, pairs.labels))


def _outputs(model: Model, rows: Texts, role: str = "query") -> tuple[Outputs, int]:
    with Progress("Predicting") as progress:
        outputs, rows_cut = model.outputs(rows, role, progress)
    report_cut(rows_cut, len(rows), model.export.manifest.max_length, Model.READ_MORE)
    return outputs, rows_cut
