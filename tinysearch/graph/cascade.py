"""A cascade in one graph: n-grams answer the rows that they are sure of, and an `If` runs the encoder for the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from tinysearch.graph.writer import GraphWriter
from tinysearch.tasks import Floats
from tinysearch_latency import Graph

SCOPE = "cascade"


@dataclass(frozen=True)
class Gate:
    """A row is deferred if the n-grams' two best classes are less than `margin` apart.

    Any other row gets their outputs times `gain`, which calibrates them without the encoder. `rows` is the share of
    validation rows that are deferred, and `work` is at least that and their share of the tokens.
    """

    margin: float
    gain: float
    rows: float
    work: float

    def after(self, gain: float) -> "Gate":
        """Give the same gate for n-grams whose outputs have been multiplied by `gain`."""
        return replace(self, margin=self.margin * gain, gain=self.gain / gain)


def margins_of(linear: Floats) -> Floats:
    return np.asarray(np.diff(np.partition(linear, -2)[:, -2:])[:, 0])


def write_cascade(graph: GraphWriter, gate: Gate, linear: str, blended: Callable[[], str]) -> str:
    """Write the choice between the n-grams' outputs and the `blended` ones, which are only computed if needed."""
    graph.scope, op = SCOPE, graph.op
    least, gain = graph.constant(np.float32(gate.margin)), graph.constant(np.float32(gate.gain))
    best_two, _ = graph.op_with_outputs("TopK", 2, linear, graph.integers(2))
    margins, alone = op("Sub", *graph.op_with_outputs("Split", 2, best_two, axis=1)), op("Mul", linear, gain)
    # A sure row gets the same answer beside an unsure one as by itself.
    deferring = graph.branch(lambda: op("Where", op("Less", margins, least), blended(), alone))
    graph.scope = SCOPE
    is_needed = op("Less", op("ReduceMin", margins, keepdims=0), least)
    return op("If", is_needed, then_branch=deferring, else_branch=graph.branch(lambda: op("Identity", alone)))


def always_deferring(graph: Graph) -> Graph:
    """Give a graph that runs its encoder for every row, since random tokens would take either way by chance."""
    if f"{SCOPE}/constant".encode() not in graph.model:
        return graph
    model = onnx.load_from_string(graph.model)
    least = next(each for each in model.graph.initializer if each.name.startswith(SCOPE))
    least.CopyFrom(onnx.numpy_helper.from_array(np.array(np.inf, np.float32), least.name))
    return replace(graph, model=model.SerializeToString())


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """List a graph's nodes, with those inside a cascade's branches."""
    return [*graph.node, *(inner for node in graph.node for branch in node.attribute for inner in branch.g.node)]
