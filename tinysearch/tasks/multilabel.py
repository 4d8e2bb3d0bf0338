"""Any number of labels for each text or pair of texts."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Floats, Outputs, Targets
from tinysearch.tasks.predictions import Labels
from tinysearch.tasks.task import Finding, Texts, class_index
from tinysearch.tasks.thresholds import Detector


class Multilabel(Detector):
    """Targets have a last column that counts the labels which the model lacks, and so always misses."""

    title = "Multilabel text classifier"
    loss = "binary_cross_entropy"
    metrics = ("micro_f1", "macro_f1", "accuracy", "roc_auc", "average_precision")

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        return (name for label in labels for name in json.loads(label))

    def new_head(self, pooling: Pooling) -> Head:
        return Head(len(self.goal.classes), pooling, dense=None)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        targets = np.zeros((len(labels), len(self.goal.classes) + 1), np.float32)
        named = [(row, name) for row, label in enumerate(labels) if label for name in json.loads(label)]
        targets[[row for row, _ in named], class_index(self.goal.classes, (name for _, name in named))] = 1
        targets[[label is None for label in labels]] = np.nan
        return targets

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return np.pad(outputs >= 0, ((0, 0), (0, 1))).astype(np.float32)

    def decode(self, texts: Texts, outputs: Outputs) -> list[Labels]:
        classes = self.goal.classes
        return [
            Labels(tuple(classes[index] for index in np.flatnonzero(found)), dict(zip(classes, chances, strict=True)))
            for found, chances in zip(self.found(outputs), self.chances(outputs).tolist(), strict=True)
        ]

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        def named(marks: NDArray[np.bool_]) -> set[Finding]:
            return {(self.goal.classes[index], row) for row, index in np.argwhere(marks).tolist()}

        return named(self.present(targets)), named(self.found(outputs))

    def chances(self, outputs: Floats) -> Floats:
        chances: Floats = np.exp(-np.logaddexp(0, -outputs / self.temperature, dtype=np.float64))
        return chances

    def present(self, targets: Targets) -> NDArray[np.bool_]:
        return targets[:, :-1] > 0

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        found, present, name = np.pad(self.found(outputs), ((0, 0), (0, 1))), targets > 0, self.goal.metric
        if name == "accuracy":
            return float((found == present).all(1).mean())
        from sklearn import metrics

        if name.endswith("_f1"):
            # A label that is neither there nor found has no F1 to count.
            met = np.flatnonzero((found | present).any(0))
            average = name.removesuffix("_f1")
            return float(metrics.f1_score(present, found, labels=met, average=average)) if len(met) else 1.0
        columns = zip(self.present(targets).T, outputs.T, strict=True)
        measure = getattr(metrics, f"{name}_score")
        return float(np.mean([measure(there, scores) for there, scores in columns if 0 < there.mean() < 1]))
