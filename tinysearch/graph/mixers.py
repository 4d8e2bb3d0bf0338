"""The evolved mixers as ONNX nodes. It mirrors `model/mixers.py`.

Shapes: B rows, N tokens, H heads, S units in a head.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tinysearch.architectures import Formula
from tinysearch.architectures.formula import EPSILON
from tinysearch.architectures.weights import tap_places
from tinysearch.graph.positions import Positions
from tinysearch.graph.writer import GraphWriter
from tinysearch.tasks import Floats
from tinysearch.tasks.arrays import softmax

_PLAIN = {"neg": "Neg", "softsign": "Softsign", "add": "Add", "matmul": "MatMul"}


def write_formula(
    graph: GraphWriter,
    positions: Positions,
    formula: Formula,
    inputs: Mapping[str, str],
    attend: Callable[[str], str],
    scale: float,
) -> str:
    """On inputs of (B, H, N, S). `attend` is attention's softmax, which knows of padding and distance."""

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
            case _, []:
                return inputs[node.op]
            case "transpose", [value]:
                return transposed(value)
            case "scale", [value]:
                return times(value, scale)
            case "softmax", [value] if node.shape == "nn":
                return attend(value)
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
        return graph.op(_PLAIN[node.op], *operands)

    return formula.evaluate(write)


def write_convolution(graph: GraphWriter, units: str, taps: Floats, head_size: int) -> str:
    """(B, N, H x S), with its padding zeroed. As an image one row high, it takes ONNX Runtime's fastest kernels."""
    kernel = taps.shape[1]
    weights = np.repeat(softmax(taps)[:, tap_places(kernel)], head_size, 0).astype(np.float32)[:, None, None]
    image = graph.op("Transpose", graph.op("Unsqueeze", units, graph.integers(1)), perm=[0, 3, 1, 2])
    mixed = graph.op("Conv", image, graph.constant(weights), group=len(weights), pads=[0, kernel // 2] * 2)
    return graph.op("Squeeze", graph.op("Transpose", mixed, perm=[0, 2, 3, 1]), graph.integers(1))
