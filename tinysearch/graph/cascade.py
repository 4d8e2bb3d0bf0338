"""A cascade in one graph: a cheap stage answers the rows that it is sure of, and an `If` runs a costly one for others.

The stages are n-grams and an encoder, or under a head that reads every token, a cut and the whole model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from tinysearch.architectures import Head
from tinysearch.graph.positions import MASKED_SCORE
from tinysearch.graph.writer import GraphWriter
from tinysearch.runtime.arrays import softmax
from tinysearch.tasks import Floats
from tinysearch_latency import Graph

SCOPE = "cascade"
_SURENESS = f"{SCOPE}/sureness"
# The names in a second encoder begin with this.
SECOND_PREFIX = f"{SCOPE}/second/"


@dataclass(frozen=True)
class Gate:
    """A row is deferred if the first stage's `margins_of`, or its `sureness_of`, is less than `margin`.

    Any other row gets that stage's outputs times `gain`, which calibrates them by themselves. `rows` is the share of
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
    """Give how far each row's best class leads the next."""
    return np.asarray(np.diff(np.partition(linear, -2)[:, -2:])[:, 0])


def write_margins(graph: GraphWriter, linear: str) -> str:
    """Write `margins_of`, in the shape (batch, 1)."""
    graph.scope = _SURENESS
    best_two, _ = graph.op_with_outputs("TopK", 2, linear, graph.integers(2))
    return graph.op("Sub", *graph.op_with_outputs("Split", 2, best_two, axis=1))


def sureness_of(logits: Floats, head: Head) -> float:
    """Give, from a window's logits, minus the chance that its likeliest span is wrong, or that a token's tag is.

    The special tokens at both ends have no tag, and are left out of a tagger's mean.
    """
    if head.output == "span":
        return float(softmax(logits, axis=0).max(0).prod()) - 1
    return float((softmax(logits[1:-1], axis=1).max(1) - 1).sum()) / max(len(logits) - 2, 1)


def write_sureness(graph: GraphWriter, logits: str, head: Head) -> str:
    """Write `sureness_of`, in the shape (batch, 1, 1)."""
    graph.scope, op = _SURENESS, graph.op
    one, tokens = graph.constant(np.float32(1)), graph.integers(1)
    mask = op("Cast", op("Unsqueeze", "attention_mask", graph.integers(2)), to=onnx.TensorProto.FLOAT)
    if head.output == "span":
        shown = op("Add", logits, op("Mul", op("Sub", one, mask), graph.constant(np.float32(MASKED_SCORE))))
        return op("Sub", op("ReduceProd", op("ReduceMax", op("Softmax", shown, axis=1), axes=[1]), axes=[2]), one)
    # A token is within the text if it is not the first, and the one after it is no padding.
    after_next = op("Slice", mask, graph.integers(2), graph.integers(2**31 - 1), tokens)
    is_within = op("Pad", after_next, graph.integers(0, 1, 0, 0, 1, 0))
    lacking = op("Sub", op("ReduceMax", op("Softmax", logits, axis=2), axes=[2]), one)
    count = op("Max", op("ReduceSum", is_within, tokens), one)
    return op("Div", op("ReduceSum", op("Mul", lacking, is_within), tokens), count)


def write_cascade(graph: GraphWriter, gate: Gate, margins: str, cheap: str, costly: Callable[[], str]) -> str:
    """Write the choice between the `cheap` outputs and the `costly` ones, which are only computed if needed."""
    graph.scope, op = SCOPE, graph.op
    least = graph.constant(np.float32(gate.margin))
    alone = op("Mul", cheap, graph.constant(np.float32(gate.gain)))
    # A sure row gets the same answer beside an unsure one as by itself.
    deferring = graph.branch(lambda: op("Where", op("Less", margins, least), costly(), alone))
    graph.scope = SCOPE
    is_needed = op("Less", op("ReduceMin", margins, keepdims=0), least)
    return op("If", is_needed, then_branch=deferring, else_branch=graph.branch(lambda: op("Identity", alone)))


def always_deferring(graph: Graph) -> Graph:
    """Give a graph that runs its costly stage for every row, since random tokens would take either way by chance."""
    if f"{SCOPE}/constant".encode() not in graph.model:
        return graph
    model = onnx.load_from_string(graph.model)
    least = next(each for each in model.graph.initializer if each.name.startswith(f"{SCOPE}/constant"))
    least.CopyFrom(onnx.numpy_helper.from_array(np.array(np.inf, np.float32), least.name))
    return replace(graph, model=model.SerializeToString())


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """List a graph's nodes, with those inside a cascade's branches."""
    return [*graph.node, *(inner for node in graph.node for branch in node.attribute for inner in branch.g.node)]
