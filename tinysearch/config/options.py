"""Which options each verb takes. They are keywords in Python, flags in the shell and keys in a config file.

`Settings` describes and validates each one.
"""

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


class ColumnOptions(TypedDict, total=False):
    text: str | Sequence[str]
    label: str


class ServingOptions(TypedDict, total=False):
    device: str | Sequence[str]
    via: str | Sequence[str]
    python: PathName | Sequence[PathName]
    timeout: str
    threads: int
    batch: int
    seq_len: int | str
    percentile: float


class TargetOptions(ServingOptions, total=False):
    profile: PathName | Sequence[PathName]


class ProbeOptions(TypedDict, total=False):
    probes: int


class BudgetOptions(TargetOptions, ProbeOptions, total=False):
    latency: str | Sequence[str]
    speedup: str | Sequence[str]
    max_size: str
    trials: int
    predictor: str


class OutOptions(TypedDict, total=False):
    out: PathName
    overwrite: bool


class PrecisionOptions(TypedDict, total=False):
    precision: str


class ArchOptions(TypedDict, total=False):
    arch: PathName | Architecture | Mapping[str, Any]


class VocabularyOptions(TypedDict, total=False):
    vocab_size: int


class AcceleratorOptions(TypedDict, total=False):
    accelerator: str


class LengthOptions(AcceleratorOptions, total=False):
    time: str
    steps: int
    learning_rate: float
    token_budget: int
    chunks: int
    checkpoint_every: str


class DropOptions(TypedDict, total=False):
    max_drop: str


class SpaceOptions(TypedDict, total=False):
    space: str


class DataOptions(CommonOptions, ColumnOptions, total=False):
    group: str
    task: str


class TrainOptions(DataOptions, LengthOptions, SpaceOptions, ArchOptions, total=False):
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


class ProfileOptions(CommonOptions, ServingOptions, PrecisionOptions, ProbeOptions, OutOptions, total=False):
    time: str


class SearchOptions(
    CommonOptions,
    BudgetOptions,
    PrecisionOptions,
    AcceleratorOptions,
    VocabularyOptions,
    DropOptions,
    SpaceOptions,
    total=False,
):
    strategy: str
    score_on: PathName | Sequence[PathName]
    score_steps: int
    storage: str
    study: str


class FinetuneOptions(TrainOptions, VocabularyOptions, total=False):
    start: str


class EvolveOptions(TrainOptions, BudgetOptions, PrecisionOptions, total=False):
    pass


class GlueOptions(CommonOptions, LengthOptions, ArchOptions, total=False):
    model: PathName
    data: PathName
    max_length: int
    pooling: str


class ReportOptions(CommonOptions, OutOptions, total=False):
    pass


class StatusOptions(CommonOptions, total=False):
    pass


class ExportOptions(
    AcceleratorOptions,
    CommonOptions,
    ArchOptions,
    VocabularyOptions,
    TargetOptions,
    PrecisionOptions,
    DropOptions,
    OutOptions,
    total=False,
):
    portable: bool
    format: str | Sequence[str]
    negative: str
    max_fpr: str | float
    min_recall: str | float


class RunOptions(SearchOptions, FinetuneOptions, ExportOptions, total=False):
    pass


class BenchOptions(CommonOptions, ArchOptions, TargetOptions, PrecisionOptions, total=False):
    latency: str
    portable: bool


class EvalOptions(CommonOptions, ColumnOptions, total=False):
    data: Source
    metric: str


class PredictOptions(CommonOptions, ColumnOptions, OutOptions, total=False):
    data: Source
    role: str
