"""Training on plain text, for no task: AutoTinyBERT's masked language modelling and its distillation."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.architectures import Architecture
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward, Inputs
from tinysearch.runtime.session import Runner
from tinysearch.tasks import Indices
from tinysearch.tokenization import Batch, Tokens
from tinysearch.tokenization.corpus import Corpus
from tinysearch.training.history import WORST_LOSS, Assessment
from tinysearch.training.loop import Trainer
from tinysearch.training.steps import Objective

Wanted: TypeAlias = tuple[Tensor, ...]

_PREDICTED_SHARE = 0.15
# Of the tokens to predict, these shares are masked, and masked or replaced. The rest are left as they are.
_MASKED, _ALTERED = 0.8, 0.9
_UNASKED = -100
# A small model spends most of a step on the vocabulary's softmax, yet this many words are most of any text.
_TRIAL_WORDS, _COUNTED_ROWS = 1024, 4000


@dataclass(frozen=True, kw_only=True)
class TextTrainer(Trainer):
    """Its score is the loss on the `held_out` rows, negated so that higher is better."""

    corpus: Corpus
    held_out: Tokens
    word_rate: float = 1.0

    decay = 0.01

    @property
    def tokens_in_epoch(self) -> int:
        return self.corpus.training_rows * self.corpus.length

    @property
    def validation_tokens(self) -> Tokens:
        return self.held_out

    def shipped(self, encoder: Encoder) -> Encoder:
        return encoder.headless()

    def batches(self, skipped: int) -> Iterator[Batch]:
        size = max(1, self.token_budget // self.corpus.length) * self.config.chunk_count
        for step in itertools.count(skipped):
            tokens = self.corpus.without_rare(self.corpus.shuffled(step * size, size, self.config.seed))
            yield self._posed(tokens.batch(np.arange(size)), lambda row, step=step: (self.config.seed, step + 1, row))  # type: ignore[misc]

    def objective(self, encoder: Encoder, architecture: Architecture, batch: Batch) -> Objective:
        return Objective(self.accelerator.inputs(batch), partial(self._loss, architecture, self._wanted(batch), None))

    def assess(
        self, encoder: Encoder, architecture: Architecture, tokens: int | None = None, rows: int = 1
    ) -> Assessment:
        # Packed rows are long, so a few of them are evidence enough.
        held_out = self.held_out.take(self.held_out.leading(tokens)) if tokens else self.held_out
        return self._assess(encoder, architecture, held_out.batches(self.token_budget), None)

    def assess_graph(self, subnet: Encoder, runner: Runner, batch_size: int) -> Assessment:
        """The graph gives the hidden states. The head, which does not ship, and attention scores come from torch."""
        return self._assess(subnet, subnet.architecture, self.held_out.batches(batch_size * self.corpus.length), runner)

    def _assess(
        self, encoder: Encoder, architecture: Architecture, batches: Iterator[Batch], runner: Runner | None
    ) -> Assessment:
        forward, losses, weights = Forward(encoder.spec, encoder.slices(architecture)), [], []
        with torch.inference_mode(), self.accelerator.autocast():
            # A held-out row is masked in the same way every time.
            for batch in (self._posed(each, lambda row: (0, 0, row)) for each in batches):
                states = torch.from_numpy(runner.run(batch)).to(encoder.device) if runner else None
                inputs = self.accelerator.inputs(batch)
                losses.append(float(self._loss(architecture, self._wanted(batch), states, forward, inputs)))
                weights.append(self._evidence(batch))
        loss = float(np.nan_to_num(np.average(losses, weights=weights), nan=WORST_LOSS, posinf=WORST_LOSS))
        return Assessment(-loss, loss)

    def _posed(self, batch: Batch, seed: Callable[[int], tuple[int, ...]]) -> Batch:
        return batch

    def _evidence(self, batch: Batch) -> int:
        return int(batch.inputs["attention_mask"].sum())

    @abstractmethod
    def _wanted(self, batch: Batch) -> Wanted: ...

    @abstractmethod
    def _loss(
        self, shape: Architecture, wanted: Wanted, states: Tensor | None, forward: Forward, inputs: Inputs
    ) -> Tensor:
        """`states` stand in for the model's own, if they are given."""


