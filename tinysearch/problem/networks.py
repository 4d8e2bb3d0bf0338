"""What runs a teacher: our own encoder, a transformers model on our tokens, or a model's own library on text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tinysearch.architectures import Head, ModelSpec
from tinysearch.graph.builder import build_graph
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.model.libraries import logits_of
from tinysearch.model.smoothing import smoothed_arrays
from tinysearch.runtime.batches import group_by_length
from tinysearch.runtime.session import Progress, Runner, saturates
from tinysearch.tasks import Fit, Floats, Outputs, Texts
from tinysearch.tokenization import Batch, Tokens, in_row_order, tokenize
from tinysearch.training.accelerator import Accelerator


class Network(Protocol):
    def run_by_length(self, tokens: Tokens) -> Outputs:
        """Outputs for each window."""


@dataclass(frozen=True)
class OwnNetwork:
    encoder: Encoder
    accelerator: Accelerator

    def run_by_length(self, tokens: Tokens) -> Outputs:
        return self.accelerator.outputs(self.encoder, self.encoder.architecture, tokens)

    def run_all(self, tokens: Tokens, batch_size: int, progress: Progress | None = None) -> Outputs:
        """In torch, a row's outputs do not depend on its batch."""
        return self.run_by_length(tokens)

    def in_int8(self, tokens: Tokens) -> Runner:
        """Give it as a graph for rows like these, with as many bits as this CPU multiplies at full speed."""
        encoder, bits = self.encoder, SAFE_DIALECT.weight_bits if saturates() else 8
        weights = smoothed_arrays(encoder, tokens)
        graph = build_graph(encoder.spec, encoder.architecture, weights, "int8", Dialect(weight_bits=bits))
        return Runner(graph.model, weight_bits=bits)

    def fitted(self, fit: Fit) -> Self:
        encoder = self.encoder.keeping_outputs(fit.kept) if fit.kept else self.encoder
        return replace(self, encoder=encoder.rescaled(fit.gain, fit.shift))

    @property
    def head(self) -> Head:
        return self.encoder.spec.head

    @property
    def size_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.encoder.weights.values())


@dataclass(frozen=True)
class TransformersNetwork:
    """An embedder's `head` and its `weights` are applied here. Other models have their own, and `weights` follow it."""

    model: Any
    tokenizer: Any
    accelerator: Accelerator
    head: Head
    weights: dict[str, Tensor]
    fit: Fit = field(default_factory=Fit)

    def run_by_length(self, tokens: Tokens) -> Outputs:
        """Only rows of equal length share a batch, since families differ in where and how they pad."""

        def parts() -> Iterator[tuple[Batch, Floats]]:
            for length in np.unique(tokens.lengths):
                alike = np.flatnonzero(tokens.lengths == length)
                for batch in map(tokens.batch, group_by_length(alike, tokens.lengths, self.accelerator.token_budget)):
                    yield batch, _fitted(self._run(batch).float().cpu().numpy(), self.fit)

        with torch.inference_mode(), self.accelerator.autocast():
            return in_row_order(parts())

    def _run(self, batch: Batch) -> Tensor:
        sample = self.tokenizer("a")
        inputs = {name: values for name, values in self.accelerator.inputs(batch).items() if name in sample}
        for end in (0, -1):
            # XLNet and Funnel give their classifier token a segment of its own.
            if (segment := sample.get("token_type_ids", [0])[end]) > 1:
                inputs["token_type_ids"][:, end] = segment
        result = self.model(**inputs)
        if self.head.output == "embedding":
            head = Forward(ModelSpec(head=self.head), self.weights)
            return head.conclude(result.last_hidden_state, inputs["attention_mask"].bool())
        logits = logits_of(result)
        return logits @ self.weights["head/out"] if self.weights else logits

    def fitted(self, fit: Fit) -> Self:
        return replace(self, fit=fit)

    @property
    def size_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.model.parameters())


@dataclass(frozen=True)
class TextNetwork:
    """It tokenises for itself, so it gives one line of outputs for a row, and cannot read in windows."""

    run: Callable[[Texts], Outputs]
    head: Head
    size_bytes: int
    fit: Fit = field(default_factory=Fit)

    def fitted(self, fit: Fit) -> Self:
        return replace(self, fit=fit)


def run_cut(network: Network | TextNetwork, tokenizer: Tokenizer, texts: Texts) -> Outputs:
    """Outputs for each row, cut at the tokenizer's limit."""
    if isinstance(network, TextNetwork):
        return _fitted(network.run(texts), network.fit)
    return network.run_by_length(tokenize(tokenizer, texts))


def _fitted(outputs: Outputs, fit: Fit) -> Floats:
    return outputs[..., fit.kept or slice(None)] * np.float32(fit.gain) + np.float32(fit.shift)
