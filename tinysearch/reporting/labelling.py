"""The rows most worth labelling, as a file to fill in."""

import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.reporting.sheets import Piece, write_sheet
from tinysearch.runtime.arrays import softmax
from tinysearch.table import Table

_ROWS_FOR_EACH_CLASS, _FEWEST_ROWS, _MOST_ROWS = 5, 60, 500


def write_rows_to_label(path: Path, answers: TeacherOutputs) -> None:
    """The classes take turns. Each gives rows from its least sure half, spread over it so that few are mere noise."""
    rows, task = answers.rows, answers.labelled_task
    order = rows.teaching_order()[: len(answers.outputs["train"])]
    first = len(rows.train) if rows.train.labels else 0
    real = [at for at, row in enumerate(order) if first <= row < len(rows.real_texts)]
    all_texts, outputs = answers.texts("train"), answers.outputs["train"][real]
    chances = np.sort(softmax(outputs))
    by_class = defaultdict(list)
    for at in np.argsort(chances[:, -1] - chances[:, -2]).tolist():
        by_class[int(outputs[at].argmax())].append(at)
    count = min(max(_ROWS_FOR_EACH_CLASS * len(task.spec.classes), _FEWEST_ROWS), _MOST_ROWS)
    spread = (each[:: max(len(each) * len(by_class) // (2 * count), 1)] for each in by_class.values())
    chosen = [at for turn in itertools.zip_longest(*spread) for at in turn if at is not None][:count]
    texts = [all_texts[real[at]] for at in chosen]
    table = Table(("text", "label"), [[row[0], ""] for row in texts], list(range(len(texts))))
    write_sheet(path, [Piece(table, ("text",), [each.best(3) for each in task.decode(texts, outputs[chosen])])])
