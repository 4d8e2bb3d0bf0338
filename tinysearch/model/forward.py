"""What an encoder computes, as a function of weights that are already cut to size.

Shapes: B rows, N tokens, D hidden units, H heads, S units in a head.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.architecture import Architecture
from tinysearch.backbone import Activation, ModelSpec
from tinysearch.weights import WORDS

Weights: TypeAlias = Mapping[str, Tensor]
Inputs: TypeAlias = Mapping[str, Tensor]

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "tanh": torch.tanh,
}


@dataclass(frozen=True)
class Forward:
    """One pass through an encoder. Activations are kept by name in `taps`, if that is given."""

    spec: ModelSpec
    weights: Weights
    taps: dict[str, Tensor] | None = None

    def __call__(self, inputs: Inputs, architecture: Architecture) -> Tensor:
        """Logits, (B, outputs)."""
        mask = inputs["attention_mask"].bool()
        reads_first_token = self.spec.head.pooling == "first"
        hidden = self._embed(inputs)
        for layer in architecture.layers:
            mixer, ffn = f"{layer.source}/mixer", f"{layer.source}/ffn"
            if reads_first_token and layer is architecture.last_mixing_layer:
                hidden = self._add_norm(mixer, hidden[:, :1], self._attend_from_first(mixer, hidden, mask))
            else:
                hidden = self._add_norm(mixer, hidden, self._attend(mixer, hidden, mask) if layer.mixer else None)
            hidden = self._add_norm(ffn, hidden, self._feed_forward(ffn, hidden) if layer.ffn else None)
        if reads_first_token:
            return self._head(hidden[:, 0])
        return self._head((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    def _embed(self, inputs: Inputs) -> Tensor:
        ids = inputs["input_ids"]
        total = functional.embedding(ids, self.weights[WORDS]) + self.weights["embeddings/positions"][: ids.shape[1]]
        if self.spec.backbone.segments > 1:
            total = total + functional.embedding(inputs["token_type_ids"], self.weights["embeddings/segments"])
        elif self.spec.backbone.segments:
            total = total + self.weights["embeddings/segments"]
        return self._norm("embeddings", total)

    def _attend(self, block: str, hidden: Tensor, mask: Tensor) -> Tensor:
        qkv, bias = self.weights[f"{block}/qkv"], self.weights[f"{block}/qkv_bias"]
        projected = functional.linear(hidden, qkv.flatten(0, 2), bias.flatten()).unflatten(-1, bias.shape)
        query, key, value = (part.transpose(1, 2) for part in self._tap(f"{block}/qkv", projected).float().unbind(3))
        # These products are small and change shape every batch, and a CPU compiles each new bf16 shape.
        with torch.autocast("cpu", enabled=False):
            context = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None], scale=self._scale)
        return self._project_out(block, self._tap(f"{block}/context", context.transpose(1, 2)).flatten(2))

    def _attend_from_first(self, block: str, hidden: Tensor, mask: Tensor) -> Tensor:
        """The first token's update alone, (B, 1, D).

        With one query, the key projection can act on that query and the value projection on the
        weighted sum, so no token is projected. The key bias shifts all scores alike and drops out.
        """
        to_query, to_key, to_value = self.weights[f"{block}/qkv"].unbind(1)
        query_bias, key_bias, value_bias = self.weights[f"{block}/qkv_bias"].unbind(1)
        query = torch.einsum("bd,hsd->bhs", hidden[:, 0], to_query) + query_bias
        if self.taps is not None:
            self.taps[f"{block}/query"] = query[:, None]
            self.taps[f"{block}/key"] = torch.einsum("bnd,hsd->bnhs", hidden.detach(), to_key) + key_bias
        seeking = torch.einsum("bhs,hsd->bhd", query * self._scale, to_key).float()
        with torch.autocast("cpu", enabled=False):
            pooled = (seeking @ hidden.mT).masked_fill(~mask[:, None], -torch.inf).softmax(-1) @ hidden
        context = torch.einsum("bhd,hsd->bhs", pooled, to_value) + value_bias
        return self._project_out(block, self._tap(f"{block}/context", context[:, None]).flatten(2))

    @property
    def _scale(self) -> float:
        return float(self.spec.backbone.source_head_size**-0.5)

    def _project_out(self, block: str, units: Tensor) -> Tensor:
        return functional.linear(
            units, self.weights[f"{block}/out"].flatten(0, -2).T, self.weights[f"{block}/out_bias"]
        )

    def _feed_forward(self, block: str, hidden: Tensor) -> Tensor:
        widened = functional.linear(hidden, self.weights[f"{block}/in"], self.weights[f"{block}/in_bias"])
        units = ACTIVATIONS[self.spec.backbone.activation](widened)
        # Each unit's usual value lives in the bias, so cutting the unit loses only its variation.
        centred = units - self.weights[f"{block}/centre"].to(units.dtype)
        return self._project_out(block, self._tap(f"{block}/units", centred))

    def _add_norm(self, block: str, hidden: Tensor, update: Tensor | None) -> Tensor:
        return self._norm(block, hidden + (self.weights[f"{block}/out_bias"] if update is None else update))

    def _norm(self, block: str, total: Tensor) -> Tensor:
        gain, bias = self.weights[f"{block}/norm_gain"], self.weights[f"{block}/norm_bias"]
        normed = functional.layer_norm(total, gain.shape, gain, bias, self.spec.backbone.norm_epsilon)
        return self._tap(f"{block}/hidden", normed)

    def _head(self, pooled: Tensor) -> Tensor:
        self._tap("head/pooled", pooled)
        if self.spec.head.dense:
            dense = functional.linear(pooled, self.weights["head/in"], self.weights["head/in_bias"])
            pooled = self._tap("head/units", ACTIVATIONS[self.spec.head.dense](dense))
        return (pooled @ self.weights["head/out"]).float() + self.weights["head/out_bias"]

    def _tap(self, name: str, activation: Tensor) -> Tensor:
        if self.taps is not None:
            self.taps[name] = activation
        return activation
