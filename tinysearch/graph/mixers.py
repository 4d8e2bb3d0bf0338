"""Each kind of mixer as ONNX nodes. It mirrors `model/mixers.py`.

Shapes: B rows, N tokens, D hidden units, H heads, S units in a head.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tinysearch.architectures import Backbone, Convolution, Formula, GraphAttention, Mixer
from tinysearch.architectures.formula import EPSILON
from tinysearch.graph.positions import Positions
from tinysearch.graph.writer import GraphWriter
from tinysearch.runtime.arrays import softmax
from tinysearch.tasks import Floats

_PLAIN = {"neg": "Neg", "softsign": "Softsign", "add": "Add", "matmul": "MatMul"}


@dataclass(frozen=True)
class OnnxMixer:
    """Writes one layer's mixer. `weight` takes the names in its `weight_shapes`."""

    mixer: Mixer
    source: int
    backbone: Backbone
    weight: Callable[[str], Floats]
    graph: GraphWriter
    positions: Positions
    first_only: bool

    def __call__(self, hidden: str) -> str:
        """The update to the stream: (B, N, D), or (B, 1, D) if `first_only`. Most kinds end with `_project_out`."""
        raise NotImplementedError

    def _project_out(self, mixed: str) -> str:
        """From (B, N, H x S)."""
        out, units = self.weight("out"), self.positions.first(mixed) if self.first_only else mixed
        return self.graph.linear(units, out.reshape(self.mixer.width, -1), self.weight("out_bias"))

    def _by_head(self, hidden: str, matrix: Floats, bias: Floats) -> str:
        """(B, heads, N, S), from the projections (heads, S, D)."""
        heads, size, width = matrix.shape
        projected = self.graph.linear(hidden, matrix.reshape(-1, width).T, bias.ravel())
        return self.graph.op("Transpose", self.graph.reshape(projected, 0, 0, heads, size), perm=[0, 2, 1, 3])

    def _merged(self, by_head: str) -> str:
        return self.graph.reshape(self.graph.op("Transpose", by_head, perm=[0, 2, 1, 3]), 0, 0, self.mixer.width)

    def _rotated(self, heads: str) -> str:
        base = self.backbone.rotary_base(self.source)
        return self.positions.rotate(heads, base, self.mixer.head_size) if base else heads

    def _attention_weights(self, scores: str, *, from_first: bool = False) -> str:
        """From scores of shape (B, H, N, N), or (B, H, N) if only the first token asks."""
        graph = self.graph
        if buckets := self.backbone.distance_buckets:
            by_distance = graph.constant(self.weight("distance_bias")[:, buckets])
            index = self.positions.distance_index(len(buckets) // 2, from_first)
            scores = graph.op("Add", scores, graph.op("Gather", by_distance, index, axis=1))
        masked = graph.op("Add", scores, self.positions.penalty(self.backbone.window(self.source), from_first))
        return graph.op("Softmax", masked, axis=-1)


class OnnxAttention(OnnxMixer):
    def __call__(self, hidden: str) -> str:
        graph, size = self.graph, self.mixer.head_size
        # (3, H, S, D) and (3, H, S), with the scores' divisor folded into the queries.
        factors = np.array([self.backbone.score_scale(size), 1, 1], dtype=np.float32)[:, None, None]
        matrix = self.weight("qkv").swapaxes(0, 1) * factors[..., None]
        bias = self.weight("qkv_bias").swapaxes(0, 1) * factors
        if self.first_only:
            return self._from_first(hidden, matrix, bias)
        by_head = self._by_head(hidden, matrix.reshape(-1, *matrix.shape[2:]), bias)
        query, key, value = graph.op_with_outputs("Split", 3, by_head, axis=1)
        scores = graph.op("MatMul", self._rotated(query), graph.op("Transpose", self._rotated(key), perm=[0, 1, 3, 2]))
        return self._project_out(self._merged(graph.op("MatMul", self._attention_weights(scores), value)))

    def _from_first(self, hidden: str, matrix: Floats, bias: Floats) -> str:
        graph, (to_query, to_key, to_value), (query_bias, key_bias, value_bias) = self.graph, matrix, bias
        heads, size, width = to_query.shape

        def each_head(value: str, matrices: Floats) -> str:
            """(B, H, X) times (H, X, Y), with heads outermost so that each matrix is read once."""
            product = graph.op("MatMul", graph.op("Transpose", value, perm=[1, 0, 2]), graph.constant(matrices))
            return graph.op("Transpose", product, perm=[1, 0, 2])

        query = graph.linear(self.positions.first(hidden), to_query.reshape(-1, width).T, query_bias.ravel())
        if self.backbone.rotary_base(self.source):
            keys = self._rotated(self._by_head(hidden, to_key, key_bias))
            scores = graph.reshape(graph.op("MatMul", keys, graph.reshape(query, 0, heads, size, 1)), 0, 0, 0)
        else:
            seeking = each_head(graph.reshape(query, 0, heads, size), to_key)
            scores = graph.op("MatMul", seeking, graph.op("Transpose", hidden, perm=[0, 2, 1]))
        pooled = graph.op("MatMul", self._attention_weights(scores, from_first=True), hidden)
        context = graph.reshape(each_head(pooled, to_value.swapaxes(1, 2)), 0, 1, heads * size)
        out = self.weight("out").reshape(-1, width)
        return graph.linear(context, out, self.weight("out_bias") + value_bias.ravel() @ out)


class OnnxFormula(OnnxMixer):
    mixer: GraphAttention

    def __call__(self, hidden: str) -> str:
        graph, positions, names = self.graph, self.positions, self.mixer.formula.inputs
        matrix, bias = (np.concatenate([self.weight(name + end) for name in names]) for end in ("", "_bias"))
        parts = graph.op_with_outputs("Split", len(names), self._by_head(hidden, matrix, bias), axis=1)
        inputs = {name: self._rotated(part) if name in "QK" else part for name, part in zip(names, parts, strict=True)}

        def times(value: str, number: float) -> str:
            # No constant: ONNX Runtime folds those into products, which breaks a graph that uses the result twice.
            one = graph.op("ReduceMax", positions.mask, keepdims=0)
            return graph.op("Mul", value, graph.op("Mul", one, graph.constant(np.float32(number))))

        def transposed(value: str) -> str:
            return graph.op("Transpose", value, perm=[0, 1, 3, 2])

        def squares(rows: str) -> str:
            return graph.op("ReduceSumSquare", rows, axes=[3])

        def root(value: str) -> str:
            return graph.op("Sqrt", graph.op("Add", value, graph.constant(np.float32(EPSILON))))

        def write(node: Formula, operands: list[str]) -> str:
            match node.op, operands:
                case "transpose", [value]:
                    return transposed(value)
                case "scale", [value]:
                    return times(value, self.backbone.score_scale(self.mixer.head_size))
                case "softmax", [value] if node.shape == "nn":
                    return self._attention_weights(value)
                case "softmax", [value]:
                    masked = graph.op("Add", value, positions.penalty(0, False)) if node.shape[1] == "n" else value
                    return graph.op("Softmax", masked, axis=-1)
                case "logsigmoid", [value]:
                    return graph.op("Neg", graph.op("Softplus", graph.op("Neg", value)))
                case "matmul", [left, right] if node.sums_padding:
                    real = graph.op("Unsqueeze", positions.mask, graph.integers(1))
                    return graph.op("MatMul", graph.op("Mul", left, real), right)
                case "cosine", _:
                    left, right = (graph.op("Div", each, root(squares(each))) for each in operands)
                    return graph.op("MatMul", left, transposed(right))
                case "euclidean", [left, right]:
                    products = graph.op("MatMul", times(left, -2), transposed(right))
                    total = graph.op("Add", graph.op("Add", squares(left), transposed(squares(right))), products)
                    return root(graph.op("Relu", total))
            return graph.op(_PLAIN[node.op], *operands) if operands else inputs[node.op]

        return self._project_out(self._merged(self.mixer.formula.evaluate(write)))


class OnnxConvolution(OnnxMixer):
    mixer: Convolution

    def __call__(self, hidden: str) -> str:
        graph, mixer = self.graph, self.mixer
        matrix, bias = (self.weight(name).swapaxes(0, 1) for name in ("glu", "glu_bias"))
        real = graph.op("Transpose", self.positions.mask, perm=[0, 2, 1])
        if self.first_only:
            reach = [graph.integers(each) for each in (0, mixer.reach, 1)]
            hidden, real = (graph.op("Slice", each, *reach) for each in (hidden, real))
        projected = graph.linear(hidden, matrix.reshape(2 * mixer.width, -1).T, bias.ravel())
        values, gates = graph.op_with_outputs("Split", 2, projected, axis=2)
        units = graph.op("Mul", graph.op("Mul", values, graph.op("Sigmoid", gates)), real)
        taps = softmax(self.weight("taps") @ self.weight(f"taps{mixer.kernel}_map"))[:, mixer.tap_places]
        kernels = np.repeat(taps, mixer.head_size, 0).astype(np.float32)[:, None, None]
        # As an image one row high, it takes ONNX Runtime's fastest kernels.
        image = graph.op("Transpose", graph.op("Unsqueeze", units, graph.integers(1)), perm=[0, 3, 1, 2])
        mixed = graph.op("Conv", image, graph.constant(kernels), group=mixer.width, pads=[0, mixer.kernel // 2] * 2)
        return self._project_out(
            graph.op("Squeeze", graph.op("Transpose", mixed, perm=[0, 2, 3, 1]), graph.integers(1))
        )


ONNX_MIXERS = {"attention": OnnxAttention, "formula": OnnxFormula, "convolution": OnnxConvolution}
