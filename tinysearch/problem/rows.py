"""From the user's files to the rows that training uses."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.config.sizes import FEWEST_ROWS, VALIDATION_ROWS, VALIDATION_TOKENS
from tinysearch.dataset.augment import MOST_CHARACTERS, augment
from tinysearch.dataset.class_names import in_words
from tinysearch.dataset.conflicts import conflict_note
from tinysearch.dataset.lots import KeptApart
from tinysearch.dataset.reading import Dataset, ReadOptions, read_rows, require_learnable
from tinysearch.dataset.splits import can_spare_rows, split_examples
from tinysearch.errors import InputError, counted, first_few
from tinysearch.problem.records import Rows
from tinysearch.progress import say, warn
from tinysearch.tasks import TASKS, Detector, Examples, Indices, Task, Texts, label_names, unknown_names
from tinysearch.tasks.classification import Classification
from tinysearch.tokenization import encode

# Augmentation adds this many rows for each real one, up to a total. With more real rows than that, it is off.
_AUGMENTED_PER_ROW = 4
_MOST_AUGMENTED = 200_000
# Ordinary text has four or five characters to a token, so this many reach past the last token that is read.
_CHARACTERS_PER_TOKEN = 8
_MOST_QUERY_TOKENS = 150_000


@dataclass(frozen=True)
class DataConfig:
    data: Path | None
    valid: Path | None
    test: Path | None
    unlabeled: Path | None
    text: tuple[str, ...] | None
    pair: bool | None
    label: str | None
    encoding: str | None
    group: str | None
    task: str | None
    classes: tuple[str, ...]
    augment: bool | None
    seed: int


def read_training_file(
    config: DataConfig, hints: tuple[str, ...], classes: Mapping[str, str], *, joins: bool = True
) -> Dataset:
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
        pair=config.pair,
        joins=joins,
    )
    dataset = read_rows(config.data, reading)
    is_detector = issubclass(TASKS[dataset.task], Detector)
    if classes and not is_detector:
        raise InputError(
            f"--classes is for classification and multilabel, not {dataset.task}. Leave it out, or --task."
        )
    named = label_names(TASKS[dataset.task].names_in(dataset.examples.labels or ()))
    if unknown := classes and unknown_names(list(classes), named):
        raise InputError(
            f"{config.data}: the column {dataset.columns.label!r} has labels that --classes lacks "
            f"({first_few(unknown)}). Add them, or give --label none to ignore that column."
        )
    if not classes:
        require_learnable(dataset, config.data)
    if is_detector and not dataset.examples.chances and (note := conflict_note(dataset.examples)):
        warn(note := f"{config.data}: {note}")
        dataset = replace(dataset, notes=(*dataset.notes, note))
    return dataset


def gather_rows(
    dataset: Dataset, config: DataConfig, classes: Sequence[str], exports: Mapping[str, KeptApart], *, validates: bool
) -> Rows:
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
    if not validates:
        valid, extra = valid or Examples([], None), [*dataset.unlabelled, *extra]
        if dataset.unlabelled:
            say(f"The {len(dataset.unlabelled):,} rows with no label serve as unlabelled text.")
        if test is None and len(extra) >= FEWEST_ROWS and not can_spare_rows(examples, dataset.task):
            texts, none = Examples(extra, None), Examples([], None)
            apart = split_examples(texts, valid=none, test=None, seed=config.seed, exports=exports)
            test, extra = apart.test, apart.train.texts
    splits = split_examples(examples, valid=valid, test=test, seed=config.seed, task=dataset.task, exports=exports)
    for note in splits.notes:
        warn(note)
    train = splits.train.take(np.random.default_rng(config.seed).permutation(len(splits.train)).tolist())
    kept_apart = splits.kept_apart.with_unlabelled_rows() if extra else splits.kept_apart
    rows = Rows(train, splits.valid, splits.test, [], 0, kept_apart=kept_apart)
    if left_out := len(extra) - len(kept := rows.learnable(extra)):
        say(f"Left out {counted(left_out, 'unlabelled row')} that this job or a later one may be scored on.")
    return replace(rows, unlabeled=kept, requested=len(kept))


def part_read(tokenizer: Tokenizer, *, in_windows: bool) -> slice:
    """Give a slice of a text's characters that covers the tokens which the model reads."""
    if in_windows or not (cut := tokenizer.truncation):
        return slice(None)
    size = _CHARACTERS_PER_TOKEN * cut["max_length"]
    return slice(-size, None) if cut["direction"] == "left" else slice(size)


