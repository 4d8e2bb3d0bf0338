"""A tagger's outputs as entities. A word's first token speaks for it."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from .arrays import Floats, Indices, Outputs, Texts, softmax
from .decoders import Decoder
from .predictions import Span, Spans
from .words import UNSPACED, covering, raw_words

_PREFIXED = re.compile(r"([BIESLU])[-_](.+)")


class EntityDecoder(Decoder):
    reads_tokens = True

    def decode(self, texts: Texts, outputs: Outputs) -> list[Spans]:
        def spans(text: str, lines: Floats) -> Iterator[Span]:
            words = raw_words(text, lines[1:])
            tags, chances = self._read(words, lines)
            found: list[tuple[str, int, int]] = []
            for kind, first, last in entities(tags):
                # The pieces of a word such as "U.S." repeat its tag, even one that ends an entity.
                is_piece = (
                    first and words[first - 1, 1] == words[first, 0] and not UNSPACED.match(text, words[first, 0])
                )
                if is_piece and found and tags[first - 1] == tags[first] and _parts(tags[first])[0] != "B":
                    first = found.pop()[1]
                found.append((kind, first, last))
            for kind, first, last in found:
                start, end = int(words[first, 0]), int(words[last, 1])
                yield Span(kind, float(chances[first : last + 1].mean()), start, end, text[start:end])

        return [Spans(tuple(spans(row[0], lines))) for row, lines in zip(texts, outputs, strict=True)]

    def _read(self, words: Indices, lines: Floats) -> tuple[list[str], Floats]:
        """Each word's tag and its probability."""
        if len(lines) == 1:
            return ["O"] * len(words), np.ones(len(words), np.float32)
        chances = softmax(lines[1 + covering(lines[1:], words[:, 0]), 2:])
        return [self.spec.classes[index] for index in chances.argmax(-1)], chances.max(-1)


def entities(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each entity's kind, first word and last word, in any of the IO, IOB, BIOES and BILOU schemes.

    As in the CoNLL scorer, an I- tag that continues nothing begins an entity.
    """
    kind, first = None, 0
    for place, tag in enumerate([*tags, "O"]):
        prefix, name = _parts(tag)
        if kind and (name != kind or prefix in "BSU"):
            yield kind, first, place - 1
            kind = None
        if name and not kind:
            kind, first = name, place
        if kind and prefix in "ESLU":
            yield kind, first, place
            kind = None


def continuation(tag: str) -> str:
    """The tag for the rest of a word."""
    return f"I{tag[1:]}" if _parts(tag)[0] == "B" else tag


@lru_cache(maxsize=2**12)
def _parts(tag: str) -> tuple[str, str | None]:
    if match := _PREFIXED.fullmatch(tag):
        return match[1], match[2]
    return {"O": ("O", None), "B": ("B", "entity"), "I": ("I", "entity")}.get(tag, ("I", tag))
