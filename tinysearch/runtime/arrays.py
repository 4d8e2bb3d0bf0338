"""The arrays that pass between the parts."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# The target of a row whose label is absent, or is not among the model's classes.
NO_TARGET = -1
Indices: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
# One entry for each row: a vector, or from a head that reads every token, a matrix of the row's own height.
Outputs: TypeAlias = NDArray[Any]
# One entry for each row, of whatever its task scores against.
Targets: TypeAlias = NDArray[Any]
# One text or a pair for each row.
Texts: TypeAlias = Sequence[tuple[str, ...]]


def ragged(entries: Iterable[object]) -> NDArray[Any]:
    """An array of objects, which is sliced and joined by row like any other."""
    return np.fromiter(entries, dtype=object)


def softmax(logits: NDArray[np.floating[Any]], axis: int = -1) -> Floats:
    raised = np.exp(logits - logits.max(axis, keepdims=True), dtype=np.float64)
    shares: Floats = raised / raised.sum(axis, keepdims=True)
    return shares


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
