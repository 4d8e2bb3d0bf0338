"""A question answerer's outputs as a span of the context."""

import numpy as np

from .arrays import Floats, Outputs, Texts, softmax
from .decoders import Decoder
from .predictions import Answer

_MOST_TOKENS = 30
# Scripts from here on are written without spaces, so a span may end anywhere.
_UNSPACED = "\u0e00"


class AnswerDecoder(Decoder):
    """The sequence's first token stands for "no answer here"."""

    reads_tokens = True

    def decode(self, texts: Texts, outputs: Outputs) -> list[Answer]:
        return [self._best(row[1], lines) for row, lines in zip(texts, outputs, strict=True)]

    def _best(self, context: str, lines: Floats) -> Answer:
        starts, ends = softmax(lines[:, 2:], axis=0).T
        nothing = Answer("", float(starts[0] * ends[0]), 0, 0)
        if len(lines) == 1:
            return nothing
        reachable = np.lib.stride_tricks.sliding_window_view(np.pad(ends[1:], (0, _MOST_TOKENS - 1)), _MOST_TOKENS)
        chances = starts[1:, None] * reachable
        first, further = np.unravel_index(np.nan_to_num(chances).argmax(), chances.shape)
        if self.spec.abstains and nothing.score > chances[first, further]:
            return nothing
        start, end = _whole_words(context, int(lines[1 + first, 0]), int(lines[1 + first + further, 1]))
        return Answer(context[start:end], float(chances[first, further]), start, end)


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
