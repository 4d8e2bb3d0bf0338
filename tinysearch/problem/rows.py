"""From the user's files to the rows that training uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.dataset.augment import augment
from tinysearch.dataset.class_names import in_words
from tinysearch.dataset.reading import Dataset, ReadOptions, read_rows, require_learnable
from tinysearch.dataset.splits import can_spare_rows, split_examples
from tinysearch.errors import InputError, first_few
from tinysearch.problem.records import Rows
from tinysearch.progress import say, warn
from tinysearch.tasks import TASKS, Examples, Task, class_index, label_names, unknown_names
from tinysearch.tasks.classification import Classification
from tinysearch.tokenization import encode

# Augmentation adds this many rows for each real one, up to a total. With more real rows than that, it is off.
_AUGMENTED_PER_ROW = 4
_MOST_AUGMENTED = 200_000
_FEWEST_TO_TEST_ON = 30
_VALIDATION_TOKENS, _VALIDATION_ROWS = 30_000, 500
_VALIDATION_QUERIES, _MOST_QUERY_TOKENS = 30, 150_000


@dataclass(frozen=True)
class DataConfig:
    data: Path | None
    valid: Path | None
    test: Path | None
    unlabeled: Path | None
    text: tuple[str, ...] | None
    label: str | None
    encoding: str | None
    group: str | None
    task: str | None
    classes: tuple[str, ...]
    augment: bool | None
    seed: int


def read_training_file(config: DataConfig, hints: tuple[str, ...], classes: Mapping[str, str]) -> Dataset:
    assert config.data
    task = config.task or (Classification.name if classes else None)
    reading = ReadOptions(
        config.text,
        config.label,
        config.group,
        task,
        hints,
        labelled=None,
        classes=list(classes),
        encoding=config.encoding,
    )
    dataset = read_rows(config.data, reading)
    if classes and not dataset.examples.chances and not TASKS[dataset.task].one_class_per_row:
        raise InputError(f"--classes is for {Classification.name}, not {dataset.task}. Leave it out, or --task.")
    named = label_names(TASKS[dataset.task].names_in(dataset.examples.labels or ()))
    if unknown := classes and unknown_names(list(classes), named):
        raise InputError(
            f"{config.data}: the column {dataset.columns.label!r} has labels that --classes lacks "
            f"({first_few(unknown)}). Add them, or give --label none to ignore that column."
        )
    if not classes:
        require_learnable(dataset, config.data)
    return dataset


def gather_rows(dataset: Dataset, config: DataConfig, classes: Sequence[str] = (), *, validates: bool = True) -> Rows:
    """The training file split, with the other files' rows. Unless it `validates`, no labelled row is kept for that."""
    # The other files may name their columns differently, so the training file's are only a preference.
    labelled = True if dataset.columns.label else None
    held = ReadOptions(
        task=dataset.task, labelled=labelled, like=dataset.columns, classes=classes, encoding=config.encoding
    )
    files = (
        (config.valid, replace(held, split="validation")),
        (config.test, replace(held, split="test")),
        (config.unlabeled, replace(held, labelled=False)),
    )
    valid, test, unlabeled = (_with_text(read_rows(path, how).examples) if path else None for path, how in files)
    examples, extra = _with_text(dataset.examples), unlabeled.texts if unlabeled else []
    for path, given in ((config.valid, valid), (config.test, test)) if classes else ():
        if (
            given
            and given.labels
            and not given.chances
            and (unknown := unknown_names(classes, label_names(given.labels)))
        ):
            raise InputError(f"{path} has labels that --classes lacks ({first_few(unknown)}). Spell them alike.")
    if not validates:
        valid, extra = valid or Examples([], None), [*dataset.unlabelled, *extra]
        if dataset.unlabelled:
            say(f"The {len(dataset.unlabelled):,} rows with no label serve as unlabelled text.")
        if test is None and len(extra) >= _FEWEST_TO_TEST_ON and not can_spare_rows(examples, dataset.task):
            apart = split_examples(Examples(extra, None), valid=Examples([], None), test=None, seed=config.seed)
            test, extra = apart.test, apart.train.texts
    splits = split_examples(examples, valid=valid, test=test, seed=config.seed, task=dataset.task)
    for note in splits.notes:
        warn(note)
    train = splits.train.take(np.random.default_rng(config.seed).permutation(len(splits.train)).tolist())
    held_out = {*splits.valid.texts, *splits.test.texts}
    if leaked := sum(row in held_out for row in extra):
        warn(f"{leaked:,} unlabeled rows are also validation or test rows, and are left out of training.")
    extra = [row for row in extra if row not in held_out]
    return Rows(train, splits.valid, splits.test, extra, len(extra))


def with_altered_rows(rows: Rows, config: DataConfig) -> Rows:
    if not (config.augment or (config.augment is None and len(rows.real_texts) < _MOST_AUGMENTED)):
        return rows
    held_out = {*rows.valid.texts, *rows.test.texts}
    count = max(min(_AUGMENTED_PER_ROW * len(rows.train), _MOST_AUGMENTED), len(rows.train))
    extra = rows.unlabeled + [row for row in augment(rows.real_texts, count, config.seed) if row not in held_out]
    return replace(rows, unlabeled=extra, requested=len(extra) if config.augment else rows.requested)


def with_class_names(rows: Rows, classes: Mapping[str, str]) -> Rows:
    """Each class's own words become one more labelled row. Training rows with no labels become unlabelled ones."""
    texts: list[tuple[str, ...]] = [(in_words(*each),) for each in classes.items()]
    train = rows.train
    if len(train.texts[0]) > 1:
        raise InputError("--classes is for single texts, and these are pairs. Choose one column with --text.")
    if train.labels is None:
        unlabeled = train.texts + rows.unlabeled
        return replace(rows, train=Examples(texts, list(classes)), unlabeled=unlabeled, requested=len(unlabeled))
    labels = [list(classes)[index] for index in class_index(list(classes), train.labels)]
    return replace(
        rows, train=Examples(texts + train.texts, [*classes, *labels], train.groups and [*classes, *train.groups])
    )


def as_task_reads(rows: Rows, task: Task) -> Rows:
    if task.has_labels:
        return rows
    train, valid, test = (
        Examples(task.training_texts(part.texts), None) for part in (rows.train, rows.valid, rows.test)
    )
    requested = task.training_texts(rows.unlabeled[: rows.requested])
    return Rows(train, valid, test, task.training_texts(rows.unlabeled), len(requested))


def with_enough_validation(rows: Rows, tokenizer: Tokenizer, task: Task) -> Rows:
    """As many validation rows as one score needs. Queries stay whole."""
    valid, encoded = rows.valid, encode(tokenizer, task, rows.valid.texts)
    kept = len(encoded.leading(_VALIDATION_TOKENS, _VALIDATION_ROWS))
    if task.scored_by_group:
        ends = [end for end in range(1, len(valid)) if valid.texts[end][0] != valid.texts[end - 1][0]] + [len(valid)]
        wanted = max(kept, min(ends[:_VALIDATION_QUERIES][-1], len(encoded.leading(_MOST_QUERY_TOKENS))))
        kept = next(end for end in ends if end >= wanted)
    return replace(rows, valid=valid.take(range(kept)), spare=valid.take(range(kept, len(valid))))


def _with_text(examples: Examples) -> Examples:
    if kept := [index for index, row in enumerate(examples.texts) if all(row)]:
        return examples if len(kept) == len(examples) else examples.take(kept)
    raise InputError("A file has no row with text in it. Check it with `tinysearch data FILE`, or give --text.")
