"""What each verb returns. `--json` prints the same fields."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import PlainSerializer, PlainValidator

from tinysearch.architectures import Architecture, Precision
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.errors import InputError, counted
from tinysearch.runtime.predictions import Word
from tinysearch.tasks import AnyPrediction, Cutoff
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
    """Scores are on validation rows.

    `score` is the mean over the subnets that were watched. `run` may watch none, and then it is the teacher's.
    """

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
    # With no labels: a file of the rows most worth labelling.
    to_label: Path | None = None


@dataclass(frozen=True)
class ProfileResult(Result):
    """By precision: `errors` on shapes that the predictor was not fitted to, and the `steps` found in cost.

    `noise` is how much one graph's time varied. With several devices, `results` has one entry for each.
    """

    path: Path
    device: DeviceInfo
    serving: Serving
    errors: dict[str, FitErrors]
    steps: dict[str, tuple[str, ...]]
    noise: float
    results: tuple["ProfileResult", ...] = ()


Percentile: TypeAlias = float | Literal["mean"]


@dataclass(frozen=True)
class Request:
    """The request that a budget is held for: the one at this `percentile` of the validation texts.

    Up to `max_length` of its tokens are read. It `runs` the graph so often, and takes `outside_ms` for all the rest.
    Under the mean, a cascade runs the encoder for only the `deferred` share of the text. In a cascade of two
    encoders, the second takes `second_ms` for a run, and reads the share `second_work` of the text.
    """

    percentile: Percentile
    max_length: int
    runs: float
    outside_ms: float
    deferred: float = 1.0
    second_work: float = 0.0
    second_ms: float = 0.0

    def ms(self, graph_ms: float, margin: float = 1.0) -> float:
        """Give its whole time. The `margin` is for the rest, where `graph_ms` has one already."""
        rest_ms = self.outside_ms + self.second_work * self.runs * self.second_ms
        return self.deferred * self.runs * graph_ms + margin * rest_ms

    def __str__(self) -> str:
        return "the mean request" if self.percentile == "mean" else f"a request at percentile {self.percentile:g}"


@dataclass(frozen=True)
class Latency:
    """A model on one device. If that was absent, nothing is measured, and `margin` is the room kept for error.

    `predicted_ms` and `measured_ms` are the graph's. With a `request`, the budget limits `request_ms` instead.
    """

    name: str
    device: DeviceInfo
    serving: Serving
    budget_ms: float | None
    predicted_ms: float | None
    measured_ms: float | None
    margin: float | None
    request: Request | None = None
    request_ms: float | None = None


@dataclass(frozen=True)
class Candidate:
    """An architecture at one precision. Fields are None where it was not timed or not scored.

    Its latency is the first device's, and `each_measured_ms` has every device's.
    """

    arch: Arch
    precision: Precision
    predicted_ms: float
    size_bytes: int
    measured_ms: float | None = None
    score: float | None = None
    loss: float | None = None
    name: str | None = None
    each_measured_ms: tuple[float | None, ...] = ()


@dataclass(frozen=True)
class Entrant:
    """A model in a race: its validation score after each round that it reached, and its last loss."""

    student: str
    arch: Arch
    precision: Precision
    ms: float
    scores: tuple[float, ...]
    loss: float
    steps: int


@dataclass(frozen=True)
class SearchResult(Result):
    """The winner for a budget. `score` is on validation rows, with weights inherited from the supernet.

    With several budgets, `results` has one entry for each, and the other fields repeat the first.
    Latencies are those of the first of `devices`. `confirm` holds a `bench` command for each absent one.
    """

    arch: Arch
    precision: Precision
    budget: str
    budget_ms: float | None
    max_size_bytes: int | None
    max_drop: float | None
    vocab_size: int | None
    predicted_ms: float
    measured_ms: float | None
    size_bytes: int
    metric: str | None
    score: float | None
    teacher_score: float | None
    serving: Serving
    devices: tuple[Latency, ...]
    confirm: tuple[str, ...]
    finalists: tuple[Candidate, ...]
    front: tuple[Candidate, ...]
    results: tuple["SearchResult", ...] = ()
    # The model that the winner is cut from, its key in the workdir if there was a race, and the race, best first.
    student: str | None = None
    supernet: str | None = None
    race: tuple[Entrant, ...] = ()
    request_ms: float | None = None
    # If room is kept for n-grams beside the winner: how many tokens they could read alone.
    ngram_length: int | None = None

    @property
    def speedups(self) -> tuple[float, ...]:
        """The --speedup that the budget was written as, or nothing for another kind of budget."""
        return (float(self.budget.removesuffix("x")),) if self.budget.endswith("x") else ()

    def to_frame(self) -> Any:
        """Give the finalists of every budget as a pandas DataFrame."""
        return _frame(
            [{"budget": each.budget} | vars(one) for each in self.results or (self,) for one in each.finalists]
        )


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
    student: str | None = None


@dataclass(frozen=True)
class Baseline:
    """A plain alternative on the same test rows. Intervals are 95%; `lead` is that of the model's score less this."""

    name: str
    score: float
    interval: tuple[float, float]
    lead: tuple[float, float]


