"""The name and shape of every weight.

Elastic axes come first and are sorted by importance, so a subnet's weight is always
the leading corner of the supernet's weight of the same name.
"""

from math import prod

from tinysearch.architectures.architecture import Architecture
from tinysearch.architectures.backbone import Backbone, Head, ModelSpec
from tinysearch.architectures.mixers import Shapes

WORDS = "embeddings/words"


def weight_shapes(spec: ModelSpec, architecture: Architecture) -> Shapes:
    """All the weights that `architecture` uses."""
    backbone, head, hidden = spec.backbone, spec.head, architecture.hidden
    width = backbone.embedding_width or hidden
    shapes: Shapes = {WORDS: (backbone.vocabulary, width)}
    if not backbone.rotary_bases:
        shapes["embeddings/positions"] = (backbone.positions, width)
    if backbone.segments:
        shapes["embeddings/segments"] = (backbone.segments, width)
    shapes |= _norm("embeddings", width)
    if backbone.embedding_width:
        shapes |= {"embeddings/out": (width, hidden), "embeddings/out_bias": (hidden,)}
    for layer in architecture.layers:
        mixer, ffn = f"{layer.source}/mixer", f"{layer.source}/ffn"
        if layer.mixer:
            shapes |= {f"{mixer}/{name}": shape for name, shape in layer.mixer.weight_shapes(backbone, hidden).items()}
        if layer.ffn:
            for part in ("in", "gate") if backbone.gated else ("in",):
                shapes |= {f"{ffn}/{part}": (layer.ffn, hidden), f"{ffn}/{part}_bias": (layer.ffn,)}
            shapes |= {f"{ffn}/out": (layer.ffn, hidden), f"{ffn}/centre": (layer.ffn,)}
        # A block that is cut away leaves its bias, and any norm after it: the limit of making it ever thinner.
        for block, reads_norm in ((mixer, layer.mixer and layer.source), (ffn, layer.ffn)):
            shapes[f"{block}/out_bias"] = (hidden,)
            shapes |= _norm(block, hidden) if reads_norm or not backbone.pre_norm else {}
    shapes |= _norm("final", hidden) if backbone.pre_norm else {}
    if head.output == "hidden":
        return shapes
    if head.output == "words":
        dense = {"head/in": (width, hidden), "head/in_bias": (width,)}
        return shapes | dense | _norm("head", width) | {"head/out_bias": (backbone.vocabulary,)}
    if head.dense:
        shapes |= {"head/in": (hidden, hidden), "head/in_bias": (hidden,)}
    shapes |= _norm("head", hidden) if head.normed else {}
    return shapes | {"head/out": (hidden, head.outputs), "head/out_bias": (head.outputs,)}


def count_parameters(backbone: Backbone, architecture: Architecture) -> int:
    """Embeddings, encoder and pooler, as the AutoTinyBERT paper counts them."""
    shapes = weight_shapes(ModelSpec(backbone, Head(outputs=0)), architecture)
    # FFN centres fold into the bias that follows them, and a kernel's map into its taps.
    return sum(prod(shape) for name, shape in shapes.items() if not name.endswith(("/centre", "_map")))


def _norm(block: str, hidden: int) -> Shapes:
    return {f"{block}/norm_gain": (hidden,), f"{block}/norm_bias": (hidden,)}
