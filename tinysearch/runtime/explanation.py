"""Which words moved an answer: each is left out in turn, and the whole model reads the rest.

`exporting/page/explanation.js` mirrors this.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Outputs, Texts
from .decoders import Decoder
from .predictions import Word
from .words import words_and_tokens

# A long text is tried in this many runs of words at once, and only the weightiest runs are split further.
_MOST_RUNS, _KEPT_RUNS = 240, 24


class _Place(NamedTuple):
    part: int
    start: int
    end: int


def explain(row: Sequence[str], decoder: Decoder, outputs_of: Callable[[Texts], Outputs], count: int) -> list[Word]:
    """Give the words of most weight, for or against, for each thing that the answer says."""
    places = [_Place(part, *span) for part, text in enumerate(row) for span in words_and_tokens(text, [])[0]]
    if not places:
        return []
    whole = outputs_of([tuple(row)])
    claims = decoder.asserted(whole[0])
    support, runs = decoder.support(whole, claims), [np.arange(len(places))]
    while True:
        runs = [part for run in runs for part in np.array_split(run, min(len(run), _MOST_RUNS // len(runs)))]
        rests = [_without(row, [places[at] for at in run]) for run in runs]
        weights: Floats = support - decoder.support(outputs_of(rests), claims)
        if all(len(run) == 1 for run in runs):
            break
        runs = [runs[at] for at in np.sort(np.argsort(-np.abs(weights).max(1), kind="stable")[:_KEPT_RUNS])]
    words = []
    for claim, column in zip(claims, weights.T, strict=True):
        label = decoder.spec.classes[claim] if decoder.spec.classes else None
        for at in np.argsort(-np.abs(column), kind="stable")[: min(count, np.count_nonzero(column))]:
            part, start, end = places[runs[at][0]]
            words.append(Word(row[part][start:end], float(column[at]), start, end, part, label))
    return words


def _without(row: Sequence[str], places: Sequence[_Place]) -> tuple[str, ...]:
    """Leave out a run of words. A space goes with it, since some tokenizers would read two spaces as a token."""
    texts = list(row)
    for part in {each.part for each in places}:
        own = [each for each in places if each.part == part]
        before, after = row[part][: own[0].start], row[part][own[-1].end :]
        before = before.removesuffix(" ") if after[:1] in ("", " ") else before
        texts[part] = before + after if before else after.removeprefix(" ")
    return tuple(texts)
