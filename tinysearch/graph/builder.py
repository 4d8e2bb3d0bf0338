"""The ONNX graph of an architecture. Probes and exports both come from here, so what is timed is what ships.

It mirrors `model/forward.py`. Shapes: B rows, N tokens, D hidden units, H heads, S units in a head.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
from onnx import TensorProto, helper

from tinysearch.architecture import Architecture
from tinysearch.backbone import ModelSpec, Precision
from tinysearch.errors import InputError
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.graph.writer import GraphWriter
from tinysearch.readers.batches import Floats
from tinysearch.weights import WORDS, weight_shapes
from tinysearch_latency import Graph

# Protocol buffers, and so single-file ONNX models, stop at 2 GiB.
MAX_FILE_BYTES = 2**31 - 2**20

_PROBE_VOCABULARY = 256
_MASKED_SCORE = -1e30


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
        quantized = precision == "int8" and len(shape) > 1 and not name.endswith(("_bias", "head/out"))
        total += prod(shape) + 4 * max(prod(shape[:-1]), shape[-1]) if quantized else 4 * prod(shape)
    if precision == "int8" and spec.head.pooling == "first":
        # The last mixer's keys and values stay in fp32: two thirds of its projections, three bytes more each.
        total += 2 * prod(shapes[f"{architecture.last_mixing_layer.source}/mixer/qkv"])
    return total


@dataclass
class _Builder:
    graph: GraphWriter
    spec: ModelSpec
    weights: Mapping[str, Floats]

    def build(self, architecture: Architecture) -> Graph:
        graph, reads_first_token = self.graph, self.spec.head.pooling == "first"
        mask = graph.op("Cast", graph.op("Unsqueeze", "attention_mask", graph.integers(1)), to=TensorProto.FLOAT)
        padding = graph.op("Sub", graph.constant(np.float32(1)), mask)
        penalty = graph.op("Mul", padding, graph.constant(np.float32(_MASKED_SCORE)))  # (B, 1, N)
        hidden = self._embed()
        for layer in architecture.layers:
            graph.scope = f"{layer.source}/mixer"
            if reads_first_token and layer is architecture.last_mixing_layer:
                first = graph.op("Gather", hidden, graph.integers(0), axis=1)
                hidden = self._add_norm(first, self._attend_from_first(first, hidden, penalty))
            else:
                hidden = self._add_norm(hidden, self._attend(hidden, penalty) if layer.mixer else None)
            graph.scope = f"{layer.source}/ffn"
            hidden = self._add_norm(hidden, self._feed_forward(hidden) if layer.ffn else None)
        graph.scope = "head"
        if not reads_first_token:
            shares = graph.op("Div", mask, graph.op("ReduceSum", mask, graph.integers(2)))
            hidden = graph.op("MatMul", shares, hidden)
        logits = self._head(graph.op("Squeeze", hidden, graph.integers(1)))
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
            for name in self.spec.input_names
        ]
        output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", self.spec.head.outputs])
        return graph.finish(inputs, [(logits, output)], self.spec.backbone.vocabulary)

    def _weight(self, name: str) -> Floats:
        return self.weights[f"{self.graph.scope}/{name}"]

    def _embed(self) -> str:
        graph, segments = self.graph, self.spec.backbone.segments
        graph.scope = "embeddings"
        length = graph.op("Gather", graph.op("Shape", "input_ids"), graph.constant(np.int64(1)))
        places = graph.op("Range", graph.constant(np.int64(0)), length, graph.constant(np.int64(1)))
        parts = [graph.look_up(self.weights[WORDS], "input_ids"), graph.look_up(self._weight("positions"), places)]
        if segments > 1:
            parts.append(graph.look_up(self._weight("segments"), "token_type_ids"))
        elif segments:
            parts.append(graph.constant(self._weight("segments")[0]))
        return self._norm(*parts)

    def _scaled_qkv(self) -> tuple[Floats, Floats]:
        """(3, H, S, D) and (3, H, S), with the scores' divisor folded into the queries."""
        factors = np.array([self.spec.backbone.source_head_size**-0.5, 1, 1], dtype=np.float32)[:, None, None]
        matrix, bias = self._weight("qkv").swapaxes(0, 1), self._weight("qkv_bias").swapaxes(0, 1)
        return matrix * factors[..., None], bias * factors

    def _attend(self, hidden: str, penalty: str) -> str:
        graph = self.graph
        matrix, bias = self._scaled_qkv()
        _, heads, size, width = matrix.shape
        projected = graph.linear(hidden, matrix.reshape(-1, width).T, bias.ravel())
        by_head = graph.op("Transpose", graph.reshape(projected, 0, 0, 3 * heads, size), perm=[0, 2, 1, 3])
        query, key, value = graph.op_with_outputs("Split", 3, by_head, axis=1)
        scores = graph.op("MatMul", query, graph.op("Transpose", key, perm=[0, 1, 3, 2]))
        masked = graph.op("Add", scores, graph.op("Unsqueeze", penalty, graph.integers(1)))
        context = graph.op("MatMul", graph.op("Softmax", masked, axis=-1), value)
        merged = graph.reshape(graph.op("Transpose", context, perm=[0, 2, 1, 3]), 0, 0, heads * size)
        return graph.linear(merged, self._weight("out").reshape(-1, width), self._weight("out_bias"))

    def _attend_from_first(self, first: str, hidden: str, penalty: str) -> str:
        graph = self.graph
        (to_query, to_key, to_value), (query_bias, _, value_bias) = self._scaled_qkv()
        heads, size, width = to_query.shape

        def each_head(value: str, matrices: Floats) -> str:
            """(B, H, X) times (H, X, Y), with heads outermost so that each matrix is read once."""
            product = graph.op("MatMul", graph.op("Transpose", value, perm=[1, 0, 2]), graph.constant(matrices))
            return graph.op("Transpose", product, perm=[1, 0, 2])

        query = graph.linear(first, to_query.reshape(-1, width).T, query_bias.ravel())
        seeking = each_head(graph.reshape(query, 0, heads, size), to_key)
        scores = graph.op("MatMul", seeking, graph.op("Transpose", hidden, perm=[0, 2, 1]))
        pooled = graph.op("MatMul", graph.op("Softmax", graph.op("Add", scores, penalty), axis=-1), hidden)
        context = graph.reshape(each_head(pooled, to_value.swapaxes(1, 2)), 0, 1, heads * size)
        out = self._weight("out").reshape(-1, width)
        return graph.linear(context, out, self._weight("out_bias") + value_bias.ravel() @ out)

    def _feed_forward(self, hidden: str) -> str:
        widened = self.graph.linear(hidden, self._weight("in").T, self._weight("in_bias"))
        bias = self._weight("out_bias") - self._weight("centre") @ self._weight("out")
        return self.graph.linear(self.graph.activate(widened, self.spec.backbone.activation), self._weight("out"), bias)

    def _add_norm(self, hidden: str, update: str | None) -> str:
        return self._norm(hidden, update or self.graph.constant(self._weight("out_bias")))

    def _norm(self, *terms: str) -> str:
        # Sum, not Add: ONNX Runtime fuses Add and a norm into SkipLayerNormalization, which is slower on a CPU.
        total = self.graph.op("Sum", *terms)
        gain, bias = (self.graph.constant(self._weight(name)) for name in ("norm_gain", "norm_bias"))
        return self.graph.op("LayerNormalization", total, gain, bias, epsilon=self.spec.backbone.norm_epsilon)

    def _head(self, pooled: str) -> str:
        if self.spec.head.dense:
            dense = self.graph.linear(pooled, self._weight("in").T, self._weight("in_bias"))
            pooled = self.graph.activate(dense, self.spec.head.dense)
        return self.graph.linear(pooled, self._weight("out"), self._weight("out_bias"), exact=True)
