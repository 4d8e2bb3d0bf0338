"""Which shapes and lengths a profile times: random ones at first, then those of which the predictor is least sure."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tinysearch.architectures import Architecture, Attention, Head, Layer, ModelSpec, Pooling
from tinysearch.architectures.mixers import EVOLVED_MIXERS
from tinysearch.architectures.space import log_uniform
from tinysearch.graph.costs import LONGEST, cost_terms, multiply_adds
from tinysearch_latency import Entry, Serving, Terms, doubts

FEWEST_PROBES = 12

# Multiply-adds in the first probe, and in the largest at 128 tokens: about a DistilBERT.
_FIRST_WORK, _MOST_WORK = 1e8, 5e9
_LEAST_WORK = 1e7
_MOST_WEIGHTS = 4e7
_HIDDEN_SIZES = (32, 64, 128, 192, 256, 312, 384, 384, 512, 564, 640, 768, 768, 768, 1024)
_HEAD_SIZES = (16, 24, 26, 32, 32, 32, 40, 48, 64, 64, 64)
_POOLINGS: tuple[Pooling, ...] = ("first", "mean")
_RIVALS = 8
_DEPTHS = (2, 2, 3, 3, 4, 5, 6, 6, 8, 12)
# By place in each dozen. Only these show the price of the embeddings and of a first-token layer. Odd ones pool by mean.
_SMALL_DEPTHS = {4: (1,), 7: (0,), 9: (1,), 10: (1,)}
# By place in each dozen. The other places go to the length that is served, which even a brief survey must price well.
_LENGTHS = {2: 8, 5: LONGEST, 8: 32, 11: 128}


@dataclass(frozen=True)
class Probe:
    spec: ModelSpec
    architecture: Architecture
    seq_len: int

    def terms(self, precision: str, serving: Serving) -> Terms:
        return cost_terms(self.spec, self.architecture, precision, replace(serving, seq_len=self.seq_len))


def planned_length(serving: Serving, index: int) -> int:
    """Return the length of the probe at this place in a survey, where leverage does not choose it."""
    return _LENGTHS.get(index % FEWEST_PROBES, serving.seq_len)


def next_probe(spec: ModelSpec, serving: Serving, taken: Sequence[Entry], most_ms: float) -> Probe:
    """The shape to time after those `taken` in one precision. One run of it should stay within `most_ms`."""
    index = len(taken)
    # Small probes use the device least well, so going by the fastest rate so far still errs on the safe side.
    rate = max((multiply_adds(entry.terms) / entry.ms for entry in taken), default=0.0)
    affordable = max(rate * most_ms, _LEAST_WORK) if rate else _FIRST_WORK
    head = Head(pooling=_POOLINGS[index % 2], dense="tanh" if index % 3 else None)
    if spec.head.pooling not in _POOLINGS and index % 3 == 2:
        head = spec.head
    spec = ModelSpec(replace(spec.backbone, positions=max(serving.seq_len, LONGEST)), head)
    rng = random.Random(index)
    depths = _SMALL_DEPTHS.get(index % FEWEST_PROBES, _DEPTHS)

    def draw(seq_len: int) -> Probe:
        limit = min(affordable, _MOST_WORK * math.sqrt(serving.batch * seq_len / 128))
        return Probe(spec, _draw(rng, spec, replace(serving, seq_len=seq_len), limit, depths), seq_len)

    if index < FEWEST_PROBES:
        return draw(planned_length(serving, index))
    # One probe in five stays at the length that is served. Five shares no factor with the cycles of heads and depths.
    lengths = (round(log_uniform(rng, min(_LENGTHS.values()), LONGEST)) for _ in range(_RIVALS))
    rivals = [draw(each if index % 5 else serving.seq_len) for each in lengths]
    untimed = [each.terms(taken[0].precision, serving) for each in rivals]
    doubt = doubts([(entry.terms, entry.ms) for entry in taken], untimed)
    return rivals[doubt.index(max(doubt))]


def evolved_probe(spec: ModelSpec, serving: Serving, index: int, most_work: float) -> Probe:
    """Layers of each evolved kind in turn. Their FFNs are thin, so that the mixers' cost shows."""
    rng, layers = random.Random(f"evolved {index}"), []
    spec = ModelSpec(replace(spec.backbone, positions=max(serving.seq_len, 2)), Head(pooling="mean"))
    shape, kind = _draw(rng, spec, serving, most_work, _DEPTHS), EVOLVED_MIXERS[index % len(EVOLVED_MIXERS)]
    setting = kind.sample(rng, index // len(EVOLVED_MIXERS))
    for layer in shape.layers:
        layers.append(Layer(layer.source, layer.mixer and layer.mixer.as_kind(kind, setting), min(layer.ffn, 32)))
    return Probe(spec, Architecture(shape.hidden, tuple(layers)), serving.seq_len)


def _draw(rng: random.Random, spec: ModelSpec, serving: Serving, limit: float, depths: Sequence[int]) -> Architecture:
    """A random shape, with layers alike or not, and widths that suit the vector unit or not."""
    while True:
        hidden, depth = rng.choice(_HIDDEN_SIZES), rng.choice(depths)
        head_size, heads = rng.choice(_HEAD_SIZES), log_uniform(rng, 1, max(2, min(12, hidden / 16)))
        if spec.backbone.rotary_bases:
            head_size = spec.backbone.source_head_size
        ffn, spread, step = hidden * log_uniform(rng, 0.15, 4), rng.choice((0.0, 0.7)), rng.choice((2, 32, 32))
        layers = []
        for source in range(depth):
            mixer = Attention(max(1, round(heads * rng.uniform(1 - spread, 1 + spread))), head_size)
            units = step * max(1, round(ffn * rng.uniform(1 - spread, 1 + spread) / step))
            # Some blocks go missing, so that norms are priced apart from the blocks before them.
            lost = rng.choice(("mixer", "ffn", "", "", "", "")) if spread and 0 < source < depth - 1 else ""
            layers.append(Layer(source, None if lost == "mixer" else mixer, 0 if lost == "ffn" else units))
        shape = Architecture(hidden, tuple(layers))
        if shape.matrix_weights <= _MOST_WEIGHTS and multiply_adds(cost_terms(spec, shape, "fp32", serving)) <= limit:
            return shape
        limit *= 1.01
