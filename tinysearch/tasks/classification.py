"""One class for each text or pair of texts."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Floats, Indices, Outputs, Targets
from tinysearch.tasks.predictions import Prediction
from tinysearch.tasks.task import Finding, Texts, class_index, softmax
from tinysearch.tasks.thresholds import Detector


class Classification(Detector):
    """What it finds is any class but the goal's negative one."""

    title = "Text classifier"
    loss = "cross_entropy"
    metrics = ("accuracy", "macro_f1", "f1", "matthews", "balanced_accuracy", "roc_auc", "average_precision")

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        return labels

    def new_head(self, pooling: Pooling) -> Head:
        return Head(len(self.goal.classes), pooling, dense=None)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        return class_index(self.goal.classes, labels)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return np.asarray(outputs.argmax(-1))

    def decode(self, texts: Texts, outputs: Outputs) -> list[Prediction]:
        pairs = zip(self._choose(outputs), softmax(outputs / self.temperature), strict=True)
        return [Prediction(self.goal.classes[index], float(chances[index])) for index, chances in pairs]

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        def named(indices: Indices) -> set[Finding]:
            return {(self.goal.classes[index], row) for row, index in enumerate(indices) if index >= 0}

        return named(targets), named(self._choose(outputs))

    def chances(self, outputs: Floats) -> Floats:
        others = np.delete(softmax(outputs / self.temperature), self.goal.negative, 1)
        return np.asarray(others.sum(1, keepdims=True))

    def present(self, targets: Targets) -> NDArray[np.bool_]:
        return np.not_equal(targets[:, None], self.goal.negative)

    def salience(self, outputs: Floats) -> Floats:
        return self.chances(outputs)

    def shift(self, first: Outputs, second: Outputs) -> float:
        return float(np.abs(softmax(first) - softmax(second)).sum(-1).mean() / 2)

    def _choose(self, outputs: Floats) -> Indices:
        if self.goal.cutoff is None:
            return np.asarray(outputs.argmax(-1))
        others = np.where(np.arange(outputs.shape[1]) == self.goal.negative, -np.inf, outputs)
        return np.where(self.found(outputs)[:, 0], others.argmax(-1), self.goal.negative)

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        chosen, name = self._choose(outputs), self.goal.metric
        if name == "accuracy":
            return float(np.mean(chosen == targets))
        from sklearn import metrics

        if name in ("roc_auc", "average_precision"):
            return float(getattr(metrics, f"{name}_score")(self.present(targets)[:, 0], self.chances(outputs)[:, 0]))
        if name == "macro_f1":
            return float(metrics.f1_score(targets, chosen, average="macro"))
        if name == "f1":
            positive = list({*targets, *chosen} - {self.goal.negative})
            return float(metrics.f1_score(targets, chosen, labels=positive, average="micro")) if positive else 0.0
        measure = metrics.matthews_corrcoef if name == "matthews" else metrics.balanced_accuracy_score
        return float(measure(targets, chosen))
