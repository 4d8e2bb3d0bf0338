"""The head that few labels support best, judged by cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.config.sizes import FEWEST_ROWS
from tinysearch.table import SAMPLE_ROWS
from tinysearch.tasks import Detector, Floats, Indices
from tinysearch.teacher.linear_head import PENALTIES, LinearHead
from tinysearch.teacher.neighbours import Neighbours
from tinysearch.training.history import Assessment
from tinysearch.training.objectives import LabelledRows

FOLD_COUNT = 5


@dataclass(frozen=True)
class Solved:
    """`folds` has each labelled row's outputs from a head that did not see it. `without_first` is the first fold's."""

    head: LinearHead
    without_first: LinearHead
    folds: Floats
    assessment: Assessment
    unlabelled_rows: int = 0


@dataclass(frozen=True)
class FewLabels:
    """`vectors` are those of the `labelled` rows, then of any unlabelled ones. Every fit starts from the `prior`."""

    labelled: LabelledRows
    vectors: Tensor
    prior: LinearHead
    # -1 for a row that is always learnt from.
    fold_of_row: Indices

    def best(self) -> Solved:
        """Under the best penalty, and with the unlabelled rows if they help."""
        by_fold = [list(self._supervised(rows, PENALTIES)) for rows in self._training_rows()]
        plain = max(map(self._judged, zip(*by_fold, strict=True)), key=lambda each: each.assessment.merit)
        unlabelled = len(self.vectors) - len(self.labelled)
        if not self.labelled.task.one_class_per_row or unlabelled < FEWEST_ROWS:
            return plain
        seeds = (heads[-1] for heads in by_fold)
        helped = self._judged(list(map(self._self_trained, seeds, self._training_rows())), unlabelled)
        return max(plain, helped, key=lambda each: each.assessment.merit)

    def from_seeds(self) -> LinearHead:
        """Where the labelled rows are too few for folds. They may be only the classes' names."""
        seeds, texts = self.vectors[: len(self.labelled)], self.vectors[len(self.labelled) :]
        if not isinstance(task := self.labelled.task, Detector) or len(texts) < FEWEST_ROWS:
            return next(self._supervised(np.arange(len(seeds)), PENALTIES[2:3]))
        targets, count = self.labelled.targets, len(self.prior.bias)
        known = torch.eye(count)[targets] if task.one_class_per_row else torch.from_numpy(task.present(targets)).float()
        neighbours, names = Neighbours(texts, count), functional.normalize(known.T, p=1) @ seeds
        chances = neighbours.clusters(names) if task.one_class_per_row else neighbours.near(names)
        return self._imitating(self.vectors, torch.cat([known, chances]))

    def assess(self, outputs: Floats, rows: Indices) -> tuple[float, Assessment]:
        """The gain that calibrates these rows' outputs, and how they then fare."""
        part = self.labelled.take(rows)
        gain = part.task.calibrating_gain(
            outputs, part.targets, part.taught if np.isfinite(part.taught).all() else None
        )
        return gain, part.assess(outputs * np.float32(gain))

    def _training_rows(self) -> list[Indices]:
        """Those of each fold's fit, then all."""
        return [np.flatnonzero(self.fold_of_row != fold) for fold in range(FOLD_COUNT + 1)]

    def _supervised(self, rows: Indices, penalties: Sequence[float]) -> Iterator[LinearHead]:
        rows = rows[self.labelled.take(rows).with_rare_repeated()]
        return self.prior.fits(self.vectors[rows], partial(self.labelled.loss, rows=rows), penalties)

    def _self_trained(self, head: LinearHead, rows: Indices) -> LinearHead:
        chances, count = head(self.vectors).softmax(1), len(self.labelled)
        chances[rows] = known = torch.eye(chances.shape[1])[self.labelled.targets[rows]]
        chances = self._neighbours.spread(chances)
        chances[rows] = known
        guessed = np.arange(count, len(self.vectors))[: None if len(rows) == count else SAMPLE_ROWS]
        used = np.concatenate([rows, guessed])
        return self._imitating(self.vectors[used], chances[used])

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.vectors, len(self.prior.bias))

    def _imitating(self, vectors: Tensor, chances: Tensor) -> LinearHead:
        """Fit a head to guessed labels. They are many, so the weakest penalty suits them."""

        def loss(logits: Tensor) -> Tensor:
            if self.labelled.task.one_class_per_row:
                return functional.cross_entropy(logits, chances)
            return functional.binary_cross_entropy_with_logits(logits, chances) * chances.shape[1]

        return next(self.prior.fits(vectors, loss, PENALTIES[-1:]))

    def _judged(self, heads: Sequence[LinearHead], unlabelled_rows: int = 0) -> Solved:
        """One head for each fold, then that of all rows."""
        outputs = heads[-1](self.vectors[: len(self.labelled)]).numpy()
        for fold, head in enumerate(heads[:-1]):
            rows = np.flatnonzero(self.fold_of_row == fold)
            outputs[rows] = head(self.vectors[rows]).numpy()
        gain, assessment = self.assess(outputs[rows := np.flatnonzero(self.fold_of_row >= 0)], rows)
        return Solved(
            heads[-1].times(gain), heads[0].times(gain), outputs * np.float32(gain), assessment, unlabelled_rows
        )
