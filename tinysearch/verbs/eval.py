"""`tinysearch eval`: score an export on a labelled file."""

from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.dataset.reading import ReadOptions
from tinysearch.errors import InputError
from tinysearch.results import EvalResult
from tinysearch.serving.evaluation import evaluate
from tinysearch.serving.folder import Export
from tinysearch.serving.model import Model


def eval(folder: Path, settings: Settings) -> EvalResult:
    model = Model(Export(folder))
    if settings.data is None:
        raise InputError("There is nothing to score. Give a labelled file as --data.")
    return evaluate(model, settings.data, ReadOptions(settings.text, settings.label), settings.metric)
