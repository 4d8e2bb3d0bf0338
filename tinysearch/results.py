"""What each verb returns. `--json` prints the same fields."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import PlainSerializer, PlainValidator

from tinysearch.architecture import Architecture
from tinysearch.backbone import Precision
from tinysearch.errors import InputError
from tinysearch_latency import DeviceInfo, FitErrors, Serving


def _read_stored(value: object) -> Architecture:
    try:
        return value if isinstance(value, Architecture) else Architecture.from_json(value)
    except InputError as error:
        raise ValueError(str(error)) from error


# An architecture that records store in its written form.
Arch: TypeAlias = Annotated[Architecture, PlainValidator(_read_stored), PlainSerializer(Architecture.to_json)]


class Result:
    """The base of every verb's result."""

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = _plain(self)
        return plain


@dataclass(frozen=True)
class DataResult(Result):
    rows: int
    task: str
    text_columns: tuple[str, ...]
    label_column: str | None
    labels: dict[str, int]
    preview: tuple[dict[str, str], ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class TrainResult(Result):
    """Scores are on validation rows. `score` is the mean over the subnets that were watched."""

    path: Path
    arch: Arch
    task: str
    metric: str
    score: float
    teacher_score: float
    rows: dict[str, int]
    rows_cut: int
    rows_taught: int
    steps: int
    reused: bool


@dataclass(frozen=True)
class ProfileResult(Result):
    """`errors` are by precision, on shapes that the predictor was not fitted to."""

    path: Path
    device: DeviceInfo
    serving: Serving
    errors: dict[str, FitErrors]


@dataclass(frozen=True)
class Candidate:
    """An architecture at one precision. Fields are None where it was not timed or not scored."""

    arch: Arch
    precision: Precision
    predicted_ms: float
    size_bytes: int
    measured_ms: float | None = None
    score: float | None = None
    loss: float | None = None
    name: str | None = None


@dataclass(frozen=True)
class SearchResult(Result):
    """The winner for a budget. `score` is on validation rows, with weights inherited from the supernet.

    With several budgets, `results` has one entry for each, and the other fields repeat the first.
    """

    arch: Arch
    precision: Precision
    budget: str
    budget_ms: float | None
    max_size_bytes: int | None
    max_drop: float | None
    vocab_size: int | None
    predicted_ms: float
    measured_ms: float
    size_bytes: int
    metric: str | None
    score: float | None
    teacher_score: float | None
    serving: Serving
    finalists: tuple[Candidate, ...]
    front: tuple[Candidate, ...]
    results: tuple["SearchResult", ...] = ()


@dataclass(frozen=True)
class FinetuneResult(Result):
    """Scores are on validation rows: `inherited_score` before this training and `score` after it."""

    path: Path
    arch: Arch
    start: str
    metric: str
    inherited_score: float
    score: float
    teacher_score: float
    steps: int
    results: tuple["FinetuneResult", ...] = ()


@dataclass(frozen=True)
class ExportResult(Result):
    """Latency and score are those of the exported file, the score on `rows` test rows."""

    path: Path
    arch: Arch
    precision: Precision
    budget_ms: float | None
    measured_ms: float
    size_bytes: int
    metric: str
    score: float
    rows: int
    teacher_score: float
    teacher_ms: float | None
    teacher_size_bytes: int
    serving: Serving
    results: tuple["ExportResult", ...] = ()


@dataclass(frozen=True)
class BenchResult(Result):
    arch: Arch
    precision: Precision
    parameters: int
    predicted_ms: float | None
    measured_ms: float
    percentiles_ms: dict[str, float]
    serving: Serving
    device: DeviceInfo


@dataclass(frozen=True)
class EvalResult(Result):
    metric: str
    score: float
    rows: int
    rows_cut: int


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float


@dataclass(frozen=True)
class PredictResult(Result):
    predictions: tuple[Prediction, ...]
    rows_cut: int


Budgeted = TypeVar("Budgeted", SearchResult, FinetuneResult, ExportResult)


def for_all_budgets(results: Sequence[Budgeted]) -> Budgeted:
    """One budget's result as it is, or the first of several with all of them under `results`."""
    return results[0] if len(results) == 1 else replace(results[0], results=tuple(results))


def _plain(value: Any) -> Any:
    if isinstance(value, Architecture):
        return value.to_json()
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, Path) else value
