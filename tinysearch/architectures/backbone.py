"""What a model is apart from its shape: the facts that no search changes."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "relu", "tanh"]
# With "none", the head reads every token by itself.
Pooling: TypeAlias = Literal["first", "mean", "max", "none"]
# "words" predicts tokens through the word embeddings. "hidden" is no head at all, but the last hidden states.
Output: TypeAlias = Literal["logits", "span", "embedding", "words", "hidden"]
Precision: TypeAlias = Literal["fp32", "int8"]

PRECISIONS: tuple[Precision, ...] = ("fp32", "int8")


@dataclass(frozen=True)
class Backbone:
    """An encoder's embeddings, norms and blocks. The defaults are BERT's."""

    vocabulary: int = 30522
    positions: int = 512
    segments: int = 2
    activation: Activation = "gelu"
    norm_epsilon: float = 1e-12
    # Attention scores are divided by the root of this, however far a head is cut,
    # so a narrower head approximates the pretrained one instead of sharpening it.
    source_head_size: int = 64
    # Or else by the root of the size that is kept, as in AutoTinyBERT.
    scales_by_kept_size: bool = False
    # Embeddings of a width of their own, which are projected to the hidden width.
    embedding_width: int | None = None
    # A norm comes before each block but the first, and one ends the stack.
    pre_norm: bool = False
    gated: bool = False
    # The bucket of each distance from query to key, from -n to n. Each head learns a bias for each bucket.
    distance_buckets: tuple[int, ...] = ()
    # For each source layer: the base of its rotary positions, which replace the table of positions,
    # and how many tokens it sees on each side (0 for all).
    rotary_bases: tuple[float, ...] = ()
    windows: tuple[int, ...] = ()

    def score_scale(self, head_size: int) -> float:
        return float((head_size if self.scales_by_kept_size else self.source_head_size) ** -0.5)

    def rotary_base(self, source: int) -> float:
        """The pattern repeats, for probes that are deeper than the model."""
        return self.rotary_bases[source % len(self.rotary_bases)] if self.rotary_bases else 0.0

    def window(self, source: int) -> int:
        return self.windows[source % len(self.windows)] if self.windows else 0


@dataclass(frozen=True)
class Head:
    """How the last hidden states become outputs: pool, an optional dense layer and norm, then a linear map.

    Its result is multiplied by `scale`, or brought to `unit_length`. A `span` has a start and an end for each token.
    """

    outputs: int = 2
    pooling: Pooling = "first"
    dense: Activation | None = "tanh"
    normed: bool = False
    output: Output = "logits"
    scale: float = 1.0
    unit_length: bool = False

    @property
    def gives_states(self) -> bool:
        """Whether it gives a vector for each token, as a general model does while it is distilled."""
        return self.output == "embedding" and self.pooling == "none"


NO_HEAD = Head(0, "none", None, output="hidden")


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
