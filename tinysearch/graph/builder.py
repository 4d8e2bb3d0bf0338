"""The ONNX graph of an architecture. Probes and exports both come from here, so what is timed is what ships.

It mirrors `model/forward.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, prod
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from tinysearch.architectures import WORDS, Architecture, ModelSpec, Precision, weight_shapes
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.errors import InputError
from tinysearch.graph.cascade import SECOND_PREFIX, Gate, write_cascade, write_margins, write_sureness
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.graph.mixers import ONNX_MIXERS
from tinysearch.graph.ngrams import Ngrams, write_ngrams
from tinysearch.graph.positions import Positions
from tinysearch.graph.words import WORD_BITS, WordStorage, look_up, pack, table_bytes
from tinysearch.graph.writer import GraphWriter
from tinysearch.tasks import Floats
from tinysearch_latency import Graph

# Protocol buffers, and so single-file ONNX models, stop at 2 GiB.
MAX_FILE_BYTES = 2**31 - 2**20

_PROBE_VOCABULARY = 256
_AS_THE_LAYERS = WordStorage()
# A table with fewer numbers than this is not worth storing in a way of its own.
_LEAST_TABLE = 50_000
# Of a limit on the file's size.
_WORDS_SHARE = 0.5
# Beside a matrix of this many weights, dividing its inputs takes so little time that probes can leave it out.
_LEAST_SMOOTHED = 1_000_000
SMOOTHING_SCOPE = "smoothing"


class SecondStage(NamedTuple):
    """An encoder with the same inputs and outputs as the first, which answers the rows that a gate defers."""

    spec: ModelSpec
    architecture: Architecture
    weights: Mapping[str, Floats]


def build_graph(
    spec: ModelSpec,
    architecture: Architecture,
    weights: Mapping[str, Floats],
    precision: Precision,
    dialect: Dialect = SAFE_DIALECT,
    words: WordStorage = _AS_THE_LAYERS,
    ngrams: Ngrams | None = None,
    gate: Gate | None = None,
    second: SecondStage | None = None,
) -> Graph:
    """Write the graph that ships, from weights that are already cut to size.

    The outputs of `ngrams` are added. With a `gate`, they answer alone where they are sure. With a `second` stage
    instead, the encoder does.
    """
    require_fits_in_a_file(spec, architecture, precision)
    return _Builder(GraphWriter(precision, dialect), spec, architecture, weights, words).build(ngrams, gate, second)


def build_probe(
    spec: ModelSpec,
    architecture: Architecture,
    precision: Precision,
    dialect: Dialect = SAFE_DIALECT,
    word_bits: int | None = None,
) -> Graph:
    """The same graph without its matrices, and with a token vocabulary: neither changes its speed."""
    spec = spec.with_vocabulary(_PROBE_VOCABULARY)
    weights = {
        name: np.broadcast_to(np.float32(name.endswith("norm_gain")), shape)
        for name, shape in weight_shapes(spec, architecture).items()
    }
    graph = GraphWriter(precision, dialect, hollow=True)
    return _Builder(graph, spec, architecture, weights, WordStorage(word_bits)).build()


def is_smoothed(hidden: int, units: int) -> bool:
    """Say whether an FFN of this size gets divisors for its activations in int8."""
    return hidden * units >= _LEAST_SMOOTHED


def fits_in_a_file(spec: ModelSpec, architecture: Architecture, precision: Precision) -> bool:
    return estimate_file_bytes(spec, architecture, precision) <= MAX_FILE_BYTES


def require_fits_in_a_file(spec: ModelSpec, architecture: Architecture, precision: Precision) -> None:
    if not fits_in_a_file(spec, architecture, precision):
        raise InputError(f"{architecture} in {precision} exceeds ONNX's 2 GB limit. Use int8 or a smaller shape.")


def planned_word_bits(spec: ModelSpec, architecture: Architecture, max_bytes: int | None) -> int | None:
    """What a search reckons with: the most that leave the layers their share of the file."""
    shape = weight_shapes(spec, architecture)[WORDS]
    fitting = (each for each in WORD_BITS if table_bytes(shape, each) <= _WORDS_SHARE * (max_bytes or inf))
    return next(fitting, WORD_BITS[-1]) if prod(shape) >= _LEAST_TABLE else None


def estimate_file_bytes(
    spec: ModelSpec, architecture: Architecture, precision: Precision, word_bits: int | None = None
) -> int:
    """The size of `build_graph`'s file, a little over rather than under."""
    shapes = weight_shapes(spec, architecture)
    total = 8192 * (len(architecture.layers) + 1)
    if word_bits:
        total += table_bytes(shapes.pop(WORDS), word_bits)
    for name, shape in shapes.items():
        shape = (shape[0], len(spec.backbone.distance_buckets)) if name.endswith("distance_bias") else shape
        quantized = precision == "int8" and len(shape) > 1 and not name.endswith(("_bias", "head/out", "/taps"))
        total += prod(shape) + 4 * max(prod(shape[:-1]), shape[-1]) if quantized else 4 * prod(shape)
    for layer in architecture.layers:
        if precision == "int8" and is_smoothed(architecture.hidden, layer.ffn):
            total += 4 * (architecture.hidden + layer.ffn)
        if layer.mixer and (taps := shapes.get(f"{layer.source}/mixer/taps")):
            # The graph repeats a head's taps for each of its units.
            total += 4 * prod(taps) * layer.mixer.head_size
    last_qkv = architecture.layers and shapes.get(f"{architecture.last_mixing_layer.source}/mixer/qkv")
    if precision == "int8" and spec.head.pooling == "first" and last_qkv:
        # The last mixer's keys and values stay in fp32: two thirds of its projections, three bytes more each.
        total += 2 * prod(last_qkv)
    return total


