"""Whether an index of another embedder's vectors can be kept: search with each one's queries on each one's passages."""

from collections.abc import Sequence

import numpy as np

from tinysearch.results import Retrieval
from tinysearch.tasks import Floats, Indices
from tinysearch.tasks.embedding import DEPTH, nearest_passages

# An embedder's vectors for the queries, and for the passages.
Vectors = tuple[Floats, Floats]
THEIRS, MIXED, OURS = "old queries, old index", "new queries, old index", "new queries, new index"


def compare_retrieval(
    ours: Vectors, theirs: Vectors, wanted: Sequence[int] | None, itself: Indices | None
) -> tuple[Retrieval, ...]:
    """Score the three ways to search. With no `wanted` passages, the right one is the other embedder's nearest.

    Where the queries are among the passages, `itself` has the place of each, which does not count.
    """
    reference = nearest_passages(*theirs, np.zeros(len(theirs[0]), np.int64), itself)[1]
    right = reference[:, 0] if wanted is None else np.asarray(wanted)
    table = []
    for name, vectors in {THEIRS: theirs, MIXED: (ours[0], theirs[1]), OURS: ours}.items():
        ranks, nearest = nearest_passages(*vectors, right, itself)
        overlap = (nearest[:, :, None] == reference[:, None, :]).any(2).mean()
        scores = (ranks == 1).mean(), (ranks <= DEPTH).mean(), (1 / ranks).mean(), overlap
        table.append(Retrieval(name, *map(float, scores)))
    return tuple(table)
