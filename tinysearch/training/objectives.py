"""What training minimises, and how a model is judged on validation rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.readers.batches import Floats, Indices, Tokens
from tinysearch.tasks import NO_TARGET, Task
from tinysearch.training.history import Assessment

_TEMPERATURE = 2.0
# The true label's weight on a row that the teacher has answered too.
_LABEL_WEIGHT = 0.2


def _cross_entropy(logits: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
    """Distillation where the teacher has answered, and the true label where there is one."""
    is_taught = taught[:, 0].isfinite()
    soft_targets = (taught.nan_to_num(0.0) / _TEMPERATURE).softmax(-1)
    divergence = functional.kl_div((logits / _TEMPERATURE).log_softmax(-1), soft_targets, reduction="none").sum(-1)
    hard = functional.cross_entropy(logits, targets, ignore_index=NO_TARGET, reduction="none")
    return torch.where(is_taught, divergence * _TEMPERATURE**2 + _LABEL_WEIGHT * hard, hard).mean()


LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {"cross_entropy": _cross_entropy}


@dataclass(frozen=True)
class Lessons:
    """Rows to learn from or be judged on. `taught` holds the teacher's outputs, NaN where it gave none."""

    task: Task
    tokens: Tokens
    targets: Indices
    taught: Floats

    def __len__(self) -> int:
        return len(self.tokens)

    def take(self, rows: Indices) -> "Lessons":
        return Lessons(self.task, self.tokens.take(rows), self.targets[rows], self.taught[rows])

    def leading(self, tokens: int, fewest_rows: int = 1) -> "Lessons":
        return self.take(self.tokens.leading(tokens, fewest_rows))

    def loss(self, outputs: Tensor, rows: Indices) -> Tensor:
        targets, taught = (torch.from_numpy(part[rows]).to(outputs.device) for part in (self.targets, self.taught))
        return LOSSES[self.task.loss](outputs, targets, taught)

    def assess(self, outputs: Floats) -> Assessment:
        loss = self.loss(torch.from_numpy(outputs), np.arange(len(self)))
        # A loss that is not finite would neither sort nor survive JSON.
        return Assessment(self.task.score(outputs, self.targets), float(loss.nan_to_num(1e9, 1e9)))
