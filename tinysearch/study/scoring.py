"""Validation scores of subnets with inherited weights."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tinysearch.architecture import Architecture
from tinysearch.backbone import Precision
from tinysearch.graph.builder import build_graph
from tinysearch.graph.dialect import Dialect
from tinysearch.graph.runtime import Runner
from tinysearch.model.encoder import Encoder
from tinysearch.results import Candidate
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.history import Assessment
from tinysearch.training.objectives import Lessons

TRIAL_TOKENS, TRIAL_ROWS = 8000, 100


@dataclass
class SubnetScorer:
    """`inherited` gives the encoder that holds an architecture's weights."""

    inherited: Callable[[Architecture], Encoder]
    validation: Lessons
    accelerator: Accelerator
    batch_size: int
    dialect: Dialect
    _quick: dict[Architecture, Assessment] = field(default_factory=dict)

    def quickly(self, architecture: Architecture) -> Assessment:
        """In torch, on the leading rows. Each architecture is scored once."""
        if architecture not in self._quick:
            rows = self.validation.leading(TRIAL_TOKENS, TRIAL_ROWS)
            outputs = self.accelerator.outputs(self.inherited(architecture), architecture, rows.tokens)
            self._quick[architecture] = rows.assess(outputs)
        return self._quick[architecture]

    def as_shipped(self, candidate: Candidate) -> Candidate:
        """Through the ONNX graph at its own precision, on all the rows."""
        subnet = self.inherited(candidate.arch).extract(candidate.arch)
        score, loss = assess_graph(subnet, candidate.precision, self.dialect, self.validation, self.batch_size)
        return replace(candidate, score=score, loss=loss)


def assess_graph(subnet: Encoder, precision: Precision, dialect: Dialect, rows: Lessons, batch_size: int) -> Assessment:
    graph = build_graph(subnet.spec, subnet.architecture, subnet.arrays(), precision, dialect)
    return rows.assess(Runner(graph.model).run_all(rows.tokens, batch_size))
