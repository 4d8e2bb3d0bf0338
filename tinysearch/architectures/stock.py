"""Which shapes plain transformers can load."""

from tinysearch.architectures.architecture import Architecture
from tinysearch.architectures.backbone import Backbone, ModelSpec
from tinysearch.architectures.mixers import Attention


def stock_mixers(backbone: Backbone, full: Attention, hidden: int) -> list[Attention]:
    """The cuts of `full` that are as wide as the stream."""
    if hidden == backbone.embedding_width:
        # transformers would leave out the embeddings' projection.
        return []
    return [
        Attention(heads, hidden // heads)
        # Layers that share one table of distance biases must all keep the same heads.
        for heads in range(full.heads if backbone.distance_buckets else 1, full.heads + 1)
        if hidden % heads == 0 and (full.head_size if backbone.rotary_bases else 1) <= hidden // heads <= full.head_size
    ]


def head_fault(spec: ModelSpec) -> str | None:
    """Why no shape of this model is a stock one, or None."""
    if spec.head.pooling == "mean" and spec.head.output == "logits" and not spec.head.normed:
        return "its head reads the mean of the tokens, which this family's classifier cannot"
    return None


def stock_fault(spec: ModelSpec, full: Attention, shape: Architecture) -> str | None:
    """Why transformers cannot load this shape, or None if it can."""
    if not shape.layers:
        return "it has no layers"
    if shape.length:
        return f"it reads only {shape.length} tokens of a text"
    first = shape.layers[0]
    if not first.ffn or any((layer.mixer, layer.ffn) != (first.mixer, first.ffn) for layer in shape.layers):
        return "its layers are not whole and alike"
    if first.mixer not in stock_mixers(spec.backbone, full, shape.hidden):
        return "its heads do not suit its hidden width"
    if spec.backbone.pre_norm and first.source:
        return "it lacks the first layer, which alone has no norm"
    return head_fault(spec)
