"""Whether a classifier's probabilities are as high as its answers are right."""

import numpy as np

from tinysearch.tasks.arrays import Floats, softmax

_GAINS = np.geomspace(1 / 16, 16, 113)
# A gain must make the rows this much likelier, in nats, or it may be only their luck.
_LEAST_EVIDENCE = 2.0
_BINS = 10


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
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))
