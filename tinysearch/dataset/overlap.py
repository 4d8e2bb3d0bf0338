"""Groups of rows that share text, and so belong on one side of a split."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import ahocorasick
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from tinysearch.dataset.lots import ContentOf
from tinysearch.dataset.lots import content_of as content_of

# The automaton costs about 50 bytes a character, so it holds only the opening of each text.
_OPENING_CHARACTERS = 32
# Every link is kept unless one group would hold more than this share of the rows, which leaves the rest unlike them,
_CHAINED = 0.5
# or unless oversized groups would hold more than this, which leaves too little choice for two hold-outs of a tenth.
# That goes for each large class too. Rows that no cut can free are not counted.
_CROWDED = 0.75
# Past either, links are cut until oversized groups hold only this share of the file, and no class is crowded.
_RELAXED_DOWN_TO = 0.05


@dataclass(frozen=True)
class Groups:
    of_row: NDArray[np.intp]
    """Each row's group, numbered from 0."""
    is_common: NDArray[np.bool_]
    """Whether the row has a text that recurs too widely to link the rows in which it occurs."""


def group_rows(
    rows: Sequence[tuple[str, ...]], *, oversized: int, content: ContentOf = content_of, classes: Sequence[str] = ()
) -> Groups:
    """Link rows where a text of one is, or is contained in, a text of the other.

    Phrases such as "good" can chain nearly every row into one group. If that happens, or if groups of more than
    `oversized` rows take over the file or one of the rows' `classes`, the commonest texts stop linking, as few as will
    do. Identical rows stay together.
    """
    text_ids: dict[str, int] = {}
    distinct_rows: dict[tuple[int, ...], int] = {}
    distinct_of_row = np.empty(len(rows), dtype=np.intp)
    for index, row in enumerate(rows):
        key = tuple(text_ids.setdefault(text, len(text_ids)) for text in content(row).split("\n"))
        distinct_of_row[index] = distinct_rows.setdefault(key, len(distinct_rows))
    texts_of_distinct = np.array(list(distinct_rows))
    occurs_in = _occurrences(text_ids, texts_of_distinct)
    commonness = _commonness(text_ids, occurs_in, single_texts=texts_of_distinct.shape[1] == 1)

    # Most files keep every link, and are asked about at that one ceiling several times.
    @lru_cache(maxsize=1)
    def groups_at(ceiling: float) -> NDArray[np.intp]:
        return _components(occurs_in[commonness <= ceiling])[distinct_of_row]

    def is_in_oversized(ceiling: float) -> NDArray[np.bool_]:
        groups = groups_at(ceiling)
        return np.bincount(groups)[groups] > oversized

    can_be_freed = ~is_in_oversized(0.0)
    _, class_of_row, sizes = np.unique(np.array(classes, dtype=object), return_inverse=True, return_counts=True)
    of_classes = (can_be_freed & (class_of_row == each) for each in np.flatnonzero(sizes > oversized))
    strata = [each for each in (can_be_freed, *of_classes) if each.sum() > oversized]

    def is_crowded(is_stuck: NDArray[np.bool_]) -> bool:
        return any(is_stuck[each].mean() > _CROWDED for each in strata)

    def is_relaxed(ceiling: float) -> bool:
        is_stuck = is_in_oversized(ceiling)
        return (is_stuck & can_be_freed).mean() <= _RELAXED_DOWN_TO and not is_crowded(is_stuck)

    ceilings = sorted({0.0, *commonness.tolist()}, reverse=True)
    ceiling = ceilings[0]
    if np.bincount(groups_at(ceiling)).max() > _CHAINED * len(rows) or is_crowded(is_in_oversized(ceiling)):
        ceiling = ceilings[bisect_left(ceilings, True, key=is_relaxed)]
    is_common = (commonness[texts_of_distinct] > ceiling).any(axis=1)
    return Groups(groups_at(ceiling), is_common[distinct_of_row])


def stated_groups(rows: Sequence[tuple[str, ...]], names: Sequence[str], content: ContentOf) -> Groups:
    """Link rows that name one group or are identical. An empty name links nothing."""
    keys: dict[object, int] = {}
    links = [
        (keys.setdefault(key, len(keys)), index)
        for index, (row, name) in enumerate(zip(map(content, rows), names, strict=True))
        for key in ((row,), name or (row,))
    ]
    of_row = _components(_marks(*np.array(links).T, shape=(len(keys), len(rows))))
    return Groups(of_row, np.zeros(len(rows), dtype=bool))


def _containments(text_ids: dict[str, int]) -> Iterator[tuple[int, int]]:
    """Every (part, whole) among the texts. A text is a part of itself."""
    lengths: defaultdict[str, set[int]] = defaultdict(set)
    # In sorted order, neighbours take the same paths through the automaton, which the processor has cached.
    texts = sorted(text_ids)
    for text in texts:
        lengths[text[:_OPENING_CHARACTERS]].add(len(text))
    openings = ahocorasick.Automaton()
    for opening, its_lengths in lengths.items():
        openings.add_word(opening, (len(opening), tuple(its_lengths)))
    openings.make_automaton()

    for text in texts:
        for last, (opening_length, its_lengths) in openings.iter(text):
            start = last + 1 - opening_length
            for length in its_lengths:
                end = start + length
                ends_a_word = end <= len(text) and text[end - 1] == " "
                if ends_a_word and (part := text_ids.get(text[start:end])) is not None:
                    yield part, text_ids[text]


def _occurrences(text_ids: dict[str, int], texts_of_row: NDArray[np.intp]) -> csr_array:
    """A texts x rows matrix, true where the text occurs in the row."""
    texts, (rows, width) = len(text_ids), texts_of_row.shape
    parts, wholes = np.fromiter(_containments(text_ids), dtype=(np.int32, 2)).T
    is_part = _marks(parts, wholes, shape=(texts, texts))
    is_text_of = _marks(texts_of_row.ravel(), np.arange(rows).repeat(width), shape=(texts, rows))
    return is_part @ is_text_of


def _commonness(text_ids: dict[str, int], occurs_in: csr_array, *, single_texts: bool) -> NDArray[np.float64]:
    """How many further unrelated rows a text occurs in, per word: high for "good", 0 for a rare clause."""
    if single_texts:
        # The nested phrases of one sentence are related, so count only the texts that nothing contains.
        occurs_in = occurs_in[:, occurs_in.sum(axis=1) == 1]
    words = np.array([text.count(" ") - 1 for text in text_ids])
    return np.asarray((occurs_in.sum(axis=1) - 1) / words, dtype=np.float64)


def _components(occurs_in: csr_array) -> NDArray[np.intp]:
    """Each row's connected component, where every text links all the rows in which it occurs."""
    texts, rows = occurs_in.shape
    text, row = occurs_in.nonzero()
    _, component = connected_components(_marks(row, rows + text, shape=(rows + texts,) * 2), directed=False)
    return np.unique(component[:rows], return_inverse=True)[1]


def _marks(down: NDArray[np.integer], across: NDArray[np.integer], *, shape: tuple[int, ...]) -> csr_array:
    return coo_array((np.ones(len(down), dtype=bool), (down, across)), shape=shape).tocsr()
