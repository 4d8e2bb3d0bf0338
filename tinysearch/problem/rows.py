"""From the user's files to the rows that training uses."""

from dataclasses import replace

import numpy as np

from tinysearch.config.settings import Settings
from tinysearch.dataset.augment import augment
from tinysearch.dataset.examples import Examples
from tinysearch.dataset.reading import Dataset, ReadOptions, require_learnable
from tinysearch.dataset.splits import split_examples
from tinysearch.errors import InputError
from tinysearch.progress import warn
from tinysearch.stages.data import read_rows
from tinysearch.supernet.records import Rows
from tinysearch.tasks import Texts
from tinysearch.tasks.spec import TaskName, TaskSpec
from tinysearch.tokenization.windows import Encoded

# Augmentation adds this many rows for each real one, up to a total. With more real rows than that, it is off.
_AUGMENTED_PER_ROW = 4
_MOST_AUGMENTED = 200_000
_VALIDATION_TOKENS, _VALIDATION_ROWS = 30_000, 500
_VALIDATION_QUERIES, _MOST_QUERY_TOKENS = 30, 150_000


def read_training_file(settings: Settings, hints: tuple[TaskName, ...]) -> Dataset:
    assert settings.data
    reading = ReadOptions(settings.text, settings.label, settings.group, settings.task, hints, labelled=None)
    dataset = read_rows(settings.data, reading)
    require_learnable(dataset, settings.data)
    return dataset


def gather_rows(dataset: Dataset, settings: Settings) -> Rows:
    """The training file split, with the other files' rows and altered ones."""
    # The other files may name their columns differently, so the training file's are only a preference.
    held = ReadOptions(task=dataset.task, labelled=True if dataset.columns.label else None, like=dataset.columns)
    files = ((settings.valid, held), (settings.test, held), (settings.unlabeled, replace(held, labelled=False)))
    valid, test, unlabeled = (_with_text(read_rows(path, how).examples) if path else None for path, how in files)
    splits = split_examples(_with_text(dataset.examples), valid=valid, test=test, seed=settings.seed, task=dataset.task)
    for note in splits.notes:
        warn(note)
    train = splits.train.take(np.random.default_rng(settings.seed).permutation(len(splits.train)).tolist())
    held_out = {*splits.valid.texts, *splits.test.texts}
    extra = unlabeled.texts if unlabeled else []
    if leaked := sum(row in held_out for row in extra):
        warn(f"{leaked:,} unlabeled rows are also validation or test rows, and are left out of training.")
    extra = [row for row in extra if row not in held_out]
    given = len(extra)
    if settings.augment or (settings.augment is None and len(train) + given < _MOST_AUGMENTED):
        count = max(min(_AUGMENTED_PER_ROW * len(train), _MOST_AUGMENTED), len(train))
        extra += [row for row in augment(train.texts + extra, count, settings.seed) if row not in held_out]
    return Rows(train, splits.valid, splits.test, extra, len(extra) if settings.augment else given)


def as_embedder_reads(rows: Rows, goal: TaskSpec) -> Rows:
    """Every text by itself, under a prefix. A pair is a query and its passage; single texts are each in turn."""
    prefixes = [goal.prefixes.get(role, "") for role in ("query", "passage")]

    def single(texts: Texts) -> list[tuple[str, ...]]:
        each = enumerate(text for row in texts for text in row)
        return list(dict.fromkeys((prefixes[number % 2] + text,) for number, text in each))

    train, valid, test = (Examples(single(part.texts), None) for part in (rows.train, rows.valid, rows.test))
    return Rows(train, valid, test, single(rows.unlabeled), len(single(rows.unlabeled[: rows.requested])))


def with_enough_validation(rows: Rows, encoded: Encoded) -> Rows:
    """As many validation rows as one score needs. Queries stay whole."""
    valid, kept = rows.valid, len(encoded.leading(_VALIDATION_TOKENS, _VALIDATION_ROWS))
    if encoded.task.scored_by_group:
        ends = [end for end in range(1, len(valid)) if valid.texts[end][0] != valid.texts[end - 1][0]] + [len(valid)]
        wanted = max(kept, min(ends[:_VALIDATION_QUERIES][-1], len(encoded.leading(_MOST_QUERY_TOKENS))))
        kept = next(end for end in ends if end >= wanted)
    return replace(rows, valid=valid.take(range(kept)), spare=valid.take(range(kept, len(valid))))


def _with_text(examples: Examples) -> Examples:
    if kept := [index for index, row in enumerate(examples.texts) if all(row)]:
        return examples if len(kept) == len(examples) else examples.take(kept)
    raise InputError("A file has no row with text in it. Check it with `tinysearch data FILE`, or give --text.")
