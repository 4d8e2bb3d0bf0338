"""Names for the arrays that pass between the parts."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
# One entry for each row: a vector, or from a head that reads every token, a matrix of the row's own height.
Outputs: TypeAlias = NDArray[Any]
# One entry for each row, of whatever its task scores against.
Targets: TypeAlias = NDArray[Any]


def ragged(entries: Iterable[object]) -> NDArray[Any]:
    """An array of objects, which is sliced and joined by row like any other."""
    return np.fromiter(entries, dtype=object)
