"""Which labelled rows deserve a second look, and why."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinysearch.dataset.conflicts import conflicting_rows
from tinysearch.dataset.lots import content_of
from tinysearch.exporting.evaluation import predict_rows
from tinysearch.exporting.model import Model
from tinysearch.problem.records import ROWS, Rows
from tinysearch.progress import say
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import Detector, Examples, Floats, Task, unknown_names
from tinysearch.workdir import Workdir, read_record, retrain_cure
from tinysearch.workdir.export_folder import Manifest

LIKELY_WRONG, CONFLICT, MISTAKE, UNKNOWN, UNSURE = "likely wrong", "conflict", "mistake", "unknown label", "unsure"
# From this doubt, the fault is likelier the label's than the model's.
_LIKELY_WRONG_DOUBT = 0.5


class Suspect(NamedTuple):
    row: int
    reason: str


def unseen_outputs(model: Model, examples: Examples, workdir: Workdir, start: str | None) -> Floats:
    """Answer each row with the export, or by cross-validation if the export may have learnt its label."""
    manifest, task = model.export.manifest, model.task
    learnt = _learnt_rows(Supernet(workdir, manifest.supernet))
    contents, is_known = list(map(content_of, examples.texts)), _has_known_label(task, examples)
    if learnt is None:
        say(f"{workdir.root} is not the --workdir that made the export, so any row may be one that it learnt.")
    seen = {*map(content_of, learnt.texts)} if learnt is not None else {*contents}
    is_seen = np.array([each in seen for each in contents]) & is_known
    outputs = np.zeros((len(examples), manifest.spec.head.outputs), np.float32)
    if (unseen := np.flatnonzero(~is_seen)).size:
        outputs[unseen] = predict_rows(model, examples.take(unseen).texts)[0]
    if is_seen.any():
        from tinysearch.reviewing.second_opinion import cross_validated

        # The file's labels overrule those that were learnt, and the other learnt rows still teach.
        own, present = examples.take(np.flatnonzero(is_known)), {*contents}
        rest = own.take(())
        if learnt:
            rest = learnt.take(at for at, row in enumerate(learnt.texts) if content_of(row) not in present)
        pool = Examples(own.texts + rest.texts, [*(own.labels or ()), *(rest.labels or ())])
        judged = cross_validated(pool, manifest, start or _start_of(manifest, workdir))
        outputs[is_seen] = judged[: len(own)][is_seen[is_known]]
    return outputs


def suspects(task: Task, examples: Examples, outputs: Floats) -> tuple[list[Suspect], Floats]:
    """List the rows to look at, most urgent first, and give every row's doubt. A text's rows stay together."""
    doubts = task.doubts(outputs, task.targets(examples.texts, examples.labels or ()))
    is_known, order = _has_known_label(task, examples), np.argsort(-doubts, kind="stable").tolist()
    groups = conflicting_rows(examples) if isinstance(task, Detector) else []
    conflicting = {row for rows in groups for row in rows}

    def listed() -> Iterator[Suspect]:
        alone = [row for row in order if is_known[row] and row not in conflicting]
        yield from (Suspect(row, LIKELY_WRONG) for row in alone if doubts[row] > _LIKELY_WRONG_DOUBT)
        for rows in sorted(groups, key=lambda rows: -doubts[rows].max()):
            yield from (Suspect(row, CONFLICT) for row in rows)
        yield from (Suspect(row, MISTAKE) for row in alone if 0 < doubts[row] <= _LIKELY_WRONG_DOUBT)
        yield from (Suspect(row, UNKNOWN) for row in order if not is_known[row] and row not in conflicting)

    return list(listed()), doubts


def _start_of(manifest: Manifest, workdir: Workdir) -> str | None:
    """Find the model that an export was cut from. Of a folder, the export has only the name."""
    remembered = workdir.remembered().get("model")
    if remembered and Path(remembered).name == manifest.base_model:
        return str(remembered)
    return manifest.base_model if "/" in manifest.base_model else None


def _has_known_label(task: Task, examples: Examples) -> np.typing.NDArray[np.bool_]:
    labels = examples.labels or []
    is_known = {each: not unknown_names(task.spec.classes, [*task.names_in([each])]) for each in {*labels}}
    return np.array([is_known[each] for each in labels])


def _learnt_rows(supernet: Supernet) -> Examples | None:
    """Give the rows whose labels the export has learnt, or None if that is not known."""
    if not supernet.folder.exists():
        return None
    train = read_record(supernet.problem_folder / ROWS, Rows, retrain_cure(supernet.problem_folder)).train
    return train if train.labels else Examples([], [])
