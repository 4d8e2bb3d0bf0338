"""Paired bootstrap intervals for a difference in accuracy."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import bootstrap


def paired_difference(first: ArrayLike, second: ArrayLike) -> tuple[float, float, float]:
    """The mean of `first - second` over the same rows, and its 95% interval."""
    differences = np.subtract(first, second, dtype=np.float64)
    interval = bootstrap((differences,), np.mean, n_resamples=2000, method="percentile", rng=0).confidence_interval
    return float(differences.mean()), float(interval.low), float(interval.high)


def in_points(first: ArrayLike, second: ArrayLike) -> str:
    mean, low, high = (100 * value for value in paired_difference(first, second))
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"
