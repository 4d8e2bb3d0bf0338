"""What the rest of tinysearch needs to know about a task."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Floats, Indices, Outputs, Targets
from tinysearch.tasks.predictions import AnyPrediction
from tinysearch.tasks.spec import TaskSpec

Texts: TypeAlias = Sequence[tuple[str, ...]]
# A class, and where it is: a row, or more.
Finding: TypeAlias = tuple[str, *tuple[int, ...]]

# The target of a row whose label is absent, or is not among the model's classes.
NO_TARGET = -1


@dataclass(frozen=True)
class Task(ABC):
    """A task's head, targets, metrics and decoding. Its loss is named here and lives in `training`.

    Labels arrive as text, in the form that `readers/labels.py` gives for the task.
    """

    goal: TaskSpec

    title: ClassVar[str]
    loss: ClassVar[str]
    # The first is the usual one. Higher is better.
    metrics: ClassVar[tuple[str, ...]]
    text_counts: ClassVar[tuple[int, ...]] = (1, 2)
    usual_length: ClassVar[int] = 128
    # Whether a row means nothing apart from the others of its group.
    scored_by_group: ClassVar[bool] = False

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        """Each mention of a class in these labels."""
        return ()

    @abstractmethod
    def new_head(self, pooling: Pooling) -> Head: ...

    @abstractmethod
    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        """What the loss and the metric compare outputs with."""

    @abstractmethod
    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        """The targets that these outputs would get entirely right."""

    @abstractmethod
    def decode(self, texts: Texts, outputs: Outputs) -> Sequence[AnyPrediction]:
        """Outputs as answers for people."""

    @abstractmethod
    def _measure(self, outputs: Outputs, targets: Targets) -> float: ...

    def score(self, outputs: Outputs, targets: Targets) -> float:
        """The metric, or 0 where it is undefined, as a correlation with a constant is."""
        with warnings.catch_warnings(action="ignore"):
            score = float(self._measure(outputs, targets))
        return score if math.isfinite(score) else 0.0

    @property
    def metric(self) -> str:
        """The name under which scores are reported."""
        if self.goal.labelled:
            return self.goal.metric
        return "agreement" if self.goal.metric == self.metrics[0] else f"agreement_{self.goal.metric}"

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        """What is there to find, and what the outputs find. Both are empty for a task with no classes."""
        return set(), set()

    def salience(self, outputs: Floats) -> Floats:
        """How strongly each window speaks for its row: for each output, or in one column for all."""
        return outputs

    def shift(self, first: Outputs, second: Outputs) -> float:
        """How far apart two models' outputs are, from 0 for the same to about 1 for unrelated."""
        ours, theirs = (np.vstack(list(each)) for each in (first, second))
        return float(np.abs(ours - theirs).mean() / (np.abs(theirs - theirs.mean(0)).mean() + 1e-9) / 4)


@dataclass(frozen=True)
class TokenTask(Task):
    """A task whose head reads every token.

    A row's outputs have a line for the sequence's first token and one for each token of its last text. A line holds
    the token's start and end in that text, then its logits. So models with different tokenizers can be compared.
    """

    @abstractmethod
    def align(
        self, spans: Indices, target: object, taught: Floats | None, temperature: float
    ) -> tuple[Indices, Floats]:
        """A row's target and the teacher's logits (NaN if it gave none), for tokens at these places."""

    def shift(self, first: Outputs, second: Outputs) -> float:
        ours, theirs = (np.vstack(list(each))[:, 2:] for each in (first, second))
        return super().shift(ours, theirs)


def covering(spans: Floats | Indices, places: Floats | Indices) -> Indices:
    """For each place, the first span that ends after it, or else the last."""
    return np.minimum(np.searchsorted(spans[:, 1], places, side="right"), len(spans) - 1)


def softmax(logits: NDArray[np.floating[Any]], axis: int = -1) -> Floats:
    raised = np.exp(logits - logits.max(axis, keepdims=True), dtype=np.float64)
    shares: Floats = raised / raised.sum(axis, keepdims=True)
    return shares


def class_index(classes: Sequence[str], names: Iterable[str | None]) -> Indices:
    # Another file may spell the same label in another letter case.
    index = {name.casefold(): place for place, name in enumerate(classes) if len(name) > 1}
    index |= {name: place for place, name in enumerate(classes)}
    places = [index.get(name, index.get(name.casefold(), NO_TARGET)) if name else NO_TARGET for name in names]
    return np.array(places, dtype=np.int64)


def unknown_names(classes: Sequence[str], names: Sequence[str]) -> list[str]:
    return [name for name, index in zip(names, class_index(classes, names), strict=True) if index == NO_TARGET]
