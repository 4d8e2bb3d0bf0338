"""From rows and a trained model to a problem: the task's spec, and how the teacher's outputs fit it."""

from collections import Counter
from dataclasses import replace

from tinysearch.dataset.reading import Dataset
from tinysearch.errors import InputError, flag
from tinysearch.problem.records import Problem, Rows
from tinysearch.problem.rows import as_task_reads
from tinysearch.problem.teachers import Trained
from tinysearch.progress import say
from tinysearch.tasks import TASKS, Fit, Task, TaskConfig, TaskSpec, task_for
from tinysearch.tasks.classification import negative_class
from tinysearch.workdir import fingerprint, named


def define_problem(
    dataset: Dataset, rows: Rows, trained: Trained | None, config: TaskConfig, *, must_teach: bool
) -> tuple[Problem, Rows]:
    """It has no teacher if the model was trained for something else. The rows are given as the task reads them."""
    kind = TASKS[dataset.task]
    _require_own_options(kind, config)
    known = next((part for part in (rows.train, rows.valid, rows.test) if part.labels), rows.train)
    spec, teacher = kind.specify(known, trained, config), None
    if trained:
        # Nothing is fitted to test rows, though their labels' names still have to be matched.
        evidence = rows.train if known is rows.test and kind.rescales_teacher else known
        fit = kind(spec).fit_teacher(trained, evidence, config, must=must_teach) if evidence.labels else Fit()
        if fit and known is not rows.train:
            spec, fit = _with_every_class(trained, spec, fit, config)
        teacher = trained.record(fit) if fit else None
    rows = as_task_reads(rows, kind(spec))
    columns = replace(dataset.columns, text=dataset.columns.text[: len(rows.train.texts[0])])
    counts = {"train": len(rows.train), "valid": len(rows.valid), "test": len(rows.test)}
    problem = Problem(spec, columns, counts, teacher, kept_apart=rows.kept_apart)
    teaching: list[object] | None = None
    if trained and teacher:
        teaching = [teacher.revision, named(teacher.fit, "kept gain shift"), trained.tokenizer.truncation]
        teaching += filter(None, [teacher.hypotheses, teacher.departures])
    return replace(problem, key=fingerprint(problem.key_inputs, rows.key_inputs, teaching)), rows


def announce(problem: Problem, rows: Rows) -> None:
    spec = problem.task_spec
    classes = f", {len(spec.classes)} classes" if spec.classes else ""
    sizes = ", ".join(f"{count:,} {split}" for split, count in problem.row_counts.items())
    say(f"Task: {spec.task}{classes}, scored by {spec.metric}. Rows: {sizes}.")
    if problem.has_few_labels and not rows.valid.labels:
        say("No label is spared for validation, so the search goes by agreement with the teacher.")
    if not rows.test.labels:
        say("The test rows have no labels, so the score is agreement with the teacher, and not accuracy.")
    for note in task_for(spec).notes():
        say(note)


def _require_own_options(kind: type[Task], config: TaskConfig) -> None:
    for name, value in vars(config).items():
        owners = [each.name for each in TASKS.values() if name in each.options]
        if value is not None and owners and kind.name not in owners:
            raise InputError(
                f"{flag(name)} is for {' or '.join(owners)}, not {kind.name}. Leave it out, or give --task."
            )


def _with_every_class(trained: Trained, spec: TaskSpec, fit: Fit, config: TaskConfig) -> tuple[TaskSpec, Fit]:
    """For labels that are only in held-out rows. They may rename the teacher's classes, but not shape the model."""
    if fit.kept is None:
        return spec, fit
    rest = [index for index in range(len(trained.classes)) if index not in fit.kept]
    classes = (*spec.classes, *(trained.classes[index] for index in rest))
    negative = negative_class(classes, Counter([classes[spec.negative]]), config.negative)
    return replace(spec, classes=classes, negative=negative), Fit((*fit.kept, *rest))
