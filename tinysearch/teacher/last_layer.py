"""Training a model's last layer and head alone, on stored states of the frozen layers below."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tinysearch.architectures import NO_HEAD, Architecture
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward, Inputs
from tinysearch.tasks import Indices, Outputs
from tinysearch.tokenization import Batch, Tokens, in_row_order
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.history import Assessment
from tinysearch.training.steps import Objective
from tinysearch.training.task_trainer import TaskTrainer


def lower_and_last(architecture: Architecture) -> tuple[Architecture, Architecture]:
    """The second begins with the last layer that mixes tokens."""
    layers, at = architecture.layers, architecture.layers.index(architecture.last_mixing_layer)
    return replace(architecture, layers=layers[:at]), replace(architecture, layers=layers[at:])


@dataclass(frozen=True)
class LowerStates:
    """What the last layer reads: every row's tokens end to end, in bf16."""

    states: Tensor
    lengths: Indices
    accelerator: Accelerator

    @classmethod
    def read(cls, encoder: Encoder, chunks: Iterable[Tokens], accelerator: Accelerator) -> "LowerStates":
        forward = Forward(replace(encoder.spec, head=NO_HEAD), encoder.weights)
        lower, parts, lengths = lower_and_last(encoder.architecture)[0], [], []
        for tokens in chunks:
            rows: dict[int, Tensor] = {}
            for batch in tokens.batches(accelerator.token_budget):
                inputs = accelerator.inputs(batch)
                with torch.no_grad(), accelerator.autocast():
                    hidden = forward.through(forward.embed(inputs), inputs["attention_mask"].bool(), lower)
                rows |= zip(batch.rows.tolist(), hidden.bfloat16(), strict=True)
            parts.append(torch.cat([rows[row][:length] for row, length in enumerate(tokens.lengths.tolist())]))
            lengths.append(tokens.lengths)
        return cls(torch.cat(parts), np.concatenate(lengths), accelerator)

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    def inputs(self, batch: Batch) -> dict[str, Tensor]:
        mask, starts = batch.inputs["attention_mask"], self._starts[batch.rows]
        # Padding is masked, so it may repeat the row's first token.
        places = torch.from_numpy(starts[:, None] + np.arange(mask.shape[1]) * mask).to(self.states.device)
        return {"states": self.states[places].float(), "mask": torch.from_numpy(mask).bool().to(self.states.device)}

    def outputs(self, encoder: Encoder, tokens: Tokens) -> Outputs:
        """For the rows that were read, which are these."""
        forward, last = Forward(encoder.spec, encoder.weights), lower_and_last(encoder.architecture)[1]
        with torch.no_grad(), self.accelerator.autocast():
            batches = tokens.batches(self.accelerator.token_budget)
            return in_row_order((each, _finish(forward, self.inputs(each), last).cpu().numpy()) for each in batches)


@dataclass(frozen=True, kw_only=True)
class LastLayerTrainer(TaskTrainer):
    """For an encoder of the last layer alone. A long row trains on its first window."""

    training_states: LowerStates
    validation_states: LowerStates

    def objective(self, encoder: Encoder, architecture: Architecture, batch: Batch) -> Objective:
        def loss(forward: Forward, inputs: Inputs) -> Tensor:
            outputs = _finish(forward, inputs, architecture)
            with torch.autocast(outputs.device.type, enabled=False):
                return self.training.loss(outputs, batch.rows)

        return Objective(self.training_states.inputs(batch), loss)

    def assess(
        self, encoder: Encoder, architecture: Architecture, tokens: int | None = None, rows: int = 1
    ) -> Assessment:
        """Always on all validation rows, which costs little."""
        return self.validation.assess(self.validation_states.outputs(encoder, self.validation.tokens))


def _finish(forward: Forward, inputs: Inputs, last: Architecture) -> Tensor:
    hidden = forward.through(inputs["states"], inputs["mask"], last)
    return forward.conclude(forward.read("final", hidden), inputs["mask"])
