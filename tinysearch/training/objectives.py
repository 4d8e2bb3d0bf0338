"""What training minimises, and how a model is judged on validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tinysearch.tasks import NO_TARGET, Task
from tinysearch.tasks.arrays import Indices, Outputs, Targets
from tinysearch.tasks.spec import TaskSpec
from tinysearch.tasks.task import TokenTask
from tinysearch.tokenization.batches import Tokens
from tinysearch.tokenization.windows import Encoded
from tinysearch.training.history import Assessment

_TEMPERATURE = 2.0
# The true label's weight on a row that the teacher has answered too.
_LABEL_WEIGHT = 0.2
# About the deviation of a reranker's logits, which puts its loss on the scale of the others.
_RELEVANCE_SPREAD = 4.0
_IMPOSSIBLE = -1e4


def _blend(taught: Tensor, soft: Tensor, hard: Tensor, label_weight: float = _LABEL_WEIGHT) -> Tensor:
    """Distillation where the teacher has answered, and the true label where there is one."""
    return torch.where(taught[:, 0].isfinite(), soft + label_weight * hard, hard).mean()


def _cross_entropy(goal: TaskSpec, logits: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
    soft_targets = (taught.nan_to_num(0.0) / _TEMPERATURE).softmax(-1)
    divergence = functional.kl_div((logits / _TEMPERATURE).log_softmax(-1), soft_targets, reduction="none").sum(-1)
    hard = functional.cross_entropy(logits, targets, ignore_index=NO_TARGET, reduction="none")
    return _blend(taught, divergence * _TEMPERATURE**2, hard)


def _surprise(logits: Tensor, chances: Tensor) -> Tensor:
    """Binary cross-entropy, summed over each row. A chance of NaN adds nothing."""
    each = functional.binary_cross_entropy_with_logits(logits, chances.nan_to_num(0.0), reduction="none")
    return (each * chances.isfinite()).sum(-1)


def _binary_cross_entropy(goal: TaskSpec, logits: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
    softened = taught.nan_to_num(0.0) / _TEMPERATURE
    divergence = _surprise(logits / _TEMPERATURE, softened.sigmoid()) - _surprise(softened, softened.sigmoid())
    return _blend(taught, divergence * _TEMPERATURE**2, _surprise(logits, targets[:, :-1]))


def _squares(outputs: Tensor, wanted: Tensor, unit: float) -> Tensor:
    return ((outputs[:, 0] - wanted.nan_to_num(0.0)) / unit).square() * wanted.isfinite()


def _squared_error(goal: TaskSpec, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
    return _blend(taught, _squares(outputs, taught[:, 0], goal.spread), _squares(outputs, targets, goal.spread))


def _relevance(goal: TaskSpec, logits: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
    """Labels have no say beside the teacher, since they would pull the scores off its scale."""
    hard = _surprise(logits, (targets[:, :1] / goal.spread).clamp(max=1))
    return _blend(taught, _squares(logits, taught[:, 0], _RELEVANCE_SPREAD), hard, label_weight=0)


def _distance(goal: TaskSpec, vectors: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
    wanted = taught.nan_to_num(1.0)
    soft = (vectors - wanted).square().sum(-1) / wanted.square().sum(-1).clamp_min(1e-12)
    return _blend(taught, soft, torch.zeros_like(soft))


def _token_cross_entropy(goal: TaskSpec, *parts: Sequence[Tensor]) -> Tensor:
    return _cross_entropy(goal, *(torch.cat(list(part)) for part in parts))


def _span_cross_entropy(goal: TaskSpec, *parts: Sequence[Tensor]) -> Tensor:
    """Starts and ends are each a choice among the tokens."""
    logits, taught = (pad_sequence(list(part), True, _IMPOSSIBLE).mT.flatten(0, 1) for part in parts[::2])
    return _cross_entropy(goal, logits, torch.cat(list(parts[1])), taught)


# Each takes the goal, outputs, targets and the teacher's outputs. For a token task these are lists, by row.
LOSSES: dict[str, Callable[..., Tensor]] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "squared_error": _squared_error,
    "relevance": _relevance,
    "distance": _distance,
    "token_cross_entropy": _token_cross_entropy,
    "span_cross_entropy": _span_cross_entropy,
}


@dataclass(frozen=True)
class LabelledRows:
    """Rows to learn from or be judged on. `taught` holds the teacher's outputs: NaN or None where it gave none."""

    encoded: Encoded
    targets: Targets
    taught: Outputs

    def __len__(self) -> int:
        return len(self.encoded)

    @property
    def task(self) -> Task:
        return self.encoded.task

    @property
    def tokens(self) -> Tokens:
        return self.encoded.windows

    @cached_property
    def first_windows(self) -> Tokens:
        return self.tokens if len(self.tokens) == len(self) else self.tokens.take(self.encoded.bounds[:-1])

    def take(self, rows: Indices) -> "LabelledRows":
        return LabelledRows(self.encoded.take(rows), self.targets[rows], self.taught[rows])

    def leading(self, tokens: int, fewest_rows: int = 1) -> "LabelledRows":
        rows = self.encoded.leading(tokens, fewest_rows)
        if self.task.scored_by_group:
            # The last column numbers the groups in order, and each is scored whole.
            rows = np.flatnonzero(self.targets[:, -1] <= self.targets[rows[-1], -1])
        return self.take(rows)

    def for_training(self) -> "LabelledRows":
        """Where every token has a target, each window is a lesson by itself."""
        if self.encoded.spans is None:
            return self
        owners = np.repeat(np.arange(len(self)), self.encoded.counts)
        return replace(self, encoded=self.encoded.by_window(), targets=self.targets[owners], taught=self.taught[owners])

    def loss(self, outputs: Tensor, rows: Indices) -> Tensor:
        """Of a batch with one window for each row."""
        if self.encoded.spans is None:
            targets, taught = (torch.from_numpy(part[rows]).to(outputs.device) for part in (self.targets, self.taught))
            return LOSSES[self.task.loss](self.task.goal, outputs, targets, taught)
        spans = self.encoded.spans[rows]
        logits = [each[lines[:, 0].tolist()] for each, lines in zip(outputs, spans, strict=True)]
        return self._token_loss(logits, [lines[:, 1:3] for lines in spans], rows)

    def assess(self, window_outputs: Outputs) -> Assessment:
        outputs, rows = self.encoded.gather(window_outputs), np.arange(len(self))
        if self.encoded.spans is None:
            loss = self.loss(torch.from_numpy(outputs), rows)
        else:
            logits = [torch.from_numpy(lines[:, 2:]) for lines in outputs]
            loss = self._token_loss(logits, [lines[:, :2].astype(np.int64) for lines in outputs], rows)
        # A loss that is not finite would neither sort nor survive JSON.
        return Assessment(self.task.score(outputs, self.targets), float(loss.nan_to_num(1e9, 1e9)))

    def _token_loss(self, logits: list[Tensor], spans: list[Indices], rows: Indices) -> Tensor:
        assert isinstance(self.task, TokenTask)
        each_row = zip(spans, self.targets[rows], self.taught[rows], strict=True)
        aligned = zip(*(self.task.align(*row, _TEMPERATURE) for row in each_row), strict=True)
        targets, taught = ([torch.from_numpy(each).to(logits[0].device) for each in part] for part in aligned)
        return LOSSES[self.task.loss](self.task.goal, logits, targets, taught)
