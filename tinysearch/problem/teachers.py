"""Teachers: our own encoder at full size, or any transformers model with the task's head and its own tokenizer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from tinysearch.architectures import Head, ModelSpec
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.graph.builder import build_graph
from tinysearch.graph.runtime import Runner
from tinysearch.model import hub
from tinysearch.model.checkpoint import task_export
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.model.pretrained import Pretrained, can_be_cut, load_pretrained, trained_tasks
from tinysearch.model.sentence import read_embedder
from tinysearch.problem.records import Shape, TeacherRecord
from tinysearch.progress import Progress
from tinysearch.tasks import TASKS, Fit, Floats, Outputs, Task, Texts
from tinysearch.tokenization import Batch, Tokens, cutting_at, encode, in_row_order
from tinysearch.tokenization.batches import group_by_length, leading
from tinysearch.tokenization.tokens import lower_casing
from tinysearch.training.accelerator import Accelerator

# Rows are answered in chunks: large ones batch with little padding, and small ones stop near a deadline.
_FIRST_CHUNK_ROWS = 32
_MOST_CHUNK_ROWS, _MOST_CHUNK_CHARACTERS = 2048, 60_000
# An int8 teacher stands in if its outputs shift by less than this. For classes, that is in probability.
_MOST_INT8_SHIFT = 0.02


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
    """An embedder's `head` and its `weights` are applied here. Other models have their own."""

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
                    outputs = self._run(batch).float().cpu().numpy()[..., self.fit.kept or slice(None)]
                    yield batch, outputs * np.float32(self.fit.gain) + np.float32(self.fit.shift)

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
        logits: Tensor = torch.stack(result[:2], -1) if self.head.output == "span" else result.logits
        return logits

    def fitted(self, fit: Fit) -> Self:
        return replace(self, fit=fit)

    @property
    def size_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.model.parameters())


@dataclass(frozen=True)
class Teacher:
    network: Network
    tokenizer: Tokenizer
    task: Task

    def answer(self, texts: Texts) -> Outputs:
        encoded = encode(self.tokenizer, self.task, texts)
        return encoded.gather(self.network.run_by_length(encoded.windows))

    def quickened(self, texts: Texts, exact: Outputs, most_shift: float = _MOST_INT8_SHIFT) -> "Teacher":
        """On a CPU, the teacher as an int8 graph, if that gives nearly its `exact` answers for these texts."""
        if not isinstance(self.network, OwnNetwork) or self.network.accelerator.device.type != "cpu":
            return self
        encoder = self.network.encoder
        graph = build_graph(encoder.spec, encoder.architecture, encoder.arrays(), "int8")
        quick = replace(self, network=Runner(graph.model))
        return quick if self.task.shift(quick.answer(texts), exact) < most_shift else self


@dataclass(frozen=True)
class Trained:
    """A checkpoint under its own head, whose outputs are `classes`."""

    name: str
    network: OwnNetwork | TransformersNetwork
    tokenizer: Tokenizer
    classes: tuple[str, ...]
    prefixes: dict[str, str]

    def teacher(self, task: Task, fit: Fit) -> Teacher:
        return Teacher(self.network.fitted(fit), self.tokenizer, task)

    def outputs(self, task: Task, fit: Fit, texts: Texts) -> Outputs:
        return self.teacher(task, fit).answer(texts)

    def record(self, fit: Fit) -> TeacherRecord:
        own = self.network.encoder if isinstance(self.network, OwnNetwork) else None
        shape = Shape(own.spec, own.architecture) if own else None
        return TeacherRecord(self.name, fit, self.network.size_bytes, shape, hub.revision(self.name))


def load_trained(
    name: str, task: str, max_length: int, accelerator: Accelerator, loaded: Pretrained | None = None
) -> Trained:
    """A model of any family that is trained for this task. Any encoder can embed."""
    untrained = InputError(
        f"{name!r} has no trained {task} head, so it cannot teach. Give a model fine-tuned for that."
    )
    output = TASKS[task].output
    if output != "embedding" and task not in trained_tasks(name):
        raise untrained
    config, own_tokenizer = hub.load_config(name), hub.load_tokenizer(name)
    if export := task_export(name):
        encoder, goal = (loaded or load_pretrained(name)).encoder.to(accelerator.device), export.manifest.goal
        tokenizer = cutting_at(export.tokenizer, min(max_length, encoder.spec.backbone.positions))
        return Trained(name, OwnNetwork(encoder, accelerator), tokenizer, goal.classes, goal.prefixes)
    embedder = read_embedder(name) if output == "embedding" else None
    tokenizer = lower_casing(own_tokenizer.backend_tokenizer, bool(embedder and embedder.lower_case))
    prefixes = embedder.prefixes if embedder else {}
    if can_be_cut(config):
        loaded = loaded or load_pretrained(name)
        if loaded.classes is None and not embedder:
            raise untrained
        encoder = (loaded.as_embedder(embedder) if embedder else loaded.encoder).to(accelerator.device)
        tokenizer = cutting_at(tokenizer, min(max_length, encoder.spec.backbone.positions))
        return Trained(name, OwnNetwork(encoder, accelerator), tokenizer, loaded.classes or (), prefixes)
    model, missing = hub.load_model(name, hub.head_kind(config) if not embedder else None)
    if any("pooler" not in key or not embedder for key in missing):
        raise untrained
    if getattr(model.config, "pad_token_id", 0) is None:
        # A decoder refuses batches without a padding id, though ours hold no padding.
        model.config.pad_token_id = -1
    # Some positions start after a padding id, and XLNet gives -1 for no limit.
    limits = (max_length, own_tokenizer.model_max_length, getattr(config, "max_position_embeddings", 0) - 2)
    plain = Head(config.num_labels, output=output)
    head, weights = embedder.as_head(config.hidden_size) if embedder else (plain, {})
    weights = {name: weight.to(accelerator.device) for name, weight in weights.items()}
    network = TransformersNetwork(model.to(accelerator.device), own_tokenizer, accelerator, head, weights)
    return Trained(
        name,
        network,
        cutting_at(tokenizer, min(each for each in limits if each > 0)),
        hub.class_names(config),
        prefixes,
    )


def answer_in_time(title: str, teacher: Teacher, texts: Texts, first: int, allowance: Allowance) -> Iterator[Outputs]:
    """The teacher's outputs from row `first` on, for as long as time allows, and at least a few.

    Without a deadline a chunk depends only on where it starts, so a restart repeats the outputs exactly.
    """
    done, seconds = first, allowance.seconds_left
    most = _MOST_CHUNK_ROWS if seconds is None else _FIRST_CHUNK_ROWS
    with Progress(title) as progress:
        while done < len(texts) and most > 0:
            chunk = texts[done : done + most]
            chunk = chunk[: len(leading(np.array([sum(map(len, row)) for row in chunk]), _MOST_CHUNK_CHARACTERS, 1))]
            yield teacher.answer(chunk)
            done += len(chunk)
            used, left = (done - first) / (len(texts) - first), allowance.seconds_left
            if seconds is not None and left is not None:
                most = min(4 * most, _MOST_CHUNK_ROWS, int((done - first) * left / max(seconds - left, 1e-9)))
                used = max(used, 1 - left / max(seconds, 1e-9))
            progress.update(used, f"{done:,} rows")
