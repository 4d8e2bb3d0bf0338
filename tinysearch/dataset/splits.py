"""Training, validation and test rows: drawn by their content, stratified, and with overlapping texts on one side."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tinysearch.dataset.lots import ContentOf, Draw, KeptApart, content_of, digests_of
from tinysearch.dataset.overlap import group_rows, stated_groups
from tinysearch.errors import InputError, counted, first_few
from tinysearch.tasks import TASKS, Examples, Indices, Task, label_names, unknown_names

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
    kept_apart: KeptApart


def split_examples(
    train: Examples,
    *,
    valid: Examples | None,
    test: Examples | None,
    seed: int,
    task: str = "classification",
    exports: Mapping[str, KeptApart] | None = None,
) -> Splits:
    """Hold out of `train` whichever of `valid` and `test` is not given, and leave no row in two of them.

    `exports` are those that the model learns from. Test rows are drawn only from rows that none of them has learnt.
    Any prefix of the validation rows is a fair sample of them. Given test rows keep their order.
    """
    rng, content = np.random.default_rng(seed % 2**64), cache(content_of)
    order = _group_by_group if TASKS[task].scored_by_group else _sample_order
    train, valid, notes = _without_shared_rows(train, valid, test, task, content)
    given = {name: rows for name, rows in (("validation", valid), ("test", test)) if rows is not None}
    notes += _label_notes(train, given, task)
    if valid is not None:
        valid = valid.take(order(valid, _related_rows(valid, content)[0], rng))
    if valid is not None and test is not None:
        return Splits(train, valid, test, tuple(notes), KeptApart())

    exports, kept_apart = exports or {}, KeptApart()
    # An export's record is written in lots of its own seed.
    rule = KeptApart(next((each.seed for each in exports.values() if each.draws), seed), bool(train.groups))
    wanted = [name for name in _FILE_FLAGS if name not in given]
    pool = _Pool(train, rule, content, by_class=TASKS[task].one_class_per_row, wanted=wanted)
    if test is None:
        rows, kept_apart = pool.draw_test(exports)
        test = train.take(sorted(rows))
    if valid is None:
        valid = train.take(order(train, pool.draw_validation(), rng))
    return Splits(train.take(pool.rows_left()), valid, test, (*pool.notes(), *notes), kept_apart)


def needs_test(export: str, other_cure: str = "") -> InputError:
    return InputError(
        f"The export {export} may have learnt from the rows that would be held out, which would flatter the score. "
        f"Give --test, with rows that it has never seen{other_cure}."
    )


def can_spare_rows(examples: Examples, task: str) -> bool:
    counts = Counter(examples.labels if examples.labels and TASKS[task].one_class_per_row else [""] * len(examples))
    return len(examples) >= FEWEST_ROWS and any(_quotas(counts).values())


def deal_folds(examples: Examples, count: int, task: Task) -> Indices:
    """Each row's fold, with related rows in one. A class's only group is in none (-1), as nothing else teaches it."""
    labels = examples.labels or [""] * len(examples)
    classes = labels if task.one_class_per_row else [""] * len(examples)
    groups = sorted(_related_rows(examples, classes=classes)[0], key=lambda group: classes[group[0]])
    names = [{*task.names_in(labels[row] for row in group)} for group in groups]
    sizes, folds = Counter(name for own in names for name in own), np.full(len(examples), -1)
    dealt = (group for group, own in zip(groups, names, strict=True) if all(sizes[name] > 1 for name in own))
    for turn, group in enumerate(dealt):
        folds[group] = turn % count
    return folds


class _Pool:
    """The training file's groups of related rows, from which hold-outs are drawn."""

    def __init__(
        self, examples: Examples, rule: KeptApart, content: ContentOf, *, by_class: bool, wanted: list[str]
    ) -> None:
        self._rule, self._content, self._by_class, self._wanted = rule, content, by_class, wanted
        if len(examples) < FEWEST_ROWS:
            raise self._refusal(f"it has {counted(len(examples), 'row')}, and that takes {FEWEST_ROWS}")
        self._examples = examples
        self._classes = examples.labels if by_class and examples.labels else [""] * len(examples)
        self._sizes = Counter(self._classes)
        self._quotas = _quotas(self._sizes)
        self._share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(examples))
        self._held: set[int] = set()
        self._missed: set[str] = set()
        groups, self._common = _drawable_groups(examples, content, self._classes)
        self._lots = rule.lots(examples, content)
        self._groups = sorted(groups, key=self._lot_of)

    def draw_test(self, exports: Mapping[str, KeptApart]) -> tuple[set[int], KeptApart]:
        """Hold out rows that none of the exports has learnt, and give the record of what the new model has not."""
        rules: list[KeptApart] = []
        unseen = set(range(len(self._examples)))
        test, by_lot = self._test_among(unseen)
        usual = test
        usual_classes = {name for name in self._count(usual) if self._sizes[name] >= _ROWS_TO_ALWAYS_SPLIT_A_CLASS}
        for name, rule in exports.items():
            if not rule.draws or (rule.seed, rule.by_group) != (self._rule.seed, self._rule.by_group):
                raise needs_test(name)
            if (replayed := self._replay(rule)) is None:
                rule = replace(rule, draws=(), is_file_only=False, below=rule.always_below)
            unseen &= self._rows_below(rule.always_below) | (replayed or set())
            test, by_lot = self._test_among(unseen)
            # A class with no test row would count as 0 in a macro F1.
            if 2 * len(test) < len(usual) or usual_classes - self._count(test).keys():
                raise needs_test(name, ", or start --data with its rows unchanged and add more of each class")
            rules.append(rule)
        self._hold(test)
        new_below = min((rule.new_below for rule in rules), default=1.0)
        draw = Draw(len(self._examples), new_below, digests_of(self._examples, (test, by_lot)))
        # A low lot is learnt if its group is large or its class cannot spare it. An exact one would name its row.
        learnt = [math.floor(100 * self._lots[row]) / 100 for row in self._rows_below(self._share) - test]
        always_below = min([self._share, *learnt, *(rule.always_below for rule in rules)])
        return test, replace(
            self._rule,
            draws=(*max((rule.draws for rule in rules), key=len, default=()), draw),
            is_file_only=new_below == 1,
            below=min(self._share, new_below),
            # The same rows may come back under other names of groups, and so with other lots.
            always_below=0.0 if self._rule.by_group else always_below,
        )

    def draw_validation(self) -> list[list[int]]:
        """Draw from the highest lots, so that these rows too are mostly the same as the file grows."""
        drawn = self._draw([], self._groups[::-1])
        self._hold(_rows_in(drawn))
        return drawn

    def _replay(self, rule: KeptApart) -> set[int] | None:
        """Repeat an export's draws to find the rows that it has not learnt, or give None if its file has changed."""
        unseen: set[int] | None = set()
        start = 0
        for draw in rule.draws:
            if unseen is None or not FEWEST_ROWS <= draw.rows <= len(self._examples):
                return None
            # Quotas and related rows depend on the whole file, so its rows are grouped as they were then.
            rows = self._examples.take(range(draw.rows))
            pool = _Pool(rows, self._rule, self._content, by_class=self._by_class, wanted=self._wanted)
            choices = pool._test_among(unseen | pool._rows_below(draw.below, start))
            found = zip(choices, digests_of(rows, choices), strict=True)
            unseen, start = next((choice for choice, digest in found if digest in draw.digests), None), draw.rows
        return None if unseen is None else unseen | self._rows_below(rule.new_below, start)

    def _test_among(self, unseen: set[int]) -> tuple[set[int], set[int]]:
        """Choose test rows from groups that are wholly `unseen`. Also give those that were chosen by their lots."""
        groups, low = [group for group in self._groups if unseen.issuperset(group)], self._rows_below(self._share)
        certain = [group for group in groups if self._lot_of(group) < self._share]
        # Once every low lot is held out, the lots alone vouch for later test rows. That is worth a few more rows.
        touched = [group for group in groups if not low.isdisjoint(group)]
        if 4 * (len(_rows_in(touched)) - len(_rows_in(certain))) <= _held_out_size(len(self._examples)):
            certain = touched
        test = _rows_in(self._draw(certain, groups))
        return test, test & _rows_in(certain)

    def _draw(self, certain: list[list[int]], others: list[list[int]]) -> list[list[int]]:
        """Choose the `certain` groups, then `others` that fill each class's quota as nearly as their sizes allow."""
        drawn: list[list[int]] = []
        held: Counter[str] = Counter()
        taken, left = set(self._held), self._sizes - self._count(self._held)
        oversized = _oversized(len(self._examples))

        def free(groups: list[list[int]]) -> Iterator[tuple[list[int], Counter[str]]]:
            return ((group, self._count(group)) for group in groups if group[0] not in taken)

        def take(group: list[int], classes: Counter[str]) -> None:
            if all(count < left[name] for name, count in classes.items()):
                drawn.append(group)
                held.update(classes)
                left.subtract(classes)
                taken.update(group)

        for group, classes in free(certain):
            if len(group) <= oversized and classes.keys() <= self._quotas.keys():
                take(group, classes)
        for group, classes in free(others):
            if held >= self._quotas:
                break
            if len(group) <= oversized and all(held[c] + n <= self._quotas[c] for c, n in classes.items()):
                take(group, classes)
        # Groups can be too coarse for the quotas. Overshooting then beats leaving a class out.
        if short := {name for name, quota in self._quotas.items() if 2 * held[name] < quota}:
            for group, classes in free(sorted(others, key=len)):
                helps = any(2 * held[name] < self._quotas[name] for name in short & classes.keys())
                if helps and all(2 * classes[name] <= left[name] for name in classes):
                    take(group, classes)
        return drawn

    def _hold(self, rows: set[int]) -> None:
        if not rows:
            cause = "its groups are too few" if self._examples.groups else "its rows repeat or contain one another"
            raise self._refusal(f"{cause}, or its classes have too few rows")
        self._held |= rows
        self._missed |= self._sizes.keys() - self._count(rows).keys()

    def _lot_of(self, group: list[int]) -> float:
        """One row stands for each group, so that large groups are as likely to be drawn as small ones."""
        return self._lots[_longest(self._examples, group) if group[1:] else group[0]]

    def _rows_below(self, lot: float, start: int = 0) -> set[int]:
        return {row for row in range(start, len(self._lots)) if self._lots[row] < lot}

    def _count(self, rows: Iterable[int]) -> Counter[str]:
        return Counter(self._classes[row] for row in rows)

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
                "share any other text, are kept on one side. If later pairs will bring new such texts, as new "
                "queries do, name their column in --group."
            )
        if self._missed:
            yield (
                "These classes are too rare, or their rows too alike, to be in every split: "
                f"{first_few(label_names(self._missed))}. They are trained on, but the scores say little "
                "about them; add rows for them."
            )

    def _refusal(self, reason: str) -> InputError:
        flags = " and ".join(_FILE_FLAGS[name] for name in self._wanted)
        return InputError(
            f"Cannot hold {' and '.join(self._wanted)} rows out of the training data: {reason}. "
            f"Add more distinct rows, or give {flags}."
        )


