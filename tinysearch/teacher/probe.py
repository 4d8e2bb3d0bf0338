"""A new head that is solved on the frozen model's vectors, for fine-tuning to start from."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress
from tinysearch.teacher.linear_head import PENALTIES, LinearHead
from tinysearch.training.history import Assessment
from tinysearch.training.task_trainer import TaskTrainer

# Reading the frozen model's vectors may take this much of the teacher's time.
READING_SHARE = 0.75
_CHUNK_ROWS = 256
# More rows than this for each output hardly improve a linear head.
_ROWS_FOR_EACH_OUTPUT = 200


def with_identity_head(encoder: Encoder) -> Encoder:
    """Its outputs are what its head's last matrix reads."""
    hidden, head = encoder.architecture.hidden, encoder.spec.head
    kept = {name: weight for name, weight in encoder.weights.items() if name.startswith("head/")}
    identity = {"head/out": torch.eye(hidden), "head/out_bias": torch.zeros(hidden)}
    plain = replace(head, outputs=hidden, output="logits", scale=1.0, unit_length=False)
    return encoder.under(plain, kept | identity).to(encoder.device)


def fit_probe(encoder: Encoder, trainer: TaskTrainer, allowance: Allowance) -> Assessment:
    """Write the head's last matrix, solved on the rows that there is time to read, and say how it validates.

    The penalty is the one that validates best.
    """
    reader, training, parts = with_identity_head(encoder), trainer.training, []
    count = min(len(training), _ROWS_FOR_EACH_OUTPUT * encoder.spec.head.outputs)
    with Progress("Reading the frozen model's vectors") as progress:
        for first in range(0, count, _CHUNK_ROWS):
            windows = training.first_windows.take(np.arange(first, min(first + _CHUNK_ROWS, count)))
            parts.append(trainer.accelerator.outputs(reader, reader.architecture, windows))
            progress.update(first / count)
            if allowance.expired:
                break
    given = torch.from_numpy(np.concatenate(parts))
    validation = trainer.validation.take(np.arange(min(len(trainer.validation), len(given) // 4 + 1)))
    held_out = torch.from_numpy(trainer.accelerator.outputs(reader, reader.architecture, validation.first_windows))

    def unseen_loss(head: LinearHead) -> float:
        return float(validation.loss(head(held_out), np.arange(len(held_out))).nan_to_num(1e9))

    best = LinearHead.of(encoder)
    least_loss = unseen_loss(best)
    for head in best.fits(given, partial(training.loss, rows=np.arange(len(given))), PENALTIES):
        if (loss := unseen_loss(head)) > least_loss:
            break
        best, least_loss = head, loss
    best.write_to(encoder)
    return validation.assess_rows(best(held_out).numpy())
