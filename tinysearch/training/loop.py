"""The one training loop, for teachers, supernets and subnets alike, whatever they learn."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self, TypeAlias

import numpy as np
from torch import Tensor

from tinysearch.architectures import WORDS, Architecture
from tinysearch.config.clock import CHECKPOINT_SECONDS, Allowance
from tinysearch.config.ranks import world_size
from tinysearch.config.sizes import CHECK_TOKENS
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress, say, warn
from tinysearch.tokenization import Batch, Tokens
from tinysearch.training.accelerator import Accelerator, return_freed_memory
from tinysearch.training.checkpoints import Checkpoint, Position
from tinysearch.training.distributed import lead
from tinysearch.training.history import Assessment, Check, History
from tinysearch.training.optimizer import SliceAdam
from tinysearch.training.steps import Objective, Part, Stepper, in_chunks
from tinysearch.training.watch import Watch

Draw: TypeAlias = Callable[[random.Random], Architecture]

_WARM_UP = 0.06
# Above this, long rows get no longer checks, for time, and their larger batches come in pieces, for memory.
LARGE_WEIGHTS = 20e6
_NEW_HEAD_RATE_FACTOR = 20.0
# A convolution's logits must move by whole units, where a projection's weights move by hundredths.
_TAPS_RATE_FACTOR = 100.0
# The layers' distance biases must stay alike for a stock model to share them.
_FIXED = ("/centre", "/distance_bias")


@dataclass(frozen=True)
class TrainerConfig:
    """A step's batch has `chunk_count` of about `token_budget` tokens. In a supernet, each trains `draws` subnets."""

    seed: int = 0
    accelerator: str = "auto"
    learning_rate: float | None = None
    token_budget: int | None = None
    chunk_count: int = 1
    draws: int = 1
    checkpoint_every: float = CHECKPOINT_SECONDS
    # The seconds that the whole command has.
    time: float | None = None


