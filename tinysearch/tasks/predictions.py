"""What a model says of one row. Positions count characters from 0, and a span's `end` is just past it."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Prediction:
    """A class and its probability."""

    label: str
    score: float


@dataclass(frozen=True)
class Labels:
    """The labels that apply, and every label's probability."""

    labels: tuple[str, ...]
    scores: dict[str, float]


@dataclass(frozen=True)
class Score:
    score: float


@dataclass(frozen=True)
class Span:
    label: str
    score: float
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Spans:
    spans: tuple[Span, ...]


@dataclass(frozen=True)
class Answer:
    """A span of the context. If there is no answer, it is empty."""

    answer: str
    score: float
    start: int
    end: int


@dataclass(frozen=True)
class Embedding:
    embedding: tuple[float, ...]


AnyPrediction: TypeAlias = Prediction | Labels | Score | Spans | Answer | Embedding
