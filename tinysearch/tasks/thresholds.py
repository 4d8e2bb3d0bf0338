"""Tasks that find things, and the temperature and thresholds that hold one of their error rates."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tinysearch.architectures import Head, Pooling
from tinysearch.errors import InputError
from tinysearch.progress import warn
from tinysearch.runtime.arrays import Floats, Targets
from tinysearch.runtime.decoders import ThresholdDecoder
from tinysearch.runtime.spec import Cutoff, TaskSpec
from tinysearch.tasks.examples import Chances, Examples, class_index, label_names
from tinysearch.tasks.spec import TaskConfig
from tinysearch.tasks.task import Task, TrainedModel

# Labels are skewed if their entropy is under this share of the most. For two classes, that is 76 to 24.
_SKEWED = 0.8
_TEMPERATURES = np.geomspace(0.25, 8, 101)
# With fewer rows than this beyond a threshold, its rate on new rows is anyone's guess.
_ENOUGH_BEYOND = 5
_LEAST_CHANCE = 1e-4


@dataclass(frozen=True)
class Detector(ThresholdDecoder, Task):
    suits_linear_models = True

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        counts = Counter(cls.names_in(known.labels or ()))
        metric = config.metric or ("macro_f1" if _evenness(counts) < _SKEWED else None)
        names = [*counts, *(name for row in known.chances or () for name in row)]
        classes = teacher.classes if teacher and not known.labels else label_names(names)
        return replace(super().specify(known, teacher, replace(config, metric=metric)), classes=classes)

    @staticmethod
    @abstractmethod
    def likeliest_label(chances: Chances) -> str:
        """As a file would write it."""

    def new_head(self, pooling: Pooling) -> Head:
        return Head(len(self.spec.classes), pooling, dense=None)

    def stated_logits(self, rows: Sequence[Chances]) -> Floats:
        """The outputs that would give these probabilities, or NaN for a row that has none."""
        # The last column takes any class that the model lacks.
        chances = np.zeros((len(rows), len(self.spec.classes) + 1), np.float32)
        places = [row for row, each in enumerate(rows) for _ in each]
        classes = class_index(self.spec.classes, (name for each in rows for name in each))
        chances[places, classes] = [chance for each in rows for chance in each.values()]
        chances = chances[:, :-1].clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        chances[[not each for each in rows]] = np.nan
        return np.asarray(np.log(chances if self.one_class_per_row else chances / (1 - chances)))

    def reported_rates(self, outputs: Floats, targets: Targets) -> dict[str, float]:
        if not self.spec.min_precision:
            return self.rates(outputs, targets) if self.spec.cutoff else {}
        is_right = self.is_right(outputs, targets)[self.is_answered(outputs)]
        precision = {"precision_of_answers": float(is_right.mean())} if is_right.size else {}
        return {"rows_answered": len(is_right) / len(outputs), **precision}

    @abstractmethod
    def is_right(self, outputs: Floats, targets: Targets) -> NDArray[np.bool_]:
        """Say whether each row's whole answer is right."""

    @property
    def sought(self) -> str:
        """What a threshold is for."""
        return "each label"

    @abstractmethod
    def present(self, targets: Targets) -> NDArray[np.bool_]:
        """(rows, things): whether each thing is there."""

    def rates(self, outputs: Floats, targets: Targets) -> dict[str, float]:
        found, present = self.found(outputs), self.present(targets)
        counted = (("false_positive_rate", ~present), ("recall", present))
        return {name: float(found[rows].mean()) for name, rows in counted if rows.any()}

    def fitted(
        self, outputs: Floats, targets: Targets, *, max_fpr: float | None, min_recall: float | None
    ) -> "Detector":
        """The task with the likeliest temperature, and the best thresholds that keep to the limit."""
        present = self.present(targets)

        def at(temperature: float, thresholds: tuple[float, ...] = ()) -> Detector:
            return replace(self, spec=replace(self.spec, cutoff=Cutoff(float(temperature), thresholds)))

        def likelihood(temperature: float) -> float:
            chances = at(temperature).chances(outputs)
            return float(np.log(np.where(present, chances, 1 - chances) + 1e-12).sum())

        temperature = max(_TEMPERATURES, key=likelihood)
        columns = zip(at(temperature).chances(outputs).T, present.T, strict=True)
        if max_fpr is not None:
            return at(temperature, tuple(_just_over(chances, ~there, max_fpr) for chances, there in columns))
        assert min_recall is not None
        return at(temperature, tuple(-_just_over(-chances, there, 1 - min_recall, 0.0) for chances, there in columns))

    def tuned(self, outputs: Floats, targets: Targets) -> "Detector":
        """Give every label the one threshold at which these rows score best. Classes compete, and need none."""
        if self.one_class_per_row or not self.spec.labelled:
            return self
        cutoffs = (Cutoff(1.0, (each / 20,) * len(self.spec.classes)) for each in range(1, 20))
        tasks = [self, *(replace(self, spec=replace(self.spec, cutoff=each)) for each in cutoffs)]
        return max(tasks, key=lambda task: task.score(outputs, targets))

    def require_evidence(self, targets: Targets, *, max_fpr: float | None, min_recall: float | None) -> None:
        """Refuse or warn where the validation rows are too few to set a threshold by."""
        present = self.present(targets)
        rows, share, kind = (present, 1 - min_recall, "positive") if min_recall else (~present, max_fpr, "negative")
        fewest = int(rows.sum(0).min())
        if not fewest:
            raise InputError(f"No validation row is {kind} for some label, so no threshold can be set. Give --valid.")
        if fewest * (share or 0) < _ENOUGH_BEYOND:
            warn(f"A threshold rests on only {fewest:,} {kind} validation rows, so new rows may well exceed the rate.")


def _just_over(values: Floats, counted: NDArray[np.bool_], share: float, ceiling: float = 1.0) -> float:
    """A threshold that at most `share` of the counted values reach, and as many of the others as that allows.

    It spends no more of the share than gains something, and lies midway between two values.
    """
    if not counted.any():
        return ceiling - 0.5
    ranked = np.sort(values[counted])[::-1]
    highest_left = ranked[min(math.floor(share * len(ranked) + 1e-9), len(ranked) - 1)]
    lowest_gained = values[~counted & (values > highest_left)].min(initial=ceiling)
    below = values[values < lowest_gained].max(initial=highest_left)
    return float(max((below + lowest_gained) / 2, np.nextafter(below, np.inf)))


def _evenness(counts: Counter[str]) -> float:
    shares = np.array(list(counts.values())) / max(counts.total(), 1)
    return float(-(shares * np.log(shares)).sum() / math.log(len(shares))) if len(shares) > 1 else 1.0
