"""An architecture's work, as named amounts that a profile puts prices on.

Names are `kind/term`. A profile that has timed a kind of block can price any block of that kind.
Stored profiles hold these amounts, so a term may be added but never redefined.
"""

import math
from collections import defaultdict

from tinysearch.architectures import Architecture, ModelSpec
from tinysearch.architectures.mixers import EVOLVED_MIXERS
from tinysearch_latency import Serving, Terms

# A device may have any of these steps in cost. The fit gives no price to those that it lacks.
# Matrix kernels work on a fixed number of output columns at once, and what outgrows a cache is fetched from afar.
_COLUMNS = {columns: f"graph/padding_to_{columns}" for columns in (16, 32, 64)}
_WEIGHT_CACHES = {size: f"graph/weights_over_{size}mb" for size in (1, 8, 16, 32)}
_ACTIVATION_CACHES = {size: f"graph/activations_over_{size}mb" for size in (1, 8)}

STEPS = {
    **{name: f"widths that are not multiples of {columns}" for columns, name in _COLUMNS.items()},
    **{name: f"weights beyond {size} MB" for size, name in _WEIGHT_CACHES.items()},
    **{name: f"activations beyond {size} MB" for size, name in _ACTIVATION_CACHES.items()},
}
EVOLVED_KINDS = frozenset(kind.name for kind in EVOLVED_MIXERS)

# Every survey reaches this length. Longer text is a kind of its own, so that it is never priced without being timed.
LONGEST = 512
# Profiles of a single length hold none of the terms that begin so.
_BY_LENGTH, _OVER_LONGEST = "graph/length_", f"over-{LONGEST}-token/"
TOKENS = f"{_BY_LENGTH}tokens"


def cost_terms(spec: ModelSpec, architecture: Architecture, precision: str, serving: Serving) -> Terms:
    """The amounts of work in one run of the graph."""
    terms: Terms = defaultdict(float)
    seq_len = min(serving.seq_len, architecture.length or serving.seq_len)
    hidden, tokens = architecture.hidden, serving.batch * seq_len

    def add(kind: str, **amounts: float) -> None:
        for name, amount in amounts.items():
            terms[f"{kind}/{name}"] += amount

    def add_by_length(**amounts: float) -> None:
        """Add work whose share of the time changes with length, such as what short text pays for each weight."""
        for name, amount in amounts.items():
            terms[_BY_LENGTH + name] += amount

    def add_steps(inputs: int, outputs: int) -> None:
        """Of one product over every token."""
        add_by_length(weights=inputs * outputs, columns=outputs, tiles=inputs * outputs * math.ceil(tokens / 16))
        for columns, name in _COLUMNS.items():
            terms[name] += tokens * inputs * (-outputs % columns)
        for size, name in _ACTIVATION_CACHES.items():
            terms[name] += max(0.0, 4 * tokens * (inputs + outputs) / 1e6 - size)

    backbone, head = spec.backbone, spec.head
    # Attention with other positions is a kind of its own, since no fit could price the two parts apart.
    positions = "-rotary" if backbone.rotary_bases else "-distance" if backbone.distance_buckets else ""
    stream, embedded = tokens * hidden, tokens * (backbone.embedding_width or hidden)
    head_weights = hidden * (hidden * (head.dense is not None) + head.outputs)
    add("graph", runs=1, embeddings=embedded, segments=embedded * (backbone.segments > 1), head=head_weights)
    if backbone.embedding_width:
        add("embedding-projection", products=embedded * hidden, stream=stream)
    every_token = True
    for layer in architecture.layers:
        if mixer := layer.mixer:
            first_only = head.pooling == "first" and layer is architecture.last_mixing_layer
            length = min(seq_len, mixer.reach) if first_only and mixer.reach else seq_len
            every_token, kind = not first_only, mixer.name
            if mixer.is_standard:
                kind = ("first-token" if first_only else kind) + positions
            add(kind, **mixer.work(backbone, layer.source, hidden, serving.batch, length, first_only))
            if mixer.is_standard and every_token:
                rows = tokens * mixer.heads
                add_by_length(score_rows=rows, large_scores=max(0.0, 4 * rows * seq_len / 1e6 - 1))
                add_steps(hidden, 3 * mixer.width)
                add_steps(mixer.width, hidden)
        if not every_token:
            add(f"first-token{positions}", ffn=hidden * layer.ffn)
            continue
        # A norm before a block goes when the block does, so the block's own terms price it.
        add("pre-norm" if backbone.pre_norm else "graph", norms=2, norm_stream=2 * stream)
        if layer.ffn:
            kind = f"ffn-{'gated-' if backbone.gated else ''}{backbone.activation}"
            add(kind, blocks=1, stream=stream, units=tokens * layer.ffn, products=stream * layer.ffn)
            for _ in range(1 + backbone.gated):
                add_steps(hidden, layer.ffn)
            add_steps(layer.ffn, hidden)
    if head.pooling == "none" and head.output != "hidden":
        add("token-head", stream=stream, products=tokens * head_weights)
    elif every_token and head.pooling != "none":
        add(f"{head.pooling}-pooling", stream=stream)
    gates = backbone.gated * hidden * sum(layer.ffn for layer in architecture.layers)
    megabytes = (architecture.matrix_weights + gates + head_weights) * (1 if precision == "int8" else 4) / 1e6
    for size, name in _WEIGHT_CACHES.items():
        terms[name] = max(0.0, megabytes - size)
    # Weights that outgrow a core's own cache are all fetched again in every run, and they evict each block's code.
    add_by_length(
        spilled_1mb=megabytes * min(max(2 * megabytes - 1, 0), 1),
        spilled_2mb=megabytes * min(max(megabytes - 1, 0), 1),
        evicted_layers=len(architecture.layers) * min(megabytes / 2, 1),
    )
    add_by_length(tokens=tokens, dense_head=head.dense is not None, large_stream=max(0.0, 4 * stream / 1e6 - 0.25))
    terms[f"{_OVER_LONGEST}stream"] = serving.batch * max(0, seq_len - LONGEST) * hidden
    return dict(terms)


def single_length_terms(terms: Terms) -> Terms:
    """Return the terms that a profile of a single length holds."""
    return {name: amount for name, amount in terms.items() if not name.startswith((_BY_LENGTH, _OVER_LONGEST))}


def is_evolved(terms: Terms) -> bool:
    return any(f"{kind}/blocks" in terms for kind in EVOLVED_KINDS)


def multiply_adds(terms: Terms) -> float:
    """In the products that run for every token."""
    total = 0.0
    for name, amount in terms.items():
        kind, _, term = name.partition("/")
        if kind.startswith("attention"):
            total += amount * {"products": 4, "score_products": 2}.get(term, 0)
        elif kind in EVOLVED_KINDS and term in ("products", "head_products"):
            total += amount
        elif kind.startswith("ffn-") and term == "products":
            total += amount * (3 if "gated" in kind else 2)
    return total
