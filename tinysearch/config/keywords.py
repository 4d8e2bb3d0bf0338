"""Which options each verb takes, as a keyword, a flag or a config key."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias, TypedDict

from tinysearch.architectures import Architecture

PathName: TypeAlias = str | PathLike[str]
# A path, a Hub dataset's name, a pandas DataFrame, a Hugging Face dataset, or a list of dicts or texts.
Source: TypeAlias = object


class CommonOptions(TypedDict, total=False):
    workdir: PathName
    config: PathName
    seed: int


class ColumnOptions(CommonOptions, total=False):
    text: str | Sequence[str]
    label: str
    encoding: str


class OutOptions(CommonOptions, total=False):
    out: PathName
    overwrite: bool


class ArchOptions(CommonOptions, total=False):
    arch: PathName | Architecture | Mapping[str, Any]


class LengthOptions(ArchOptions, total=False):
    accelerator: str
    time: str
    steps: int
    learning_rate: float
    token_budget: int
    chunks: int
    checkpoint_every: str


class ServingOptions(CommonOptions, total=False):
    device: str | Sequence[str]
    via: str | Sequence[str]
    python: PathName | Sequence[PathName]
    timeout: str
    threads: int
    batch: int
    seq_len: int | str
    percentile: float | str
    precision: str


class TargetOptions(ServingOptions, total=False):
    profile: PathName | Sequence[PathName]


class BudgetOptions(TargetOptions, total=False):
    headroom: str
    probes: int
    latency: str | Sequence[str]
    speedup: str | Sequence[str]
    max_size: str
    trials: int
    predictor: str


class DataOptions(ColumnOptions, total=False):
    pair: bool
    group: str
    task: str
    classes: PathName | Sequence[str] | Mapping[str, str]


class TrainOptions(DataOptions, LengthOptions, total=False):
    space: str
    model: PathName
    data: Source
    valid: Source
    test: Source
    teacher: PathName
    unlabeled: Source
    metric: str
    long_text: str
    negative: str
    abstain: bool
    query_prefix: str
    passage_prefix: str
    objective: str
    init: str
    draws: int
    label_map: str | Mapping[str, str]
    new_head: bool
    pooling: str
    max_length: int
    augment: bool


class ProfileOptions(ServingOptions, OutOptions, total=False):
    probes: int
    time: str


class SearchOptions(BudgetOptions, total=False):
    accelerator: str
    vocab_size: int
    max_drop: str
    space: str
    strategy: str
    students: PathName | Sequence[PathName]
    score_on: PathName | Sequence[PathName]
    score_steps: int
    storage: str
    study: str


class FinetuneOptions(TrainOptions, total=False):
    vocab_size: int
    start: str


class EvolveOptions(TrainOptions, BudgetOptions, total=False): ...


class ExportOptions(ArchOptions, TargetOptions, OutOptions, total=False):
    accelerator: str
    vocab_size: int
    max_drop: str
    headroom: str
    portable: bool
    word_bits: int | str
    format: str | Sequence[str]
    negative: str
    max_fpr: str | float
    min_recall: str | float
    reject: str | float
    min_precision: str | float
    min_score: str | float
    allow_no_gain: bool


class RunOptions(SearchOptions, FinetuneOptions, ExportOptions, total=False): ...


class ReportOptions(OutOptions, total=False):
    quote_rows: bool


class BenchOptions(ArchOptions, TargetOptions, total=False):
    latency: str
    portable: bool


class GlueOptions(LengthOptions, total=False):
    model: PathName
    data: PathName
    max_length: int
    pooling: str


class EvalOptions(ColumnOptions, OutOptions, total=False):
    against: PathName
    data: Source
    metric: str
    min_score: str | float
    max_drop: str


class ReviewOptions(ColumnOptions, OutOptions, total=False):
    data: Source
    model: PathName
    rows: int


class PredictOptions(ColumnOptions, OutOptions, total=False):
    data: Source
    role: str
    top: int
    explain: bool


class ServeOptions(CommonOptions, total=False):
    host: str
    port: int
    api_key: str
    allow_no_key: bool
    allow_origin: str | Sequence[str]
    max_body: str
    max_queue: int
    max_rows: int
