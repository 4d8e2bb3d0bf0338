"""The ONNX graph of an architecture. Probes and exports both come from here, so what is timed is what ships.

It mirrors `model/forward.py`. Shapes: B rows, N tokens, D hidden units, H heads, S units in a head.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from tinysearch.architectures import (
    WORDS,
    Architecture,
    Attention,
    Convolution,
    GraphAttention,
    Layer,
    ModelSpec,
    Precision,
    weight_shapes,
)
from tinysearch.errors import InputError
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.graph.mixers import write_convolution, write_formula
from tinysearch.graph.positions import Positions
from tinysearch.graph.writer import GraphWriter
from tinysearch.tasks import Floats
from tinysearch_latency import Graph

# Protocol buffers, and so single-file ONNX models, stop at 2 GiB.
MAX_FILE_BYTES = 2**31 - 2**20

_PROBE_VOCABULARY = 256


def build_graph(
    spec: ModelSpec,
    architecture: Architecture,
    weights: Mapping[str, Floats],
    precision: Precision,
    dialect: Dialect = SAFE_DIALECT,
) -> Graph:
    """The graph that ships, from weights that are already cut to size."""
    require_fits_in_a_file(spec, architecture, precision)
    return _Builder(GraphWriter(precision, dialect), spec, weights).build(architecture)


def build_probe(
    spec: ModelSpec, architecture: Architecture, precision: Precision, dialect: Dialect = SAFE_DIALECT
) -> Graph:
    """The same graph without its matrices, and with a token vocabulary: neither changes its speed."""
    spec = spec.with_vocabulary(_PROBE_VOCABULARY)
    weights = {
        name: np.broadcast_to(np.float32(name.endswith("norm_gain")), shape)
        for name, shape in weight_shapes(spec, architecture).items()
    }
    return _Builder(GraphWriter(precision, dialect, hollow=True), spec, weights).build(architecture)


def require_fits_in_a_file(spec: ModelSpec, architecture: Architecture, precision: Precision) -> None:
    if estimate_file_bytes(spec, architecture, precision) > MAX_FILE_BYTES:
        raise InputError(f"{architecture} in {precision} exceeds ONNX's 2 GB limit. Use int8 or a smaller shape.")


def estimate_file_bytes(spec: ModelSpec, architecture: Architecture, precision: Precision) -> int:
    """The size of `build_graph`'s file, a little over rather than under."""
    shapes = weight_shapes(spec, architecture)
    total = 8192 * (len(architecture.layers) + 1)
    for name, shape in shapes.items():
        shape = (shape[0], len(spec.backbone.distance_buckets)) if name.endswith("distance_bias") else shape
        quantized = precision == "int8" and len(shape) > 1 and not name.endswith(("_bias", "head/out", "/taps"))
        total += prod(shape) + 4 * max(prod(shape[:-1]), shape[-1]) if quantized else 4 * prod(shape)
    mixers = [layer.mixer for layer in architecture.layers if layer.mixer]
    total += sum(4 * each.width * each.kernel for each in mixers if isinstance(each, Convolution))
    if precision == "int8" and spec.head.pooling == "first" and isinstance(mixers[-1], Attention):
        # The last mixer's keys and values stay in fp32: two thirds of its projections, three bytes more each.
        total += 2 * prod(shapes[f"{architecture.last_mixing_layer.source}/mixer/qkv"])
    return total


