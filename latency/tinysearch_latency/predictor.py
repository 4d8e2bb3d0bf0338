"""Latency for the shapes between a lookup table's entries: a non-negative price for each term of work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tinysearch_latency.table import Terms, terms_key

Timings: TypeAlias = Sequence[tuple[Terms, float]]

_FOLDS = 10
_REWEIGHTINGS = 3
# Probes that miss by more than this were probably disturbed, and count for less.
_USUAL_ERROR = 0.04


@dataclass(frozen=True)
class Predictor:
    """Prices in milliseconds. None is negative, so more work never predicts less time."""

    prices: dict[str, float]
    timed: dict[frozenset[tuple[str, float]], float]

    @classmethod
    def fit(cls, timings: Timings) -> "Predictor":
        """Minimise the relative error, since budgets span orders of magnitude."""
        # Imported here: scikit-learn takes a second to load, and serving never needs it.
        import numpy as np
        from sklearn.linear_model import LinearRegression

        names = sorted({name for terms, _ in timings for name, amount in terms.items() if amount})
        per_ms = np.array([[terms.get(name, 0.0) / ms for name in names] for terms, ms in timings])
        scales = per_ms.max(axis=0)
        features, ones = per_ms / scales, np.ones(len(timings))
        model = LinearRegression(positive=True, fit_intercept=False).fit(features, ones)
        for _ in range(_REWEIGHTINGS):
            trust = _USUAL_ERROR / np.maximum(np.abs(model.predict(features) - 1), _USUAL_ERROR)
            model.fit(features, ones, sample_weight=trust)
        prices = dict(zip(names, (model.coef_ / scales).tolist(), strict=True))
        return cls(prices, {terms_key(terms): ms for terms, ms in timings})

    def look_up(self, terms: Terms) -> float:
        """The table's own timing if it has this shape, or else the prediction."""
        return self.timed.get(terms_key(terms)) or self.predict(terms)

    def predict(self, terms: Terms) -> float:
        return sum(self.prices.get(name, 0.0) * amount for name, amount in terms.items())


@dataclass(frozen=True)
class FitErrors:
    """How far predictions fall from timings that the predictor was not fitted to, as fractions."""

    probes: int
    mean: float
    worst: float
    within_10_percent: float


def cross_validate(timings: Timings) -> FitErrors:
    """Predict each probe from a fit that left it out."""
    errors = []
    for fold in range(min(_FOLDS, len(timings))):
        predictor = Predictor.fit([timing for index, timing in enumerate(timings) if index % _FOLDS != fold])
        errors += [abs(predictor.predict(terms) / ms - 1) for terms, ms in timings[fold::_FOLDS]]
    close = sum(error <= 0.1 for error in errors)
    return FitErrors(len(errors), sum(errors) / len(errors), max(errors), close / len(errors))