@dataclass(frozen=True, kw_only=True)
class MaskingTrainer(TextTrainer):
    mask_id: int
    special_ids: tuple[int, ...]
    vocabulary: int
    # Each token's id in the model, if that has a vocabulary of its own.
    new_ids: Indices | None = None

    def for_trials(self, encoder: Encoder) -> tuple["MaskingTrainer", Encoder]:
        """Keep only the commonest words. The rest are read as masked, and never asked for."""
        rows = self.corpus.shuffled(0, min(self.corpus.training_rows, _COUNTED_ROWS), seed=0)
        counts = np.bincount(np.concatenate(rows.ids), minlength=self.vocabulary)
        kept = np.union1d(np.argsort(-counts, kind="stable")[:_TRIAL_WORDS], self.special_ids)
        mask_id = int(kept.searchsorted(self.mask_id))
        new_ids = np.full(self.vocabulary, mask_id)
        new_ids[kept] = np.arange(len(kept))
        special_ids = tuple(kept.searchsorted(self.special_ids).tolist())
        trainer = replace(self, mask_id=mask_id, special_ids=special_ids, vocabulary=len(kept), new_ids=new_ids)
        return trainer, encoder.keeping_words(kept)

    def _posed(self, batch: Batch, seed: Callable[[int], tuple[int, ...]]) -> Batch:
        ids = batch.inputs["input_ids"].copy() if self.new_ids is None else self.new_ids[batch.inputs["input_ids"]]
        labels = np.full_like(ids, _UNASKED)
        is_word = (batch.inputs["attention_mask"] > 0) & ~np.isin(ids, self.special_ids)
        for line, row in enumerate(batch.rows.tolist()):
            rng, words = np.random.default_rng(seed(row)), np.flatnonzero(is_word[line])
            asked = rng.permutation(words)[: max(1, round(_PREDICTED_SHARE * len(words)))]
            labels[line, asked], fate = ids[line, asked], rng.random(len(asked))
            others = np.where(fate < _ALTERED, rng.integers(self.vocabulary, size=len(asked)), ids[line, asked])
            ids[line, asked] = np.where(fate < _MASKED, self.mask_id, others)
        return Batch(batch.rows, batch.inputs | {"input_ids": ids, "labels": labels})

    def _evidence(self, batch: Batch) -> int:
        return max(1, int((batch.inputs["labels"] != _UNASKED).sum()))

    def _wanted(self, batch: Batch) -> Wanted:
        return (torch.from_numpy(batch.inputs["labels"]).to(self.accelerator.device),)

    def _loss(
        self, shape: Architecture, wanted: Wanted, states: Tensor | None, forward: Forward, inputs: Inputs
    ) -> Tensor:
        states, asked = forward.states(inputs, shape) if states is None else states, wanted[0] != _UNASKED
        logits = forward.conclude(states[asked], asked)
        return functional.cross_entropy(logits, wanted[0][asked], reduction="sum") / max(len(logits), 1)


@dataclass(frozen=True, kw_only=True)
class DistillingTrainer(TextTrainer):
    """The last layers' attention scores and hidden states must match. The head widens the states to the teacher's."""

    teacher: Encoder

    def _wanted(self, batch: Batch) -> Wanted:
        forward = Forward(self.teacher.spec, self.teacher.weights)
        with torch.no_grad(), self.accelerator.autocast():
            return _states_and_scores(forward, self.accelerator.inputs(batch), self.teacher.architecture)

    def _loss(
        self, shape: Architecture, wanted: Wanted, states: Tensor | None, forward: Forward, inputs: Inputs
    ) -> Tensor:
        own_states, scores = _states_and_scores(forward, inputs, shape)
        real = inputs["attention_mask"].bool()
        projected = forward.conclude((own_states if states is None else states)[real], real)
        pairs = real[:, :, None] & real[:, None]
        return functional.mse_loss(projected, wanted[0][real]) + (scores - wanted[1]).square().mean(1)[pairs].mean()


def _states_and_scores(forward: Forward, inputs: Inputs, architecture: Architecture) -> tuple[Tensor, Tensor]:
    tapped = replace(forward, taps={})
    return tapped.states(inputs, architecture), tapped.scores(architecture.last_mixing_layer.source)
