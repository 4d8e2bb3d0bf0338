"""Scores that are averages of marks, so that other draws of the rows are scored without reading outputs again."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tinysearch.runtime.arrays import Indices


@dataclass(frozen=True)
class Tally:
    """Marks, each of one row and one class. The score is the mean, over the classes, of each one's mean mark.

    A reranker's `row_count` is that of its queries. The `untested` classes have no mark, and each counts as 0.
    """

    marks: NDArray[np.float64]
    rows: Indices
    classes: Indices
    row_count: int
    untested: int = 0

    @classmethod
    def of(
        cls, marks: ArrayLike, rows: ArrayLike, row_count: int, classes: ArrayLike = 0, expected: Collection[Any] = ()
    ) -> Self:
        """Tally marks by their `classes`, which may be names or numbers. Every `expected` class is in the score."""
        names, numbers = np.unique(np.broadcast_to(classes, np.shape(marks)), return_inverse=True)
        return cls(np.asarray(marks, float), np.asarray(rows, int), numbers, row_count, len({*expected} - {*names}))

    @classmethod
    def of_rows(cls, marks: ArrayLike) -> Self:
        """Tally one mark for each row."""
        return cls.of(marks, np.arange(np.size(marks)), np.size(marks), expected=[0])

    @property
    def is_binomial(self) -> bool:
        """Whether the score is the share of rows that are right."""
        is_by_row = np.array_equal(self.rows, np.arange(self.row_count)) and not (self.classes.any() or self.untested)
        return is_by_row and bool(np.isin(self.marks, (0, 1)).all())

    @cached_property
    def score(self) -> float:
        """The score of all the rows. It is 1 if there was nothing to find and nothing was found."""
        means = np.bincount(self.classes, self.marks) / np.bincount(self.classes)
        return float(means.sum() / (len(means) + self.untested)) if len(means) or self.untested else 1.0

    def score_of_draw(self, times: Indices) -> float:
        """Score the rows, each taken this many times. A class that the draw misses is left out of its mean."""
        sums, counts = (each @ times for each in self._by_class_and_row)
        if not (met := counts > 0).any():
            return self.score
        return float(np.mean(sums[met] / counts[met])) * len(met) / (len(met) + self.untested)

    @property
    def rows_by_class(self) -> Indices:
        """How many rows each class's mean rests on."""
        return np.asarray(np.diff(self._by_class_and_row[1].indptr))

    @cached_property
    def _by_class_and_row(self) -> list[Any]:
        """The sums of the marks, and their counts."""
        from scipy.sparse import csr_array

        places, shape = (self.classes, self.rows), (self.classes.max(initial=0) + 1, max(self.row_count, 1))
        return [csr_array((each, places), shape) for each in (self.marks, np.ones_like(self.marks))]
