"""The most accurate Hugging Face encoder that fits your latency budget, as ONNX."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# The libraries read most of these only once, as they are imported. A user's own value stands.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# datasets reports the name of each dataset that it loads.
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
# transformers asks a service to open a pull request on any model that has only pytorch_model.bin.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")

if TYPE_CHECKING:
    from tinysearch.api import (
        bench,
        data,
        eval,
        evolve,
        export,
        finetune,
        glue,
        load,
        predict,
        profile,
        report,
        review,
        run,
        search,
        serve,
        status,
        train,
    )
    from tinysearch.architectures.architecture import Architecture, Layer
    from tinysearch.architectures.formula import Formula, parse_formula
    from tinysearch.architectures.mixers import Attention, Convolution, GraphAttention
    from tinysearch.errors import BudgetError, InputError, TinysearchError
    from tinysearch.estimator import TextClassifier
    from tinysearch.exporting.model import Model
    from tinysearch.results import (
        BenchResult,
        Candidate,
        DataResult,
        EvalResult,
        EvolveResult,
        ExportResult,
        FinetuneResult,
        GlueResult,
        Latency,
        PredictResult,
        ProfileResult,
        ReportResult,
        ReviewResult,
        SearchResult,
        ServeResult,
        StatusResult,
        TrainResult,
    )
    from tinysearch.runtime.predictions import Answer, Embedding, Labels, Prediction, Score, Span, Spans, Word

__all__ = [
    "Answer", "Architecture", "Attention", "BenchResult", "BudgetError", "Candidate", "Convolution", "DataResult",
    "Embedding", "EvalResult", "EvolveResult", "ExportResult", "FinetuneResult", "Formula", "GlueResult",
    "GraphAttention", "InputError", "Labels", "Latency", "Layer", "Model", "PredictResult", "Prediction",
    "ProfileResult", "ReportResult", "ReviewResult", "Score", "SearchResult", "ServeResult", "Span", "Spans",
    "StatusResult", "TextClassifier", "TinysearchError", "TrainResult", "Word", "bench", "data", "eval", "evolve",
    "export", "finetune", "glue", "load", "parse_formula", "predict", "profile", "report", "review", "run", "search",
    "serve", "status", "train",
]  # fmt: skip


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Each name loads on first use, so that `tinysearch --help` waits for none of them."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = "errors", "architectures", "runtime.predictions", "results", "api", "exporting.model", "estimator"
        modules = (import_module(f"{__name__}.{each}") for each in homes)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
