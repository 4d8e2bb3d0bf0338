"""A vector for each text, in the teacher's own space. It is learnt from text alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.errors import InputError, first_few
from tinysearch.runtime.arrays import Floats, Indices, Outputs, Targets
from tinysearch.runtime.decoders import VectorDecoder
from tinysearch.runtime.spec import TaskSpec
from tinysearch.tasks.examples import Examples, Texts
from tinysearch.tasks.labels import Clues, LabelColumn
from tinysearch.tasks.losses import Tensor, blend
from tinysearch.tasks.spec import SavedHead, TaskConfig
from tinysearch.tasks.tallies import Tally
from tinysearch.tasks.task import Task, TrainedModel

DEPTH = 10
_CHUNK_QUERIES = 1024


class Embedder(VectorDecoder, Task):
    """Its score is the mean cosine between its vectors and the teacher's."""

    name = "embedding"
    title = "Sentence embedder"
    purpose = "It turns a text into a vector. Texts that mean much the same get vectors that are alike."
    metrics = ("agreement",)
    card_note = (
        "`last_hidden_state` repeats the sentence's vector for each token, for loaders that pool it themselves. "
        "It holds no token embeddings."
    )
    options = ("query_prefix", "passage_prefix")
    output = "embedding"
    has_labels = False

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        return super().claims(clues) or (clues.cells is None and not clues.hints)

    @staticmethod
    def read_labels(column: LabelColumn) -> list[str]:
        return column.cells

    @staticmethod
    def reads(head: SavedHead) -> bool:
        return head.embeds

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        if config.long_text == "max":
            raise InputError("Vectors have no max. Leave out --long-text, and split long texts or raise --max-length.")
        stated = {"query": config.query_prefix, "passage": config.passage_prefix}
        prefixes = (teacher.prefixes if teacher else {}) | {k: v for k, v in stated.items() if v is not None}
        spec = replace(super().specify(known, teacher, config), prefixes={k: v for k, v in prefixes.items() if v})
        return replace(spec, embedder_settings=teacher.embedder_settings) if teacher else spec

    def notes(self) -> Iterator[str]:
        if prefixes := self.spec.prefixes:
            yield f"Prefixes: {', '.join(f'{prefix!r} for a {role}' for role, prefix in prefixes.items())}."
        if others := [
            name
            for name, text in self.spec.embedder_settings.get("prompts", {}).items()
            if text not in prefixes.values()
        ]:
            yield f"The prompts {first_few(others)} are kept, but only a --query-prefix or --passage-prefix is learnt."

    def training_texts(self, texts: Texts) -> list[tuple[str, ...]]:
        """Every text by itself, under a prefix. A pair is a query and its passage; single texts are each in turn."""
        prefixes = [self.spec.prefixes.get(role, "") for role in ("query", "passage")]
        each = enumerate(text for row in texts for text in row)
        return list(dict.fromkeys((prefixes[number % 2] + text,) for number, text in each))

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        wanted = taught.nan_to_num(1.0)
        soft = (outputs - wanted).square().sum(-1) / wanted.square().sum(-1).clamp_min(1e-12)
        return blend(torch, taught, soft, torch.zeros_like(soft))

    def new_head(self, pooling: Pooling) -> Head:
        """The teacher decides its width, and whether vectors are normalised."""
        return Head(0, pooling, dense=None, output="embedding")

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        return np.zeros((len(labels), 0), np.float32)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return outputs

    def shift(self, first: Outputs, second: Outputs) -> float:
        # The student can come no nearer to the teacher than the outputs that it learns from.
        return 4 * (1 - self.score(first, second))

    def _measure(self, outputs: Outputs, targets: Targets) -> Tally:
        return Tally.of_rows(cosines(outputs, targets).clip(-1, 1))


def cosines(first: Floats, second: Floats) -> Floats:
    return np.asarray((_directions(first) * _directions(second)).sum(-1))


def recall_at_10(queries: Floats, passages: Floats, wanted: Sequence[int]) -> float:
    """How often a query's own passage is among the ten nearest. Ties go against the model."""
    return float((nearest_passages(queries, passages, np.asarray(wanted))[0] <= DEPTH).mean())


def nearest_passages(
    queries: Floats, passages: Floats, wanted: Indices, left_out: Indices | None = None
) -> tuple[Indices, Indices]:
    """Give the rank of each query's wanted passage, from 1, and its ten nearest. Each may have one `left_out`."""
    queries, passages, ranks, nearest = _directions(queries), _directions(passages), [], []
    depth = min(DEPTH, len(passages) - (left_out is not None))
    for start in range(0, len(queries), _CHUNK_QUERIES):
        nearness, chunk = queries[start : start + _CHUNK_QUERIES] @ passages.T, slice(start, start + _CHUNK_QUERIES)
        rows = np.arange(len(nearness))
        if left_out is not None:
            nearness[rows, left_out[chunk]] = -np.inf
        ranks.append((nearness >= nearness[rows, wanted[chunk]][:, None]).sum(1))
        best = np.argpartition(-nearness, depth - 1)[:, :depth]
        nearest.append(np.take_along_axis(best, np.argsort(-nearness[rows[:, None], best]), 1))
    return np.concatenate(ranks), np.concatenate(nearest)


def _directions(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
