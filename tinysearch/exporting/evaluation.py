"""Scoring an export on a file's rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tinysearch.dataset.reading import ReadOptions, read_rows
from tinysearch.errors import InputError, first_few
from tinysearch.exporting.model import Model
from tinysearch.progress import Progress, warn
from tinysearch.results import EvalResult
from tinysearch.tasks import Examples, Outputs, Targets, Task, TaskSpec, Texts, label_names, task_for, unknown_names
from tinysearch.tasks.embedding import cosines, recall_at_10
from tinysearch.tasks.regression import Regression
from tinysearch.tasks.task import checked_metric
from tinysearch.tokenization import report_cut


def evaluate(model: Model, path: Path, reading: ReadOptions, metric: str | None) -> EvalResult:
    if not model.task.has_labels:
        return _evaluate_pairs(model, path, reading, metric)
    if (examples := read_examples(model, path, reading)).labels is None:
        raise InputError(
            f"A score needs labels, and none are read from {path}. Name their column with --label, "
            "or give --against to compare with another model."
        )
    task, (outputs, rows_cut) = scoring_task(model.task, metric), predict_rows(model, examples.texts)
    return score_rows(task, examples, outputs, rows_cut)


def read_examples(model: Model, path: Path, reading: ReadOptions) -> Examples:
    """With labels, if the file has any."""
    examples = read_rows(path, as_export_reads(model, reading)).examples
    check_labels(model.task, examples.labels or [])
    return examples


def as_export_reads(model: Model, reading: ReadOptions) -> ReadOptions:
    columns = model.export.manifest.columns
    return replace(reading, task=model.task.name, labelled=None, like=columns, classes=columns.places)


def scoring_task(task: Task, metric: str | None) -> Task:
    return task_for(replace(task.spec, labelled=True, metric=task.checked_metric(metric or task.spec.metric)))


def score_rows(task: Task, examples: Examples, outputs: Outputs, rows_cut: int) -> EvalResult:
    scored = outputs, task.targets(examples.texts, examples.labels or ())
    if note := untested_note(task, *scored):
        warn(note)
    rates, calibration_error = task.reported_rates(*scored), task.calibration_error(*scored, examples.chances)
    return EvalResult(task.metric, task.score(*scored), len(examples), rows_cut, rates, calibration_error)


def untested_note(task: Task, outputs: Outputs, targets: Targets) -> str | None:
    """Say which classes lower the score only because no row has them."""
    if not (names := task.untested(outputs, targets)):
        return None
    return (
        f"No test row has {first_few(names)}, and {task.metric} counts a class with no row as 0. "
        "Give test rows of every class, or another --metric."
    )


def check_labels(task: Task, labels: list[str]) -> None:
    mentions = [task.spec.renamed.get(name, name) for name in task.names_in(labels)]
    if unknown := unknown_names(task.spec.classes, mentions):
        unit = "rows" if task.one_class_per_row else "mentions"
        fact = f"{len(unknown):,} {unit} have labels that the model lacks ({first_few(label_names(unknown))})"
        if len(unknown) == len(mentions):
            raise InputError(
                f"All {fact}. Spell them as it does ({first_few(task.spec.classes)}), or give --label. "
                "With --against, --label none ignores them."
            )
        warn(f"{fact}, and count as wrong.")


def read_pairs(path: Path, reading: ReadOptions) -> Examples:
    """Read a file for an embedder, as pairs if it has them, with any scores of how alike they are."""
    pairs = read_rows(path, replace(reading, task=Regression.name, labelled=None, joins=False)).examples
    return pairs.take(index for index, row in enumerate(pairs.texts) if all(row))


def _evaluate_pairs(model: Model, path: Path, reading: ReadOptions, metric: str | None) -> EvalResult:
    """An embedder is scored on pairs: by how alike they are said to be, or else by finding each query's passage."""
    pairs = read_pairs(path, reading)
    if not pairs or len(pairs.texts[0]) == 1:
        raise InputError(f"An embedder is scored on pairs, and {path} has none. Name their two columns with --text.")
    metrics = Regression.metrics[:2] if pairs.labels else ("recall@10",)
    metric = checked_metric(metric or metrics[0], metrics, "an embedder on these pairs")
    firsts, first_cut = predict_rows(model, [row[:1] for row in pairs.texts])
    places = {text: place for place, text in enumerate(dict.fromkeys(row[1] for row in pairs.texts))}
    seconds, second_cut = predict_rows(model, [(text,) for text in places], "query" if pairs.labels else "passage")
    score = _pair_score(metric, pairs, firsts, seconds, [places[row[1]] for row in pairs.texts])
    return EvalResult(metric, score, len(pairs), first_cut + second_cut)


def _pair_score(metric: str, pairs: Examples, firsts: Outputs, seconds: Outputs, own: list[int]) -> float:
    if pairs.labels is None:
        return recall_at_10(firsts, seconds, own)
    scorer = Regression(TaskSpec(Regression.name, metric))
    return scorer.score(cosines(firsts, seconds[own])[:, np.newaxis], scorer.targets(pairs.texts, pairs.labels))


def predict_rows(model: Model, rows: Texts, role: str = "query") -> tuple[Outputs, int]:
    with Progress("Predicting") as progress:
        outputs, rows_cut = model.outputs(rows, role, progress)
    report_cut(rows_cut, len(rows), model.export.manifest.max_length, Model.READ_MORE)
    return outputs, rows_cut