@dataclass(frozen=True)
class Considered:
    """A model that could have shipped. `ms` is the time that a budget limits, and `score` is on validation rows."""

    name: str
    arch: Arch
    precision: Precision
    ngrams: bool
    ms: float | None
    is_measured: bool
    score: float | None
    fits: bool
    is_winner: bool = False
    deferred: float | None = None
    # With few labels, `score` is agreement with the teacher, and the judge goes by this score on the teacher's folds.
    foreseen: float | None = None

    def __str__(self) -> str:
        if self.arch == NO_ENCODER:
            return self.name
        layers = f"{counted(len(self.arch.layers), 'layer')}, {self.arch.matrix_weights / 1e6:.2g}M weights"
        reading = f", reading {self.arch.length} tokens" if self.arch.length else ""
        described = f"{self.name} ({layers}{reading}){' with n-grams' if self.ngrams else ''}"
        if self.deferred is None:
            return described
        if self.ngrams:
            return f"{described}, which answer {1 - self.deferred:.0%} of rows alone"
        return f"{described}, which defers {self.deferred:.0%} of rows to the whole model"


@dataclass(frozen=True)
class RequestLatency:
    """Whole requests of one text each, with tokenising and decoding, on this machine's CPU and `rows` test texts."""

    median_ms: float
    p95_ms: float
    texts_per_core_second: float
    rows: int
    # Earlier releases did not record it.
    mean_ms: float | None = None


@dataclass(frozen=True)
class Coverage:
    """The share of test rows that are `answered` under a `--min-precision`, and the share of those that are right.

    The `threshold` is None if the validation rows vouch for none.
    """

    min_precision: float
    threshold: float | None
    answered: float
    precision: float | None


@dataclass(frozen=True)
class ExportResult(Result):
    """Latency and score are those of the exported file, the score on `rows` test rows.

    Latencies are those of the first of `devices`. `confirm` holds a `bench` command for each absent one.
    With a `cutoff`, `rates` has the false-positive rate and the recall on the test rows.
    """

    path: Path
    task: str
    arch: Arch
    precision: Precision
    portable: bool
    budget_ms: float | None
    predicted_ms: float | None
    measured_ms: float | None
    size_bytes: int
    metric: str
    score: float
    rows: int
    teacher_score: float
    teacher_ms: float | None
    teacher_size_bytes: int
    serving: Serving
    devices: tuple[Latency, ...]
    confirm: tuple[str, ...]
    cutoff: Cutoff | None
    rates: dict[str, float]
    results: tuple["ExportResult", ...] = ()
    student: str | None = None
    race: tuple[Entrant, ...] = ()
    interval: tuple[float, float] | None = None
    baselines: tuple[Baseline, ...] = ()
    calibration_error: float | None = None
    warnings: tuple[str, ...] = ()
    to_label: Path | None = None
    requests: RequestLatency | None = None
    teacher_requests: RequestLatency | None = None
    word_bits: int | None = None
    request_ms: float | None = None
    # How many tokens of a text it reads, and whether it has n-grams.
    max_length: int | None = None
    ngrams: bool = False
    considered: tuple[Considered, ...] = ()
    # In a cascade, the share of validation rows for which the costly stage runs.
    deferred: float | None = None
    coverage: tuple[Coverage, ...] = ()

    def to_frame(self) -> Any:
        """Give the models that were considered for every budget as a pandas DataFrame."""
        return _frame([{"path": each.path} | vars(one) for each in self.results or (self,) for one in each.considered])


@dataclass(frozen=True)
class BenchResult(Result):
    """`peak_bytes` is the memory of the whole serving process. With several devices, `results` has one for each."""

    name: str
    device: DeviceInfo
    serving: Serving
    precision: Precision | None
    parameters: int
    budget_ms: float | None
    arch: Arch | None = None
    # In the notation of AutoTinyBERT's authors, where that can say it.
    authors_arch: dict[str, Any] | None = None
    predicted_ms: float | None = None
    measured_ms: float | None = None
    percentiles_ms: dict[str, float] = field(default_factory=dict)
    peak_bytes: int | None = None
    results: tuple["BenchResult", ...] = ()


