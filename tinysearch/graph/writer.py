"""A small helper for writing ONNX graphs, in fp32 or int8."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tinysearch.architectures import Precision
from tinysearch.architectures.backbone import Activation
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.tasks import Floats
from tinysearch_latency import Graph, MissingWeight

# onnx's defaults are too new for the runtimes that other execution providers ship.
IR_VERSION = 8
OPSET = 17
RUNTIME_DOMAIN = "com.microsoft"

TABLE_LEVELS = 127
_CHUNK_ROWS = 4096


class GraphWriter:
    """Collects nodes and weights. A `hollow` graph leaves its matrices for the timing worker to invent."""

    def __init__(self, precision: Precision, dialect: Dialect = SAFE_DIALECT, *, hollow: bool = False) -> None:
        self._precision, self._dialect = precision, dialect
        self._hollow = hollow
        self._nodes: list[NodeProto] = []
        self._initializers: list[TensorProto] = []
        self._missing: list[MissingWeight] = []
        self._numbers = itertools.count()
        # Names begin with both. The prefix tells a second encoder's blocks from the first's.
        self.prefix, self.scope = "", "inputs"

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.op_with_outputs(kind, 1, *inputs, **attributes)[0]

    def op_with_outputs(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        name = f"{self.prefix}{self.scope}/{kind}_{next(self._numbers)}"
        outputs = [f"{name}:{index}" for index in range(count)]
        self._nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs

    def branch(self, write: Callable[[], str]) -> GraphProto:
        """Give the nodes that `write` adds as a graph of their own, for an `If`. Their weights stay in this one."""
        first, value = len(self._nodes), write()
        nodes, self._nodes = self._nodes[first:], self._nodes[:first]
        return helper.make_graph(nodes, value, [], [helper.make_tensor_value_info(value, TensorProto.FLOAT, None)])

    def constant(self, value: NDArray[Any] | np.generic, *, whole: bool = False) -> str:
        """A `whole` one is written even in a hollow graph."""
        name = f"{self.prefix}{self.scope}/constant_{len(self._initializers)}"
        if self._hollow and not whole and value.ndim > 1 and value.shape[-1] > 1:
            tensor = TensorProto(name=name, dims=value.shape, data_type=helper.np_dtype_to_tensor_dtype(value.dtype))
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="missing")
            self._missing.append(MissingWeight(name, value.dtype.name, value.shape))
        else:
            tensor = numpy_helper.from_array(np.asarray(value), name)
        self._initializers.append(tensor)
        return name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, dtype=np.int64))

    def reshape(self, value: str, *shape: int) -> str:
        """A size of 0 keeps that axis as it is."""
        return self.op("Reshape", value, self.integers(*shape))

    def linear(self, value: str, matrix: Floats, bias: Floats, *, exact: bool = False) -> str:
        """`value @ matrix + bias`, in the graph's precision unless it must be `exact`."""
        if exact or self._precision == "fp32":
            return self.op("Add", self.op("MatMul", value, self.constant(matrix)), self.constant(bias))
        rounded, column_scales = quantize(matrix, 2 ** (self._dialect.weight_bits - 1) - 1, axis=0)
        levels, scales, offsets = self.constant(rounded), self.constant(column_scales.ravel()), self.constant(bias)
        if not self._dialect.portable:
            # Up to onnxruntime 1.27, `session.x64quantprecision` guards 8-bit weights only if they state a zero point.
            zero = self.constant(np.int8(0)) if self._dialect.weight_bits == 8 else ""
            return self.op("DynamicQuantizeMatMul", value, levels, scales, zero, offsets, domain=RUNTIME_DOMAIN)
        quantized, scale, zero = self.op_with_outputs("DynamicQuantizeLinear", 3, value)
        product = self.op("MatMulInteger", quantized, levels, zero, self.constant(np.int8(0)))
        scaled = self.op("Mul", self.op("Cast", product, to=TensorProto.FLOAT), self.op("Mul", scale, scales))
        return self.op("Add", scaled, offsets)

    def activate(self, value: str, activation: Activation) -> str:
        if activation in ("relu", "tanh"):
            return self.op(activation.title(), value)
        if not self._dialect.portable:
            return self.op("Gelu" if activation == "gelu" else "FastGelu", value, domain=RUNTIME_DOMAIN)

        def apply(kind: str, operand: str, number: float) -> str:
            return self.op(kind, operand, self.constant(np.float32(number)))

        # Spelt as exporters spell it, which is the pattern that runtimes fuse.
        if activation == "gelu":
            gate = self.op("Erf", apply("Div", value, math.sqrt(2)))
        else:
            cubic = self.op("Add", value, apply("Mul", apply("Pow", value, 3), 0.044715))
            gate = self.op("Tanh", apply("Mul", cubic, math.sqrt(2 / math.pi)))
        return self.op("Mul", apply("Mul", value, 0.5), apply("Add", gate, 1))

    def look_up(self, table: Floats, indices: str, precision: Precision | None = None) -> str:
        """Rows of an embedding table, in the graph's precision unless it has its own. In int8 each has a scale."""
        if (precision or self._precision) == "fp32":
            return self.op("Gather", self.constant(table), indices)
        levels, scales = (self.op("Gather", self.constant(part), indices) for part in quantize(table, TABLE_LEVELS, 1))
        return self.op("Mul", self.op("Cast", levels, to=TensorProto.FLOAT), scales)

    def finish(
        self, inputs: Sequence[ValueInfoProto], outputs: Sequence[tuple[str, ValueInfoProto]], vocabulary: int
    ) -> Graph:
        """Serialise the graph. Each output pairs a value with the name and type that it is published under."""
        published = [helper.make_node("Identity", [value], [info.name]) for value, info in outputs]
        graph = helper.make_graph([*self._nodes, *published], "tinysearch", inputs, [info for _, info in outputs])
        opsets = [helper.make_opsetid("", OPSET)]
        if not self._dialect.portable:
            opsets.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
        model: ModelProto = helper.make_model(
            graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="tinysearch"
        )
        # Added last, because each helper above copies whatever it is given.
        model.graph.initializer.extend(self._initializers)
        # The writer is in a reference cycle, and would hold a copy of the weights until the next full collection.
        self._initializers.clear()
        return Graph(model.SerializeToString(), vocabulary, tuple(self._missing))


def quantize(matrix: Floats, levels: int, axis: int) -> tuple[NDArray[np.int8], Floats]:
    """Symmetric levels, with one scale for each line along `axis`."""
    largest = np.maximum(matrix.max(axis=axis, keepdims=True), -matrix.min(axis=axis, keepdims=True))
    scales = np.where(largest > 0, largest / levels, 1e-3).astype(np.float32)
    # A multilingual table would take 400 MB if it were scaled all at once.
    rounded, divisors = np.empty(matrix.shape, np.int8), np.broadcast_to(scales, matrix.shape)
    for first in range(0, len(matrix), _CHUNK_ROWS):
        rows = slice(first, first + _CHUNK_ROWS)
        rounded[rows] = np.rint(matrix[rows] / divisors[rows])
    return rounded, scales
