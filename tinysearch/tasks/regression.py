"""One number for each text or pair of texts, in the labels' own units."""

from collections.abc import Sequence

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Outputs, Targets
from tinysearch.tasks.predictions import Score
from tinysearch.tasks.task import Task, Texts


class Regression(Task):
    title = "Text scorer"
    loss = "squared_error"
    metrics = ("spearman", "pearson", "r2")

    def new_head(self, pooling: Pooling) -> Head:
        return Head(1, pooling, dense=None, scale=self.goal.spread)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        return np.array([float(label or "nan") for label in labels], np.float32)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return outputs[:, 0]

    def decode(self, texts: Texts, outputs: Outputs) -> list[Score]:
        return list(map(Score, outputs[:, 0].tolist()))

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        from scipy import stats
        from sklearn.metrics import r2_score

        if len(targets) < 2 or not np.isfinite(outputs).all():
            return 0.0
        if self.goal.metric == "r2":
            return float(r2_score(targets, outputs[:, 0]))
        return float(getattr(stats, f"{self.goal.metric}r")(targets, outputs[:, 0]).statistic)