@dataclass(frozen=True)
class Retrieval:
    """How well one way to search finds each query's passage, and how many of the old top ten it keeps."""

    name: str
    recall_at_1: float
    recall_at_10: float
    mrr: float
    overlap_at_10: float


@dataclass(frozen=True)
class EvalResult(Result):
    """`rates` has what the export's threshold comes to, if it has one.

    The fields from `against` are of a comparison. `lead` is the 95% interval of `score` less `against_score`, and
    `path` the file of disagreements. With no labels, the score is the agreement.
    """

    metric: str
    score: float
    rows: int
    rows_cut: int
    rates: dict[str, float] = field(default_factory=dict)
    calibration_error: float | None = None
    against: str | None = None
    against_score: float | None = None
    lead: tuple[float, float] | None = None
    agreement: float | None = None
    disagreements: int | None = None
    path: Path | None = None
    # For an embedder against another, whose index it might share.
    retrieval: tuple[Retrieval, ...] = ()


@dataclass(frozen=True)
class Explanation:
    """A row's texts, and the words in them that moved its answer most."""

    texts: tuple[str, ...]
    words: tuple[Word, ...]


@dataclass(frozen=True)
class PredictResult(Result):
    """With `--out`, the predictions are in the file at `path` and not here."""

    predictions: tuple[AnyPrediction, ...]
    rows: int
    rows_cut: int
    path: Path | None = None
    top: int | None = None
    explanations: tuple[Explanation, ...] = ()

    def to_frame(self) -> Any:
        """Give the predictions as a pandas DataFrame, with a line for each row that was read."""
        if self.path:
            raise InputError(f"The predictions are in {self.path}. Read that file, or leave out `out`.")
        frame = _frame(list(map(vars, self.predictions)))
        return frame.assign(words=[each.words for each in self.explanations]) if self.explanations else frame


@dataclass(frozen=True)
class ReviewResult(Result):
    """Of the review's `rows`, `reasons` counts those that are listed for each reason, and `preview` has the first."""

    rows: int
    reasons: dict[str, int]
    preview: tuple[dict[str, Any], ...]
    path: Path | None
    _records: tuple[dict[str, Any], ...] = field(repr=False)

    def to_frame(self) -> Any:
        """Give the whole review as a pandas DataFrame, which serves as `data` too."""
        return _frame(self._records)


@dataclass(frozen=True)
class Evolved:
    """An architecture that `evolve` trained. It has no `score` if its loss was not finite."""

    arch: Arch
    score: float | None
    loss: float | None
    measured_ms: float | None = None


@dataclass(frozen=True)
class EvolveResult(Result):
    """Scores are on validation rows, after the same training from the same start.

    The `finalists` include the start. The baseline is the start with standard attention. Each candidate had `steps`.
    """

    arch: Arch
    metric: str
    score: float
    baseline_arch: Arch
    baseline_score: float
    candidates: int
    steps: int
    precision: Precision | None
    budget_ms: float | None
    measured_ms: float | None
    baseline_ms: float | None
    finalists: tuple[Evolved, ...]


@dataclass(frozen=True)
class GlueScore:
    """On the task's `rows` development rows."""

    task: str
    metric: str
    score: float
    rows: int
    steps: int


@dataclass(frozen=True)
class GlueResult(Result):
    """`score` is the mean over the tasks that were found."""

    score: float
    tasks: tuple[GlueScore, ...]


@dataclass(frozen=True)
class ReportResult(Result):
    path: Path
    quotes_rows: bool


@dataclass(frozen=True)
class StatusResult(Result):
    """`stages` says what each has left, or None if it has not run. `unfinished` names the verbs that broke off."""

    path: Path
    stages: dict[str, str | None]
    unfinished: tuple[str, ...]
    damaged: tuple[str, ...]
    size_bytes: int
    next: str


@dataclass(frozen=True)
class ServeResult(Result):
    requests: int


Repeatable = TypeVar("Repeatable", ProfileResult, SearchResult, FinetuneResult, ExportResult, BenchResult)


def first_of_several(results: Sequence[Repeatable]) -> Repeatable:
    """One result as it is, or the first of several with all of them under `results`."""
    return results[0] if len(results) == 1 else replace(results[0], results=tuple(results))


def _frame(records: Sequence[dict[str, Any]]) -> Any:
    import pandas as pd

    return pd.DataFrame(list(records))


def _plain(value: Any) -> Any:
    if isinstance(value, Architecture):
        return value.to_json()
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value) if each.name[0] != "_"}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, Path) else value
