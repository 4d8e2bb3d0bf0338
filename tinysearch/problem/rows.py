"""From the user's files to the rows that training uses."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.dataset.augment import augment
from tinysearch.dataset.reading import Dataset, ReadOptions, read_rows, require_learnable
from tinysearch.dataset.splits import split_examples
from tinysearch.errors import InputError
from tinysearch.problem.records import Rows
from tinysearch.progress import warn
from tinysearch.tasks import Examples, Task
from tinysearch.tokenization import encode

# Augmentation adds this many rows for each real one, up to a total. With more real rows than that, it is off.
_AUGMENTED_PER_ROW = 4
_MOST_AUGMENTED = 200_000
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
    group: str | None
    task: str | None
    augment: bool | None
    seed: int


def read_training_file(config: DataConfig, hints: tuple[str, ...]) -> Dataset:
    assert config.data
    reading = ReadOptions(config.text, config.label, config.group, config.task, hints, labelled=None)
    dataset = read_rows(config.data, reading)
    require_learnable(dataset, config.data)
    return dataset


def gather_rows(dataset: Dataset, config: DataConfig) -> Rows:
    """The training file split, with the other files' rows and altered ones."""
    # The other files may name their columns differently, so the training file's are only a preference.
    held = ReadOptions(task=dataset.task, labelled=True if dataset.columns.label else None, like=dataset.columns)
    files = ((config.valid, held), (config.test, held), (config.unlabeled, replace(held, labelled=False)))
    valid, test, unlabeled = (_with_text(read_rows(path, how).examples) if path else None for path, how in files)
    splits = split_examples(_with_text(dataset.examples), valid=valid, test=test, seed=config.seed, task=dataset.task)
    for note in splits.notes:
        warn(note)
    train = splits.train.take(np.random.default_rng(config.seed).permutation(len(splits.train)).tolist())
    held_out = {*splits.valid.texts, *splits.test.texts}
    extra = unlabeled.texts if unlabeled else []
    if leaked := sum(row in held_out for row in extra):
        warn(f"{leaked:,} unlabeled rows are also validation or test rows, and are left out of training.")
    extra = [row for row in extra if row not in held_out]
    given = len(extra)
    if config.augment or (config.augment is None and len(train) + given < _MOST_AUGMENTED):
        count = max(min(_AUGMENTED_PER_ROW * len(train), _MOST_AUGMENTED), len(train))
        extra += [row for row in augment(train.texts + extra, count, config.seed) if row not in held_out]
    return Rows(train, splits.valid, splits.test, extra, len(extra) if config.augment else given)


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