@dataclass
class _Builder:
    graph: GraphWriter
    spec: ModelSpec
    weights: Mapping[str, Floats]

    def __post_init__(self) -> None:
        self.positions = Positions(self.graph)

    def build(self, architecture: Architecture) -> Graph:
        graph = self.graph
        hidden = self._embed()
        for layer in architecture.layers:
            graph.scope = f"{layer.source}/mixer"
            first_only = self.spec.head.pooling == "first" and layer is architecture.last_mixing_layer
            stream = self._first(hidden) if first_only else hidden
            hidden = self._add(stream, self._mix(layer, self._read(hidden), first_only) if layer.mixer else None)
            graph.scope = f"{layer.source}/ffn"
            hidden = self._add(hidden, self._feed_forward(self._read(hidden)) if layer.ffn else None)
        graph.scope = "final"
        hidden = self._read(hidden)
        graph.scope = "head"
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
            for name in self.spec.input_names
        ]
        outputs = self._outputs(self._head(self._pool(hidden)), architecture.hidden)
        return graph.finish(inputs, outputs, self.spec.backbone.vocabulary)

    def _weight(self, name: str) -> Floats:
        return self.weights[f"{self.graph.scope}/{name}"]

    def _embed(self) -> str:
        graph, backbone = self.graph, self.spec.backbone
        graph.scope = "embeddings"
        parts = [graph.look_up(self.weights[WORDS], "input_ids")]
        if not backbone.rotary_bases:
            parts.append(graph.look_up(self._weight("positions"), self.positions.each))
        if backbone.segments > 1:
            parts.append(graph.look_up(self._weight("segments"), "token_type_ids"))
        elif backbone.segments:
            parts.append(graph.constant(self._weight("segments")[0]))
        normed = self._norm(self._sum(*parts))
        return (
            graph.linear(normed, self._weight("out"), self._weight("out_bias")) if backbone.embedding_width else normed
        )

    def _scaled_qkv(self) -> tuple[Floats, Floats]:
        """(3, H, S, D) and (3, H, S), with the scores' divisor folded into the queries."""
        matrix, bias = self._weight("qkv").swapaxes(0, 1), self._weight("qkv_bias").swapaxes(0, 1)
        factors = np.array([self.spec.backbone.score_scale(bias.shape[-1]), 1, 1], dtype=np.float32)[:, None, None]
        return matrix * factors[..., None], bias * factors

    def _by_head(self, hidden: str, matrix: Floats, bias: Floats) -> str:
        """(B, heads, N, S), from the projections (heads, S, D)."""
        heads, size, width = matrix.shape
        projected = self.graph.linear(hidden, matrix.reshape(-1, width).T, bias.ravel())
        return self.graph.op("Transpose", self.graph.reshape(projected, 0, 0, heads, size), perm=[0, 2, 1, 3])

    def _merged(self, by_head: str, width: int) -> str:
        return self.graph.reshape(self.graph.op("Transpose", by_head, perm=[0, 2, 1, 3]), 0, 0, width)

    def _first(self, tokens: str) -> str:
        return self.graph.op("Gather", tokens, self.graph.integers(0), axis=1)

    def _mix(self, layer: Layer, hidden: str, first_only: bool) -> str:
        if isinstance(layer.mixer, Convolution):
            mixed = self._convolve(layer.mixer, hidden, first_only)
        elif isinstance(layer.mixer, GraphAttention):
            mixed = self._follow(layer.source, layer.mixer, hidden)
        elif first_only:
            return self._attend_from_first(layer.source, hidden)
        else:
            mixed = self._attend(layer.source, hidden)
        out, units = self._weight("out"), self._first(mixed) if first_only else mixed
        return self.graph.linear(units, out.reshape(-1, out.shape[-1]), self._weight("out_bias"))

    def _convolve(self, mixer: Convolution, hidden: str, first_only: bool) -> str:
        graph, matrix, bias = self.graph, self._weight("glu").swapaxes(0, 1), self._weight("glu_bias").swapaxes(0, 1)
        real = graph.op("Transpose", self.positions.mask, perm=[0, 2, 1])
        if first_only:
            reach = [graph.integers(each) for each in (0, mixer.kernel // 2 + 1, 1)]
            hidden, real = (graph.op("Slice", each, *reach) for each in (hidden, real))
        projected = graph.linear(hidden, matrix.reshape(2 * mixer.width, -1).T, bias.ravel())
        values, gates = graph.op_with_outputs("Split", 2, projected, axis=2)
        units = graph.op("Mul", graph.op("Mul", values, graph.op("Sigmoid", gates)), real)
        taps = self._weight("taps") @ self._weight(f"taps{mixer.kernel}_map")
        return write_convolution(graph, units, taps, mixer.head_size)

    def _follow(self, source: int, mixer: GraphAttention, hidden: str) -> str:
        graph, names, backbone = self.graph, mixer.formula.inputs, self.spec.backbone
        matrix, bias = (np.concatenate([self._weight(name + end) for name in names]) for end in ("", "_bias"))
        parts = graph.op_with_outputs("Split", len(names), self._by_head(hidden, matrix, bias), axis=1)
        inputs = dict(zip(names, parts, strict=True))
        if base := backbone.rotary_base(source):
            inputs |= {
                name: self.positions.rotate(inputs[name], base, mixer.head_size) for name in names if name in "QK"
            }
        attend = partial(self._attention_weights, source, from_first=False)
        mixed = write_formula(
            graph, self.positions, mixer.formula, inputs, attend, backbone.score_scale(mixer.head_size)
        )
        return self._merged(mixed, mixer.width)

    def _attend(self, source: int, hidden: str) -> str:
        graph = self.graph
        matrix, bias = self._scaled_qkv()
        _, heads, size, width = matrix.shape
        by_head = self._by_head(hidden, matrix.reshape(-1, size, width), bias)
        query, key, value = graph.op_with_outputs("Split", 3, by_head, axis=1)
        if base := self.spec.backbone.rotary_base(source):
            query, key = (self.positions.rotate(each, base, size) for each in (query, key))
        scores = graph.op("MatMul", query, graph.op("Transpose", key, perm=[0, 1, 3, 2]))
        context = graph.op("MatMul", self._attention_weights(source, scores, from_first=False), value)
        return self._merged(context, heads * size)

    def _attend_from_first(self, source: int, hidden: str) -> str:
        graph = self.graph
        (to_query, to_key, to_value), (query_bias, key_bias, value_bias) = self._scaled_qkv()
        heads, size, width = to_query.shape

        def each_head(value: str, matrices: Floats) -> str:
            """(B, H, X) times (H, X, Y), with heads outermost so that each matrix is read once."""
            product = graph.op("MatMul", graph.op("Transpose", value, perm=[1, 0, 2]), graph.constant(matrices))
            return graph.op("Transpose", product, perm=[1, 0, 2])

        query = graph.linear(self._first(hidden), to_query.reshape(-1, width).T, query_bias.ravel())
        if base := self.spec.backbone.rotary_base(source):
            keys = self.positions.rotate(self._by_head(hidden, to_key, key_bias), base, size)
            scores = graph.reshape(graph.op("MatMul", keys, graph.reshape(query, 0, heads, size, 1)), 0, 0, 0)
        else:
            seeking = each_head(graph.reshape(query, 0, heads, size), to_key)
            scores = graph.op("MatMul", seeking, graph.op("Transpose", hidden, perm=[0, 2, 1]))
        pooled = graph.op("MatMul", self._attention_weights(source, scores, from_first=True), hidden)
        context = graph.reshape(each_head(pooled, to_value.swapaxes(1, 2)), 0, 1, heads * size)
        out = self._weight("out").reshape(-1, width)
        return graph.linear(context, out, self._weight("out_bias") + value_bias.ravel() @ out)

    def _attention_weights(self, source: int, scores: str, *, from_first: bool) -> str:
        """From scores of shape (B, H, N, N), or (B, H, N) if only the first token asks."""
        graph, backbone = self.graph, self.spec.backbone
        if buckets := backbone.distance_buckets:
            by_distance = graph.constant(self._weight("distance_bias")[:, buckets])
            index = self.positions.distance_index(len(buckets) // 2, from_first)
            scores = graph.op("Add", scores, graph.op("Gather", by_distance, index, axis=1))
        masked = graph.op("Add", scores, self.positions.penalty(backbone.window(source), from_first))
        return graph.op("Softmax", masked, axis=-1)

    def _project_in(self, name: str, hidden: str) -> str:
        return self.graph.linear(hidden, self._weight(name).T, self._weight(f"{name}_bias"))

    def _feed_forward(self, hidden: str) -> str:
        units = self.graph.activate(self._project_in("in", hidden), self.spec.backbone.activation)
        if self.spec.backbone.gated:
            units = self.graph.op("Mul", units, self._project_in("gate", hidden))
        bias = self._weight("out_bias") - self._weight("centre") @ self._weight("out")
        return self.graph.linear(units, self._weight("out"), bias)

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
