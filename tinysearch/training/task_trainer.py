"""Training for a task: from labels and a teacher's answers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tinysearch.architectures import Architecture
from tinysearch.config.sizes import BATCH_TOKENS, CHECK_ROWS, CHECK_TOKENS, GROWTH
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward, Inputs
from tinysearch.tasks import Task, TokenTask
from tinysearch.tokenization import Batch, Tokens, shuffled_batches
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.history import Assessment
from tinysearch.training.loop import LARGE_WEIGHTS, Trainer, TrainerConfig
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.steps import Objective

# With fewer targets than this, a batch's gradient undoes a good start.
_BATCH_ROWS = 16


def batch_tokens(config: TrainerConfig, accelerator: Accelerator, task: Task, tokens: Tokens) -> int:
    """Give a batch's tokens. Unless they are stated, they grow for long rows that have one target each."""
    wanted = 0 if isinstance(task, TokenTask) else _BATCH_ROWS * _mean_length(tokens) // config.chunk_count
    return config.token_budget or max(accelerator.token_budget, min(wanted, GROWTH * BATCH_TOKENS))


def _mean_length(tokens: Tokens) -> int:
    return int(tokens.lengths.sum()) // max(len(tokens), 1)


@dataclass(frozen=True, kw_only=True)
class TaskTrainer(Trainer):
    training: LabelledRows
    validation: LabelledRows

    @cached_property
    def token_budget(self) -> int:
        return batch_tokens(self.config, self.accelerator, self.training.task, self.training.first_windows)

    @property
    def tokens_in_epoch(self) -> int:
        return int(self.training.tokens.lengths.sum())

    @property
    def validation_tokens(self) -> Tokens:
        return self.validation.tokens

    def batches(self, skipped: int) -> Iterator[Batch]:
        rng = np.random.default_rng(self.config.seed)
        batches = shuffled_batches(self.training.first_windows, self.token_budget * self.config.chunk_count, rng)
        return itertools.islice(batches, skipped, None)

    def objective(self, encoder: Encoder, architecture: Architecture, batch: Batch) -> Objective:
        windows, deciding = self._deciding_windows(encoder, architecture, batch)

        def loss(forward: Forward, inputs: Inputs) -> Tensor:
            outputs = forward(inputs, architecture)
            with torch.autocast(outputs.device.type, enabled=False):
                return self.training.loss(outputs if deciding is None else outputs.gather(0, deciding), batch.rows)

        return Objective(self.accelerator.inputs(windows), loss)

    def assess(
        self, encoder: Encoder, architecture: Architecture, tokens: int | None = None, rows: int = 1
    ) -> Assessment:
        part = self.validation.leading(tokens, rows) if tokens else self.validation
        return part.assess(self.accelerator.outputs(encoder, architecture, part.tokens))

    def _check_tokens(self, whole: Architecture) -> int:
        """Let a check grow for long rows, since on few targets it would pick a checkpoint by luck."""
        if isinstance(self.validation.task, TokenTask) or whole.matrix_weights > LARGE_WEIGHTS:
            return CHECK_TOKENS
        return max(CHECK_TOKENS, min(CHECK_ROWS * _mean_length(self.validation.tokens), GROWTH * CHECK_TOKENS))

    def _deciding_windows(
        self, encoder: Encoder, architecture: Architecture, batch: Batch
    ) -> tuple[Batch, Tensor | None]:
        """A long row learns through the windows that decide its outputs. The tensor says which decides each."""
        if self.training.encoded.counts[batch.rows].max() == 1:
            return batch, None
        rows = self.training.encoded.take(batch.rows)
        deciding = rows.deciding(self.accelerator.outputs(encoder, architecture, rows.windows))
        windows, places = np.unique(deciding, return_inverse=True)
        return rows.windows.batch(windows), torch.from_numpy(places.reshape(deciding.shape)).to(self.accelerator.device)
