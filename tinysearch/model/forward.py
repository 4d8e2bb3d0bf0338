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

from tinysearch.architectures import WORDS, Architecture, Mixer, ModelSpec
from tinysearch.architectures.backbone import Activation
from tinysearch.model.mixers import MASKED_SCORE, TORCH_MIXERS, split_qkv
from tinysearch.model.rounding import with_rounding_noise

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
    # In training, this seeds the noise that int8 would add to what the head reads.
    noise_seed: int | None = None

    def __call__(self, inputs: Inputs, architecture: Architecture) -> Tensor:
        """(B, outputs), or (B, N, outputs) from a head that does not pool."""
        inputs = _part_read(inputs, architecture.length)
        return self.conclude(self.states(inputs, architecture), inputs["attention_mask"].bool())

    def states(self, inputs: Inputs, architecture: Architecture) -> Tensor:
        """The last hidden states, of the first token alone if the head reads no other."""
        return self.read("final", self.through(self.embed(inputs), inputs["attention_mask"].bool(), architecture))

    def through(self, hidden: Tensor, mask: Tensor, architecture: Architecture) -> Tensor:
        """The stream after these layers."""
        for layer in architecture.layers:
            mixer, ffn = f"{layer.source}/mixer", f"{layer.source}/ffn"
            first_only = self.spec.head.pooling == "first" and layer is architecture.last_mixing_layer
            contexts = self.contexts(layer.mixer, layer.source, hidden, mask, first_only) if layer.mixer else None
            hidden = self.add(mixer, hidden[:, :1] if first_only else hidden, contexts)
            hidden = self.add(ffn, hidden, self.units(ffn, hidden) if layer.ffn else None)
        return hidden

    def scores(self, source: int) -> Tensor:
        """A layer's attention scores before their softmax, (B, H, N, N), from the `taps` of a pass."""
        assert self.taps
        query, key, _ = split_qkv(self.taps[f"{source}/mixer/qkv"], self.spec.backbone.rotary_base(source))
        with torch.autocast(query.device.type, enabled=False):
            return query @ key.mT * self.spec.backbone.score_scale(query.shape[-1])

    def conclude(self, hidden: Tensor, mask: Tensor) -> Tensor:
        """Outputs from the last hidden states."""
        pooled = self._pool(hidden, mask)
        return self._head(pooled if self.noise_seed is None else with_rounding_noise(pooled, self.noise_seed))

    def embed(self, inputs: Inputs) -> Tensor:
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

    def contexts(self, mixer: Mixer, source: int, hidden: Tensor, mask: Tensor, first_only: bool) -> Tensor:
        """What a mixer gives its output projection."""
        if first_only and mixer.reach:
            hidden, mask = hidden[:, : mixer.reach], mask[:, : mixer.reach]
        mix = TORCH_MIXERS[mixer.name](mixer, source, self.spec.backbone, self.weights, self.taps, mask, first_only)
        block = f"{source}/mixer"
        mixed = mix(self.read(block, hidden))
        return self._tap(f"{block}/context", mixed[:, :1] if first_only else mixed).flatten(2)

    def _project_in(self, name: str, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.weights[name], self.weights[f"{name}_bias"])

    def _project_out(self, block: str, units: Tensor) -> Tensor:
        return functional.linear(
            units, self.weights[f"{block}/out"].flatten(0, -2).T, self.weights[f"{block}/out_bias"]
        )

    def units(self, block: str, hidden: Tensor) -> Tensor:
        """What an FFN gives its output projection."""
        hidden = self.read(block, hidden)
        units = ACTIVATIONS[self.spec.backbone.activation](self._project_in(f"{block}/in", hidden))
        if self.spec.backbone.gated:
            units = units * self._project_in(f"{block}/gate", hidden)
        # Each unit's usual value lives in the bias, so cutting the unit loses only its variation.
        centred = units - self.weights[f"{block}/centre"].to(units.dtype)
        return self._tap(f"{block}/units", centred)

    def read(self, block: str, hidden: Tensor) -> Tensor:
        """The stream as a block sees it."""
        has_norm = self.spec.backbone.pre_norm and f"{block}/norm_gain" in self.weights
        return self._norm(block, hidden) if has_norm else hidden

    def add(self, block: str, hidden: Tensor, units: Tensor | None) -> Tensor:
        """The stream after a block, which has no `units` if it was cut away."""
        update = self.weights[f"{block}/out_bias"] if units is None else self._project_out(block, units)
        return self.after(block, self._tap(f"{block}/sum", hidden + update))

    def after(self, block: str, total: Tensor) -> Tensor:
        """The stream, from the sum of a block's input and its update."""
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
                return hidden.masked_fill(~mask[..., None], MASKED_SCORE).amax(1)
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


def _part_read(inputs: Inputs, length: int | None) -> Inputs:
    """Cut each row as a tokenizer would, keeping the special token at its end."""
    mask = inputs["attention_mask"]
    if length is None or mask.shape[1] <= length:
        return inputs
    places = torch.arange(length, device=mask.device).repeat(len(mask), 1)
    places[:, -1] = (mask.sum(1) - 1).clamp_min(length - 1)
    return {name: values.gather(1, places) for name, values in inputs.items()}
