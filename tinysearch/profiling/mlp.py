"""AutoTinyBERT's kind of latency predictor: a network on an architecture's dimensions, fitted to a profile."""

import warnings

import numpy as np

from tinysearch.architectures import Architecture
from tinysearch.graph.costs import TOKENS
from tinysearch_latency import LookupTable, Terms

# The paper's is 2,000 wide, for about 10,000 timings. A profile has about a hundredth as many.
_WIDTH = 64


class MlpPredictor:
    def __init__(self, table: LookupTable, precision: str) -> None:
        from sklearn.neural_network import MLPRegressor

        entries = [entry for entry in table.entries if entry.precision == precision]
        features = np.array([_features(Architecture.from_written(each.name), each.terms) for each in entries])
        self._mean, self._spread = features.mean(0), features.std(0) + 1e-9
        network = MLPRegressor(
            hidden_layer_sizes=(_WIDTH, _WIDTH), solver="lbfgs", alpha=0.01, max_iter=500, random_state=0
        )
        with warnings.catch_warnings(action="ignore"):
            self._network = network.fit(
                (features - self._mean) / self._spread, np.log([ms for _, ms in table.timings(precision)])
            )

    def predict(self, architecture: Architecture, terms: Terms) -> float:
        features = (np.array([_features(architecture, terms)]) - self._mean) / self._spread
        return float(np.exp(self._network.predict(features)[0]))


def _features(architecture: Architecture, terms: Terms) -> list[float]:
    """The paper's four, as means over the layers, whether the last layer reads one token, and any length."""
    layers = [(each.ffn, each.mixer.width if each.mixer else 0) for each in architecture.layers] or [(0, 0)]
    widths = np.mean(layers, axis=0)
    is_cheap = any(name.startswith("first-token") for name in terms)
    tokens = [terms[TOKENS]] if TOKENS in terms else []
    return [*np.log([len(layers), architecture.hidden, *widths + 1, *tokens]), is_cheap]
