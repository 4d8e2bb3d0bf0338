"""A review as a table: the user's own columns, between why each row is listed and what the model says of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tinysearch.dataset.own_sheets import OWN_PREFIX
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.reporting.sheets import Piece, write_records, write_sheet
from tinysearch.reviewing.choosing import usual_count, worth_labelling
from tinysearch.runtime.predictions import Labels, Prediction
from tinysearch.table import Table, value_of
from tinysearch.tasks import AnyPrediction

REASON, SUGGESTION, DOUBT, LINE = (OWN_PREFIX + each for each in ("reason", "suggests", "doubt", "line"))


class Entry(NamedTuple):
    """A row of the table, why it is listed if it is, what the model says of it, and how much it doubts its label."""

    row: int
    reason: str = ""
    prediction: AnyPrediction | None = None
    doubt: float | None = None


def review_records(table: Table, entries: Sequence[Entry]) -> list[dict[str, Any]]:
    return [
        {
            REASON: each.reason,
            **{name: value_of(cell) for name, cell in zip(table.names, table.rows[each.row], strict=True)},
            SUGGESTION: _suggested(each.prediction) if each.prediction else "",
            DOUBT: None if each.doubt is None else round(each.doubt, 3),
            LINE: table.lines[each.row],
        }
        for each in entries
    ]


def write_review(path: Path, records: Sequence[dict[str, Any]], text_columns: tuple[str, ...]) -> None:
    write_records(path, records, text_columns, must_return=True)


def write_rows_to_label(path: Path, answers: TeacherOutputs) -> None:
    """Write the unlabelled rows, of those that the teacher has answered, that are most worth labelling."""
    rows, task = answers.rows, answers.labelled_task
    order = rows.teaching_order()[: len(answers.outputs["train"])]
    first = len(rows.train) if rows.train.labels else 0
    real = [at for at, row in enumerate(order) if first <= row < len(rows.real_texts)]
    taught = answers.texts("train")
    texts, outputs = [taught[at] for at in real], answers.outputs["train"][real]
    chosen = worth_labelling(task, texts, outputs, usual_count(task))
    texts = [texts[at] for at in chosen]
    table = Table(("text", "label"), [[row[0], ""] for row in texts], list(range(len(texts))))
    write_sheet(path, [Piece.of(table, ("text",), [each.best(3) for each in task.decode(texts, outputs[chosen])])])


def _suggested(prediction: AnyPrediction) -> str:
    """Give the likeliest answer, even where the export would hand the row over."""
    if isinstance(prediction, Prediction):
        return prediction.label or next(iter(prediction.probabilities))
    if isinstance(prediction, Labels) and prediction.labels is None:
        return ", ".join(name for name, score in prediction.scores.items() if score >= 0.5)
    return prediction.answer_text()
