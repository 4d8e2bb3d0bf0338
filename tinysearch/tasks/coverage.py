"""How sure a model must be before it answers, for its answers to be right at least so often."""

import math

import numpy as np
from numpy.typing import NDArray

from tinysearch.runtime.arrays import Floats

# The chance that a precision lies below its lower bound.
_RISK = 0.05
# Rounding may swap two rows that are closer than this, so no threshold is put between them.
_LEAST_GAP = 1e-5


def fewest_rows(precision: float) -> int:
    """Count the rows that must all be right to vouch for this precision."""
    return math.ceil(math.log(_RISK) / math.log(precision))


def vouched_precisions(sureness: Floats, is_right: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Give each possible threshold, highest first, with a lower bound on the precision of the rows that reach it.

    The bound is Clopper and Pearson's.
    """
    from scipy.special import betaincinv

    order = np.argsort(-sureness, kind="stable")
    ranked, right = sureness[order], is_right[order].cumsum()
    bounds = np.nan_to_num(betaincinv(right, np.arange(1, len(order) + 1) - right + 1, _RISK))
    thresholds = np.append((ranked[:-1] + ranked[1:]) / 2, ranked[-1] * (1 - _LEAST_GAP))
    is_apart = np.append(ranked[:-1] - ranked[1:] > _LEAST_GAP, True)
    return thresholds[is_apart], bounds[is_apart]


def least_sureness(sureness: Floats, is_right: NDArray[np.bool_], precision: float) -> float | None:
    """Give the lowest threshold at which these rows vouch for this precision, if there is one."""
    thresholds, bounds = vouched_precisions(sureness, is_right)
    return float(thresholds[bounds >= precision].min()) if bounds.max() >= precision else None
