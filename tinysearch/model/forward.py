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

from tinysearch.architectures import WORDS, Architecture, Attention, Convolution, GraphAttention, Layer, ModelSpec
from tinysearch.architectures.backbone import Activation
from tinysearch.model.mixers import apply_formula, convolve

Weights: TypeAlias = Mapping[str, Tensor]
Inputs: TypeAlias = Mapping[str, Tensor]

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "tanh": torch.tanh,
}
# Finite, since a padded token may have no real one in its window.
_MASKED_SCORE = -1e30


@dataclass(frozen=True)
class Forward:
    """One pass through an encoder. Activations are kept by name in `taps`, if that is given."""

    spec: ModelSpec
    weights: Weights
    taps: dict[str, Tensor] | None = None

    def __call__(self, inputs: Inputs, architecture: Architecture) -> Tensor:
        """(B, outputs), or (B, N, outputs) from a head that does not pool."""
        return self.conclude(self.states(inputs, architecture), inputs["attention_mask"].bool())

    def states(self, inputs: Inputs, architecture: Architecture) -> Tensor:
        """The last hidden states, of the first token alone if the head reads no other."""
        mask = inputs["attention_mask"].bool()
        hidden = self._embed(inputs)
        for layer in architecture.layers:
            mixer, ffn = f"{layer.source}/mixer", f"{layer.source}/ffn"
            first_only = self.spec.head.pooling == "first" and layer is architecture.last_mixing_layer
            update = self._mix(layer, hidden, mask, first_only) if layer.mixer else None
            hidden = self._add(mixer, hidden[:, :1] if first_only else hidden, update)
            hidden = self._add(ffn, hidden, self._feed_forward(ffn, hidden) if layer.ffn else None)
        return self._read("final", hidden)

    def scores(self, source: int) -> Tensor:
        """A layer's attention scores before their softmax, (B, H, N, N), from the `taps` of a pass."""
        assert self.taps
        query, key, _ = self._by_head(source, self.taps[f"{source}/mixer/qkv"])
        with torch.autocast("cpu", enabled=False):
            return query @ key.mT * self._scale(query)

    def conclude(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Outputs from the last hidden states."""
        return self._head(self._pool(hidden, mask))

    def _embed(self, inputs: Inputs) -> Tensor:
        ids, backbone = inputs["input_ids"], self.spec.backbone
        total = functional.embedding(ids, self.weights[WORDS])
        if not backbone.rotary_bases:
            total = total + self.weights["embeddings/positions"][: ids.shape[1]]
        if backbone.segments > 1:
            total = total + functional.embedding(inputs["token_type_ids"], self.weights["embeddings/segments"])
        elif backbone.segments:
            total = total + self.weights["embeddings/segments"]
        normed = self._norm("embeddings", total)
        return self._project_out("embeddings", normed).float() if backbone.embedding_width else normed

    def _mix(self, layer: Layer, hidden: Tensor, mask: Tensor, first_only: bool) -> Tensor:
        if isinstance(layer.mixer, Attention):
            return (self._attend_from_first if first_only else self._attend)(layer.source, hidden, mask)
        block = f"{layer.source}/mixer"
        if isinstance(layer.mixer, Convolution):
            reach = layer.mixer.kernel // 2 + 1 if first_only else None
            mixed = self._convolve(block, layer.mixer, self._read(block, hidden[:, :reach]), mask[:, :reach])
        else:
            assert isinstance(layer.mixer, GraphAttention)
            mixed = self._follow(layer.source, layer.mixer, self._read(block, hidden), mask)
        return self._project_out(block, (mixed[:, :1] if first_only else mixed).flatten(2))

    def _convolve(self, block: str, mixer: Convolution, hidden: Tensor, mask: Tensor) -> Tensor:
        values, gates = self._project_heads(f"{block}/glu", hidden).float().unbind(3)
        with torch.autocast("cpu", enabled=False):
            taps = self.weights[f"{block}/taps"] @ self.weights[f"{block}/taps{mixer.kernel}_map"]
            return convolve(values * gates.sigmoid(), taps, mask)

    def _follow(self, source: int, mixer: GraphAttention, hidden: Tensor, mask: Tensor) -> Tensor:
        inputs, backbone = {}, self.spec.backbone
        for name in mixer.formula.inputs:
            heads = self._project_heads(f"{source}/mixer/{name}", hidden).float().transpose(1, 2)
            inputs[name] = _rotate(heads, base) if (base := backbone.rotary_base(source)) and name in "QK" else heads
        with torch.autocast(hidden.device.type, enabled=False):
            offsets, scale = self._score_offsets(source, mask, mask.shape[1]), backbone.score_scale(mixer.head_size)
            return apply_formula(mixer.formula, inputs, mask, offsets, scale).transpose(1, 2)

    def _project_heads(self, name: str, hidden: Tensor) -> Tensor:
        bias = self.weights[f"{name}_bias"]
        projected = functional.linear(hidden, self.weights[name].flatten(0, -2), bias.flatten())
        return projected.view(*hidden.shape[:-1], *bias.shape)

    def _by_head(self, source: int, projected: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each (B, H, N, S)."""
        query, key, value = (part.transpose(1, 2) for part in projected.float().unbind(3))
        base = self.spec.backbone.rotary_base(source)
        return (_rotate(query, base), _rotate(key, base), value) if base else (query, key, value)

    def _attend(self, source: int, hidden: Tensor, mask: Tensor) -> Tensor:
        block = f"{source}/mixer"
        projected = self._project_heads(f"{block}/qkv", self._read(block, hidden))
        query, key, value = self._by_head(source, self._tap(f"{block}/qkv", projected))
        # These products are small and change shape every batch, and a CPU compiles each new bf16 shape.
        with torch.autocast("cpu", enabled=False):
            offsets = self._score_offsets(source, mask, queries=mask.shape[1])
            context = functional.scaled_dot_product_attention(query, key, value, offsets, scale=self._scale(query))
        return self._project_out(block, self._tap(f"{block}/context", context.transpose(1, 2)).flatten(2))

    def _attend_from_first(self, source: int, hidden: Tensor, mask: Tensor) -> Tensor:
        """The first token's update alone, (B, 1, D).

        With one query, the key projection can act on that query and the value projection on the
        weighted sum, so no token is projected. The key bias shifts all scores alike and drops out.
        Rotary keys differ by position, and so have to be projected.
        """
        block, base = f"{source}/mixer", self.spec.backbone.rotary_base(source)
        hidden = self._read(block, hidden)
        to_query, to_key, to_value = self.weights[f"{block}/qkv"].unbind(1)
        query_bias, key_bias, value_bias = self.weights[f"{block}/qkv_bias"].unbind(1)
        query = torch.einsum("bd,hsd->bhs", hidden[:, 0], to_query) + query_bias
        if base or self.taps is not None:
            self._tap(f"{block}/query", query[:, None])
            keys = self._tap(f"{block}/key", torch.einsum("bnd,hsd->bnhs", hidden, to_key) + key_bias)
        query = query * self._scale(query)
        seeking = (query if base else torch.einsum("bhs,hsd->bhd", query, to_key)).float()
        with torch.autocast("cpu", enabled=False):
            if base:
                scores = (_rotate(keys.transpose(1, 2).float(), base) @ seeking[..., None]).squeeze(-1)
            else:
                scores = seeking @ hidden.mT
            pooled = (scores + self._score_offsets(source, mask, queries=1)[:, :, 0]).softmax(-1) @ hidden
        context = torch.einsum("bhd,hsd->bhs", pooled, to_value) + value_bias
        return self._project_out(block, self._tap(f"{block}/context", context[:, None]).flatten(2))

    def _score_offsets(self, source: int, mask: Tensor, queries: int) -> Tensor:
        """What padding and distance add to the scores. It broadcasts to (B, H, queries, N)."""
        backbone, hidden_keys = self.spec.backbone, ~mask[:, None, None]
        if not (backbone.window(source) or backbone.distance_buckets):
            return hidden_keys * _MASKED_SCORE
        places = torch.arange(mask.shape[1], device=mask.device)
        distances = places - places[:queries, None]
        if window := backbone.window(source):
            hidden_keys = hidden_keys | (distances.abs() > window)
        if not backbone.distance_buckets:
            return hidden_keys * _MASKED_SCORE
        buckets, reach = places.new_tensor(backbone.distance_buckets), len(backbone.distance_buckets) // 2
        bias = self.weights[f"{source}/mixer/distance_bias"][:, buckets[distances.clamp(-reach, reach) + reach]]
        return hidden_keys * _MASKED_SCORE + bias

    def _scale(self, query: Tensor) -> float:
        return self.spec.backbone.score_scale(query.shape[-1])

    def _project_in(self, name: str, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.weights[name], self.weights[f"{name}_bias"])

    def _project_out(self, block: str, units: Tensor) -> Tensor:
        return functional.linear(
            units, self.weights[f"{block}/out"].flatten(0, -2).T, self.weights[f"{block}/out_bias"]
        )

    def _feed_forward(self, block: str, hidden: Tensor) -> Tensor:
        hidden = self._read(block, hidden)
        units = ACTIVATIONS[self.spec.backbone.activation](self._project_in(f"{block}/in", hidden))
        if self.spec.backbone.gated:
            units = units * self._project_in(f"{block}/gate", hidden)
        # Each unit's usual value lives in the bias, so cutting the unit loses only its variation.
        centred = units - self.weights[f"{block}/centre"].to(units.dtype)
        return self._project_out(block, self._tap(f"{block}/units", centred))

    def _read(self, block: str, hidden: Tensor) -> Tensor:
        """The stream as a block sees it."""
        has_norm = self.spec.backbone.pre_norm and f"{block}/norm_gain" in self.weights
        return self._norm(block, hidden) if has_norm else hidden

    def _add(self, block: str, hidden: Tensor, update: Tensor | None) -> Tensor:
        total = hidden + (self.weights[f"{block}/out_bias"] if update is None else update)
        return total if self.spec.backbone.pre_norm else self._norm(block, total)

    def _norm(self, block: str, total: Tensor) -> Tensor:
        gain, bias = self.weights[f"{block}/norm_gain"], self.weights[f"{block}/norm_bias"]
        normed = functional.layer_norm(total, gain.shape, gain, bias, self.spec.backbone.norm_epsilon)
        return self._tap(f"{block}/hidden", normed)

    def _pool(self, hidden: Tensor, mask: Tensor) -> Tensor:
        match self.spec.head.pooling:
            case "first":
                return hidden[:, 0]
            case "mean":
                return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            case "max":
                return hidden.masked_fill(~mask[..., None], _MASKED_SCORE).amax(1)
        return hidden

    def _head(self, pooled: Tensor) -> Tensor:
        head = self.spec.head
        if head.output == "hidden":
            return pooled
        if head.dense:
            pooled = ACTIVATIONS[head.dense](self._project_in("head/in", pooled))
            pooled = self._tap("head/units", self._norm("head", pooled.float()) if head.normed else pooled)
        matrix = self.weights[WORDS].T if head.output == "words" else self.weights["head/out"]
        outputs = (pooled @ matrix).float() + self.weights["head/out_bias"]
        return functional.normalize(outputs, dim=-1) if head.unit_length else outputs * head.scale

    def _tap(self, name: str, activation: Tensor) -> Tensor:
        if self.taps is not None:
            self.taps[name] = activation
        return activation


def _rotate(heads: Tensor, base: float) -> Tensor:
    """Rotary positions on (B, H, N, S). Unit i turns together with unit i + S/2."""
    length, size = heads.shape[-2:]
    speeds = 1.0 / base ** (torch.arange(0, size, 2, device=heads.device) / size)
    angles = torch.arange(length, device=heads.device)[:, None] * speeds
    (lower, upper), cos, sin = heads.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([lower * cos - upper * sin, upper * cos + lower * sin], -1)
