"""The modules that sentence-transformers stacks on an encoder, read from their files."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from tinysearch.architectures import Head, Pooling
from tinysearch.errors import InputError
from tinysearch.model import hub

_POOLINGS: dict[str, Pooling] = {"cls": "first", "mean": "mean", "max": "max"}
_PROMPT_NAMES = {"query": ("query",), "passage": ("passage", "document", "corpus")}


@dataclass(frozen=True)
class Embedder:
    """How a model makes one vector of a text. The defaults serve for a model that does not say."""

    pooling: Pooling = "mean"
    unit_length: bool = False
    max_length: int | None = None
    lower_case: bool = False
    prefixes: dict[str, str] = field(default_factory=dict)
    # A dense layer after the pooling: its matrix, its bias, and whether a tanh follows.
    dense: tuple[Tensor, Tensor, bool] | None = None

    def as_head(self, hidden: int) -> tuple[Head, dict[str, Tensor]]:
        matrix, bias, squashed = self.dense or (torch.eye(hidden), torch.zeros(hidden), False)
        size = len(bias)
        head = Head(size, self.pooling, "tanh" if squashed else None, output="embedding", unit_length=self.unit_length)
        if not squashed:
            return head, {"head/out": matrix.T.contiguous(), "head/out_bias": bias}
        if size > hidden:
            raise InputError(f"The model widens its vectors from {hidden} to {size}. Give it as --teacher.")
        return head, {
            "head/in": torch.cat([matrix, torch.zeros(hidden - size, hidden)]),
            "head/in_bias": torch.cat([bias, torch.zeros(hidden - size)]),
            "head/out": torch.eye(hidden, size),
            "head/out_bias": torch.zeros(size),
        }


def is_embedder(name: str) -> bool:
    return any(module["type"].endswith("Pooling") for module in _read(name, "modules.json") or ())


def read_embedder(name: str) -> Embedder:
    settings = _read(name, "sentence_bert_config.json") or {}
    prompts = (_read(name, "config_sentence_transformers.json") or {}).get("prompts") or {}
    prefixes = {role: prompts[key] for role, keys in _PROMPT_NAMES.items() for key in keys if prompts.get(key)}
    # The E5 models need these, but only their cards say so.
    if not prefixes and "e5" in Path(name).name.lower().split("-") and "instruct" not in name:
        prefixes = {"query": "query: ", "passage": "passage: "}
    embedder = Embedder(
        max_length=settings.get("max_seq_length"), lower_case=bool(settings.get("do_lower_case")), prefixes=prefixes
    )
    for module in _read(name, "modules.json") or ():
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            embedder = replace(embedder, pooling=_pooling(name, _read(name, f"{folder}/config.json") or {}))
        elif kind == "Normalize":
            embedder = replace(embedder, unit_length=True)
        elif kind == "Dense" and not (embedder.dense or embedder.unit_length):
            embedder = replace(embedder, dense=_dense(name, folder))
        elif kind != "Transformer":
            raise _unsupported(name, f"a {kind} module at {folder!r}")
    return embedder


def _pooling(name: str, settings: dict[str, Any]) -> Pooling:
    flagged = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True and "_mode_" in key]
    mode = "+".join(flagged).removesuffix("_tokens").removesuffix("_token") or settings.get("pooling_mode")
    if not isinstance(mode, str) or mode not in _POOLINGS or not settings.get("include_prompt", True):
        raise _unsupported(name, f"the pooling {settings}")
    return _POOLINGS[mode]


def _dense(name: str, folder: str) -> tuple[Tensor, Tensor, bool]:
    activation = (_read(name, f"{folder}/config.json") or {}).get("activation_function", "").rpartition(".")[2]
    path = hub.optional_file(name, f"{folder}/model.safetensors")
    if activation not in ("Tanh", "Identity") or path is None:
        raise _unsupported(name, f"a dense layer with {activation}, or without safetensors weights")
    weights = load_file(path)
    matrix = weights["linear.weight"].float()
    return matrix, weights.get("linear.bias", torch.zeros(len(matrix))).float(), activation == "Tanh"


def _read(name: str, file: str) -> Any:
    path = hub.optional_file(name, file)
    try:
        return json.loads(path.read_bytes()) if path else None
    except ValueError as error:
        raise InputError(f"{file} of model {name!r} is not valid JSON ({error}). Save the model again.") from error


def _unsupported(name: str, part: str) -> InputError:
    return InputError(
        f"Model {name!r} has {part}, which tinysearch cannot reproduce. "
        "Use one with first-token, mean or max pooling, at most one dense layer, and optional normalisation."
    )
