"""One class for each text or pair of texts."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinysearch.errors import InputError, did_you_mean, first_few, on_lines
from tinysearch.runtime.arrays import Floats, Indices, Outputs, Targets, softmax
from tinysearch.runtime.decoders import ClassDecoder
from tinysearch.runtime.spec import TaskSpec
from tinysearch.table import is_number
from tinysearch.tasks.class_matching import is_for_other_labels, match_classes
from tinysearch.tasks.confidence import expected_calibration_error, likeliest_gain
from tinysearch.tasks.examples import Chances, Examples, Texts, class_index, label_names, unknown_names
from tinysearch.tasks.labels import Clues, LabelColumn, are_lists, one_spelling
from tinysearch.tasks.losses import Tensor, cross_entropy
from tinysearch.tasks.spec import Fit, SavedHead, TaskConfig
from tinysearch.tasks.tallies import Tally
from tinysearch.tasks.task import EVIDENCE_ROWS, Finding, TrainedModel
from tinysearch.tasks.thresholds import Detector

_NEARLY_ALL, _STANDS_OUT = 0.8, 1.5
_NOTHING_FOUND = "safe benign legit clean ham none no false 0 label_0 negative normal"
_DENIAL = re.compile(r"(?:not?|non|un)[-_ ]?(.+)", re.IGNORECASE)


class Classification(ClassDecoder, Detector):
    """What it finds is any class but the spec's negative one."""

    name = "classification"
    title = "Text classifier"
    purpose = "It gives a text one of these labels: {kinds}."
    metrics = ("accuracy", "macro_f1", "f1", "matthews", "balanced_accuracy", "roc_auc", "average_precision")
    options = ("negative", "label_map")
    problem_type = "single_label_classification"
    one_class_per_row = True

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        return clues.cells is not None or super().claims(clues)

    @staticmethod
    def read_labels(column: LabelColumn) -> list[str]:
        spelling = one_spelling(column.cells, column)
        labels = [spelling[cell] for cell in column.cells]
        # A word among numeric labels, such as "unsure", is a class like any other, but seldom meant as one.
        words = {label for label in set(labels) if label and not is_number(label)}
        stray = [line for line, label in zip(column.lines, labels, strict=True) if label in words]
        if 0 < 2 * len(stray) < sum(map(bool, labels)):
            column.notes.append(
                f"{column.path}: most labels are numbers, but not {first_few(sorted(words))} ({on_lines(stray)}). "
                "Each counts as a class; leave a label empty to skip its row."
            )
        return labels

    @staticmethod
    def likeliest_label(chances: Chances) -> str:
        return max(chances, key=chances.__getitem__)

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        return labels

    @classmethod
    def learning_fault(cls, texts: Texts, labels: list[str]) -> tuple[str, str] | None:
        names = label_names(labels)
        shown = f"({first_few(names)})"
        if are_lists(names):
            return f"holds lists of labels {shown}", "Give --task multilabel"
        if len(names) > max(_NEARLY_ALL * len(labels), 4):
            cure = "Give --task regression" if all(map(is_number, names)) else "Give each class several rows"
            return f"has {len(names):,} different values in {len(labels):,} rows {shown}", cure
        return super().learning_fault(texts, labels)

    @staticmethod
    def reads(head: SavedHead) -> bool:
        is_other = head.problem_type in ("regression", "multi_label_classification")
        return head.kind == "SequenceClassification" and head.outputs > 1 and not is_other

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        spec = super().specify(known, teacher, config)
        return replace(spec, negative=negative_class(spec.classes, Counter(known.labels or ()), config.negative))

    def fit_teacher(self, teacher: TrainedModel, known: Examples, config: TaskConfig, *, must: bool) -> Fit | None:
        classes = self.spec.classes
        if not (must or config.label_map) and is_for_other_labels(classes, teacher.classes):
            return None

        def sample(negative: int) -> tuple[Indices, Floats]:
            rows = known.take(range(min(len(known), max(EVIDENCE_ROWS, 4 * len(classes)))))
            as_taught = Classification(replace(self.spec, classes=teacher.classes, negative=negative))
            return class_index(classes, rows.labels or ()), teacher.outputs(as_taught, Fit(), rows.texts)

        negative = self.spec.negative if self.spec.windows else None
        try:
            return Fit(tuple(match_classes(classes, teacher.classes, config.label_map, sample, negative)))
        except InputError:
            # A single output is as likely a score of something else.
            if must or config.label_map or not teacher.has_sigmoid:
                raise
            return None

    def notes(self) -> Iterator[str]:
        if self.spec.metric in ("f1", "roc_auc", "average_precision"):
            yield f"{self.spec.metric} is for finding {self.sought}."
        if self.spec.windows:
            negative = self.spec.classes[self.spec.negative]
            yield f"A long text is judged by its window least like {negative!r} (--negative)."

    @property
    def sought(self) -> str:
        return f"any class but {self.spec.classes[self.spec.negative]!r} (--negative)"

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        return cross_entropy(torch, outputs, targets, taught)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        return class_index(self.spec.classes, labels)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return np.asarray(outputs.argmax(-1))

    def rejecting(self, outputs: Floats, share: float) -> "Classification":
        """The task that gives no label to at most this share of these rows: the least sure."""
        ranked = np.sort(self.sureness(outputs))
        return replace(self, spec=replace(self.spec, reject_below=float(ranked[int(share * len(ranked))])))

    def reported_rates(self, outputs: Floats, targets: Targets) -> dict[str, float]:
        if self.spec.reject_below is None or self.spec.min_precision:
            return super().reported_rates(outputs, targets)
        kept = self.is_answered(outputs)
        rest = {"accuracy_of_the_rest": float(self.is_right(outputs, targets)[kept].mean())} if kept.any() else {}
        return {"rejection_rate": float((~kept).mean()), **rest}

    def is_right(self, outputs: Floats, targets: Targets) -> NDArray[np.bool_]:
        return np.equal(self._choose(outputs), targets)

    def doubts(self, outputs: Outputs, targets: Targets) -> Floats:
        chances, is_given = softmax(outputs), np.equal(targets[:, None], np.arange(outputs.shape[1]))
        return np.asarray((chances * ~is_given).max(1) - (chances * is_given).max(1))

    def margins(self, outputs: Outputs) -> Floats:
        return np.asarray(np.diff(np.sort(softmax(outputs))[:, -2:])[:, 0])

    def calibrating_gain(self, outputs: Outputs, targets: Targets, taught: Outputs | None = None) -> float:
        if taught is not None:
            return likeliest_gain(outputs, softmax(taught))
        known = targets >= 0
        return likeliest_gain(
            outputs[known], np.equal(targets[known, None], np.arange(outputs.shape[1])) * np.float32(1)
        )

    def calibration_error(
        self, outputs: Outputs, targets: Targets, chances: list[Chances] | None = None
    ) -> float | None:
        chosen = self._choose(outputs)
        is_right = np.equal(chosen, targets).astype(np.float32)
        is_right = np.exp(self.stated_logits(chances))[np.arange(len(chosen)), chosen] if chances else is_right
        return expected_calibration_error(self.sureness(outputs), is_right) if self.spec.labelled else None

    def baselines(self, features: Any, targets: Targets, unseen: Any) -> tuple[Outputs, Outputs]:
        from sklearn.svm import LinearSVC

        counts = np.bincount(targets, minlength=len(self.spec.classes))
        constant = np.tile(np.log(counts + 1e-9), (unseen.shape[0], 1))
        if np.count_nonzero(counts) == 1:
            return constant, constant
        weights = None if self.spec.metric == "accuracy" else "balanced"
        model = LinearSVC(C=0.5, class_weight=weights, tol=1e-2, random_state=0).fit(features, targets)
        margins, linear = model.decision_function(unseen), np.full_like(constant, -1e4)
        linear[:, model.classes_] = margins if margins.ndim == 2 else np.column_stack([-margins, margins])
        return constant, linear

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        def named(indices: Indices) -> set[Finding]:
            return {(self.spec.classes[index], row) for row, index in enumerate(indices) if index >= 0}

        return named(targets), named(self._choose(outputs))

    def present(self, targets: Targets) -> NDArray[np.bool_]:
        return np.not_equal(targets[:, None], self.spec.negative)

    def shift(self, first: Outputs, second: Outputs) -> float:
        return float(np.abs(softmax(first) - softmax(second)).sum(-1).mean() / 2)

    def _measure(self, outputs: Outputs, targets: Targets) -> Tally | float:
        chosen, name = self._choose(outputs), self.spec.metric
        if name == "accuracy":
            return Tally.of_rows(chosen == targets)
        if name in ("macro_f1", "f1", "balanced_accuracy"):
            classes = targets if name == "balanced_accuracy" else np.concatenate([targets, chosen])
            counts = (classes != self.spec.negative) | (name != "f1")
            rows, known = np.flatnonzero(counts) % len(targets), range(len(self.spec.classes))
            return self._by_class((chosen == targets)[rows], rows, len(targets), classes[counts], known)
        from sklearn import metrics

        if name == "matthews":
            return float(metrics.matthews_corrcoef(targets, chosen))
        return float(getattr(metrics, f"{name}_score")(self.present(targets)[:, 0], self.chances(outputs)[:, 0]))


def negative_class(classes: Sequence[str], counts: Counter[str], stated: str | None) -> int:
    """As stated, by its name, as the denial of another class, or else the commonest."""
    if stated is not None and unknown_names(classes, [stated]):
        raise InputError(
            f"--negative: {stated!r} is not a class ({first_few(classes)}).{did_you_mean(stated, classes)}"
        )
    named = class_index(classes, [stated, *_denying(classes)])
    return int(next(iter(named[named >= 0]), max(range(len(classes)), key=lambda index: counts[classes[index]])))


def has_plain_negative(classes: Sequence[str], counts: Counter[str]) -> bool:
    """Whether one class stands out as "nothing found". Among many numbered classes, 0 does not."""
    named = [name for name in _denying(classes) if not name.endswith("0")]
    first, second, *_ = [*sorted(counts.values(), reverse=True), 0, 0]
    return len(classes) == 2 or first > _STANDS_OUT * second or len(unknown_names(classes, named)) < len(named)


def _denying(classes: Sequence[str]) -> list[str]:
    denials = [
        name for name in classes if (found := _DENIAL.fullmatch(name)) and not unknown_names(classes, [found[1]])
    ]
    return [*_NOTHING_FOUND.split(), *denials, "other"]
