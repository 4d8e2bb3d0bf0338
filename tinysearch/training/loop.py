"""The one training loop, for teachers, supernets and subnets alike."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from tinysearch.architecture import Architecture
from tinysearch.clock import Allowance
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.progress import Progress, warn
from tinysearch.readers.batches import Batch, shuffled_batches
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.history import Assessment, Check, History
from tinysearch.training.objectives import Lessons
from tinysearch.training.optimizer import SliceAdam
from tinysearch.weights import WORDS

_WARM_UP = 0.06
_MOST_CHECKS = 8
# Validation may take about this share of the time, and reads at most this many tokens.
_CHECKING_SHARE = 0.08
_CHECK_TOKENS = 12_000
_NEW_HEAD_RATE_FACTOR = 20.0
# The layers' distance biases must stay alike for a stock model to share them.
_FIXED = ("/centre", "/distance_bias")


@dataclass(frozen=True)
class Trainer:
    """Trains encoders on `lessons`, watching `validation`."""

    accelerator: Accelerator
    lessons: Lessons
    validation: Lessons
    token_budget: int
    seed: int
    # The word embeddings' rate, as a multiple of the rest's. Frozen, the words that training never sees still fit in.
    word_rate: float = 0.0

    def steps_in(self, epochs: float) -> int:
        return max(1, round(epochs * self.lessons.tokens.lengths.sum() / self.token_budget))

    def fit(
        self,
        title: str,
        encoder: Encoder,
        allowance: Allowance,
        *,
        rate: float,
        draw: Callable[[random.Random], Architecture] | None = None,
        watched: Sequence[Architecture] = (),
        new_head: bool = False,
    ) -> History:
        """Train `encoder` in place, and leave it at its best checkpoint, which may be its first.

        Each step trains the subnet that `draw` gives, or else the whole encoder.
        """
        watched = watched or [encoder.architecture]
        frozen = _FIXED if self.word_rate else (*_FIXED, WORDS)
        trained = {name: weight for name, weight in encoder.weights.items() if not name.endswith(frozen)}
        optimizer = SliceAdam(trained, {WORDS: self.word_rate, "head/out": _NEW_HEAD_RATE_FACTOR if new_head else 1})
        batches = shuffled_batches(self.lessons.first_windows, self.token_budget, np.random.default_rng(self.seed))
        rng = random.Random(self.seed)

        checkpoints = _Checkpoints(self, encoder, trained, watched, allowance)
        allowance = allowance.reserving(checkpoints.seconds_each)
        started, step = time.monotonic(), 0
        with Progress(title) as progress:
            while (used := allowance.fraction_used(started, step)) < 1:
                checkpoints.check_if_due(step, used)
                architecture = draw(rng) if draw else encoder.architecture
                if not self._step(encoder, architecture, next(batches), optimizer, rate * _schedule(used)):
                    warn("The loss is no longer finite, so the last good checkpoint stands. Lower --learning-rate.")
                    break
                step += 1
                progress.update(used, f"step {step}, validation {checkpoints.checks[-1].score:.3f}")
            if step == 0:
                warn(f"{title}: there was no time for a single step. Give more --time.")
            return checkpoints.finish(step)

    def assess(self, encoder: Encoder, architecture: Architecture, rows: Lessons) -> Assessment:
        return rows.assess(self.accelerator.outputs(encoder, architecture, rows.tokens))

    def check(self, encoder: Encoder, watched: Sequence[Architecture], step: int = 0) -> Check:
        """The subnets' mean on the leading validation rows, fewer the more subnets there are."""
        rows = self.validation.leading(_CHECK_TOKENS * 2 // (1 + len(watched)))
        score, loss = np.mean([self.assess(encoder, each, rows) for each in watched], axis=0)
        return Check(step, float(score), float(loss))

    def _step(
        self, encoder: Encoder, architecture: Architecture, batch: Batch, optimizer: SliceAdam, rate: float
    ) -> bool:
        windows, deciding = self._deciding_windows(encoder, architecture, batch)
        weights, inputs, rows = encoder.slices(architecture), self.accelerator.inputs(windows), {}
        if optimizer.trains(WORDS):
            rows[WORDS], inputs["input_ids"] = inputs["input_ids"].unique(return_inverse=True)
            weights[WORDS] = weights[WORDS][rows[WORDS]]
        # Gradients are taken at the slices, so none is ever as large as the supernet.
        leaves = {name: view.detach().requires_grad_() for name, view in weights.items() if optimizer.trains(name)}
        with self.accelerator.autocast():
            outputs = Forward(encoder.spec, weights | leaves)(inputs, architecture)
        outputs = outputs if deciding is None else outputs.gather(0, deciding)
        gradients = torch.autograd.grad(self.lessons.loss(outputs, batch.rows), list(leaves.values()))
        return optimizer.step(dict(zip(leaves, gradients, strict=True)), rate, rows)

    def _deciding_windows(
        self, encoder: Encoder, architecture: Architecture, batch: Batch
    ) -> tuple[Batch, torch.Tensor | None]:
        """A long row learns through the windows that decide its outputs. The tensor says which decides each."""
        if self.lessons.encoded.counts[batch.rows].max() == 1:
            return batch, None
        rows = self.lessons.encoded.take(batch.rows)
        deciding = rows.deciding(self.accelerator.outputs(encoder, architecture, rows.windows))
        windows, places = np.unique(deciding, return_inverse=True)
        return rows.windows.batch(windows), torch.from_numpy(places.reshape(deciding.shape)).to(self.accelerator.device)


class _Checkpoints:
    """Validation at even intervals, and a copy of the weights at the best one."""

    def __init__(
        self,
        trainer: Trainer,
        encoder: Encoder,
        trained: dict[str, torch.Tensor],
        watched: Sequence[Architecture],
        allowance: Allowance,
    ) -> None:
        self._trainer, self._encoder, self._trained, self._watched = trainer, encoder, trained, watched
        self._best = {name: weight.clone() for name, weight in trained.items()}
        self.checks: list[Check] = []
        started = time.monotonic()
        self._check(0)
        self.seconds_each = time.monotonic() - started
        # With no deadline the count must not depend on the clock, or the run would not repeat.
        left = allowance.seconds_left
        affordable = _MOST_CHECKS if left is None else int(left * _CHECKING_SHARE / self.seconds_each)
        self._count = max(1, min(affordable, _MOST_CHECKS, (allowance.steps or 10**6) // 25))

    def check_if_due(self, step: int, used: float) -> None:
        if used * self._count >= len(self.checks):
            self._check(step)

    def finish(self, step: int) -> History:
        if step > self.checks[-1].step:
            self._check(step)
        for name, weight in self._trained.items():
            weight.copy_(self._best[name])
        return History(tuple(self.checks))

    def _check(self, step: int) -> None:
        check = self._trainer.check(self._encoder, self._watched, step)
        if all(check.merit > earlier.merit for earlier in self.checks):
            for name, weight in self._trained.items():
                self._best[name].copy_(weight)
        self.checks.append(check)


def usual_rate(hidden: int) -> float:
    """A peak learning rate that suits a pretrained model of this width."""
    return min(1e-4 * 768 / hidden, 2e-3)


def _schedule(used: float) -> float:
    """Linear warm-up, then linear decay to zero."""
    return min(0.1 + 0.9 * used / _WARM_UP, (1 - used) / (1 - _WARM_UP), 1.0)
