"""What a model says of one row. Positions count characters from 0, and a span's `end` is just past it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

_REJECTED = "(rejected)"


@dataclass(frozen=True)
class AnyPrediction(ABC):
    """The base of each task's prediction."""

    @abstractmethod
    def printed(self) -> list[str]:
        """The cells of its line on a terminal."""

    @abstractmethod
    def answer_text(self) -> str:
        """What it says, without its scores. Empty for a vector."""

    def gap(self, other: Self) -> float:
        """How strongly two models disagree on a row, from 0."""
        return float(self.answer_text() != other.answer_text())

    def best(self, count: int) -> Self:
        """With only this many classes, where it has a probability for each."""
        return self

    def printed_classes(self) -> list[str]:
        """Its line with every class that it holds."""
        return self.printed()


@dataclass(frozen=True)
class Prediction(AnyPrediction):
    """A class, its probability, and every class's, best first. `label` is None for a text that is rejected."""

    label: str | None
    score: float
    probabilities: dict[str, float] = field(default_factory=dict, compare=False, repr=False)

    def printed(self) -> list[str]:
        return [self.answer_text(), f"{self.score:.4f}"]

    def printed_classes(self) -> list[str]:
        return [*[_REJECTED] * (self.label is None), *_with_scores(self.probabilities)]

    def answer_text(self) -> str:
        return _REJECTED if self.label is None else self.label

    def best(self, count: int) -> Self:
        return replace(self, probabilities=_highest(self.probabilities, count))

    def gap(self, other: Self) -> float:
        return (self.score + other.score) * super().gap(other)


@dataclass(frozen=True)
class Labels(AnyPrediction):
    """The labels that apply, and every label's probability. `labels` is None for a text that is handed over."""

    labels: tuple[str, ...] | None
    scores: dict[str, float]

    def printed(self) -> list[str]:
        return [_REJECTED] if self.labels is None else [f"{each} {self.scores[each]:.4f}" for each in self.labels]

    def answer_text(self) -> str:
        return _REJECTED if self.labels is None else ", ".join(self.labels)

    def best(self, count: int) -> Self:
        """The labels that apply keep their scores, however many they are."""
        given = {each: self.scores[each] for each in self.labels or ()}
        return replace(self, scores=_highest(self.scores, count) | given)

    def printed_classes(self) -> list[str]:
        return [*[_REJECTED] * (self.labels is None), *_with_scores(self.scores)]

    def gap(self, other: Self) -> float:
        """Add up how sure each model is, over the labels that only one of them gives."""
        return math.fsum(
            ours.scores[label] + 1 - theirs.scores.get(label, 0.0)
            for ours, theirs in ((self, other), (other, self))
            for label in {*(ours.labels or ())} - {*(theirs.labels or ())}
        )


@dataclass(frozen=True)
class Score(AnyPrediction):
    score: float

    def printed(self) -> list[str]:
        return [f"{self.score:.6g}"]

    def answer_text(self) -> str:
        return f"{self.score:.4g}"

    def gap(self, other: Self) -> float:
        return abs(self.score - other.score)


@dataclass(frozen=True)
class Span:
    label: str
    score: float
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Spans(AnyPrediction):
    spans: tuple[Span, ...]

    def printed(self) -> list[str]:
        return [f"{span.label} {span.start}:{span.end} {span.text}" for span in self.spans]

    def answer_text(self) -> str:
        return "; ".join(f"{span.label}: {span.text}" for span in self.spans)

    def gap(self, other: Self) -> float:
        """Add up the scores of the spans that only one of the models finds."""
        ours, theirs = ({(each.label, each.start, each.end): each.score for each in it.spans} for it in (self, other))
        scores = ours | theirs
        return math.fsum(scores[place] for place in ours.keys() ^ theirs.keys())


@dataclass(frozen=True)
class Answer(AnyPrediction):
    """A span of the context. If there is no answer, it is empty."""

    answer: str
    score: float
    start: int
    end: int

    def printed(self) -> list[str]:
        return [self.answer, f"{self.score:.4f}"]

    def answer_text(self) -> str:
        return self.answer

    def gap(self, other: Self) -> float:
        return (self.score + other.score) * super().gap(other)


@dataclass(frozen=True)
class Embedding(AnyPrediction):
    embedding: tuple[float, ...]

    def printed(self) -> list[str]:
        return [" ".join(f"{value:.6g}" for value in self.embedding)]

    def answer_text(self) -> str:
        return ""

    def gap(self, other: Self) -> float:
        lengths = math.hypot(*self.embedding) * math.hypot(*other.embedding)
        return 1 - float(np.dot(self.embedding, other.embedding)) / max(lengths, 1e-12)


@dataclass(frozen=True)
class Word:
    """A word that moved an answer. Without it, the log-odds of `label`, or else the score, would be `weight` lower.

    `part` is 1 for the second text of a pair.
    """

    text: str
    weight: float
    start: int
    end: int
    part: int = 0
    label: str | None = None


def _highest(scores: dict[str, float], count: int) -> dict[str, float]:
    return dict(sorted(scores.items(), key=lambda each: -each[1])[:count])


def _with_scores(scores: dict[str, float]) -> list[str]:
    return [cell for label, score in scores.items() for cell in (label, f"{score:.4f}")]
