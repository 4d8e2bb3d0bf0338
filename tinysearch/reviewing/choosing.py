"""The unlabelled rows most worth labelling: those that a model is unsure of, and that are unlike each other."""

import warnings

import numpy as np

from tinysearch.dataset.lots import content_of
from tinysearch.tasks import Floats, Indices, Task, Texts

_ROWS_FOR_EACH_CLASS, _FEWEST_ROWS, _MOST_ROWS = 5, 60, 500
# Rows are chosen from this many times as many, the least sure.
_POOL = 4
_OPENING_CHARACTERS, _DIMENSIONS = 2000, 128


def usual_count(task: Task) -> int:
    return min(max(_ROWS_FOR_EACH_CLASS * len(task.spec.classes), _FEWEST_ROWS), _MOST_ROWS)


def worth_labelling(task: Task, texts: Texts, outputs: Floats, count: int) -> Indices:
    """Cluster the least sure rows by their answers and their spelling, and give the least sure of each cluster.

    Uncertainty alone would choose many rows for one confusion (Zhdanov 2019).
    """
    from sklearn.cluster import KMeans
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.preprocessing import normalize
    from sklearn.random_projection import SparseRandomProjection

    # Shuffling first breaks ties fairly, as all of a scorer's rows are.
    order = np.random.default_rng(0).permutation(len(texts))
    distinct: dict[str, int] = {}
    for row in order[np.argsort(task.margins(outputs)[order], kind="stable")].tolist():
        if all(texts[row]) and len(distinct) < _POOL * count:
            distinct.setdefault(content_of(texts[row]), row)
    pool = np.array(list(distinct.values()), np.int64)
    if len(pool) <= count:
        return pool
    openings = [" ".join(texts[row])[:_OPENING_CHARACTERS] for row in pool]
    counts = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), n_features=2**16, alternate_sign=False, norm=None
    )
    spelling = TfidfTransformer(sublinear_tf=True).fit_transform(counts.transform(openings))
    spelling = SparseRandomProjection(_DIMENSIONS, density=0.1, dense_output=True, random_state=0).fit_transform(
        spelling
    )
    answers = outputs[pool] - outputs[pool].mean(0)
    vectors = np.hstack([normalize(spelling), answers / (np.sqrt(np.square(answers).sum(1).mean()) + 1e-9)])
    # Rows that differ only past their openings give fewer clusters than asked for.
    with warnings.catch_warnings(action="ignore"):
        clusters = KMeans(count, n_init=1, random_state=0).fit_predict(vectors)
    return pool[np.sort(np.unique(clusters, return_index=True)[1])]
