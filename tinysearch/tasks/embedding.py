"""A vector for each text, in the teacher's own space. It is learnt from text alone."""

from collections.abc import Sequence

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Floats, Outputs, Targets
from tinysearch.tasks.predictions import Embedding
from tinysearch.tasks.task import Task, Texts

_DEPTH = 10
_CHUNK_QUERIES = 1024


class Embedder(Task):
    """Its score is the mean cosine between its vectors and the teacher's."""

    title = "Sentence embedder"
    loss = "distance"
    metrics = ("agreement",)

    def new_head(self, pooling: Pooling) -> Head:
        """The teacher decides its width, and whether vectors are normalised."""
        return Head(0, pooling, dense=None, output="embedding")

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        return np.zeros((len(labels), 0), np.float32)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        return outputs

    def decode(self, texts: Texts, outputs: Outputs) -> list[Embedding]:
        return [Embedding(tuple(vector)) for vector in outputs.tolist()]

    def shift(self, first: Outputs, second: Outputs) -> float:
        # The student can come no nearer to the teacher than its lessons do.
        return 4 * (1 - self.score(first, second))

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        return float(cosines(outputs, targets).mean())


def cosines(first: Floats, second: Floats) -> Floats:
    return np.asarray((_directions(first) * _directions(second)).sum(-1))


def recall_at_10(queries: Floats, passages: Floats, wanted: Sequence[int]) -> float:
    """How often a query's own passage is among the ten nearest. Ties go against the model."""
    queries, passages, hits = _directions(queries), _directions(passages), 0
    for start in range(0, len(queries), _CHUNK_QUERIES):
        nearness = queries[start : start + _CHUNK_QUERIES] @ passages.T
        own = nearness[np.arange(len(nearness)), wanted[start : start + _CHUNK_QUERIES]]
        hits += int(((nearness >= own[:, None]).sum(1) <= _DEPTH).sum())
    return hits / len(queries)


def _directions(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
