"""Anyone's ONNX text encoder, read for timing."""

import re
from dataclasses import dataclass
from math import prod
from pathlib import Path

import onnx
from onnx import TensorProto

from tinysearch.architectures import Precision
from tinysearch.errors import InputError
from tinysearch_latency import Graph

_USUAL_PLACES = ("model.onnx", "onnx/model.onnx")
_KNOWN_INPUT = re.compile("ids|mask|token|type|segment|position|^inputs?$", re.IGNORECASE)
_INPUT_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT)
# Any vocabulary holds this many ids, and which ones are used does not change the speed.
_TOKEN_IDS = 16


@dataclass(frozen=True)
class ForeignModel:
    """`fixed` holds `batch` and `seq_len` where the graph takes only one size."""

    graph: Graph
    precision: Precision | None
    parameters: int
    fixed: dict[str, int]


def read_foreign(path: Path) -> ForeignModel:
    """From a file, or a folder in a usual layout. Weights stored beside it are taken in."""
    file = next((each for each in (path, *(path / place for place in _USUAL_PLACES)) if each.is_file()), None)
    if file is None:
        raise InputError(f"{path} is neither an export nor an ONNX model. Give an export folder or an .onnx file.")
    try:
        model = onnx.load(file, format="protobuf")
        content = model.SerializeToString()
    except Exception as error:  # protobuf and onnx share no narrower base
        raise InputError(f"Cannot read {file}: {error}. Give a whole ONNX model of under 2 GB.") from error
    weights = {each.name: each for each in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if not inputs:
        raise InputError(f"{file} has no inputs. Give an ONNX text encoder.")
    fixed: dict[str, int] = {}
    for value in inputs:
        kind = value.type.tensor_type
        if not _KNOWN_INPUT.search(value.name) or kind.elem_type not in _INPUT_TYPES or len(kind.shape.dim) != 2:
            raise InputError(
                f"{file} takes {value.name!r}, which is not token ids, a mask, segments or positions of shape "
                "(batch, length). Give a text encoder whose inputs are named like input_ids and attention_mask."
            )
        sizes = zip(("batch", "seq_len"), kind.shape.dim, strict=True)
        fixed |= {name: size.dim_value for name, size in sizes if size.dim_value > 0}
    largest = max(weights.values(), key=lambda each: prod(each.dims), default=TensorProto())
    precision: Precision | None = "fp32" if largest.data_type == TensorProto.FLOAT else None
    if any(
        each.data_type in (TensorProto.INT8, TensorProto.UINT8) and len(each.dims) == 2 for each in weights.values()
    ):
        precision = None if any(node.op_type == "MatMulNBits" for node in model.graph.node) else "int8"
    parameters = sum(prod(each.dims) for each in weights.values())
    return ForeignModel(Graph(content, _TOKEN_IDS), precision, parameters, fixed)