@dataclass
class _Builder:
    graph: GraphWriter
    spec: ModelSpec
    architecture: Architecture
    weights: Mapping[str, Floats]
    words: WordStorage

    def __post_init__(self) -> None:
        self.positions = Positions(self.graph, self.architecture.length)

    def build(self, ngrams: Ngrams | None = None, gate: Gate | None = None, second: SecondStage | None = None) -> Graph:
        if ngrams and gate:
            linear = write_ngrams(self.graph, ngrams)
            margins = write_margins(self.graph, linear)
            terms = [write_cascade(self.graph, gate, margins, linear, lambda: self._sum(self._encode(), linear))]
        elif second and gate:
            sureness = write_sureness(self.graph, first := self._encode(), self.spec.head)
            terms = [write_cascade(self.graph, gate, sureness, first, lambda: self._encode_again(second))]
        else:
            terms = [] if ngrams and self.architecture == NO_ENCODER else [self._encode()]
            terms += [write_ngrams(self.graph, ngrams)] if ngrams else []
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
            for name in self.spec.input_names
        ]
        outputs = self._outputs(self._sum(*terms), self.architecture.hidden)
        return self.graph.finish(inputs, outputs, self.spec.backbone.vocabulary)

    def _encode(self) -> str:
        graph, architecture = self.graph, self.architecture
        hidden = self._embed()
        for layer in architecture.layers:
            graph.scope = f"{layer.source}/mixer"
            first_only = self.spec.head.pooling == "first" and layer is architecture.last_mixing_layer
            stream, update = self.positions.first(hidden) if first_only else hidden, None
            if mixer := layer.mixer:
                parts = layer.source, self.spec.backbone, self._weight, graph, self.positions
                update = ONNX_MIXERS[mixer.name](mixer, *parts, first_only)(self._read(hidden))
            hidden = self._add(stream, update)
            graph.scope = f"{layer.source}/ffn"
            hidden = self._add(hidden, self._feed_forward(self._read(hidden)) if layer.ffn else None)
        graph.scope = "final"
        hidden = self._read(hidden)
        graph.scope = "head"
        return self._head(self._pool(hidden))

    def _encode_again(self, second: SecondStage) -> str:
        self.graph.prefix = SECOND_PREFIX
        outputs = _Builder(self.graph, *second, _AS_THE_LAYERS)._encode()
        self.graph.prefix = ""
        return outputs

    def _weight(self, name: str) -> Floats:
        return self.weights[f"{self.graph.scope}/{name}"]

    def _embed(self) -> str:
        graph, backbone = self.graph, self.spec.backbone
        graph.scope = "embeddings"
        parts = [self._look_up_words()]
        if not backbone.rotary_bases:
            parts.append(graph.look_up(self._weight("positions"), self.positions.each))
        if backbone.segments > 1:
            parts.append(graph.look_up(self._weight("segments"), self.positions.read("token_type_ids")))
        elif backbone.segments:
            parts.append(graph.constant(self._weight("segments")[0]))
        normed = self._norm(self._sum(*parts))
        return (
            graph.linear(normed, self._weight("out"), self._weight("out_bias")) if backbone.embedding_width else normed
        )

    def _look_up_words(self) -> str:
        table, bits, ids = self.weights[WORDS], self.words.bits, self.positions.read("input_ids")
        if self.words.is_packed:
            return look_up(self.graph, pack(table, self.words), ids)
        return self.graph.look_up(table, ids, None if bits is None else "int8" if bits == 8 else "fp32")

    def _project_in(self, name: str, hidden: str, divisors: Floats | None = None) -> str:
        matrix = self._weight(name) if divisors is None else self._weight(name) * divisors
        return self.graph.linear(hidden, matrix.T, self._weight(f"{name}_bias"))

    def _feed_forward(self, hidden: str) -> str:
        hidden, divisors = self._smoothed("in", hidden)
        units = self.graph.activate(self._project_in("in", hidden, divisors), self.spec.backbone.activation)
        if self.spec.backbone.gated:
            units = self.graph.op("Mul", units, self._project_in("gate", hidden, divisors))
        bias = self._weight("out_bias") - self._weight("centre") @ (matrix := self._weight("out"))
        units, divisors = self._smoothed("out", units)
        return self.graph.linear(units, matrix if divisors is None else matrix * divisors[:, None], bias)

    def _smoothed(self, name: str, inputs: str) -> tuple[str, Floats | None]:
        """Divide a matrix's inputs, if the weights have divisors for them. The matrix must be multiplied alike."""
        graph, block = self.graph, self.graph.scope
        if (divisors := self.weights.get(f"{block}/{name}_divisors")) is None:
            return inputs, None
        graph.scope = f"{SMOOTHING_SCOPE}/{block}/{name}"
        factors, graph.scope = graph.constant(1 / divisors), block
        return graph.op("Mul", inputs, factors), divisors

    def _read(self, hidden: str) -> str:
        has_norm = self.spec.backbone.pre_norm and f"{self.graph.scope}/norm_gain" in self.weights
        return self._norm(hidden) if has_norm else hidden

    def _add(self, hidden: str, update: str | None) -> str:
        total = self._sum(hidden, update or self.graph.constant(self._weight("out_bias")))
        return total if self.spec.backbone.pre_norm else self._norm(total)

    def _sum(self, *terms: str) -> str:
        # Sum, not Add: ONNX Runtime fuses Add and a norm into SkipLayerNormalization, which is slower on a CPU.
        return self.graph.op("Sum", *terms) if terms[1:] else terms[0]

    def _norm(self, total: str) -> str:
        gain, bias = (self.graph.constant(self._weight(name)) for name in ("norm_gain", "norm_bias"))
        return self.graph.op("LayerNormalization", total, gain, bias, epsilon=self.spec.backbone.norm_epsilon)

    def _pool(self, hidden: str) -> str:
        graph, mask = self.graph, self.positions.mask
        match self.spec.head.pooling:
            case "none":
                return hidden
            case "max":
                penalty = graph.op("Transpose", self.positions.penalty(0, True), perm=[0, 2, 1])
                return graph.op("ReduceMax", graph.op("Add", hidden, penalty), axes=[1], keepdims=0)
            case "mean":
                shares = graph.op("Div", mask, graph.op("ReduceSum", mask, graph.integers(2)))
                hidden = graph.op("MatMul", shares, hidden)
        return graph.op("Squeeze", hidden, graph.integers(1))

    def _head(self, pooled: str) -> str:
        graph, head = self.graph, self.spec.head
        if head.output == "hidden":
            return pooled
        if head.dense:
            pooled = graph.activate(self._project_in("in", pooled), head.dense)
            pooled = self._norm(pooled) if head.normed else pooled
        matrix, bias = (self._weight(name) * np.float32(head.scale) for name in ("out", "out_bias"))
        outputs = graph.linear(pooled, matrix, bias, exact=True)
        if not head.unit_length:
            return outputs
        length = graph.op("Max", graph.op("ReduceL2", outputs, axes=[1]), graph.constant(np.float32(1e-12)))
        return graph.op("Div", outputs, length)

    def _outputs(self, values: str, hidden: int) -> list[tuple[str, ValueInfoProto]]:
        graph, head = self.graph, self.spec.head

        def named(name: str, *shape: str | int) -> ValueInfoProto:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

        if head.output == "hidden":
            return [(values, named("last_hidden_state", "length", hidden))]
        if head.output == "span":
            return [
                (graph.op("Gather", values, graph.constant(np.int64(index)), axis=2), named(name, "length"))
                for index, name in enumerate(("start_logits", "end_logits"))
            ]
        if head.output == "embedding":
            # Loaders that pool for themselves then arrive at the same vector, whichever way they pool.
            shape = graph.op("Concat", graph.op("Shape", "input_ids"), graph.integers(head.outputs), axis=0)
            repeated = graph.op("Expand", graph.op("Unsqueeze", values, graph.integers(1)), shape)
            return [
                (values, named("sentence_embedding", head.outputs)),
                (repeated, named("last_hidden_state", "length", head.outputs)),
            ]
        return [(values, named("logits", *(["length"] if head.pooling == "none" else []), head.outputs))]
