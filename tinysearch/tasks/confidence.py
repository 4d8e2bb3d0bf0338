"""Whether a classifier's probabilities are as high as its answers are right."""

from dataclasses import dataclass

import numpy as np

from tinysearch.runtime.arrays import Floats, softmax

_GAINS = np.geomspace(1 / 16, 16, 113)
# A gain must make the rows this much likelier, in nats, or it may be only their luck.
_LEAST_EVIDENCE = 2.0
_BINS = 10


@dataclass(frozen=True)
class Band:
    """The `count` answers with a probability from `low` to `high`: its mean, and the share of them that are right."""

    low: float
    high: float
    count: int
    confidence: float
    right: float


def likeliest_gain(logits: Floats, wanted: Floats) -> float:
    """Temperature scaling (Guo et al. 2017). `wanted` holds each row's true probabilities."""
    # A few rows without a mistake must not make the model certain.
    doubt = 1 / (len(logits) + 2)
    wanted = wanted * (1 - doubt) + doubt * softmax(logits / 4)

    def surprise(gain: float) -> float:
        return float(-(wanted * np.log(softmax(logits * gain) + 1e-30)).sum())

    best = float(min(_GAINS, key=surprise))
    return best if surprise(1.0) - surprise(best) > _LEAST_EVIDENCE else 1.0


def expected_calibration_error(confidences: Floats, is_right: Floats) -> float:
    bands = confidence_bands(confidences, is_right)
    return sum(band.count * abs(band.confidence - band.right) for band in bands) / len(confidences)


def confidence_bands(confidences: Floats, is_right: Floats) -> tuple[Band, ...]:
    """Sort the answers into bands of equal width, and return those that are not empty, least sure first."""
    bins = np.minimum((confidences * _BINS).astype(np.int64), _BINS - 1)

    def band(at: int) -> Band:
        rows = bins == at
        means = float(confidences[rows].mean()), float(is_right[rows].mean())
        return Band(at / _BINS, (at + 1) / _BINS, int(rows.sum()), *means)

    return tuple(map(band, np.unique(bins).tolist()))
