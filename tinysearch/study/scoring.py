"""Validation scores of subnets: with inherited weights, or after a short fine-tuning."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tinysearch.architectures import Architecture, Precision
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import TRIAL_ROWS, TRIAL_TOKENS
from tinysearch.graph.builder import build_graph
from tinysearch.graph.dialect import Dialect
from tinysearch.model.encoder import Encoder
from tinysearch.model.smoothing import smoothed_arrays
from tinysearch.results import Candidate
from tinysearch.runtime.session import Runner
from tinysearch.tasks import Floats, Outputs
from tinysearch.tokenization import Tokens
from tinysearch.training.history import Assessment
from tinysearch.training.loop import Trainer, usual_rate
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer
from tinysearch.training.text_trainers import TextTrainer


@dataclass
class SubnetScorer:
    """`inherited` gives the encoder that holds an architecture's weights."""

    inherited: Callable[[Architecture], Encoder]
    judge: Trainer
    batch_size: int
    dialect: Dialect

    def quickly(self, architecture: Architecture) -> Assessment:
        """In torch, on the leading rows."""
        return self.judge.assess(self.inherited(architecture), architecture, TRIAL_TOKENS, TRIAL_ROWS)

    def as_shipped(self, candidate: Candidate) -> Candidate:
        """Through the ONNX graph at its own precision, on all the rows."""
        subnet = self.inherited(candidate.arch).extract(candidate.arch, shares_words=True)
        score, loss = assess_graph(subnet, candidate.precision, self.dialect, self.judge, self.batch_size)
        return replace(candidate, score=score, loss=loss)


@dataclass
class TuningScorer:
    """AutoTinyBERT's fitness: the mean score over some tasks. Each has the supernet under a new head, and a trainer."""

    inherited: Callable[[Architecture], Encoder]
    tasks: Sequence[tuple[Encoder, Trainer]]
    steps: int
    _known: dict[Architecture, Assessment] = field(default_factory=dict)

    def quickly(self, architecture: Architecture) -> Assessment:
        if architecture not in self._known:
            body = self.inherited(architecture).headless()
            each = [self._tuned(_with_body(model, body, architecture), trainer) for model, trainer in self.tasks]
            mean = Assessment(*map(statistics.fmean, zip(*each, strict=True)))
            self._known[architecture] = Assessment(mean.score, 1 - mean.merit)
        return self._known[architecture]

    def as_shipped(self, candidate: Candidate) -> Candidate:
        score, loss = self.quickly(candidate.arch)
        return replace(candidate, score=score, loss=loss)

    def _tuned(self, subnet: Encoder, trainer: Trainer) -> Assessment:
        rate, allowance = usual_rate(subnet.architecture.hidden), Allowance(steps=self.steps)
        trainer.fit("Fine-tuning a candidate", subnet, allowance, rate=rate, watched=None, new_head=True)
        return trainer.assess(subnet, subnet.architecture)


def _with_body(model: Encoder, body: Encoder, architecture: Architecture) -> Encoder:
    return Encoder(model.spec, architecture, model.weights | body.weights).extract(architecture)


def assess_graph(
    subnet: Encoder, precision: Precision, dialect: Dialect, judge: Trainer, batch_size: int
) -> Assessment:
    """Validate a subnet through its graph."""
    if isinstance(judge, TaskTrainer):
        return judge.validation.assess_rows(graph_outputs(subnet, precision, dialect, judge.validation, batch_size))
    assert isinstance(judge, TextTrainer)
    runner = _runner(judge.shipped(subnet), precision, dialect, judge.validation_tokens)
    return judge.assess_graph(subnet, runner, batch_size)


def graph_outputs(
    subnet: Encoder, precision: Precision, dialect: Dialect, rows: LabelledRows, batch_size: int
) -> Outputs:
    """Give each row's outputs from the subnet's graph."""
    return rows.encoded.gather(window_outputs(subnet, precision, dialect, rows, batch_size))


def window_outputs(
    subnet: Encoder, precision: Precision, dialect: Dialect, rows: LabelledRows, batch_size: int
) -> Outputs:
    """Give each window's outputs from the subnet's graph."""
    # The words that no row holds can be most of a model, and would take seconds to write.
    rows, used = rows.renumbered()
    return _runner(subnet.keeping_words(used), precision, dialect, rows.tokens).run_all(rows.tokens, batch_size)


def graph_weights(subnet: Encoder, precision: Precision, tokens: Tokens) -> dict[str, Floats]:
    """Give the arrays for a subnet's graph in this precision, which is to read rows like these."""
    return smoothed_arrays(subnet, tokens) if precision == "int8" else subnet.arrays()


def _runner(subnet: Encoder, precision: Precision, dialect: Dialect, tokens: Tokens) -> Runner:
    graph = build_graph(subnet.spec, subnet.architecture, graph_weights(subnet, precision, tokens), precision, dialect)
    return Runner(graph.model, weight_bits=dialect.weight_bits)
