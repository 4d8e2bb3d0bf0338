"""Training, validation and test rows: seeded, stratified, and with overlapping texts on one side."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinysearch.dataset.overlap import group_rows, normalised, stated_groups
from tinysearch.errors import InputError, counted, first_few
from tinysearch.tasks import TASKS, Examples, Indices, label_names, unknown_names

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 4000
FEWEST_ROWS = 10
# A class with fewer rows than the first stays in training; one with the second is in every hold-out.
_ROWS_TO_SPLIT_A_CLASS = 3
_ROWS_TO_ALWAYS_SPLIT_A_CLASS = 5
_FILE_FLAGS = {"validation": "--valid", "test": "--test"}


@dataclass(frozen=True)
class Splits:
    train: Examples
    valid: Examples
    test: Examples
    notes: tuple[str, ...]


def split_examples(
    train: Examples, *, valid: Examples | None, test: Examples | None, seed: int, task: str = "classification"
) -> Splits:
    """Hold out of `train` whichever of `valid` and `test` is not given.

    Any prefix of the validation rows is a fair sample of them. Given test rows keep their order.
    """
    rng = np.random.default_rng(seed % 2**64)
    order = _group_by_group if TASKS[task].scored_by_group else _sample_order
    given = {name: rows for name, rows in (("validation", valid), ("test", test)) if rows is not None}
    notes = list(_given_file_notes(train, given, task))
    if valid is not None:
        valid = valid.take(order(valid, _related_rows(valid)[0], rng))
    if valid is not None and test is not None:
        return Splits(train, valid, test, tuple(notes))

    strata = train.labels if TASKS[task].one_class_per_row else None
    pool = _Pool(train, strata, rng, wanted=[name for name in _FILE_FLAGS if name not in given])
    if test is None:
        test = train.take(sorted(row for group in pool.draw() for row in group))
    if valid is None:
        valid = train.take(order(train, pool.draw(), rng))
    return Splits(train.take(pool.rows_left()), valid, test, (*pool.notes(), *notes))


def can_spare_rows(examples: Examples, task: str) -> bool:
    counts = Counter(examples.labels if examples.labels and TASKS[task].one_class_per_row else [""] * len(examples))
    return len(examples) >= FEWEST_ROWS and any(_quotas(counts).values())


def deal_folds(examples: Examples, count: int, *, by_class: bool) -> Indices:
    """Each row's fold, with related rows in one. A class's only group is in none (-1), as nothing else teaches it."""
    classes = examples.labels if by_class and examples.labels else [""] * len(examples)
    groups = sorted(_related_rows(examples)[0], key=lambda group: classes[group[0]])
    sizes, folds = (
        Counter(name for group in groups for name in {classes[row] for row in group}),
        np.full(len(examples), -1),
    )
    for turn, group in enumerate(each for each in groups if all(sizes[classes[row]] > 1 for row in each)):
        folds[group] = turn % count
    return folds


class _Pool:
    """The training file's groups of related rows, from which hold-outs are drawn."""

    def __init__(
        self, examples: Examples, strata: list[str] | None, rng: np.random.Generator, *, wanted: list[str]
    ) -> None:
        self._wanted = wanted
        if len(examples) < FEWEST_ROWS:
            raise self._refusal(f"it has {counted(len(examples), 'row')}, and that takes {FEWEST_ROWS}")
        self._examples = examples
        self._classes = strata or [""] * len(examples)
        self._left = Counter(self._classes)
        self._quotas = _quotas(self._left)
        self._held: set[int] = set()
        self._missed: set[str] = set()
        groups, self._common = _related_rows(examples)
        if len(examples.texts[0]) == 1:
            # A common phrase occurs in training texts whichever way they fall, so it cannot test anything.
            groups = [group for group in groups if group[0] not in self._common]
        self._groups = [groups[index] for index in rng.permutation(len(groups))]

    def draw(self) -> list[list[int]]:
        """Whole groups that fill each class's quota as nearly as their sizes allow."""
        drawn: list[list[int]] = []
        held: Counter[str] = Counter()
        oversized = _oversized(len(self._examples))

        def take(group: list[int], classes: Counter[str]) -> None:
            if all(count < self._left[name] for name, count in classes.items()):
                drawn.append(group)
                held.update(classes)
                self._left.subtract(classes)
                self._held.update(group)

        for group, classes in self._free_groups(self._groups):
            if len(group) <= oversized and all(held[c] + n <= self._quotas[c] for c, n in classes.items()):
                take(group, classes)
        # Groups can be too coarse for the quotas. Overshooting then beats leaving a class out.
        if short := {name for name, quota in self._quotas.items() if 2 * held[name] < quota}:
            for group, classes in self._free_groups(sorted(self._groups, key=len)):
                helps = any(2 * held[name] < self._quotas[name] for name in short & classes.keys())
                if helps and all(2 * classes[name] <= self._left[name] for name in classes):
                    take(group, classes)
        if not drawn:
            cause = "its groups are too few" if self._examples.groups else "its rows repeat or contain one another"
            raise self._refusal(f"{cause}, or its classes have too few rows")
        self._missed |= self._left.keys() - held.keys()
        return drawn

    def rows_left(self) -> list[int]:
        return [row for row in range(len(self._examples)) if row not in self._held]

    def notes(self) -> Iterator[str]:
        if self._common and len(self._examples.texts[0]) == 1:
            phrases = sorted((self._examples.texts[row][0] for row in sorted(self._common)), key=len)
            yield (
                "Phrases that occur in many unrelated texts would chain most rows together "
                f"({counted(len(phrases), 'row')}, such as {first_few([phrases[len(phrases) // 2]])}). "
                "They stay in training, and held-out texts may contain them. "
                "All other overlapping texts are kept on one side."
            )
        elif self._common:
            yield (
                f"Texts that occur in many pairs ({counted(len(self._common), 'row')}) would chain most rows "
                "together, so they may be on both sides of the hold-out. Identical pairs, and pairs that "
                "share any other text, are kept on one side."
            )
        if self._missed:
            yield (
                "These classes are too rare, or their rows too alike, to be in every split: "
                f"{first_few(label_names(self._missed))}. They are trained on, but the scores say little "
                "about them; add rows for them."
            )

    def _free_groups(self, groups: list[list[int]]) -> Iterator[tuple[list[int], Counter[str]]]:
        for group in groups:
            if group[0] not in self._held:
                yield group, Counter(self._classes[row] for row in group)

    def _refusal(self, reason: str) -> InputError:
        flags = " and ".join(_FILE_FLAGS[name] for name in self._wanted)
        return InputError(
            f"Cannot hold {' and '.join(self._wanted)} rows out of the training data: {reason}. "
            f"Add more distinct rows, or give {flags}."
        )


