"""Checkpoints in the layout of AutoTinyBERT's authors: BERT's, but with a Q/K/V width of its own and other names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tinysearch.architectures import NO_HEAD, Architecture, ModelSpec
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.model.families import bert
from tinysearch.model.layout import from_state

_RENAMED = {
    "encoder.layers.": "encoder.layer.",
    "embeddings.embedding.": "embeddings.",
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
}


def load_encoder(config: Any, path: Path) -> Encoder:
    backbone, stock = bert.describe(config)
    sizes = (config.intermediate_size, config.num_attention_heads, config.qkv_size)
    architecture = Architecture.uniform(len(stock.layers), stock.hidden, *sizes)
    spec = ModelSpec(replace(backbone, source_head_size=sizes[2] // sizes[1], scales_by_kept_size=True), NO_HEAD)
    try:
        # Tensors alone are read, so a pickle that holds code is refused.
        state = {_as_bert(name): weight for name, weight in torch.load(path, "cpu", weights_only=True).items()}
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{path} is damaged, or holds more than tensors. Fetch it again.") from error
    try:
        return from_state(bert.FAMILY, spec, architecture, state)
    except (KeyError, RuntimeError) as error:
        raise InputError(
            f"{path} does not hold the {architecture} that its config.json describes ({error}). Use a whole checkpoint."
        ) from error


def _as_bert(name: str) -> str:
    for theirs, usual in _RENAMED.items():
        name = name.replace(theirs, usual)
    return f"bert.{name.removeprefix('bert.')}"
