"""What a model is apart from its shape: the facts that no search changes."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "relu", "tanh"]
Pooling: TypeAlias = Literal["first", "mean"]
Precision: TypeAlias = Literal["fp32", "int8"]

PRECISIONS: tuple[Precision, ...] = ("fp32", "int8")


@dataclass(frozen=True)
class Backbone:
    """A post-LayerNorm encoder with learned positions. The defaults are BERT's."""

    vocabulary: int = 30522
    positions: int = 512
    segments: int = 2
    activation: Activation = "gelu"
    norm_epsilon: float = 1e-12
    # Attention scores are divided by the root of this, however far a head is cut,
    # so a narrower head approximates the pretrained one instead of sharpening it.
    source_head_size: int = 64


@dataclass(frozen=True)
class Head:
    """How the last hidden states become outputs: pool, an optional dense layer, then a linear map."""

    outputs: int = 2
    pooling: Pooling = "first"
    dense: Activation | None = "tanh"


@dataclass(frozen=True)
class ModelSpec:
    """With an architecture, this fixes every weight's shape and everything that a model computes."""

    backbone: Backbone = Backbone()
    head: Head = Head()

    def with_vocabulary(self, size: int) -> "ModelSpec":
        return replace(self, backbone=replace(self.backbone, vocabulary=size))

    @property
    def input_names(self) -> tuple[str, ...]:
        segments = ("token_type_ids",) if self.backbone.segments > 1 else ()
        return ("input_ids", "attention_mask", *segments)
