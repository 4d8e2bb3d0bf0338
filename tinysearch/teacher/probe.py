"""A new head that is solved on the frozen model's states, and the last layer that is then trained under it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tinysearch.config.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress
from tinysearch.teacher.last_layer import LastLayerTrainer, LowerStates, lower_and_last
from tinysearch.teacher.linear_head import PENALTIES, LinearHead
from tinysearch.tokenization import Tokens
from tinysearch.training.history import History
from tinysearch.training.loop import usual_rate
from tinysearch.training.task_trainer import TaskTrainer

_MOST_TOKENS, _MOST_VALIDATION_TOKENS, _CHUNK_ROWS = 300_000, 60_000, 256
# More rows than this for each output hardly improve a linear head.
_ROWS_FOR_EACH_OUTPUT = 500
# A solved head is so steep that the layer under it could hardly move, so its training starts from a fraction of it.
_HEAD_KEPT, _LAST_LAYER_RATE_FACTOR, _LAST_LAYER_EPOCHS = 0.1, 5.0, 4


def with_identity_head(encoder: Encoder) -> Encoder:
    """Its outputs are what its head's last matrix reads."""
    hidden, head = encoder.architecture.hidden, encoder.spec.head
    kept = {name: weight for name, weight in encoder.weights.items() if name.startswith("head/")}
    identity = {"head/out": torch.eye(hidden), "head/out_bias": torch.zeros(hidden)}
    plain = replace(head, outputs=hidden, output="logits", scale=1.0, unit_length=False)
    return encoder.under(plain, kept | identity).to(encoder.device)


def read_frozen(encoder: Encoder, trainer: TaskTrainer, allowance: Allowance) -> LastLayerTrainer:
    """One pass through the lower layers, over some validation rows and the training rows that there is time for."""
    training, accelerator = trainer.training.leading(_MOST_TOKENS), trainer.accelerator
    count = min(len(training), _ROWS_FOR_EACH_OUTPUT * encoder.spec.head.outputs)

    def chunks() -> Iterator[Tokens]:
        with Progress("Reading the frozen model's states") as progress:
            for first in range(0, count, _CHUNK_ROWS):
                yield training.first_windows.take(np.arange(first, min(first + _CHUNK_ROWS, count)))
                progress.update(first / count)
                if allowance.expired:
                    break

    validation = trainer.validation.leading(_MOST_VALIDATION_TOKENS)
    held_out = LowerStates.read(encoder, [validation.tokens], accelerator)
    states = LowerStates.read(encoder, chunks(), accelerator)
    return LastLayerTrainer(
        accelerator=accelerator,
        config=trainer.config,
        training=training.take(np.arange(len(states.lengths))),
        validation=validation,
        training_states=states,
        validation_states=held_out,
    )


def tune_last_layer(encoder: Encoder, frozen: LastLayerTrainer, allowance: Allowance) -> History:
    """Train it with the solved head, and keep the result if that validates better.

    Under a head that reads the first token this costs little, and teaches that token to gather what the others hold.
    """
    last, solved = lower_and_last(encoder.architecture)[1], frozen.check(encoder, [encoder.architecture])
    shared = encoder.slices(last)
    own = {name: weight.clone() for name, weight in shared.items() if not name.startswith("embeddings/")}
    for name in ("head/out", "head/out_bias"):
        own[name] *= _HEAD_KEPT
    history = frozen.fit(
        "Training the last layer",
        Encoder(encoder.spec, last, shared | own),
        allowance.at_most(frozen.steps_in(_LAST_LAYER_EPOCHS)),
        rate=_LAST_LAYER_RATE_FACTOR * usual_rate(last.hidden),
    )
    if history.best.merit <= solved.merit:
        return History((solved,), 0)
    for name, weight in own.items():
        encoder.weights[name].copy_(weight)
    return history


def fit_probe(encoder: Encoder, frozen: LastLayerTrainer) -> float:
    """Write the pooled head's last matrix, with the penalty that validates best.

    Gives the share of the validation loss that is left.
    """
    reader, training, validation = with_identity_head(encoder), frozen.training, frozen.validation
    given = torch.from_numpy(frozen.training_states.outputs(reader, training.first_windows))
    first_windows = validation.encoded.bounds[:-1]
    held_out = torch.from_numpy(frozen.validation_states.outputs(reader, validation.tokens)[first_windows])

    def unseen_loss(head: LinearHead) -> float:
        return float(validation.loss(head(held_out), np.arange(len(held_out))).nan_to_num(1e9))

    best = LinearHead.of(encoder)
    first_loss = least_loss = unseen_loss(best)
    for head in best.fits(given, partial(training.loss, rows=np.arange(len(given))), PENALTIES):
        if (loss := unseen_loss(head)) > least_loss:
            break
        best, least_loss = head, loss
    best.write_to(encoder)
    return least_loss / max(first_loss, 1e-9)
