"""Bi-branch weight sharing (AutoBERT-Zero): a store from which any mix of mixers can start.

Each layer has an attention branch, the Q, K, V and P projections that any formula borrows, and a convolution branch,
whose one widest kernel lends its central taps through a learnt map for each size. All else is shared by both.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tinysearch.architectures import Architecture, ModelSpec, weight_shapes
from tinysearch.architectures.architecture import KERNELS
from tinysearch.model.encoder import Encoder, corner

# A new kernel's logits fall by this much with each step from the centre, so that a wide one is no plain average.
_FALL = 0.15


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
                weights |= {block + name: each for name, each in _both_branches(own, encoder.spec).items()}
        return cls(encoder.spec, weights)

    def child(self, architecture: Architecture) -> Encoder:
        """A subnet that owns its weights."""
        weights = {}
        for name, shape in weight_shapes(self.spec, architecture).items():
            block, is_joined, end = name.partition("/qkv")
            whole = torch.stack([self.weights[f"{block}/{each}{end}"] for each in "QKV"], 1) if is_joined else None
            weights[name] = corner(self.weights[name] if whole is None else whole, shape).contiguous().clone()
        return Encoder(self.spec, architecture, weights)

    def with_child(self, child: Encoder) -> "Branches":
        """The store with this child's weights written back."""
        weights = dict(self.weights)
        for name, learnt in _apart(child.weights).items():
            weights[name] = weights[name].clone()
            corner(weights[name], tuple(learnt.shape)).copy_(learnt)
        return Branches(self.spec, weights)


def _apart(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    apart: dict[str, Tensor] = {}
    for name, weight in weights.items():
        block, is_joined, end = name.partition("/qkv")
        apart |= (
            {f"{block}/{each}{end}": weight[:, at] for at, each in enumerate("QKV")} if is_joined else {name: weight}
        )
    return apart


def _both_branches(own: dict[str, Tensor], spec: ModelSpec) -> dict[str, Tensor]:
    out = own["out"]
    new: dict[str, Tensor] = {}
    for end in ("", "_bias"):
        values = next((own[name + end] for name in "VPKQ" if name in own), None)
        values = own[f"glu{end}"][:, 0] / 2 if values is None else values
        # A gate of zero lets half through.
        new |= {name + end: values for name in "QKVP"} | {f"glu{end}": torch.stack([2 * values, 0 * values], 1)}
    distances = (torch.arange(KERNELS[-1], device=out.device) + 1) // 2
    taps = (-_FALL * distances).repeat(len(out), 1)
    if "taps" in own:
        taps[:, : own["taps"].shape[1]] = own["taps"]
    new |= {f"taps{kernel}_map": torch.eye(kernel, device=out.device) for kernel in KERNELS}
    if buckets := spec.backbone.distance_buckets:
        new["distance_bias"] = out.new_zeros(len(out), max(buckets) + 1)
    return new | own | {"taps": taps}
