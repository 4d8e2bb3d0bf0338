"""One number for each text or pair of texts, in the labels' own units."""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.progress import say
from tinysearch.tasks.arrays import Outputs, Targets
from tinysearch.tasks.examples import Examples, Texts
from tinysearch.tasks.labels import Clues, are_scores, read_numbers
from tinysearch.tasks.losses import Tensor, blend, squares
from tinysearch.tasks.predictions import Score
from tinysearch.tasks.spec import Fit, SavedHead, TaskConfig, TaskSpec
from tinysearch.tasks.task import EVIDENCE_ROWS, Task, TrainedModel

_LEAST_CORRELATION = 0.25
# A regressor is rescaled only if that leaves less than this share of its squared error.
_WORTH_RESCALING = 0.8


class Regression(Task):
    name = "regression"
    title = "Text scorer"
    metrics = ("spearman", "pearson", "r2")
    card_code = "print(outputs[0][:, 0])"
    problem_type = "regression"
    rescales_teacher = True
    suits_linear_models = True
    read_labels = staticmethod(read_numbers)

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        is_likely = cls.name in clues.hints or are_scores(clues.names, len(clues.filled))
        return super().claims(clues) or (clues.are_numbers and is_likely)

    @staticmethod
    def reads(head: SavedHead) -> bool:
        return head.kind == "SequenceClassification" and head.outputs == 1

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        spec, values = super().specify(known, teacher, config), np.array(known.labels or (), float)
        if teacher and not known.labels:
            values = teacher.outputs(cls(spec), Fit(), known.texts[:EVIDENCE_ROWS])
        return replace(spec, centre=float(values.mean()), spread=float(values.std()) or 1.0)

    def fit_teacher(self, teacher: TrainedModel, known: Examples, config: TaskConfig, *, must: bool) -> Fit | None:
        outputs = teacher.outputs(self, Fit(), known.texts[:EVIDENCE_ROWS])[:, 0]
        labels = np.array((known.labels or [])[:EVIDENCE_ROWS], float)
        if not (outputs.std() and labels.std() and np.corrcoef(outputs, labels)[0, 1] >= _LEAST_CORRELATION):
            return None
        gain, shift = np.polyfit(outputs.astype(float), labels, 1).tolist()
        if np.square(gain * outputs + shift - labels).mean() > _WORTH_RESCALING * np.square(outputs - labels).mean():
            return Fit()
        say(f"The teacher's scores are brought to the labels' scale: times {gain:.3g}, plus {shift:.3g}.")
        return Fit(gain=gain, shift=shift)

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        soft, hard = (squares(outputs, wanted, self.spec.spread) for wanted in (taught[:, 0], targets))
        return blend(torch, taught, soft, hard)

    def new_head(self, pooling: Pooling) -> Head:
        return Head(1, pooling, dense=None, scale=self.spec.spread)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        return np.array([float(label or "nan") for label in labels], np.float32)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return outputs[:, 0]

    def decode(self, texts: Texts, outputs: Outputs) -> list[Score]:
        return list(map(Score, outputs[:, 0].tolist()))

    def baselines(self, features: Any, targets: Targets, unseen: Any) -> tuple[Outputs, Outputs]:
        from sklearn.linear_model import Ridge

        return np.full((unseen.shape[0], 1), targets.mean()), Ridge().fit(features, targets).predict(unseen)[:, None]

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        from scipy import stats
        from sklearn.metrics import r2_score

        if len(targets) < 2 or not np.isfinite(outputs).all():
            return 0.0
        if self.spec.metric == "r2":
            return float(r2_score(targets, outputs[:, 0]))
        return float(getattr(stats, f"{self.spec.metric}r")(targets, outputs[:, 0]).statistic)
