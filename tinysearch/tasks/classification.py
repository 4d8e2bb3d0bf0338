"""One class for each text or pair of texts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tinysearch.results import Prediction

# The target of a row whose label is absent, or is not among the model's classes.
NO_TARGET = -1


class Classification:
    name = "classification"
    loss = "cross_entropy"
    metric = "accuracy"

    def targets(self, labels: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64]:
        # Another file may spell the same label in another letter case.
        index = {name.casefold(): place for place, name in enumerate(classes) if len(name) > 1}
        index |= {name: place for place, name in enumerate(classes)}
        places = [index.get(label, index.get(label.casefold(), NO_TARGET)) for label in labels]
        return np.array(places, dtype=np.int64)

    def score(self, outputs: NDArray[np.float32], targets: NDArray[np.int64]) -> float:
        return float(np.mean(outputs.argmax(-1) == targets))

    def decode(self, outputs: NDArray[np.float32], classes: Sequence[str]) -> list[Prediction]:
        top_probabilities = 1 / np.exp(outputs - outputs.max(-1, keepdims=True)).sum(-1)
        return [
            Prediction(classes[index], float(probability))
            for index, probability in zip(outputs.argmax(-1), top_probabilities, strict=True)
        ]
