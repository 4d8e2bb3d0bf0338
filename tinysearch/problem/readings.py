"""The ways to run a checkpoint as a teacher: as our encoder, in transformers on our tokens, or by its own library."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from tinysearch.architectures import Head
from tinysearch.errors import InputError
from tinysearch.model import hub, repository
from tinysearch.model.encoder import Encoder
from tinysearch.model.libraries import SENTENCE_TRANSFORMERS, Original, in_sentence_transformers, in_transformers
from tinysearch.model.pretrained import Pretrained, cutting_fault, describe_head, load_pretrained, require_readable_head
from tinysearch.model.sentence import Embedder, read_embedder, saved_class
from tinysearch.model.setfit import SetFitHead, is_setfit, read_setfit_head
from tinysearch.model.tokenizer import backend_of, load_tokenizer
from tinysearch.problem.networks import OwnNetwork, TextNetwork, TransformersNetwork, run_cut
from tinysearch.problem.teachers import Trained
from tinysearch.tasks import TASKS, Outputs, Texts
from tinysearch.tokenization import cutting_at
from tinysearch.tokenization.tokens import lower_casing
from tinysearch.training.accelerator import Accelerator

# Departures: the library runs the model, or its tokenizer gives no segment ids or cuts the start off a long text.
BY_LIBRARY, BY_TRANSFORMERS, ONE_SEGMENT, _CUTS_START = "by library", "by transformers", "one segment", "cuts start"
# sentence-transformers keeps only the encoder of these.
_HALVED = ("t5", "mt5", "umt5", "longt5", "t5gemma", "t5gemma2")
# Two logits whose softmax is the sigmoid of one.
_TWO_FROM_ONE = torch.tensor([[-0.5, 0.5]])


def untrained(name: str, task: str) -> InputError:
    return InputError(f"{name!r} has no trained {task} head, so it cannot teach. Give a model fine-tuned for that.")


@dataclass
class Readings:
    """Each is loaded only when it is needed."""

    name: str
    task: str
    max_length: int
    accelerator: Accelerator
    loaded: Pretrained | None
    prefixes: Collection[str]

    def __post_init__(self) -> None:
        self.config, self.embeds = hub.head_config(self.name), TASKS[self.task].output == "embedding"
        self.kind = None if self.embeds else hub.saved_head(self.name).kind
        saver = saved_class(self.name, expected=self.kind is None)
        if self.kind or (saver == "CrossEncoder" and not self.embeds):
            require_readable_head(self.name)
        is_stacked = not self.embeds and self.kind is None and is_setfit(self.name)
        self.stacked: SetFitHead | None = read_setfit_head(self.name) if is_stacked else None
        # A model is run as it was saved only for the task that it was saved for.
        self.saver = saver if (saver == "SentenceTransformer") == (self.embeds or is_stacked) else None
        self.embedder = read_embedder(self.name) if self.saver or self.embeds else Embedder()
        self.embedder = self.embedder if self.saver else Embedder(prefixes=self.embedder.prefixes)
        if self.saver == "CrossEncoder" and self.kind is None and not self.embedder.faults:
            self.embedder = self.embedder.with_fault("a head that is not one of transformers'")
        if self.saver and self.config.model_type in _HALVED and not self.embedder.faults:
            self.embedder = self.embedder.with_fault(f"only the encoder of a {self.config.model_type} model")
        self.has_sigmoid = not (self.embeds or is_stacked) and describe_head(self.name).is_one_chance
        self.doubles = self.has_sigmoid and TASKS[self.task].one_class_per_row

    @cached_property
    def own_tokenizer(self) -> Any:
        return load_tokenizer(self.name)

    @cached_property
    def limit(self) -> int:
        if not cutting_fault(self.name):
            return min(self.max_length, self._pretrained.encoder.spec.backbone.positions)
        # Some positions start after a padding id, and XLNet gives -1 for no limit.
        positions = getattr(self.config, "max_position_embeddings", 0) - 2
        own = self.embedder.max_length or self.own_tokenizer.model_max_length
        return int(min(each for each in (self.max_length, own, positions) if each > 0))

    @cached_property
    def original(self) -> Original | None:
        """None if its library is not installed, or if it is a general model of ours."""
        if self.saver:
            prompts = [*self.embedder.prefixes.values(), *self.prefixes]
            length = partial(min, self.max_length) if self.embedder.faults else lambda _: self.limit
            return in_sentence_transformers(self.name, self.saver, length, self.accelerator.device, prompts)
        if not hub.is_transformers_model(self.name):
            return None
        return in_transformers(self._model, self.own_tokenizer, self.limit)

    def expected(self, texts: Texts) -> Outputs:
        assert self.original
        return self._after(self.original.run(texts))

    def on_tokens(self, *, skip_own: bool = False) -> Iterator[Trained]:
        """The quickest first."""
        tokenizer = cutting_at(lower_casing(backend_of(self.own_tokenizer), self.embedder.lower_case), self.limit)
        departures = (_CUTS_START,) * (self.own_tokenizer.truncation_side == "left")
        if not cutting_fault(self.name):
            if not skip_own:
                yield self._own(tokenizer, departures)
            departures += (BY_TRANSFORMERS,)
        yield self._through_transformers(tokenizer, departures)

    def by_library(self, reason: str) -> Trained:
        if (original := self.original) is None:
            raise InputError(
                f"Only {SENTENCE_TRANSFORMERS} can run {self.name!r}, since {reason}. "
                + repository.installing(SENTENCE_TRANSFORMERS)
            )
        sample = self.expected([("one", "two") if self.saver == "CrossEncoder" else ("one",)])
        unit_length = self.embeds and np.allclose(np.linalg.norm(sample, axis=1), 1, atol=1e-3)
        head = Head(sample.shape[1], output=TASKS[self.task].output, unit_length=unit_length)
        network = TextNetwork(self.expected, head, sum(weight.nbytes for weight in original.model.parameters()))
        tokenizer = cutting_at(original.tokenizer or backend_of(self.own_tokenizer), self.max_length)
        return self._trained(network, tokenizer, (BY_LIBRARY,))

    def _own(self, tokenizer: Tokenizer, departures: tuple[str, ...]) -> Trained:
        loaded = self._pretrained
        if self.kind and loaded.classes is None:
            raise untrained(self.name, self.task)
        encoder = loaded.encoder if self.kind else loaded.as_embedder(self.embedder)
        if self.kind and encoder.spec.backbone.segments > 1 and "token_type_ids" not in self.own_tokenizer("a"):
            first = encoder.weights["embeddings/segments"][:1].repeat(encoder.spec.backbone.segments, 1)
            encoder = replace(encoder, weights=encoder.weights | {"embeddings/segments": first})
            departures += (ONE_SEGMENT,) * (1 in tokenizer.encode("a", "b").type_ids)
        if self.doubles:
            encoder = _followed_by(encoder, _TWO_FROM_ONE, torch.zeros(2))
        if self.stacked and not (self.stacked.unit_length or self.embedder.unit_length):
            encoder = _followed_by(encoder, self.stacked.weight.T, self.stacked.bias)
        network = OwnNetwork(encoder.to(self.accelerator.device), self.accelerator)
        return self._trained(self._under_stacked_head(network, tokenizer), tokenizer, departures)

    def _through_transformers(self, tokenizer: Tokenizer, departures: tuple[str, ...]) -> Trained:
        plain = (
            Head(self.config.num_labels, output=TASKS[self.task].output),
            {"head/out": _TWO_FROM_ONE} if self.doubles else {},
        )
        head, weights = plain if self.kind else self.embedder.as_head(self.config.hidden_size)
        weights = {name: weight.to(self.accelerator.device) for name, weight in weights.items()}
        network = TransformersNetwork(self._model, self.own_tokenizer, self.accelerator, head, weights)
        return self._trained(self._under_stacked_head(network, tokenizer), tokenizer, departures)

    def _under_stacked_head(self, network: OwnNetwork | TransformersNetwork, tokenizer: Tokenizer) -> Any:
        """An encoder's own head cannot normalise its vectors and then classify them."""
        if not self.stacked or network.head.output != "embedding":
            return network
        exact = replace(network, accelerator=replace(self.accelerator, bf16=False))
        head = Head(len(self.stacked.classes))
        return TextNetwork(lambda texts: self._after(run_cut(exact, tokenizer, texts)), head, network.size_bytes)

    def _after(self, outputs: Outputs) -> Outputs:
        """From what its library gives to the task's outputs."""
        if self.stacked is None:
            return outputs @ _TWO_FROM_ONE.numpy() if self.doubles else outputs
        vectors = torch.from_numpy(outputs)
        vectors = torch.nn.functional.normalize(vectors) if self.stacked.unit_length else vectors
        return torch.nn.functional.linear(vectors, self.stacked.weight, self.stacked.bias).numpy()

    def _trained(self, network: Any, tokenizer: Tokenizer, departures: tuple[str, ...]) -> Trained:
        classes = self.stacked.classes if self.stacked else hub.class_names(self.config) if self.kind else ()
        if self.doubles:
            classes = ("0", "1") if classes in ((), ("LABEL_0",)) else (f"not {classes[0]}", classes[0])
        return Trained(
            self.name,
            network,
            tokenizer,
            classes,
            self.embedder.prefixes if self.embeds else {},
            has_sigmoid=self.has_sigmoid,
            embedder_settings=self.embedder.settings if self.embeds else {},
            departures=departures,
        )

    @cached_property
    def _pretrained(self) -> Pretrained:
        return self.loaded or load_pretrained(self.name)

    @cached_property
    def _model(self) -> Any:
        """An adapter stays apart from its base, as peft runs it."""
        model, missing = hub.load_model(self.name, self.kind, merge=False)
        if any("pooler" not in key or self.kind for key in missing):
            raise untrained(self.name, self.task)
        if getattr(model.config, "pad_token_id", 0) is None:
            # A decoder refuses batches without a padding id, though ours hold no padding.
            model.config.pad_token_id = -1
        return model.to(self.accelerator.device)


def _followed_by(encoder: Encoder, matrix: torch.Tensor, bias: torch.Tensor) -> Encoder:
    """Its head's outputs go through one more linear map, and are then logits."""
    head = {
        "head/out": encoder.weights["head/out"] @ matrix,
        "head/out_bias": encoder.weights["head/out_bias"] @ matrix + bias,
    }
    spec = replace(encoder.spec, head=replace(encoder.spec.head, outputs=len(bias), output="logits"))
    return Encoder(spec, encoder.architecture, encoder.weights | head)
