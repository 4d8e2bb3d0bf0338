"""An architecture's work, as named amounts that a profile puts prices on.

Names are `kind/term`. A profile that has timed a kind of block can price any block of that kind.
"""

from collections import defaultdict

from tinysearch.architecture import Architecture
from tinysearch.backbone import ModelSpec, Precision
from tinysearch_latency import Serving, Terms

# Matrix kernels work on this many output columns at once.
_COLUMNS = 16
# Weights beyond a cache's size are fetched from further away on every run.
_CACHE_MEGABYTES = (1, 8, 16, 32)


def cost_terms(spec: ModelSpec, architecture: Architecture, precision: Precision, serving: Serving) -> Terms:
    """The amounts of work in one run of the graph."""
    terms: Terms = defaultdict(float)

    def add(kind: str, **amounts: float) -> None:
        for name, amount in amounts.items():
            terms[f"{kind}/{name}"] += amount

    hidden, rows, length = _padded(architecture.hidden), serving.batch, serving.seq_len
    stream = rows * length * hidden
    add("graph", runs=1, embeddings=stream, segments=stream * (spec.backbone.segments > 1))
    matrices = hidden * hidden * (spec.head.dense is not None)
    add("graph", head=matrices)
    every_token = True
    for layer in architecture.layers:
        if layer.mixer:
            heads, width = layer.mixer.heads, _padded(layer.mixer.width)
            matrices += 4 * hidden * width
            if spec.head.pooling == "first" and layer is architecture.last_mixing_layer:
                every_token = False
                add("first-token", blocks=1, attention=hidden * width, reads=stream, scores=stream * heads)
            else:
                scores = rows * heads * length * length
                add("attention", blocks=1, stream=stream, units=rows * length * width, products=stream * width)
                add("attention", scores=scores, score_products=scores * _padded(layer.mixer.head_size))
        ffn = _padded(layer.ffn)
        matrices += 2 * hidden * ffn
        if not every_token:
            add("first-token", ffn=hidden * ffn)
        elif ffn:
            kind = f"ffn-{spec.backbone.activation}"
            add(kind, blocks=1, stream=stream, units=rows * length * ffn, products=stream * ffn)
    if every_token:
        add("mean-pooling", stream=stream)
    whole_blocks = 2 * len(architecture.layers)
    if not every_token:
        whole_blocks = 2 * architecture.layers.index(architecture.last_mixing_layer)
    add("graph", norms=whole_blocks, norm_stream=whole_blocks * stream)
    megabytes = matrices * (1 if precision == "int8" else 4) / 1e6
    add("graph", **{f"weights_over_{size}mb": max(0.0, megabytes - size) for size in _CACHE_MEGABYTES})
    return dict(terms)


def _padded(width: int) -> int:
    return -(-width // _COLUMNS) * _COLUMNS
