"""A new mixer's first weights: fitted to the block that it replaces, on that block's cached activations."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from tinysearch.architectures import Architecture, Layer, Mixer
from tinysearch.model.branches import Branches
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.supernet.refit import regress, tempered
from tinysearch.training.loop import Trainer
from tinysearch.training.optimizer import SliceAdam

# The last of them are held out of each fit, and give its error.
_BATCHES, _HELD_OUT = 6, 2
_STEPS, _RATE = 24, 1e-3
# A kernel's logits must move much further than a projection's weights.
_TAPS_RATE_FACTOR = 100.0


class Activations(NamedTuple):
    """One batch at one block. `update` is what the block adds to the `stream`, and `stakes` how much that matters."""

    stream: Tensor
    mask: Tensor
    update: Tensor
    stakes: Tensor


class Fitted(NamedTuple):
    weights: dict[str, Tensor]
    error: float


@dataclass
class MixerFitter:
    """Makes children from the `store`, whose shared weights are those of the architecture `base`."""

    store: Branches
    base: Architecture
    trainer: Trainer

    def __post_init__(self) -> None:
        self._solved: dict[tuple[int, Mixer], Fitted] = {}
        self._trained: dict[tuple[int, Mixer], Fitted] = {}

    def error(self, architecture: Architecture) -> float:
        """What its new mixers fail to give once their output projections are solved for, weighted by the stakes."""
        return sum(self._solve(*each).error for each in self._new_mixers(architecture))

    def fit(self, architecture: Architecture) -> dict[str, Tensor]:
        """The weights of its new mixers, each fitted only once."""
        weights: dict[str, Tensor] = {}
        for source, mixer in self._new_mixers(architecture):
            if (source, mixer) not in self._trained:
                self._trained[source, mixer] = self._train(source, mixer)
            weights |= self._trained[source, mixer].weights
        return weights

    def child(self, architecture: Architecture) -> Encoder:
        child = self.store.child(architecture)
        child.weights.update({name: each.clone() for name, each in self.fit(architecture).items()})
        return child

    def _new_mixers(self, architecture: Architecture) -> Iterator[tuple[int, Mixer]]:
        for layer, old in zip(architecture.layers, self.base.layers, strict=True):
            if layer.mixer and layer.mixer != old.mixer:
                yield layer.source, layer.mixer

    def _solve(self, source: int, mixer: Mixer) -> Fitted:
        if (source, mixer) not in self._solved:
            alone = Architecture(self.base.hidden, (Layer(source, mixer, 0),))
            self._solved[source, mixer] = self._with_outputs(source, mixer, self.store.cut(alone, f"{source}/mixer/"))
        return self._solved[source, mixer]

    def _train(self, source: int, mixer: Mixer) -> Fitted:
        """A few steps on this block alone, which cost little beside a child's."""
        solved, block = self._solve(source, mixer), f"{source}/mixer"
        weights = {name: each.clone() for name, each in solved.weights.items()}
        free = {name: each for name, each in weights.items() if "/norm_" not in name and "distance" not in name}
        optimizer = SliceAdam(free, {f"{block}/taps": _TAPS_RATE_FACTOR})
        batches = itertools.islice(itertools.cycle(self._activations[source][:-_HELD_OUT]), _STEPS)
        for step, batch in enumerate(batches):
            leaves = {name: each.detach().requires_grad_() for name, each in free.items()}
            units = self._units(source, mixer, weights | leaves, batch)
            (_squared_error(weights | leaves, block, units, batch) / batch.stakes.sum()).backward()
            gradients = {name: each.grad for name, each in leaves.items() if each.grad is not None}
            if not optimizer.step(gradients, _RATE * (1 - step / _STEPS)):
                break
        return min(solved, self._with_outputs(source, mixer, weights), key=lambda each: each.error)

    @torch.no_grad()
    def _with_outputs(self, source: int, mixer: Mixer, weights: dict[str, Tensor]) -> Fitted:
        block, batches = f"{source}/mixer", self._activations[source]
        units = [self._units(source, mixer, weights, each) for each in batches]
        if not all(each.isfinite().all() for each in units):
            return Fitted(weights, math.inf)
        fitted, out = batches[:-_HELD_OUT], weights[f"{block}/out"]
        given, wanted, stakes = (
            _real(values, fitted)
            for values in (units, [each.update for each in fitted], [each.stakes for each in fitted])
        )
        matrix, bias = regress(given, wanted, stakes / stakes.sum(), out.flatten(0, -2))
        weights = weights | {f"{block}/out": matrix.view(out.shape), f"{block}/out_bias": bias}
        held_out = zip(units[-_HELD_OUT:], batches[-_HELD_OUT:], strict=True)
        error = sum(float(_squared_error(weights, block, *each)) for each in held_out)
        return Fitted(weights, error if math.isfinite(error) else math.inf)

    def _units(self, source: int, mixer: Mixer, weights: Mapping[str, Tensor], batch: Activations) -> Tensor:
        first_only = batch.update.shape[1] < batch.stream.shape[1]
        with self.trainer.accelerator.autocast():
            units = Forward(self.store.spec, weights).contexts(mixer, source, batch.stream, batch.mask, first_only)
        return units.float()

    @cached_property
    @torch.enable_grad()
    def _activations(self) -> dict[int, list[Activations]]:
        base, by_layer = self.store.child(self.base), defaultdict(list)
        # Every token is a sample here, so long rows need no larger batches.
        tokens = min(self.trainer.token_budget, self.trainer.accelerator.token_budget)
        batches = replace(self.trainer, config=replace(self.trainer.config, token_budget=tokens)).batches(0)
        for batch in itertools.islice(batches, _BATCHES):
            inputs, loss, _ = self.trainer.objective(base, self.base, batch)
            # Only activations need gradients; one small leaf at the bottom puts them all in the graph.
            leaf, taps = base.weights["embeddings/norm_bias"].clone().requires_grad_(), dict[str, Tensor]()
            forward = Forward(base.spec, base.weights | {"embeddings/norm_bias": leaf}, taps)
            with self.trainer.accelerator.autocast():
                total = loss(forward, inputs)
            sums = [taps[f"{layer.source}/mixer/sum"] for layer in self.base.layers]
            plain, mask = replace(forward, weights=base.weights, taps=None), inputs["attention_mask"].bool()
            stream = plain.embed(inputs)
            for layer, after, gradient in zip(self.base.layers, sums, torch.autograd.grad(total, sums), strict=True):
                real, stakes = mask[:, : after.shape[1]], gradient.float().square().sum(-1).nan_to_num()
                mean = stakes[real].mean().clamp_min(1e-30)
                update = after.detach().float() - stream[:, : after.shape[1]]
                by_layer[layer.source].append(Activations(stream, mask, update, tempered(stakes, mean) * mean * real))
                stream = plain.after(f"{layer.source}/ffn", taps[f"{layer.source}/ffn/sum"].detach().float())
        return by_layer


def _squared_error(weights: Mapping[str, Tensor], block: str, units: Tensor, batch: Activations) -> Tensor:
    update = units @ weights[f"{block}/out"].flatten(0, -2) + weights[f"{block}/out_bias"]
    return ((update - batch.update).square().sum(-1) * batch.stakes).sum()


def _real(values: Sequence[Tensor], batches: Sequence[Activations]) -> Tensor:
    return torch.cat([each[batch.mask[:, : each.shape[1]]] for each, batch in zip(values, batches, strict=False)])
