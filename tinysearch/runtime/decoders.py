"""A model's outputs as answers, for the tasks whose head reads a whole text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from math import exp
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Indices, Outputs, Texts, sigmoid, softmax
from .errors import InputError
from .predictions import AnyPrediction, Embedding, Labels, Prediction, Score
from .spec import TaskSpec


@dataclass(frozen=True)
class Decoder(ABC):
    """The part of a task that serving needs."""

    spec: TaskSpec

    # Then a row's outputs have a line for the sequence's first token and one for each token of its last text. A line
    # holds the token's start and end in that text, then its logits. So different tokenizers' outputs can be compared.
    reads_tokens: ClassVar[bool] = False
    # Whether words can be weighed by what they add to an answer.
    explains: ClassVar[bool] = False

    @abstractmethod
    def decode(self, texts: Texts, outputs: Outputs) -> Sequence[AnyPrediction]:
        """Outputs as answers for people."""

    def salience(self, outputs: Floats) -> Floats:
        """How strongly each window speaks for its row: for each output, or in one column for all."""
        return outputs

    def asserted(self, output: Floats) -> list[int]:
        """Give the outputs that one row's answer rests on, if the decoder `explains`."""
        raise NotImplementedError

    def support(self, outputs: Floats, claims: list[int]) -> Floats:
        """Give how strongly each row speaks for each of these claims."""
        return outputs[:, claims]


class ThresholdDecoder(Decoder):
    explains = True

    @abstractmethod
    def chances(self, outputs: Floats) -> Floats:
        """(rows, things): the probability that each thing is there."""

    @property
    def temperature(self) -> float:
        return self.spec.cutoff.temperature if self.spec.cutoff else 1.0

    def found(self, outputs: Floats) -> NDArray[np.bool_]:
        return self._over_thresholds(self.chances(outputs))

    @abstractmethod
    def sureness(self, outputs: Floats) -> Floats:
        """Give the probability that each row's whole answer is right."""

    def is_answered(self, outputs: Floats) -> NDArray[np.bool_]:
        return self.sureness(outputs) >= self._least_score

    @property
    def _least_score(self) -> float:
        """The threshold may be a validation row's own score, which rounding must not turn away."""
        return (self.spec.reject_below or 0) * (1 - 1e-6)

    def _over_thresholds(self, chances: Floats) -> NDArray[np.bool_]:
        return chances >= (self.spec.cutoff.thresholds if self.spec.cutoff else 0.5)


class ClassDecoder(ThresholdDecoder):
    def decode(self, texts: Texts, outputs: Outputs) -> list[Prediction]:
        spec, classes, predictions = self.spec, self.spec.classes, []
        chosen = self._choose(outputs) if spec.cutoff else None
        # For a few rows, plain Python is quicker than the calls into numpy.
        for at, logits in enumerate((outputs / self.temperature if spec.cutoff else outputs).tolist()):
            order = sorted(range(len(logits)), key=logits.__getitem__, reverse=True)
            highest = logits[order[0]]
            raised = [exp(each - highest) for each in logits]
            total = sum(raised)
            best = order[0] if chosen is None else chosen[at]
            score, chances = raised[best] / total, {classes[each]: raised[each] / total for each in order}
            predictions.append(Prediction(classes[best] if score >= self._least_score else None, score, chances))
        return predictions

    def sureness(self, outputs: Floats) -> Floats:
        return softmax(outputs.astype(np.float64) / self.temperature)[np.arange(len(outputs)), self._choose(outputs)]

    def asserted(self, output: Floats) -> list[int]:
        return [int(self._choose(output[None])[0])]

    def support(self, outputs: Floats, claims: list[int]) -> Floats:
        """Give the log-odds, which still move where the probability is nearly 1."""
        logits = outputs / self.temperature
        return np.asarray(logits[:, claims] - np.logaddexp.reduce(np.delete(logits, claims, 1), 1, keepdims=True))

    def chances(self, outputs: Floats) -> Floats:
        others = np.delete(softmax(outputs / self.temperature), self.spec.negative, 1)
        return np.asarray(others.sum(1, keepdims=True))

    def salience(self, outputs: Floats) -> Floats:
        return self.chances(outputs)

    def _choose(self, outputs: Floats) -> Indices:
        if self.spec.cutoff is None:
            return np.asarray(outputs.argmax(-1))
        others = np.where(np.arange(outputs.shape[1]) == self.spec.negative, -np.inf, outputs)
        return np.where(self.found(outputs)[:, 0], others.argmax(-1), self.spec.negative)


class LabelsDecoder(ThresholdDecoder):
    def decode(self, texts: Texts, outputs: Outputs) -> list[Labels]:
        classes, chances = self.spec.classes, self.chances(outputs)
        answered = self.is_answered(outputs).tolist() if self.spec.reject_below else [True] * len(outputs)
        return [
            Labels(tuple(compress(classes, found)) if is_sure else None, dict(zip(classes, row, strict=True)))
            for found, row, is_sure in zip(
                self._over_thresholds(chances).tolist(), chances.tolist(), answered, strict=True
            )
        ]

    def sureness(self, outputs: Floats) -> Floats:
        chances = self.chances(outputs)
        return np.asarray(np.where(self._over_thresholds(chances), chances, 1 - chances).prod(1))

    def asserted(self, output: Floats) -> list[int]:
        """Give the labels that apply, or else the likeliest."""
        is_given = self.found(output[None])[0] & self.is_answered(output[None])
        return np.flatnonzero(is_given).tolist() or [int(output.argmax())]

    def support(self, outputs: Floats, claims: list[int]) -> Floats:
        return outputs[:, claims] / self.temperature

    def chances(self, outputs: Floats) -> Floats:
        return sigmoid((outputs / self.temperature).astype(np.float64))


class ScoreDecoder(Decoder):
    explains = True

    def scores(self, outputs: Outputs) -> Floats:
        return sigmoid(outputs[:, 0]) if self.spec.sigmoid else outputs[:, 0]

    def decode(self, texts: Texts, outputs: Outputs) -> list[Score]:
        return list(map(Score, self.scores(outputs).tolist()))

    def asserted(self, output: Floats) -> list[int]:
        return [0]

    def support(self, outputs: Floats, claims: list[int]) -> Floats:
        return self.scores(outputs)[:, None]


class VectorDecoder(Decoder):
    def decode(self, texts: Texts, outputs: Outputs) -> list[Embedding]:
        return [Embedding(tuple(vector)) for vector in outputs.tolist()]


class NoDecoder(Decoder):
    """A general model's outputs are its tokens' hidden states."""

    def decode(self, texts: Texts, outputs: Outputs) -> list[AnyPrediction]:
        raise InputError("This is a general model, with no task yet. `outputs` gives its hidden states.")