def cut_to(texts: Texts, part: slice) -> list[tuple[str, ...]]:
    return [tuple([text[part] for text in row]) for row in texts]


def characters_in(texts: Texts) -> int:
    return sum(len(text) for row in texts for text in row)


def row_sizes(texts: Texts, part: slice = slice(None)) -> Indices:
    """Count each row's characters, in this part of each of its texts."""
    return np.array([sum(len(text[part]) for text in row) for row in texts])


def with_altered_rows(rows: Rows, config: DataConfig, part: slice) -> Rows:
    """Add altered copies of the `part` of each text that is read."""
    if not (config.augment or (config.augment is None and len(rows.real_texts) < _MOST_AUGMENTED)):
        return rows
    count = max(min(_AUGMENTED_PER_ROW * len(rows.train), _MOST_AUGMENTED), len(rows.train))
    real = cut_to(rows.real_texts, part)
    # Without --augment, the teacher comes to altered rows only after it has read all the real ones.
    room = _AUGMENTED_PER_ROW * MOST_CHARACTERS if config.augment else MOST_CHARACTERS - characters_in(real)
    extra = rows.unlabeled + rows.learnable(augment(real, count, config.seed, characters=room))
    requested = len(extra) if config.augment else rows.requested
    return replace(rows, unlabeled=extra, requested=requested, requested_altered=requested - rows.requested)


def with_class_names(rows: Rows, classes: Mapping[str, str], kind: type[Task]) -> Rows:
    """Each class's own words become one more labelled row. Training rows with no labels become unlabelled ones."""
    texts: list[tuple[str, ...]] = [(in_words(*each),) for each in classes.items()]
    train, names = rows.train, [name if kind.one_class_per_row else json.dumps([name]) for name in classes]
    if len(train.texts[0]) > 1:
        raise InputError("--classes is for single texts, and these are pairs. Give --no-pair, or one column as --text.")
    if train.labels is None:
        unlabeled = train.texts + rows.unlabeled
        return replace(rows, train=Examples(texts, names), unlabeled=unlabeled, requested=len(unlabeled))
    return replace(
        rows, train=Examples(texts + train.texts, [*names, *train.labels], train.groups and [*classes, *train.groups])
    )


def as_task_reads(rows: Rows, task: Task) -> Rows:
    if task.has_labels:
        return rows
    valid, test = (Examples(task.training_texts(part.texts), None) for part in (rows.valid, rows.test))
    # Pairs come apart into their texts, and two pairs may share one.
    scored = Rows(rows.train, valid, test, [], 0)
    parts = rows.train.texts, rows.given_texts[len(rows.train) :], rows.unlabeled[: rows.requested], rows.unlabeled
    learnt, given, requested, unlabeled = (scored.learnable(task.training_texts(each)) for each in parts)
    if not learnt:
        raise InputError("Every training text is also in a validation or test row. Add texts that are in neither.")
    rows = replace(rows, train=Examples(learnt, None), valid=valid, test=test, unlabeled=unlabeled)
    return replace(rows, requested=len(requested), requested_altered=len(requested) - len(given))


def with_enough_validation(rows: Rows, tokenizer: Tokenizer, task: Task) -> Rows:
    """Keep as many validation rows as one score needs. A query stays whole, and is worth one row as evidence."""
    if len(valid := rows.valid) <= VALIDATION_ROWS:
        return rows

    def rows_within(tokens: int, tried: int = 8) -> int:
        """Count the leading rows that hold this many tokens, without tokenising many more."""
        found = len(encode(tokenizer, task, valid.texts[:tried]).leading(tokens))
        return found if found < tried else rows_within(tokens, 2 * tried)

    kept = max(rows_within(VALIDATION_TOKENS), VALIDATION_ROWS)
    if task.scored_by_group:
        ends = [end for end in range(1, len(valid)) if valid.texts[end][0] != valid.texts[end - 1][0]] + [len(valid)]
        wanted = max(kept, min(ends[:FEWEST_ROWS][-1], rows_within(_MOST_QUERY_TOKENS)))
        kept = next(end for end in ends if end >= wanted)
    return replace(rows, valid=valid.take(range(kept)), spare=valid.take(range(kept, len(valid))))


def _with_text(examples: Examples) -> Examples:
    if kept := [index for index, row in enumerate(examples.texts) if all(row)]:
        return examples if len(kept) == len(examples) else examples.take(kept)
    raise InputError("A file has no row with text in it. Check it with `tinysearch data FILE`, or give --text.")
