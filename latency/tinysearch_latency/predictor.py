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
_RIDGE = 1e-3
_SPREAD = 0.02


@dataclass(frozen=True)
class Predictor:
    """Prices in milliseconds. None is negative, so more work never predicts less time."""

    prices: dict[str, float]
    timed: dict[frozenset[tuple[str, float]], float]

    @classmethod
    def fit(cls, timings: Timings, *, spread: bool = False, trust: Sequence[float] = ()) -> "Predictor":
        """Minimise the relative error, since budgets span orders of magnitude.

        With `spread`, a ridge penalty shares the time among terms that the timings cannot tell apart. Timings count
        by their `trust`, or else alike.
        """
        # Imported here: scikit-learn takes a second to load, and serving never needs it.
        import numpy as np
        from sklearn.linear_model import LinearRegression

        names = sorted({name for terms, _ in timings for name, amount in terms.items() if amount})
        per_ms = np.array([[terms.get(name, 0.0) / ms for name in names] for terms, ms in timings])
        scales = per_ms.max(axis=0)
        penalty = np.sqrt(_SPREAD) * np.eye(len(names) if spread else 0, len(names))
        features, wanted = np.vstack([per_ms / scales, penalty]), np.repeat([1.0, 0.0], [len(timings), len(penalty)])
        given = np.array(trust or [1.0] * len(timings))
        weights = np.concatenate([given / given.mean(), np.ones(len(penalty))])
        model = LinearRegression(positive=True, fit_intercept=False).fit(features, wanted, sample_weight=weights)
        for _ in range(_REWEIGHTINGS):
            agreement = _USUAL_ERROR / np.maximum(np.abs(model.predict(features) - 1), _USUAL_ERROR)
            model.fit(features, wanted, sample_weight=weights * np.where(wanted, agreement, 1.0))
        prices = dict(zip(names, (model.coef_ / scales).tolist(), strict=True))
        return cls(prices, {terms_key(terms): ms for terms, ms in timings})

    def look_up(self, terms: Terms) -> float:
        """The table's own timing if it has this shape, or else the prediction."""
        return self.timed.get(terms_key(terms)) or self.predict(terms)

    def predict(self, terms: Terms) -> float:
        priced = sum(self.prices.get(name, 0.0) * amount for name, amount in terms.items())
        # A fit to few probes can leave all the work of a model with no layers unpriced, yet nothing takes no time.
        return priced or min(self.timed.values(), default=0.0)


@dataclass(frozen=True)
class FitErrors:
    """How far predictions fall from timings that the predictor was not fitted to, as fractions.

    All but 2% of those timings exceed their prediction by less than `overrun`.
    """

    probes: int
    mean: float
    worst: float
    within_10_percent: float
    overrun: float

    @classmethod
    def between(cls, predicted: Sequence[float], timed: Sequence[float]) -> "FitErrors":
        ratios = sorted(max(guess, 1e-9) / ms for guess, ms in zip(predicted, timed, strict=True))
        errors = [abs(ratio - 1) for ratio in ratios]
        close, overrun = sum(error <= 0.1 for error in errors), 1 / ratios[len(ratios) // 50] - 1
        return cls(len(errors), sum(errors) / len(errors), max(errors), close / len(errors), max(overrun, 0.0))


def cross_validate(timings: Timings, *, spread: bool = False, trust: Sequence[float] = ()) -> FitErrors:
    """Predict each probe from a fit that left it out."""
    predicted, timed = [], []
    for fold in range(min(_FOLDS, len(timings))):
        others = [timing for index, timing in enumerate(timings) if index % _FOLDS != fold]
        trusted = [each for index, each in enumerate(trust) if index % _FOLDS != fold]
        predictor = Predictor.fit(others, spread=spread, trust=trusted)
        predicted += [predictor.predict(terms) for terms, _ in timings[fold::_FOLDS]]
        timed += [ms for _, ms in timings[fold::_FOLDS]]
    return FitErrors.between(predicted, timed)


def doubts(timings: Timings, untimed: Sequence[Terms]) -> list[float]:
    """How unsure a fit to `timings` is of each untimed shape: its leverage, which is high where no probe is like it."""
    import numpy as np

    predictor = Predictor.fit(timings, spread=True)
    shapes = [*timings, *((terms, max(predictor.predict(terms), 1e-9)) for terms in untimed)]
    names = sorted({name for terms, _ in shapes for name, amount in terms.items() if amount})
    per_ms = np.array([[terms.get(name, 0.0) / ms for name in names] for terms, ms in shapes])
    known, unknown = np.split(per_ms / per_ms.max(axis=0), [len(timings)])
    spread = np.linalg.solve(known.T @ known + _RIDGE * np.eye(len(names)), unknown.T)
    return [float(doubt) for doubt in (unknown * spread.T).sum(axis=1)]
