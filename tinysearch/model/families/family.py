"""What it takes to map a family of Hugging Face checkpoints onto the encoder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tinysearch.architecture import Architecture
from tinysearch.backbone import Activation, Backbone
from tinysearch.errors import InputError

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


@dataclass(frozen=True)
class Family:
    """How to read a config, and the module names in the family's sequence classifier."""

    describe: Callable[[Any], tuple[Backbone, Architecture]]
    embedding_tables: Mapping[str, str]
    embedding_norm: str
    layer: str
    query_key_value: tuple[str, str, str]
    attention_out: str
    attention_norm: str
    ffn_in: str
    ffn_out: str
    ffn_norm: str
    head_dense: str
    head_activation: Activation
    head_out: str

    def convert(self, state: Mapping[str, Tensor], architecture: Architecture) -> dict[str, Tensor]:
        """A Hugging Face state dict, in our names and layout."""

        def read(module: str) -> tuple[Tensor, Tensor]:
            return state[f"{module}.weight"], state[f"{module}.bias"]

        def norm(block: str, module: str) -> dict[str, Tensor]:
            return dict(zip((f"{block}/norm_gain", f"{block}/norm_bias"), read(module), strict=True))

        def dense_pair(block: str, first: str, second: str) -> dict[str, Tensor]:
            (up, up_bias), (down, down_bias) = read(first), read(second)
            parts = {"in": up, "in_bias": up_bias, "out": down.T, "out_bias": down_bias}
            return {f"{block}/{name}": tensor for name, tensor in parts.items()}

        weights = {f"embeddings/{name}": state[f"{table}.weight"] for name, table in self.embedding_tables.items()}
        weights |= norm("embeddings", self.embedding_norm) | dense_pair("head", self.head_dense, self.head_out)
        for layer in architecture.layers:
            assert layer.mixer, "a checkpoint's layers are whole"
            prefix, mixer, ffn = (self.layer.format(layer.source), f"{layer.source}/mixer", f"{layer.source}/ffn")
            by_head = (layer.mixer.heads, layer.mixer.head_size)
            matrices, biases = zip(*(read(prefix + name) for name in self.query_key_value), strict=True)
            weights[f"{mixer}/qkv"] = torch.stack([part.unflatten(0, by_head) for part in matrices], dim=1)
            weights[f"{mixer}/qkv_bias"] = torch.stack([part.unflatten(0, by_head) for part in biases], dim=1)
            out, weights[f"{mixer}/out_bias"] = read(prefix + self.attention_out)
            weights[f"{mixer}/out"] = out.T.unflatten(0, by_head)
            weights[f"{ffn}/centre"] = torch.zeros(layer.ffn)
            weights |= dense_pair(ffn, prefix + self.ffn_in, prefix + self.ffn_out)
            weights |= norm(mixer, prefix + self.attention_norm) | norm(ffn, prefix + self.ffn_norm)
        return {name: tensor.detach().float().contiguous() for name, tensor in weights.items()}


def read_activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise InputError(f"The model's activation is {name!r}. Use a model with {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]