def _held_out_size(rows: int) -> int:
    return min(round(rows * HELD_OUT_SHARE), MOST_HELD_OUT)


def _oversized(rows: int) -> int:
    """The size past which one group would dominate a hold-out. Small data has to put up with more."""
    return max(_held_out_size(rows) // 4, min(50, rows // 5), 2)


def _quotas(class_sizes: Counter[str]) -> Counter[str]:
    """Rows of each class for one hold-out. Rounding errors carry over, so that the total stays right."""
    share = _held_out_size(class_sizes.total()) / class_sizes.total()
    quotas: Counter[str] = Counter()
    owed = 0.0
    for name, size in sorted(class_sizes.items(), key=lambda item: (item[1], item[0])):
        if size >= _ROWS_TO_SPLIT_A_CLASS:
            owed += size * share
            quotas[name] = max(round(owed), int(size * share), int(size >= _ROWS_TO_ALWAYS_SPLIT_A_CLASS))
            owed -= quotas[name]
    return quotas


def _related_rows(examples: Examples) -> tuple[list[list[int]], set[int]]:
    """The rows of each group, and the rows with a text too common to link them to others."""
    if not examples:
        return [], set()
    if examples.groups:
        groups = stated_groups(examples.texts, examples.groups)
    else:
        groups = group_rows(examples.texts, oversized=_oversized(len(examples)))
    members: dict[int, list[int]] = {}
    for row, group in enumerate(groups.of_row.tolist()):
        members.setdefault(group, []).append(row)
    return list(members.values()), set(np.flatnonzero(groups.is_common).tolist())


def _sample_order(examples: Examples, groups: list[list[int]], rng: np.random.Generator) -> list[int]:
    """Every group's longest row, then one more of each group, and so on; shuffled within each round."""
    luck = rng.random(len(examples)).tolist()
    round_of_row: dict[int, int] = {}
    for group in groups:
        longest = max(group, key=lambda row: sum(map(len, examples.texts[row])))
        others = (row for row in rng.permutation(group).tolist() if row != longest)
        round_of_row.update((row, turn) for turn, row in enumerate([longest, *others]))
    return sorted(round_of_row, key=lambda row: (round_of_row[row], luck[row]))


def _group_by_group(examples: Examples, groups: list[list[int]], rng: np.random.Generator) -> list[int]:
    """Each query's rows together, the queries shuffled."""
    by_query: dict[str, list[int]] = {}
    for row in (row for group in groups for row in group):
        by_query.setdefault(examples.texts[row][0], []).append(row)
    queries = list(by_query.values())
    return [row for index in rng.permutation(len(queries)) for row in queries[index]]


def _given_file_notes(train: Examples, given: dict[str, Examples], task: str) -> Iterator[str]:
    if not given:
        return
    training_rows = {tuple(map(normalised, row)) for row in train.texts}
    for name, examples in given.items():
        if shared := sum(tuple(map(normalised, row)) in training_rows for row in examples.texts):
            yield (
                f"The training data also holds {shared:,} of the {counted(len(examples), f'{name} row')}, "
                f"which flatters the {name} score. Remove them from one of the files."
            )
        if not (train.labels and examples.labels):
            continue
        classes, names = (label_names(TASKS[task].names_in(each)) for each in (train.labels, examples.labels))
        unseen = unknown_names(classes, names)
        if names and len(unseen) == len(names):
            raise InputError(
                f"None of the {name} data's labels ({first_few(label_names(unseen))}) is a training label "
                f"({first_few(classes)}). Spell them alike, or leave out {_FILE_FLAGS[name]}."
            )
        if unseen:
            yield (
                f"The {name} data has labels that training never sees: {first_few(label_names(unseen))}. "
                "No model can get those rows right; check the spelling, or add training rows for them."
            )
