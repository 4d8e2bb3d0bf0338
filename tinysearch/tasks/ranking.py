"""A relevance score for each pair of a query and a passage, judged by the order within each query."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.errors import InputError
from tinysearch.runtime.arrays import Floats, Indices, Outputs, Targets
from tinysearch.runtime.spec import TaskSpec
from tinysearch.table import Table, name_key, read_list
from tinysearch.tasks.examples import Examples, Texts
from tinysearch.tasks.labels import Clues
from tinysearch.tasks.layout import Layout
from tinysearch.tasks.losses import Tensor, blend, squares, surprise
from tinysearch.tasks.scores import Scorer
from tinysearch.tasks.spec import TaskConfig
from tinysearch.tasks.tallies import Tally
from tinysearch.tasks.task import TrainedModel

_TRIPLET_NAMES = (
    ("query", "question", "anchor"),
    ("positive", "positives", "pos"),
    ("negative", "negatives", "neg"),
)
# About the deviation of a reranker's logits, which puts its loss on the scale of the others.
_RELEVANCE_SPREAD = 4.0
_DEPTH = 10


class Ranking(Scorer):
    """A target is a relevance and the number of its query."""

    name = "ranking"
    title = "Reranker"
    purpose = "It scores how well a passage answers a query. Higher is better."
    example = ("When does the library open?", "The library opens at nine on weekdays.")
    metrics = ("ndcg@10", "mrr@10", "map")
    text_counts = (2,)
    usual_length = 256
    scored_by_group = True

    @staticmethod
    def find_layout(stated: Layout) -> Layout | None:
        query, positive, negative = (stated.find(*keys) for keys in _TRIPLET_NAMES)
        if stated.text or stated.label or not (query and positive and negative):
            return None
        if stated.group:
            raise InputError(
                f"{stated.path} holds triplets, which are grouped by query. Leave out --group, or write it as pairs."
            )
        rows: dict[tuple[str, ...], int] = {}
        for name, relevance in ((positive, "1"), (negative, "0")):
            for line, asked, cell in zip(stated.table.lines, *map(stated.table.column, (query, name)), strict=True):
                passages = read_list(cell)
                for passage in [cell] if passages is None else passages:
                    rows.setdefault((asked, passage, relevance), line)
        ordered = sorted(rows, key=rows.__getitem__)
        pairs = f"{len(rows):,} distinct pairs of relevance 1 or 0"
        note = f"{stated.path}: read {query!r}, {positive!r} and {negative!r} as {pairs}."
        table = Table(("query", "passage", "relevance"), list(map(list, ordered)), sorted(rows.values()))
        return Layout(
            stated.path, replace(table, notes=(*stated.table.notes, note)), table.names[:2], "relevance", "ranking"
        )

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        is_likely = cls.name in clues.hints or name_key(clues.text_names[0]) == "query"
        if len(clues.text_names) != 2 or not (super().claims(clues) or (clues.are_numbers and is_likely)):
            return False
        return 2 * len({row[0] for row in clues.texts}) <= len(clues.texts)

    @classmethod
    def learning_fault(cls, texts: Texts, labels: list[str]) -> tuple[str, str] | None:
        grades = Counter(query for query, _ in {(row[0], float(each)) for row, each in zip(texts, labels, strict=True)})
        flat = "never differs within a query", "Give each query passages of different relevance"
        return super().learning_fault(texts, labels) or (flat if max(grades.values()) == 1 else None)

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        highest = max([1e-6, *map(float, known.labels)]) if known.labels else 1.0
        return replace(
            super().specify(known, teacher, config), spread=highest, sigmoid=bool(teacher and teacher.has_sigmoid)
        )

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        """Labels have no say beside the teacher, since they would pull the scores off its scale."""
        hard = surprise(torch, outputs, (targets[:, :1] / self.spec.spread).clamp(max=1))
        return blend(torch, taught, squares(outputs, taught[:, 0], _RELEVANCE_SPREAD), hard, label_weight=0)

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

    def _measure(self, outputs: Outputs, targets: Targets) -> Tally:
        return Tally.of_rows([self._of_one_query(gains) for gains in _in_ranked_order(outputs[:, 0], targets)])

    def _of_one_query(self, gains: Floats) -> float:
        if self.spec.metric == "ndcg@10":
            discounts = 1 / np.log2(2 + np.arange(min(len(gains), _DEPTH)))
            return float(gains[:_DEPTH] @ discounts / (np.sort(gains)[::-1][:_DEPTH] @ discounts))
        ranks = 1 + np.flatnonzero(gains >= gains.max() / 2)
        if self.spec.metric == "mrr@10":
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
