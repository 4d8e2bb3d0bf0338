"""A new head that is solved on the frozen model's vectors, for fine-tuning to start from."""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import BATCH_TOKENS, CHECK_TOKENS, GROWTH, TRIAL_TOKENS, VALIDATION_ROWS
from tinysearch.model.encoder import Encoder
from tinysearch.problem.networks import Network, OwnNetwork
from tinysearch.progress import Progress
from tinysearch.runtime.batches import leading
from tinysearch.runtime.session import usable_cores
from tinysearch.tasks import Floats, Outputs
from tinysearch.teacher.linear_head import PENALTIES, LinearHead
from tinysearch.tokenization import Encoded, Tokens
from tinysearch.tokenization.tokens import joined, renumbered
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.history import Assessment
from tinysearch.training.task_trainer import TaskTrainer

# int8 stands in if it moves the vectors by less than this share of their spread.
_MOST_SHIFT = 0.2


def with_identity_head(encoder: Encoder) -> Encoder:
    """Its outputs are what its head's last matrix reads."""
    hidden, head = encoder.architecture.hidden, encoder.spec.head
    kept = {name: weight for name, weight in encoder.weights.items() if name.startswith("head/")}
    identity = {"head/out": torch.eye(hidden), "head/out_bias": torch.zeros(hidden)}
    plain = replace(head, outputs=hidden, output="logits", scale=1.0, unit_length=False)
    return encoder.under(plain, kept | identity).to(encoder.device)


def frozen_vectors(
    encoder: Encoder, accelerator: Accelerator, tokens: Tokens, fewest: int, allowance: Allowance
) -> tuple[Floats, float]:
    """Read what the head's last matrix gets, for the `fewest` first rows and those that there is then time for.

    The second result is the seconds that torch takes for a row.
    """
    return _read_quickly(with_identity_head(encoder), accelerator, tokens, fewest, allowance)


def frozen_outputs(encoder: Encoder, accelerator: Accelerator, rows: Encoded) -> Outputs:
    """Answer these rows with a head that was solved on `frozen_vectors`, reading them in the same way."""
    return rows.gather(_read_quickly(encoder, accelerator, rows.windows, len(rows.windows), Allowance())[0])


def _read_quickly(
    reader: Encoder, accelerator: Accelerator, tokens: Tokens, fewest: int, allowance: Allowance
) -> tuple[Floats, float]:
    """Run a model on the leading rows. On a CPU its int8 graph, which is several times as fast, stands in if it can."""
    # The words that no row holds can be most of a model, and would take seconds to write.
    tokens, used = renumbered(tokens)
    reader, first = reader.keeping_words(used), tokens.take(tokens.leading(BATCH_TOKENS, 8))
    exact = OwnNetwork(reader, accelerator)
    network: Network = exact
    started, parts = time.monotonic(), [network.run_by_length(first)]
    row_seconds, done = (time.monotonic() - started) / len(first), len(first)
    if accelerator.device.type == "cpu" and tokens.lengths.sum() > TRIAL_TOKENS:
        rounded = exact.in_int8(first)
        if (rounded.run_by_length(first) - parts[0]).std() < _MOST_SHIFT * parts[0].std(0).mean():
            network = rounded
    with Progress("Reading with the frozen model") as progress:
        while done < len(tokens) and (done < fewest or not allowance.expired):
            rows = done + leading(tokens.lengths[done:], GROWTH * BATCH_TOKENS * usable_cores(), 1)
            parts.append(network.run_by_length(tokens.take(rows)))
            progress.update((done := done + len(rows)) / len(tokens))
    return np.concatenate(parts), row_seconds


def fit_probe(encoder: Encoder, trainer: TaskTrainer, allowance: Allowance) -> Assessment:
    """Write the head's last matrix, solved on the rows that there is time to read, and say how it validates.

    The penalty is the one that validates best.
    """
    training, outputs = trainer.training, encoder.spec.head.outputs
    validation = trainer.validation.leading(CHECK_TOKENS, min(4 * outputs, VALIDATION_ROWS))
    # More rows than this for each output hardly improve a linear head.
    learnt = training.first_windows.take(np.arange(min(len(training), VALIDATION_ROWS * outputs)))
    both = joined([validation.first_windows, learnt])
    vectors = frozen_vectors(encoder, trainer.accelerator, both, 2 * len(validation), allowance)[0]
    held_out, given = torch.from_numpy(vectors).split([len(validation), len(vectors) - len(validation)])

    best, least_loss = LinearHead.of(encoder), math.inf
    for head in best.fits(given, partial(training.loss, rows=np.arange(len(given))), PENALTIES):
        if (loss := validation.assess_rows(head(held_out).numpy()).loss) > least_loss:
            break
        best, least_loss = head, loss
    best.write_to(encoder)
    return validation.assess_rows(best(held_out).numpy())
