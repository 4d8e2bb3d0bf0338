"""Which of a fine-tuned model's classes each of the file's labels means."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tinysearch.errors import InputError, did_you_mean
from tinysearch.progress import say, warn
from tinysearch.tasks.examples import class_index, unknown_names
from tinysearch.tasks.spec import Fit
from tinysearch.tasks.task import LEAST_LEAD

# A sample's true label indices, and the model's logits for it, given which of its classes is the negative one.
Sample = Callable[[int], tuple[NDArray[np.int64], NDArray[np.float32]]]

# A guess stands only if no other matching is better by this much accuracy.
_RIVAL_LEAD = 0.1
_MOST_LISTED = 8


def is_for_other_labels(labels: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether the model was plainly trained for something else: other names, and another number of them."""
    return len(labels) != len(classes) and not {_key(name) for name in labels} & {_key(name) for name in classes}


def match_classes(
    labels: Sequence[str],
    classes: Sequence[str],
    stated: Mapping[str, str] | None,
    sample: Sample,
    negative: int | None = None,
) -> list[int]:
    """The class index for each label: as stated, by name, or by a guess that the model's answers confirm.

    Where long text is read in windows, the answers depend on which class the `negative` label means.
    """
    if not stated and len(labels) > len(classes) and not unknown_names(labels, classes):
        raise InputError(
            f"The model has no class for {_listed(unknown_names(classes, labels))}, so it cannot teach these labels. "
            "To have it learn them, give it as --model with --new-head, and no --teacher."
        )
    certain = _as_stated(labels, classes, stated) if stated else _by(labels, classes, lambda a, b: a == b)
    match = certain or _guess(labels, classes)
    truth, logits = sample(match[negative or 0] if match else 0)
    confusion = _confusion(truth, logits, len(labels))

    def written(indices: Sequence[int]) -> str:
        return ",".join(f"{label}={classes[index]}" for label, index in zip(labels, indices, strict=True))

    if match:
        accuracy, chance = confusion[range(len(labels)), match].sum(), confusion.sum(1) @ confusion.sum(0)[match]
        is_best = _best_fit(confusion)[0] - accuracy <= _RIVAL_LEAD
        confirmed = is_best and accuracy - chance >= LEAST_LEAD * (1 - chance)
        if confirmed or certain:
            shown = written(match) if len(labels) <= _MOST_LISTED else f"all {len(labels)}"
            report = f"Matched labels to the teacher's classes ({shown}): {accuracy:.0%} right on {len(truth)} rows."
            say(report) if confirmed else warn(f"{report} Check --label-map, and that the teacher suits this data.")
            return match
    unsure = f"Cannot tell which of the model's classes ({_listed(classes)}) the labels ({_listed(labels)}) mean."
    negatives = () if negative is None else range(len(classes))[:_MOST_LISTED]
    readings = [logits, *(sample(each)[1] for each in negatives)]
    fits = [_best_fit(_confusion(truth, each, len(labels))) for each in readings if _are_related(truth, each)]
    if not fits or len(labels) > len(classes):
        raise InputError(
            f"{unsure} On {len(truth)} rows no match is clearly better than chance, so it may not suit this data. "
            "Give --new-head to fine-tune --model for these labels, or state a --label-map if you know one."
        )
    best_accuracy, best = max(fits)
    raise InputError(
        f"{unsure} State it with --label-map {written(best)} (the best fit: {best_accuracy:.0%} of {len(truth)} rows)"
        f"{', check --negative' * (negative is not None)}, or give --new-head to fine-tune --model for these labels."
    )


def _confusion(truth: NDArray[np.int64], logits: NDArray[np.float32], labels: int) -> NDArray[np.float64]:
    confusion = np.zeros((labels, logits.shape[1]))
    np.add.at(confusion, (truth, logits.argmax(-1)), 1 / len(truth))
    return confusion


def _best_fit(confusion: NDArray[np.float64]) -> tuple[float, list[int]]:
    """Return the highest accuracy that any matching gives, and that matching."""
    from scipy.optimize import linear_sum_assignment

    labels, match = linear_sum_assignment(confusion, maximize=True)
    return float(confusion[labels, match].sum()), match.tolist()


def _are_related(truth: NDArray[np.int64], logits: NDArray[np.float32]) -> bool:
    """Say whether the answers group rows as the labels do. Some matching fits even random answers fairly well."""
    from sklearn.metrics import adjusted_rand_score

    # The index counts pairs of rows, so it is about the square of the lead over chance.
    return len(set(truth)) > 1 and adjusted_rand_score(truth, logits.argmax(-1)) > LEAST_LEAD**2


def _as_stated(labels: Sequence[str], classes: Sequence[str], stated: Mapping[str, str]) -> list[int]:
    def find(name: str, among: Sequence[str], noun: str) -> int:
        found = [among.index(name)] if name in among else _by([name], among, lambda a, b: a == b)
        if not found:
            raise InputError(f"--label-map: {name!r} is not {noun} ({_listed(among)}).{did_you_mean(name, among)}")
        return found[0]

    pairs = {
        find(label, labels, "a label in the data"): find(name, classes, "one of the model's classes")
        for label, name in stated.items()
    }
    if absent := [label for index, label in enumerate(labels) if index not in pairs]:
        raise InputError(f"--label-map leaves out {_listed(absent)}. Give a class for every label.")
    if len(set(pairs.values())) < len(labels):
        raise InputError("--label-map gives one class to several labels. Merge them in the data, or give --new-head.")
    return [pairs[index] for index in range(len(labels))]


def _guess(labels: Sequence[str], classes: Sequence[str]) -> list[int] | None:
    """Numbers in their order, or abbreviations such as neg for NEGATIVE."""
    if len(labels) == len(classes) and all(label.removeprefix("-").isdecimal() for label in labels):
        return list(range(len(labels)))
    return _by(labels, classes, lambda a, b: a.startswith(b) or b.startswith(a))


def _by(labels: Sequence[str], classes: Sequence[str], agree: Callable[[str, str], bool]) -> list[int] | None:
    """The matching in which each label agrees with exactly one class of its own, if there is one."""
    keys = [_key(name) for name in classes]
    found = [[index for index, key in enumerate(keys) if agree(_key(label), key)] for label in labels]
    match = [indices[0] for indices in found if len(indices) == 1]
    return match if len(set(match)) == len(labels) else None


def _key(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (f" and {len(names) - _MOST_LISTED} more" if names[_MOST_LISTED:] else "")


def fit_by_name(names: Sequence[str], classes: Sequence[str], stated: Mapping[str, str] | None) -> Fit | None:
    """The model's output for each of these names, or None if it lacks one."""
    names = [(stated or {}).get(name, name) for name in names]
    names = [f"LABEL_{name}" if f"LABEL_{name}" in classes else name for name in names]
    return None if unknown_names(classes, names) else Fit(tuple(class_index(classes, names).tolist()))
