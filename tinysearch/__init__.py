"""The most accurate Hugging Face encoder that fits your latency budget, as ONNX."""

from tinysearch.api import bench, data, eval, export, finetune, predict, profile, run, search, train
from tinysearch.architecture import Architecture, Attention, Layer
from tinysearch.errors import BudgetError, InputError, TinysearchError
from tinysearch.results import (
    BenchResult,
    Candidate,
    DataResult,
    EvalResult,
    ExportResult,
    FinetuneResult,
    Latency,
    Prediction,
    PredictResult,
    ProfileResult,
    SearchResult,
    TrainResult,
)

__all__ = [
    "Architecture", "Attention", "BenchResult", "BudgetError", "Candidate", "DataResult", "EvalResult",
    "ExportResult", "FinetuneResult", "InputError", "Latency", "Layer", "PredictResult", "Prediction",
    "ProfileResult", "SearchResult", "TinysearchError", "TrainResult", "bench", "data", "eval", "export", "finetune",
    "predict", "profile", "run", "search", "train",
]  # fmt: skip
