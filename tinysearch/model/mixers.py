"""What each kind of mixer computes. `graph/mixers.py` mirrors it.

Shapes: B rows, N tokens, D hidden units, H heads, S units in a head.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.architectures import Backbone, Convolution, Formula, GraphAttention, Mixer
from tinysearch.architectures.formula import EPSILON

MASKED_SCORE = -1e30
_PLAIN: dict[str, Callable[..., Tensor]] = {"neg": torch.neg, "add": torch.add, "softsign": functional.softsign}


@dataclass(frozen=True)
class TorchMixer:
    """One pass through a mixer."""

    mixer: Mixer
    source: int
    backbone: Backbone
    weights: Mapping[str, Tensor]
    taps: dict[str, Tensor] | None
    mask: Tensor
    first_only: bool

    def __call__(self, hidden: Tensor) -> Tensor:
        """(B, N, H, S), for the output projection. If `first_only`, the first token's will do."""
        raise NotImplementedError

    def _weight(self, name: str) -> Tensor:
        return self.weights[f"{self.source}/mixer/{name}"]

    def _project(self, name: str, hidden: Tensor) -> Tensor:
        bias = self._weight(f"{name}_bias")
        projected = functional.linear(hidden, self._weight(name).flatten(0, -2), bias.flatten())
        return projected.view(*hidden.shape[:-1], *bias.shape)

    def _score_offsets(self, queries: int) -> Tensor:
        """What padding and distance add to the scores. It broadcasts to (B, H, queries, N)."""
        window, hidden_keys = self.backbone.window(self.source), ~self.mask[:, None, None]
        if not (window or self.backbone.distance_buckets):
            return hidden_keys * MASKED_SCORE
        places = torch.arange(self.mask.shape[1], device=self.mask.device)
        distances = places - places[:queries, None]
        # A padded token sees itself, since a fused kernel's gradient is undefined where a whole row is masked.
        offsets = (
            (hidden_keys | (distances.abs() > window)) & (distances != 0) if window else hidden_keys
        ) * MASKED_SCORE
        if not (buckets := self.backbone.distance_buckets):
            return offsets
        index = distances.clamp(-(reach := len(buckets) // 2), reach) + reach
        return offsets + self._weight("distance_bias")[:, places.new_tensor(buckets)[index]]


class TorchAttention(TorchMixer):
    def __call__(self, hidden: Tensor) -> Tensor:
        base, scale = self.backbone.rotary_base(self.source), self.backbone.score_scale(self.mixer.head_size)
        if self.first_only:
            return self._from_first(hidden, base, scale)
        projected = self._project("qkv", hidden)
        if self.taps is not None:
            self.taps[f"{self.source}/mixer/qkv"] = projected
        query, key, value = split_qkv(projected, base)
        # These products change shape every batch, and each new bf16 shape is planned anew. The mask needs fp32 too.
        with torch.autocast(hidden.device.type, enabled=False):
            offsets = self._score_offsets(queries=hidden.shape[1])
            return functional.scaled_dot_product_attention(query, key, value, offsets, scale=scale).transpose(1, 2)

    def _from_first(self, hidden: Tensor, base: float, scale: float) -> Tensor:
        """With one query, the key projection can act on that query and the value projection on the
        weighted sum, so no token is projected. The key bias shifts all scores alike and drops out.
        Rotary keys differ by position, and so have to be projected.
        """
        to_query, to_key, to_value = self._weight("qkv").unbind(1)
        query_bias, key_bias, value_bias = self._weight("qkv_bias").unbind(1)
        query = torch.einsum("bd,hsd->bhs", hidden[:, 0], to_query) + query_bias
        if base or self.taps is not None:
            keys = torch.einsum("bnd,hsd->bnhs", hidden, to_key) + key_bias
        if self.taps is not None:
            self.taps.update({f"{self.source}/mixer/query": query[:, None], f"{self.source}/mixer/key": keys})
        seeking = (query * scale if base else torch.einsum("bhs,hsd->bhd", query * scale, to_key)).float()
        with torch.autocast(hidden.device.type, enabled=False):
            if base:
                scores = (_rotate(keys.transpose(1, 2).float(), base) @ seeking[..., None]).squeeze(-1)
            else:
                scores = seeking @ hidden.mT
            pooled = (scores + self._score_offsets(queries=1)[:, :, 0]).softmax(-1) @ hidden
        return (torch.einsum("bhd,hsd->bhs", pooled, to_value) + value_bias)[:, None]


class TorchFormula(TorchMixer):
    mixer: GraphAttention

    def __call__(self, hidden: Tensor) -> Tensor:
        inputs, real = {}, self.mask[:, None, None]
        for name in self.mixer.formula.inputs:
            heads = self._project(name, hidden).float().transpose(1, 2)
            inputs[name] = _rotate(heads, self.backbone.rotary_base(self.source)) if name in "QK" else heads

        def apply(node: Formula, operands: list[Tensor]) -> Tensor:
            match node.op, operands:
                case "transpose", [value]:
                    return value.mT
                case "scale", [value]:
                    return value * self.backbone.score_scale(self.mixer.head_size)
                case "softmax", [value] if node.shape == "nn":
                    return (value + offsets).softmax(-1)
                case "softmax", [value]:
                    return (value.masked_fill(~real, -torch.inf) if node.shape[1] == "n" else value).softmax(-1)
                case "logsigmoid", [value]:
                    return functional.logsigmoid(value)
                case "matmul", [left, right]:
                    return (left * real if node.sums_padding else left) @ right
                case "cosine", [left, right]:
                    return (left / (_squares(left) + EPSILON).sqrt()) @ (right / (_squares(right) + EPSILON).sqrt()).mT
                case "euclidean", [left, right]:
                    return ((_squares(left) + _squares(right).mT - 2 * left @ right.mT).relu() + EPSILON).sqrt()
            return _PLAIN[node.op](*operands) if operands else inputs[node.op]

        with torch.autocast(hidden.device.type, enabled=False):
            offsets = self._score_offsets(queries=hidden.shape[1])
            return self.mixer.formula.evaluate(apply).transpose(1, 2)


class TorchConvolution(TorchMixer):
    mixer: Convolution

    def __call__(self, hidden: Tensor) -> Tensor:
        mixer, (values, gates) = self.mixer, self._project("glu", hidden).float().unbind(3)
        with torch.autocast(hidden.device.type, enabled=False):
            taps = (self._weight("taps") @ self._weight(f"taps{mixer.kernel}_map")).softmax(-1)
            kernels = taps[:, mixer.tap_places].repeat_interleave(mixer.head_size, 0)[:, None]
            channels = ((values * gates.sigmoid()).flatten(2) * self.mask[..., None]).mT
            mixed = functional.conv1d(channels, kernels, padding=mixer.kernel // 2, groups=mixer.width)
            return mixed.mT.reshape(values.shape)


TORCH_MIXERS = {"attention": TorchAttention, "formula": TorchFormula, "convolution": TorchConvolution}


def split_qkv(projected: Tensor, rotary_base: float) -> tuple[Tensor, Tensor, Tensor]:
    """Queries, keys and values, each (B, H, N, S)."""
    query, key, value = (part.transpose(1, 2) for part in projected.float().unbind(3))
    return _rotate(query, rotary_base), _rotate(key, rotary_base), value


def _rotate(heads: Tensor, base: float) -> Tensor:
    """Rotary positions on (B, H, N, S), unless `base` is 0. Unit i turns together with unit i + S/2."""
    if not base:
        return heads
    length, size = heads.shape[-2:]
    speeds = 1.0 / base ** (torch.arange(0, size, 2, device=heads.device) / size)
    angles = torch.arange(length, device=heads.device)[:, None] * speeds
    (lower, upper), cos, sin = heads.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([lower * cos - upper * sin, upper * cos + lower * sin], -1)


def _squares(rows: Tensor) -> Tensor:
    return rows.square().sum(-1, keepdim=True)
