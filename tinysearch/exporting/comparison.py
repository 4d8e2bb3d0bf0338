"""An export beside another model on the same rows: another export, a fine-tuned model, or its own teacher.

What needs torch is imported late, so that two exports are compared without it.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinysearch.errors import InputError, first_few
from tinysearch.exporting.evaluation import predict_rows, score_rows, scoring_task
from tinysearch.exporting.intervals import estimate
from tinysearch.exporting.model import Model
from tinysearch.exporting.retrieval import compare_retrieval
from tinysearch.progress import warn
from tinysearch.results import EvalResult, Retrieval
from tinysearch.runtime.predictions import Embedding, Score
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import AnyPrediction, Examples, Fit, Outputs, Task, TaskConfig, Texts, task_for, unknown_names
from tinysearch.workdir import Workdir
from tinysearch.workdir.export_folder import Export, holds_export

TEACHER = "teacher"


@dataclass(frozen=True)
class Difference:
    row: int
    ours: AnyPrediction
    theirs: AnyPrediction


def compare(
    model: Model, other: str, examples: Examples, metric: str | None, workdir: Workdir
) -> tuple[EvalResult, list[Difference]]:
    """The result, and the rows on which the two differ, most strongly first.

    An embedder's rows may be pairs of a query and a passage.
    """
    texts, task, passages = examples.texts, scoring_task(model.task, metric), list[tuple[str, ...]]()
    if not task.has_labels:
        texts, passages = [row[:1] for row in texts], list(dict.fromkeys(row[-1:] for row in texts))
    ours, rows_cut = predict_rows(model, texts)
    their_task, theirs = _answers(other, model, texts, passages, ours, workdir)
    theirs, their_passages = np.split(theirs, [len(texts)])
    decoded = task.decode(texts, ours), their_task.decode(texts, theirs)
    pairs = [Difference(row, *each) for row, each in enumerate(zip(*decoded, strict=True))]
    are_numbers = isinstance(pairs[0].ours, Score | Embedding)
    if are_numbers and ours.shape != theirs.shape:
        raise InputError(
            f"The vectors of {other} have {theirs.shape[1]} numbers, not {ours.shape[1]}. Give its teacher."
        )
    differing = sorted(
        (each for each in pairs if each.ours.gap(each.theirs)), key=lambda each: -each.ours.gap(each.theirs)
    )
    agreement = task.score(ours, task.imitating(texts, theirs)) if are_numbers else 1 - len(differing) / len(pairs)
    result = EvalResult("agreement", agreement, len(texts), rows_cut)
    if passages:
        result = replace(result, retrieval=_retrieval(model, examples, passages, ours, (theirs, their_passages)))
    elif examples.labels:
        their_task = scoring_task(their_task, task.spec.metric)
        both = [
            (each, outputs, each.targets(texts, examples.labels))
            for each, outputs in ((task, ours), (their_task, theirs))
        ]
        lead = estimate(both)[1].lead
        result = replace(
            score_rows(task, examples, ours, rows_cut), against_score=their_task.score(*both[1][1:]), lead=lead
        )
    return replace(
        result, against=other, agreement=agreement, disagreements=None if are_numbers else len(differing)
    ), differing


def _retrieval(
    model: Model, examples: Examples, passages: Texts, ours: Outputs, theirs: tuple[Outputs, Outputs]
) -> tuple[Retrieval, ...]:
    """Single texts are each a query for the others. Pairs with scores are not queries and their passages."""
    if len(passages) < 2:
        return ()
    places = {row: at for at, row in enumerate(passages)}
    own, are_pairs = [places[row[-1:]] for row in examples.texts], len(examples.texts[0]) == 2
    both = (ours, predict_rows(model, passages, "passage")[0]), theirs
    return compare_retrieval(
        *both, own if are_pairs and not examples.labels else None, None if are_pairs else np.array(own)
    )


def _answers(
    other: str, model: Model, texts: Texts, passages: Texts, ours: Outputs, workdir: Workdir
) -> tuple[Task, Outputs]:
    """Give the other model's task, and its outputs for the texts and then for any of an embedder's passages."""
    if holds_export(Path(other)):
        rival = Model(Export(Path(other)))
        if rival.task.name != model.task.name or len(rival.export.manifest.columns.text) != len(texts[0]):
            raise InputError(f"{other} is for another task, or another number of texts in a row. Give one like this.")
        if lacking := unknown_names(rival.task.spec.classes, model.task.spec.classes):
            if len(lacking) == len(model.task.spec.classes):
                raise InputError(
                    f"{other} has none of this export's classes ({first_few(lacking)}). Give one that does."
                )
            warn(f"{other} has no class {first_few(lacking)}, so it differs on all such rows.")
        parts = {"query": texts, "passage": passages}.items()
        return rival.task, np.concatenate([predict_rows(rival, rows, role)[0] for role, rows in parts if rows])
    from tinysearch.problem.loading import load_trained
    from tinysearch.supernet.loaded import TaskSupernet
    from tinysearch.training.accelerator import Accelerator
    from tinysearch.training.loop import TrainerConfig

    task = task_for(replace(model.task.spec, cutoff=None, reject_below=None, min_precision=None))
    manifest = model.export.manifest
    prefixed = [(task.spec.prefixes.get("query", "") + row[0], *row[1:]) for row in texts]
    prefixed += [(task.spec.prefixes.get("passage", "") + row[0],) for row in passages]
    if other == TEACHER:
        if not (supernet := Supernet(workdir, manifest.supernet)).folder.exists():
            raise InputError(
                f"The export's teacher is not in {workdir.root}. Give the --workdir that made it, or if the teacher "
                "came fine-tuned, its name as --against."
            )
        loaded = TaskSupernet(supernet, TrainerConfig(), None)
        return loaded.answered("valid").tuned(task), loaded.teacher().answer(prefixed)
    accelerator, fit, prefixes = Accelerator.choose("auto", 0), Fit(), task.spec.prefixes.values()
    trained = load_trained(other, task.name, manifest.max_length, accelerator, texts=texts, prefixes=prefixes)
    if task.one_class_per_row:
        # Its names for the classes may be others, and the export's answers show which is which.
        said = Examples(list(texts), [each.answer_text() for each in task.decode(texts, ours)])
        fit = task.fit_teacher(trained, said, TaskConfig(), must=True) or fit
    elif task.spec.classes:
        task = task_for(replace(task.spec, classes=trained.classes))
    return task, trained.outputs(task, fit, prefixed)
