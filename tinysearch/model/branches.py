"""Bi-branch weight sharing (AutoBERT-Zero): a store from which any mix of mixers can start.

Each layer has an attention branch, the Q, K, V and P projections that any formula borrows, and a convolution branch,
whose one widest kernel lends its central taps through a learnt map for each size. All else is shared by both.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tinysearch.architectures import Architecture, ModelSpec, weight_shapes
from tinysearch.model.encoder import Encoder, corner
from tinysearch.model.mixers import TORCH_MIXERS


@dataclass(frozen=True)
class Branches:
    spec: ModelSpec
    weights: dict[str, Tensor]

    @classmethod
    def of(cls, encoder: Encoder) -> "Branches":
        """A branch that the encoder lacks starts from its values, so that the output projection suits it at once."""
        weights = _apart(encoder.weights)
        for layer in encoder.architecture.layers:
            if layer.mixer:
                block = f"{layer.source}/mixer/"
                own = {name.removeprefix(block): each for name, each in weights.items() if name.startswith(block)}
                values, bias = (TORCH_MIXERS[layer.mixer.name].values(own, end) for end in ("", "_bias"))
                for kind in TORCH_MIXERS.values():
                    for name, start in kind.branch(values, bias, encoder.spec.backbone).items():
                        weights[block + name] = _with_corner(start, own[name]) if name in own else start
        return cls(encoder.spec, weights)

    def child(self, architecture: Architecture) -> Encoder:
        """A subnet that owns its weights."""
        return Encoder(self.spec, architecture, self.cut(architecture))

    def cut(self, architecture: Architecture, prefix: str = "") -> dict[str, Tensor]:
        """Copies of a subnet's weights whose names begin so."""
        weights = {}
        for name, shape in weight_shapes(self.spec, architecture).items():
            if name.startswith(prefix):
                block, is_joined, end = name.partition("/qkv")
                whole = torch.stack([self.weights[f"{block}/{each}{end}"] for each in "QKV"], 1) if is_joined else None
                weights[name] = corner(self.weights[name] if whole is None else whole, shape).contiguous().clone()
        return weights

    def with_child(self, child: Encoder) -> "Branches":
        """The store with this child's weights written back."""
        learnt = {name: _with_corner(self.weights[name], each) for name, each in _apart(child.weights).items()}
        return Branches(self.spec, self.weights | learnt)


def _apart(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    apart: dict[str, Tensor] = {}
    for name, weight in weights.items():
        block, is_joined, end = name.partition("/qkv")
        apart |= (
            {f"{block}/{each}{end}": weight[:, at] for at, each in enumerate("QKV")} if is_joined else {name: weight}
        )
    return apart


def _with_corner(whole: Tensor, part: Tensor) -> Tensor:
    corner(whole := whole.clone(), tuple(part.shape)).copy_(part)
    return whole