def _rows_in(groups: list[list[int]]) -> set[int]:
    return {row for group in groups for row in group}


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


def _related_rows(
    examples: Examples, content: ContentOf = content_of, classes: Sequence[str] = ()
) -> tuple[list[list[int]], set[int]]:
    """The rows of each group, and the rows with a text too common to link them to others."""
    if not examples:
        return [], set()
    if examples.groups:
        groups = stated_groups(examples.texts, examples.groups, content)
    else:
        groups = group_rows(examples.texts, oversized=_oversized(len(examples)), content=content, classes=classes)
    members: dict[int, list[int]] = {}
    for row, group in enumerate(groups.of_row.tolist()):
        members.setdefault(group, []).append(row)
    return list(members.values()), set(np.flatnonzero(groups.is_common).tolist())


def _drawable_groups(
    examples: Examples, content: ContentOf, classes: Sequence[str]
) -> tuple[list[list[int]], set[int]]:
    """A common phrase occurs in training texts whichever way they fall, so it cannot test anything."""
    groups, common = _related_rows(examples, content, classes)
    return [group for group in groups if group[0] not in common or examples.texts[group[0]][1:]], common


def _longest(examples: Examples, group: list[int]) -> int:
    return max(group, key=lambda row: (sum(map(len, examples.texts[row])), examples.texts[row]))


