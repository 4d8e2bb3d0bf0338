"""Teachers: our own encoder at full size, or any transformers classifier with its own tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import torch
from tokenizers import Tokenizer

from tinysearch.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.graph.builder import build_graph
from tinysearch.graph.runtime import Runner
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.families import FAMILIES
from tinysearch.model.pretrained import load_pretrained
from tinysearch.progress import Progress
from tinysearch.readers.batches import Floats, group_by_length, in_row_order
from tinysearch.readers.tokens import cutting_at, tokenize
from tinysearch.training.accelerator import Accelerator

Texts: TypeAlias = Sequence[tuple[str, ...]]

# Rows are answered in chunks: large ones batch with little padding, and small ones stop near a deadline.
_FIRST_CHUNK_ROWS = 32
_MOST_CHUNK_ROWS = 2048
# An int8 teacher stands in if its class probabilities differ from the exact ones by less than this, on average.
_MOST_INT8_SHIFT = 0.02


class Answerer(Protocol):
    def answer(self, texts: Texts) -> Floats:
        """Logits for each row."""


class Teacher(Answerer, Protocol):
    def keeping(self, classes: Sequence[int]) -> Self:
        """The same teacher with these outputs only, in this order."""


@dataclass(frozen=True)
class EncoderTeacher:
    encoder: Encoder
    tokenizer: Tokenizer
    accelerator: Accelerator

    def answer(self, texts: Texts) -> Floats:
        return self.accelerator.outputs(self.encoder, self.encoder.architecture, tokenize(self.tokenizer, texts))

    def keeping(self, classes: Sequence[int]) -> Self:
        return replace(self, encoder=self.encoder.keeping_outputs(classes))

    @property
    def size_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.encoder.weights.values())


@dataclass(frozen=True)
class _QuantizedTeacher:
    runner: Runner
    tokenizer: Tokenizer

    def answer(self, texts: Texts) -> Floats:
        return self.runner.run_by_length(tokenize(self.tokenizer, texts))


def quickened(teacher: Teacher, texts: Texts, exact: Floats) -> Answerer:
    """On a CPU, the teacher as an int8 graph, if that gives nearly its `exact` answers for these texts."""
    if not isinstance(teacher, EncoderTeacher) or teacher.accelerator.device.type != "cpu":
        return teacher
    encoder = teacher.encoder
    graph = build_graph(encoder.spec, encoder.architecture, encoder.arrays(), "int8")
    quick = _QuantizedTeacher(Runner(graph.model), teacher.tokenizer)
    rounded, wanted = (torch.from_numpy(each).softmax(-1) for each in (quick.answer(texts), exact))
    return quick if (rounded - wanted).abs().sum(-1).mean() / 2 < _MOST_INT8_SHIFT else teacher


@dataclass(frozen=True)
class TransformersTeacher:
    model: Any
    tokenizer: Any
    max_length: int
    accelerator: Accelerator
    classes: Sequence[int]

    def answer(self, texts: Texts) -> Floats:
        """Only rows of equal length share a batch, since families differ in where and how they pad."""
        encoded = self.tokenizer(*map(list, zip(*texts, strict=True)), truncation=True, max_length=self.max_length)
        lengths, parts = np.array([len(ids) for ids in encoded["input_ids"]]), []
        with torch.inference_mode(), self.accelerator.autocast():
            for length in np.unique(lengths):
                for rows in group_by_length(np.flatnonzero(lengths == length), lengths, self.accelerator.token_budget):
                    inputs = {
                        name: torch.tensor([values[row] for row in rows], device=self.accelerator.device)
                        for name, values in encoded.items()
                    }
                    parts.append((rows, self.model(**inputs).logits.float().cpu().numpy()))
        return in_row_order(parts)[:, self.classes]

    def keeping(self, classes: Sequence[int]) -> Self:
        return replace(self, classes=[self.classes[index] for index in classes])

    @property
    def size_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.model.parameters())


def load_teacher(
    name: str, max_length: int, accelerator: Accelerator
) -> tuple[EncoderTeacher | TransformersTeacher, tuple[str, ...]]:
    """A fine-tuned classifier of any family, and its class names."""
    untrained = InputError(f"--teacher {name!r} has no trained classification head. Give a fine-tuned classifier.")
    config = hub.load_config(name)
    if config.model_type in FAMILIES:
        loaded = load_pretrained(name)
        if loaded.classes is None:
            raise untrained
        tokenizer = cutting_at(loaded.tokenizer, min(max_length, loaded.encoder.spec.backbone.positions))
        return EncoderTeacher(loaded.encoder.to(accelerator.device), tokenizer, accelerator), loaded.classes
    model, missing = hub.load_classifier(name)
    if missing or not hub.classifies_texts(config):
        raise untrained
    if getattr(model.config, "pad_token_id", 0) is None:
        # A decoder refuses batches without a padding id, though ours hold no padding.
        model.config.pad_token_id = -1
    own_tokenizer = hub.load_tokenizer(name)
    # RoBERTa's positions start after its padding id, and XLNet gives -1 for no limit.
    limits = (max_length, own_tokenizer.model_max_length, getattr(config, "max_position_embeddings", 0) - 2)
    longest = min(limit for limit in limits if limit > 0)
    teacher = TransformersTeacher(
        model.to(accelerator.device), own_tokenizer, longest, accelerator, range(config.num_labels)
    )
    return teacher, hub.class_names(config)


def answer_in_time(title: str, teacher: Answerer, texts: Texts, allowance: Allowance) -> Floats:
    """The teacher's outputs for as many leading rows as time allows, and at least a few."""
    answers, done, chunk, seconds = [], 0, _FIRST_CHUNK_ROWS, allowance.seconds_left
    with Progress(title) as progress:
        while done < len(texts) and chunk > 0:
            answers.append(teacher.answer(texts[done : done + chunk]))
            done += len(answers[-1])
            chunk, used, left = min(4 * chunk, _MOST_CHUNK_ROWS), done / len(texts), allowance.seconds_left
            if seconds is not None and left is not None:
                chunk = min(chunk, int(done * left / max(seconds - left, 1e-9)))
                used = max(used, 1 - left / max(seconds, 1e-9))
            progress.update(used, f"{done:,} rows")
    return np.concatenate(answers)
