"""SetFit classifiers: a sentence embedder, and a linear head that SetFit saves as a pickle."""

from dataclasses import dataclass

import torch
from safetensors import safe_open
from torch import Tensor

from tinysearch.errors import InputError
from tinysearch.model import repository
from tinysearch.model.sentence import is_embedder

_PICKLE, _SAFE, _SETTINGS = "model_head.pkl", "model_head.safetensors", "config_setfit.json"
CONVERSION = (
    f"import joblib, safetensors.numpy as s; h = joblib.load('{_PICKLE}'); s.save_file("
    f"{{'weight': h.coef_.copy(), 'bias': h.intercept_}}, '{_SAFE}', {{'classes': chr(10).join(map(str, h.classes_))}})"
)


@dataclass(frozen=True)
class SetFitHead:
    """With `unit_length`, it reads normalised vectors."""

    weight: Tensor
    bias: Tensor
    classes: tuple[str, ...]
    unit_length: bool


def is_setfit(name: str) -> bool:
    return is_embedder(name) and any(repository.rare_file(name, each) for each in (_SETTINGS, _PICKLE))


def read_setfit_head(name: str) -> SetFitHead:
    if (path := repository.optional_file(name, _SAFE)) is None:
        raise InputError(
            f"{name!r} is a SetFit classifier, and its head is in {_PICKLE}. That is never opened, since a pickle can "
            "run code. Give labelled rows with --new-head to fit a head again, or --task embedding for its vectors. "
            f'Or, if you trust the file, run this in its folder and repeat the command: python -c "{CONVERSION}"'
        )

    def load(**_: object) -> tuple[Tensor, Tensor, list[str]]:
        with safe_open(path, "pt") as file:
            classes = (file.metadata() or {}).get("classes", "").splitlines()
            return file.get_tensor("weight").float(), file.get_tensor("bias").float(), classes

    weight, bias, classes = repository.read(name, "SetFit head", load)
    settings = repository.settings_in(name, _SETTINGS)
    if len(bias) == 1:
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    classes = classes or list(map(str, range(len(bias))))
    # As in SetFit, numbered classes are places in its list of labels.
    if (labels := settings.get("labels")) and all(each.isdecimal() and int(each) < len(labels) for each in classes):
        classes = [str(labels[int(each)]) for each in classes]
    return SetFitHead(weight, bias, tuple(classes), bool(settings.get("normalize_embeddings")))
