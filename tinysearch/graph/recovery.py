"""Weights from a graph that `builder.py` wrote, so that an export can be trained further.

They compute what the graph does. What the builder folded together, such as an FFN's centres, stays folded.
"""

from collections import defaultdict, deque

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tinysearch.architectures import Architecture, Mixer, ModelSpec, weight_shapes
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.graph import cascade, ngrams
from tinysearch.graph.builder import SMOOTHING_SCOPE
from tinysearch.graph.words import SCOPE, Packed
from tinysearch.tasks import Floats


def recover_weights(
    model: bytes, spec: ModelSpec, architecture: Architecture, *, is_second: bool = False
) -> dict[str, Floats]:
    """Read the weights of an encoder with standard attention, which may be a cascade's second.

    It raises ValueError if the graph is not of this shape.
    """
    prefix = cascade.SECOND_PREFIX if is_second else ""
    try:
        reader = _Reader(spec, architecture, _constants(onnx.load_from_string(model).graph, prefix))
        reader.read()
    except (DecodeError, IndexError) as error:
        raise ValueError("The graph lacks some weights.") from error
    reader.undo_smoothing()
    if any(reader.constants.values()):
        raise ValueError("The graph has weights left over.")
    return reader.weights


def _constants(graph: onnx.GraphProto, prefix: str) -> dict[str, deque[Floats]]:
    """Give each block's weights in the order that they were written, as floats, of those whose names have a prefix."""
    nodes = cascade.all_nodes(graph)
    angles = {node.input[0] for node in nodes if node.op_type == "Cos"}
    speeds = {name for node in nodes if node.output[0] in angles for name in node.input}
    by_block: dict[str, deque[Floats]] = defaultdict(deque)
    levels = None
    named = {each.name.removeprefix(prefix): each for each in graph.initializer if each.name.startswith(prefix)}
    if packed := [onnx.numpy_helper.to_array(each) for name, each in named.items() if name.startswith(SCOPE)]:
        by_block["embeddings"].append(Packed(*packed[: len(Packed._fields)]).unpacked())
    others = SCOPE, ngrams.SCOPE, cascade.SCOPE
    for name, tensor in (each for each in named.items() if not each[0].startswith(others)):
        array = onnx.numpy_helper.to_array(tensor)
        if array.dtype == np.int8 and array.ndim == 2:
            levels = array
        elif array.dtype == np.float32 and array.ndim and tensor.name not in speeds:
            # Scales follow their levels.
            by_block[name.rpartition("/")[0]].append(array if levels is None else levels * array)
            levels = None
    return by_block


class _Reader:
    def __init__(self, spec: ModelSpec, architecture: Architecture, constants: dict[str, deque[Floats]]) -> None:
        self._spec, self._architecture, self.constants = spec, architecture, constants
        self.weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(spec, architecture).items()}

    def read(self) -> None:
        if self._architecture == NO_ENCODER:
            return
        self._fill("embeddings", "words positions segments norm_gain norm_bias out out_bias")
        before, after = ("norm_gain norm_bias", "")[:: 1 if self._spec.backbone.pre_norm else -1]
        for layer in self._architecture.layers:
            mixer, is_last = f"{layer.source}/mixer", layer is self._architecture.last_mixing_layer
            self._fill(mixer, before)
            if layer.mixer:
                self._attention(mixer, layer.mixer, first_only=is_last and self._spec.head.pooling == "first")
            self._fill(mixer, f"out out_bias {after}")
            self._fill(f"{layer.source}/ffn", f"{before} in in_bias gate gate_bias out out_bias {after}")
        self._fill("final", "norm_gain norm_bias")
        self._fill("head", "in in_bias norm_gain norm_bias out out_bias")
        for name in ("head/out", "head/out_bias"):
            self.weights[name] /= np.float32(self._spec.head.scale)

    def undo_smoothing(self) -> None:
        """Move the factors on an FFN's activations into the matrices that read them."""
        for block in (f"{layer.source}/ffn" for layer in self._architecture.layers):
            if stored := self.constants[f"{SMOOTHING_SCOPE}/{block}/in"]:
                factors = stored.popleft()
                for name in self.weights.keys() & {f"{block}/in", f"{block}/gate"}:
                    self.weights[name] *= factors
            if stored := self.constants[f"{SMOOTHING_SCOPE}/{block}/out"]:
                self.weights[f"{block}/out"] *= stored.popleft()[:, None]

    def _fill(self, block: str, names: str) -> None:
        """Those of these weights that the block has."""
        for name in names.split():
            if (weight := self.weights.get(f"{block}/{name}")) is not None:
                stored = self.constants[block].popleft()
                weight[...] = (stored.T if name in ("in", "gate") else stored).reshape(weight.shape)

    def _attention(self, block: str, mixer: Mixer, *, first_only: bool) -> None:
        backbone, take = self._spec.backbone, self.constants[block].popleft
        # Views, with queries, keys and values on the first axis.
        matrix, bias = (self.weights[f"{block}/{name}"].swapaxes(0, 1) for name in ("qkv", "qkv_bias"))
        for part in [slice(None)] if not first_only else [slice(0, 1), *[slice(1, 2)] * bool(backbone.rotary_bases)]:
            matrix[part], bias[part] = take().T.reshape(matrix[part].shape), take().reshape(bias[part].shape)
        if first_only and not backbone.rotary_bases:
            matrix[1] = take()
        if buckets := backbone.distance_buckets:
            self.weights[f"{block}/distance_bias"][:, buckets] = take()
        if first_only:
            matrix[2] = take().swapaxes(1, 2)
        for queries in (matrix[0], bias[0]):
            queries /= np.float32(backbone.score_scale(mixer.head_size))
