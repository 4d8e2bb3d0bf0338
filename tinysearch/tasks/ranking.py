"""A relevance score for each pair of a query and a passage, judged by the order within each query."""

from collections.abc import Iterator, Sequence

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Floats, Indices, Outputs, Targets
from tinysearch.tasks.predictions import Score
from tinysearch.tasks.task import Task, Texts

_DEPTH = 10


class Ranking(Task):
    """A target is a relevance and the number of its query."""

    title = "Reranker"
    loss = "relevance"
    metrics = ("ndcg@10", "mrr@10", "map")
    text_counts = (2,)
    usual_length = 256
    scored_by_group = True

    def new_head(self, pooling: Pooling) -> Head:
        return Head(1, pooling, dense=None)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        relevance = np.array([float(label or "nan") for label in labels], np.float32).clip(min=0)
        return np.column_stack([relevance, _query_numbers(texts)]).astype(np.float32)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        """The teacher's best passage has relevance 1, and the others their odds against it."""
        queries, best = _query_numbers(texts), np.full(len(texts), -np.inf)
        np.maximum.at(best, queries, outputs[:, 0])
        return np.column_stack([np.exp(outputs[:, 0] - best[queries]), queries]).astype(np.float32)

    def decode(self, texts: Texts, outputs: Outputs) -> list[Score]:
        return list(map(Score, outputs[:, 0].tolist()))

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        return float(np.mean([self._of_one_query(gains) for gains in _in_ranked_order(outputs[:, 0], targets)]))

    def _of_one_query(self, gains: Floats) -> float:
        if self.goal.metric == "ndcg@10":
            discounts = 1 / np.log2(2 + np.arange(min(len(gains), _DEPTH)))
            return float(gains[:_DEPTH] @ discounts / (np.sort(gains)[::-1][:_DEPTH] @ discounts))
        ranks = 1 + np.flatnonzero(gains >= gains.max() / 2)
        if self.goal.metric == "mrr@10":
            return float(1 / ranks[0]) if ranks[0] <= _DEPTH else 0.0
        return float(np.mean(np.arange(1, len(ranks) + 1) / ranks))


def _query_numbers(texts: Texts) -> Indices:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(row[0], len(numbers)) for row in texts], np.int64)


def _in_ranked_order(scores: Floats, targets: Targets) -> Iterator[Floats]:
    """Each query's relevances, if they differ. Ties go against the model, or a constant could score by file order."""
    gains, queries = targets.T
    order = np.lexsort((gains, -scores, queries))
    each = np.split(gains[order], np.flatnonzero(np.diff(queries[order])) + 1)
    return (ranked for ranked in each if ranked.min() < ranked.max())