def _sample_order(examples: Examples, groups: list[list[int]], rng: np.random.Generator) -> list[int]:
    """Every group's longest row, then one more of each group, and so on; shuffled within each round."""
    luck = rng.random(len(examples)).tolist()
    round_of_row: dict[int, int] = {}
    for group in groups:
        longest = _longest(examples, group)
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


def _without_shared_rows(
    train: Examples, valid: Examples | None, test: Examples | None, task: str, content: ContentOf
) -> tuple[Examples, Examples | None, list[str]]:
    """Keep a row that is in several files only where it is scored last, and say what was left out."""
    notes = []

    def without(rows: Examples, name: str, held: Examples | None, flag: str) -> Examples:
        if not held:
            return rows
        contents = set(map(content, held.texts))
        kept = rows.take(index for index, row in enumerate(rows.texts) if content(row) not in contents)
        if 0 < len(kept) < len(rows):
            notes.append(f"Left out {counted(len(rows) - len(kept), f'{name} row')} that {flag} also holds.")
        return kept

    size, train = len(train), without(train, "training", test, "--test")
    if valid:
        valid = without(valid, "validation", test, "--test")
        if valid and (rest := without(train, "training", valid, "--valid")):
            train = rest
        else:
            notes.append("--valid only repeats another file, so validation rows are held out of the training data.")
            valid = None
    if not train or (len(train) < size and train.labels and TASKS[task].learning_fault(train.texts, train.labels)):
        raise InputError(
            f"Only {len(train):,} of the {counted(size, 'training row')} are not also in --test or --valid, which "
            "leaves too little to learn from. Give other rows there, or leave those options out."
        )
    return train, valid, notes


def _label_notes(train: Examples, given: dict[str, Examples], task: str) -> Iterator[str]:
    for name, examples in given.items():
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
