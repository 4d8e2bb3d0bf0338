"""One number for each text or pair of texts, in the labels' own units."""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.progress import say
from tinysearch.runtime.arrays import Floats, Outputs, Targets, sigmoid
from tinysearch.runtime.spec import TaskSpec
from tinysearch.tasks.examples import Examples, Texts
from tinysearch.tasks.labels import Clues, are_scores
from tinysearch.tasks.losses import Tensor, blend, squares, surprise
from tinysearch.tasks.scores import Scorer
from tinysearch.tasks.spec import Fit, TaskConfig
from tinysearch.tasks.task import EVIDENCE_ROWS, LEAST_LEAD, TrainedModel

# A regressor is rescaled only if that leaves less than this share of its squared error.
_WORTH_RESCALING = 0.8


class Regression(Scorer):
    name = "regression"
    title = "Text scorer"
    purpose = "It gives a text a score, on the scale of the examples that it learnt from."
    metrics = ("spearman", "pearson", "r2")
    rescales_teacher = True
    suits_linear_models = True

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        is_likely = cls.name in clues.hints or are_scores(clues.names, len(clues.filled))
        return super().claims(clues) or (clues.are_numbers and is_likely)

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        spec, values = super().specify(known, teacher, config), np.array(known.labels or (), float)
        if teacher and (teacher.has_sigmoid or not known.labels):
            outputs = teacher.outputs(cls(spec), Fit(), known.texts[:EVIDENCE_ROWS])[:, 0]
            keeps_sigmoid = teacher.has_sigmoid and (not known.labels or _are_chances(values, outputs))
            spec, values = (
                replace(spec, sigmoid=keeps_sigmoid),
                outputs if keeps_sigmoid or not known.labels else values,
            )
        return replace(spec, centre=float(values.mean()), spread=float(values.std()) or 1.0)

    def fit_teacher(self, teacher: TrainedModel, known: Examples, config: TaskConfig, *, must: bool) -> Fit | None:
        if self.spec.sigmoid:
            return Fit()
        outputs = teacher.outputs(self, Fit(), known.texts[:EVIDENCE_ROWS])[:, 0]
        labels = np.array((known.labels or [])[:EVIDENCE_ROWS], float)
        if not _are_related(outputs, labels):
            return None
        if teacher.has_sigmoid:
            say("The teacher's sigmoid is left out, since the labels are on another scale.")
        gain, shift = np.polyfit(outputs.astype(float), labels, 1).tolist()
        if np.square(gain * outputs + shift - labels).mean() > _WORTH_RESCALING * np.square(outputs - labels).mean():
            return Fit()
        say(f"The teacher's scores are brought to the labels' scale: times {gain:.3g}, plus {shift:.3g}.")
        return Fit(gain=gain, shift=shift)

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        soft, hard = (squares(outputs, wanted, self.spec.spread) for wanted in (taught[:, 0], targets))
        return blend(torch, taught, soft, surprise(torch, outputs, targets[:, None]) if self.spec.sigmoid else hard)

    def new_head(self, pooling: Pooling) -> Head:
        return Head(1, pooling, dense=None, scale=self.spec.spread)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        return np.array([float(label or "nan") for label in labels], np.float32)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return self.scores(outputs)

    def doubts(self, outputs: Outputs, targets: Targets) -> Floats:
        """A score counts as another answer if it is off by half of the labels' deviation."""
        spread = float(targets.std()) if self.spec.sigmoid and targets.std() else self.spec.spread
        return np.asarray(np.abs(self.scores(outputs) - targets) / spread - 0.5)

    def baselines(self, features: Any, targets: Targets, unseen: Any) -> tuple[Outputs, Outputs]:
        from scipy.special import logit
        from sklearn.linear_model import Ridge

        both = np.full((unseen.shape[0], 1), targets.mean()), Ridge().fit(features, targets).predict(unseen)[:, None]
        constant, linear = (logit(each.clip(1e-6, 1 - 1e-6)) if self.spec.sigmoid else each for each in both)
        return constant, linear

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        from scipy import stats
        from sklearn.metrics import r2_score

        if len(targets) < 2 or not np.isfinite(outputs).all():
            return 0.0
        if self.spec.metric == "r2":
            return float(r2_score(targets, self.scores(outputs)))
        return float(getattr(stats, f"{self.spec.metric}r")(targets, self.scores(outputs)).statistic)


def _are_related(outputs: Floats, labels: Floats) -> bool:
    return bool(outputs.std() and labels.std() and np.corrcoef(outputs, labels)[0, 1] >= LEAST_LEAD)


def _are_chances(labels: Floats, logits: Floats) -> bool:
    """Whether the labels are nearer to the sigmoid of these logits, of the first rows, than to the logits."""
    first = labels[: len(logits)]
    is_nearer = np.square(sigmoid(logits) - first).mean() < np.square(logits - first).mean()
    return bool(is_nearer and 0 <= labels.min() <= labels.max() <= 1 and _are_related(logits, first))