@dataclass(frozen=True, kw_only=True)
class Trainer(ABC):
    accelerator: Accelerator
    config: TrainerConfig
    # The word embeddings' rate, as a multiple of the rest's. Frozen, the words that training never sees still fit in.
    word_rate: float = 0.0
    # Which words may then learn, if not all.
    learnt_words: Tensor | None = None

    decay: ClassVar[float] = 0.0

    @property
    @abstractmethod
    def tokens_in_epoch(self) -> int: ...

    @property
    @abstractmethod
    def validation_tokens(self) -> Tokens: ...

    @abstractmethod
    def batches(self, skipped: int) -> Iterator[Batch]:
        """The same endless batches for the same seed, less the first."""

    @abstractmethod
    def objective(self, encoder: Encoder, architecture: Architecture, batch: Batch) -> Objective: ...

    @abstractmethod
    def assess(
        self, encoder: Encoder, architecture: Architecture, tokens: int | None = None, rows: int = 1
    ) -> Assessment:
        """On all validation rows, or on the leading ones that hold about this many `tokens` and `rows`."""

    def shipped(self, encoder: Encoder) -> Encoder:
        """Without whatever serves only its training."""
        return encoder

    def for_trials(self, encoder: Encoder) -> tuple["Trainer", Encoder]:
        """Give the trainer and the model with which architectures are ranked most cheaply."""
        return self, encoder

    @property
    def token_budget(self) -> int:
        return self.config.token_budget or self.accelerator.token_budget

    def with_seed(self, seed: int) -> Self:
        return replace(self, config=replace(self.config, seed=seed))

    def steps_in(self, epochs: float) -> int:
        return max(1, round(epochs * self.tokens_in_epoch / self.token_budget / self.config.chunk_count))

    def check(self, encoder: Encoder, watched: Sequence[Architecture], step: int = 0) -> Check:
        """The subnets' mean on the leading validation rows, fewer the more subnets there are."""
        tokens = self._check_tokens(encoder.architecture) * 2 // (1 + len(watched))
        score, loss = np.mean([self.assess(encoder, each, tokens) for each in watched], axis=0)
        return Check(step, float(score), float(loss))

    def fit(
        self,
        title: str,
        encoder: Encoder,
        allowance: Allowance,
        *,
        rate: float,
        draw: Draw | None = None,
        watched: Sequence[Architecture] | None = (),
        new_head: bool = False,
        checkpoint: Path | None = None,
    ) -> History:
        """Train `encoder` in place, and leave it as it was at its best validation, which may be its first.

        Each step trains the subnets that `draw` gives, or else the whole encoder. With `watched` None, nothing is
        validated and the last weights stand. It carries on from the `checkpoint` file, and keeps that up to date.
        """
        return_freed_memory()
        frozen = _FIXED if self.word_rate else (*_FIXED, WORDS)
        trained = {name: weight for name, weight in encoder.weights.items() if not name.endswith(frozen)}
        factors = {WORDS: self.word_rate, "head/out": _NEW_HEAD_RATE_FACTOR if new_head else 1}
        factors |= {name: _TAPS_RATE_FACTOR for name in trained if name.endswith("/taps")}
        rows = {} if self.learnt_words is None else {WORDS: self.learnt_words.to(encoder.device)}
        optimizer = SliceAdam(trained, factors, self.decay, rows)
        watch = Watch(
            lambda at: self.check(encoder, watched or [encoder.architecture], at), {} if watched is None else trained
        )
        best = {f"best/{name}": weight for name, weight in watch.best.items()}
        saved = Checkpoint(checkpoint, optimizer.tensors() | best, self.config.checkpoint_every)
        step, started, allowance = _begin(title, saved.restore(), watch if watched is not None else None, allowance)
        stepper, batches, is_finite = Stepper(self, encoder, optimizer), self.batches(step), True
        take_step = lead(stepper).step if world_size() > 1 else stepper.step

        def position() -> Position:
            span = None if allowance.deadline is None else allowance.deadline - started
            return Position(step, time.monotonic() - started, span, tuple(watch.checks), watch.count)

        with Progress(title) as progress:
            while (used := allowance.fraction_used(started, step)) < 1:
                if saved.is_due():
                    saved.save(position())
                watch.check_if_due(step, used)
                parts = self._parts(next(batches), step, draw, encoder.architecture)
                if not (is_finite := take_step(parts, rate * _schedule(used))):
                    break
                step += 1
                latest = "".join(f", validation {check.score:.3f}" for check in watch.checks[-1:])
                progress.update(allowance.fraction_used(started, step), f"step {step}{latest}")
        if watched is None:
            return History((), step, is_finite)
        if not is_finite:
            warn("The loss is no longer finite, so the last good checkpoint stands. Lower --learning-rate.")
        elif step == 0:
            warn(f"{title}: there was no time for a single step. Give more --time.")
        watch.check(step)
        # What follows may take a while before its result is stored.
        if saved.is_due(1 / 4):
            saved.save(position())
        watch.restore_best()
        return History(tuple(watch.checks), step, is_finite)

    def _check_tokens(self, whole: Architecture) -> int:
        return CHECK_TOKENS

    def _parts(self, batch: Batch, step: int, draw: Draw | None, whole: Architecture) -> list[Part]:
        """Each draw has a seed of its own, so that neither a restart nor the number of ranks changes it."""
        if draw is None:
            is_split = whole.matrix_weights > LARGE_WEIGHTS and not self.config.token_budget
            pieces = round(self.token_budget / self.accelerator.token_budget) if is_split else 1
            return [(chunk, whole) for chunk in in_chunks(batch, self.config.chunk_count * pieces)]
        chunks = in_chunks(batch, self.config.chunk_count)
        return [
            (chunk, draw(random.Random(f"{self.config.seed} {step} {at}")))
            for at, chunk in enumerate(chunks * self.config.draws)
        ]


def usual_rate(hidden: int) -> float:
    """A peak learning rate that suits a pretrained model of this width."""
    return min(1e-4 * 768 / hidden, 2e-3)


def _begin(
    title: str, resumed: Position | None, watch: Watch | None, allowance: Allowance
) -> tuple[int, float, Allowance]:
    """The first step, the moment from which the schedule runs, and the allowance for the steps."""
    if resumed is None:
        if watch:
            checking = time.monotonic()
            watch.check(0)
            seconds_each = time.monotonic() - checking
            watch.plan(allowance, seconds_each)
            allowance = allowance.reserving(seconds_each)
        return 0, time.monotonic(), allowance.with_least() if allowance.least_seconds else allowance
    say(f"{title}: carrying on from step {resumed.step:,}.")
    if watch:
        watch.checks, watch.count = list(resumed.checks), resumed.check_count
    now, left = time.monotonic(), allowance.seconds_left
    if resumed.span is None or left is None:
        return resumed.step, now, allowance
    # The rest of the schedule takes the time that it had left, or is squeezed into what there is now.
    had_left = max(resumed.span - resumed.seconds, 1e-9)
    left = min(left, had_left)
    return resumed.step, now - resumed.seconds * left / had_left, replace(allowance, deadline=now + left)


def _schedule(used: float) -> float:
    """Linear warm-up, then linear decay to zero."""
    return min(0.1 + 0.9 * used / _WARM_UP, (1 - used) / (1 - _WARM_UP), 1.0)
