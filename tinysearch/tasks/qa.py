"""Extractive question answering: the span of a context that answers a question."""

import json
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Floats, Indices, Outputs, Targets, ragged
from tinysearch.tasks.predictions import Answer
from tinysearch.tasks.task import NO_TARGET, Texts, TokenTask, covering, softmax

_MOST_TOKENS = 30
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
# Scripts from here on are written without spaces, so a span may end anywhere.
_UNSPACED = "\u0e00"


class Asked(NamedTuple):
    """A context, and the start and end of each accepted answer. There are none if the question has no answer."""

    context: str
    answers: list[tuple[int, int]]


class QuestionAnswering(TokenTask):
    """The sequence's first token stands for "no answer here"."""

    title = "Question answerer"
    loss = "span_cross_entropy"
    metrics = ("f1", "exact_match")
    text_counts = (2,)
    usual_length = 384

    def new_head(self, pooling: Pooling) -> Head:
        return Head(2, "none", dense=None, output="span")

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        pairs = zip(texts, labels, strict=True)
        return ragged(Asked(row[1], json.loads(label)) if label else None for row, label in pairs)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        pairs = zip(texts, self.decode(texts, outputs), strict=True)
        return ragged(Asked(row[1], [(each.start, each.end)] if each.answer else []) for row, each in pairs)

    def decode(self, texts: Texts, outputs: Outputs) -> list[Answer]:
        return [self._best(row[1], lines) for row, lines in zip(texts, outputs, strict=True)]

    def align(
        self, spans: Indices, target: object, taught: Floats | None, temperature: float
    ) -> tuple[Indices, Floats]:
        def tokens(places: Floats | Indices) -> Indices:
            """Whatever lies outside this window goes to its first token."""
            if len(spans) == 1:
                return np.zeros(len(places), np.int64)
            return np.where((spans[1, 0] <= places) & (places < spans[-1, 1]), 1 + covering(spans[1:], places), 0)

        wanted, logits = np.full(2, NO_TARGET), np.full((len(spans), 2), np.nan, np.float32)
        if isinstance(target, Asked):
            ends = tokens(np.array(target.answers[0]) - [0, 1]) if target.answers else np.zeros(2, np.int64)
            wanted = ends * ends.all()
        if taught is not None:
            for side, shares in enumerate(softmax(taught[:, 2:] / temperature, axis=0).T):
                moved = np.bincount([0, *tokens(taught[1:, side] - side)], shares, minlength=len(spans))
                logits[:, side] = temperature * np.log(moved + 1e-12)
        return wanted, logits

    def _best(self, context: str, lines: Floats) -> Answer:
        starts, ends = softmax(lines[:, 2:], axis=0).T
        nothing = Answer("", float(starts[0] * ends[0]), 0, 0)
        if len(lines) == 1:
            return nothing
        reachable = np.lib.stride_tricks.sliding_window_view(np.pad(ends[1:], (0, _MOST_TOKENS - 1)), _MOST_TOKENS)
        chances = starts[1:, None] * reachable
        first, further = np.unravel_index(np.nan_to_num(chances).argmax(), chances.shape)
        if self.goal.abstains and nothing.score > chances[first, further]:
            return nothing
        start, end = _whole_words(context, int(lines[1 + first, 0]), int(lines[1 + first + further, 1]))
        return Answer(context[start:end], float(chances[first, further]), start, end)

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        def of_one(lines: Floats, asked: Asked) -> float:
            found = _scored_words(self._best(asked.context, lines).answer)
            accepted = [_scored_words(asked.context[start:end]) for start, end in asked.answers] or [[]]
            return (
                float(found in accepted)
                if self.goal.metric == "exact_match"
                else max(_f1(found, each) for each in accepted)
            )

        return float(np.mean(list(map(of_one, outputs, targets))))


def _whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    def splits_a_word(place: int) -> bool:
        return 0 < place < len(text) and all(
            each.isalpha() and each < _UNSPACED for each in text[place - 1 : place + 1]
        )

    while splits_a_word(start):
        start -= 1
    while splits_a_word(end):
        end += 1
    return start, end


def _scored_words(answer: str) -> list[str]:
    """SQuAD's scorer ignores letter case, punctuation and articles."""
    return _ARTICLE.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _f1(found: list[str], wanted: list[str]) -> float:
    shared = (Counter(found) & Counter(wanted)).total()
    return 2 * shared / (len(found) + len(wanted)) if found or wanted else 1.0
