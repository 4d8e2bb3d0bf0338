"""A new head that is solved on the frozen model's states, as the point from which fine-tuning starts."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.task_trainer import TaskTrainer

_MOST_TOKENS, _CHUNK_ROWS = 300_000, 256
# More rows than this for each output hardly improve a linear head.
_ROWS_FOR_EACH_OUTPUT = 500
# From strong to weak, so that each fit starts near its answer. They are for each row, on features of unit length.
_PENALTIES = (3.0, 0.5, 0.1, 0.02)
_ITERATIONS = 40


def with_identity_head(encoder: Encoder) -> Encoder:
    """Its outputs are what its head's last matrix reads."""
    hidden, head = encoder.architecture.hidden, encoder.spec.head
    kept = {name: weight for name, weight in encoder.weights.items() if name.startswith("head/")}
    identity = {"head/out": torch.eye(hidden), "head/out_bias": torch.zeros(hidden)}
    plain = replace(head, outputs=hidden, output="logits", scale=1.0, unit_length=False)
    return encoder.under(plain, kept | identity).to(encoder.device)


def fit_probe(encoder: Encoder, trainer: TaskTrainer, allowance: Allowance) -> float:
    """Write the pooled head's last matrix, with the penalty that validates best, from the rows there is time for.

    Gives the share of the validation loss that is left.
    """
    reader, scale = with_identity_head(encoder), encoder.spec.head.scale
    training, validation = trainer.training.leading(_MOST_TOKENS), trainer.validation

    training = training.take(np.arange(min(len(training), _ROWS_FOR_EACH_OUTPUT * encoder.spec.head.outputs)))

    def states(rows: LabelledRows) -> Tensor:
        return torch.from_numpy(trainer.accelerator.outputs(reader, reader.architecture, rows.first_windows))

    held_out, parts = states(validation), []
    with Progress("Fitting a head to the frozen model") as progress:
        for first in range(0, len(training), _CHUNK_ROWS):
            parts.append(states(training.take(np.arange(first, min(first + _CHUNK_ROWS, len(training))))))
            progress.update(first / len(training))
            if allowance.expired:
                break
    given = torch.cat(parts)
    mean, spread = given.mean(0), given.var(0, correction=0).sum().sqrt().clamp_min(1e-6)
    given, held_out = (given - mean) / spread, (held_out - mean) / spread
    matrix = torch.zeros_like(encoder.weights["head/out"], device="cpu", requires_grad=True)
    bias = encoder.weights["head/out_bias"].cpu().clone().requires_grad_()

    def unseen_loss() -> float:
        with torch.no_grad():
            return float(validation.loss((held_out @ matrix + bias) * scale, np.arange(len(held_out))).nan_to_num(1e9))

    fits = [(first_loss := unseen_loss(), matrix.detach().clone(), bias.detach().clone())]
    for penalty in _PENALTIES:
        optimizer = torch.optim.LBFGS([matrix, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def loss(penalty: float = penalty) -> Tensor:
            matrix.grad = bias.grad = None
            total = training.loss((given @ matrix + bias) * scale, np.arange(len(given)))
            (total := total + penalty * matrix.square().sum() / (2 * len(given))).backward()
            return total.detach()

        optimizer.step(loss)
        fits.append((unseen_loss(), (matrix / spread).detach(), (bias - mean @ matrix / spread).detach()))
        if fits[-1][0] > fits[-2][0]:
            break
    least_loss, *best = min(fits, key=lambda fit: fit[0])
    for name, weight in zip(("head/out", "head/out_bias"), best, strict=True):
        encoder.weights[name].copy_(weight)
    return least_loss / max(first_loss, 1e-9)
