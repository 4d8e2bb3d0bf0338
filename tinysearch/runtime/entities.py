"""A tagger's outputs as entities. A word's first token speaks for it."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise, product
from math import exp

import numpy as np

from .arrays import Floats, Indices, Outputs, Texts
from .decoders import Decoder
from .predictions import Span, Spans
from .words import UNSPACED, covering, words_and_tokens

_PREFIXED = re.compile(r"([BIESLU])[-_](.+)")


class EntityDecoder(Decoder):
    reads_tokens = True

    def decode(self, texts: Texts, outputs: Outputs) -> list[Spans]:
        return [
            self.spans_in(row[0], lines[1:, :2].tolist(), range(1, len(lines)), lines[:, 2:])
            for row, lines in zip(texts, outputs, strict=True)
        ]

    def spans_in(self, text: str, tokens: Sequence[Sequence[float]], places: Sequence[int], outputs: Floats) -> Spans:
        """Find a text's entities, from each token's start and end in the text and its place in `outputs`."""
        edges, firsts = words_and_tokens(text, tokens)
        if not (edges and tokens):
            return Spans(())
        logits = outputs.take([places[each] for each in firsts], 0)
        chosen = self._choose(logits, edges)
        tags = [self.spec.classes[index] for index in chosen]
        found: list[tuple[str, int, int]] = []
        for kind, first, last in entities(tags):
            # The pieces of a word such as "U.S." repeat its tag, even one that ends an entity.
            is_piece = first and edges[first - 1][1] == edges[first][0] and not UNSPACED.match(text, edges[first][0])
            if is_piece and found and tags[first - 1] == tags[first] and _parts(tags[first])[0] != "B":
                first = found.pop()[1]
            found.append((kind, first, last))
        # After the graph has run, each call into numpy takes as long as a word's worth of plain Python.
        totals, spans = np.logaddexp.reduce(logits, 1, np.float64).tolist() if found else [], []
        for kind, first, last in found:
            start, end = edges[first][0], edges[last][1]
            own = [exp(logits.item(word, chosen[word]) - totals[word]) for word in range(first, last + 1)]
            spans.append(Span(kind, sum(own) / len(own), start, end, text[start:end]))
        return Spans(tuple(spans))

    def _read(self, words: Indices, lines: Floats) -> list[str]:
        """Give each of these words its tag."""
        if len(lines) == 1:
            return ["O"] * len(words)
        logits = lines[1:, 2:].take(covering(lines[1:], words[:, 0]), 0)
        return [self.spec.classes[index] for index in self._choose(logits, words.tolist())]

    def _choose(self, logits: Floats, words: Sequence[Sequence[int]]) -> list[int]:
        """Give each word's class in the likeliest valid sequence."""
        chosen: list[int] = logits.argmax(-1).tolist()
        if self._forbidden.isdisjoint(pairwise([outside := len(self.spec.classes), *chosen, outside])):
            return chosen
        return self._viterbi(logits, [before[1] == after[0] for before, after in pairwise(words)])

    @cached_property
    def _forbidden(self) -> set[tuple[int, int]]:
        """The pairs of classes that cannot be neighbours. One past the last class stands for an end of the text.

        An I- tag may begin an entity in IO and IOB1, so nothing is forbidden unless the scheme is known to be another.
        """
        parts = [*map(_parts, self.spec.classes), ("O", None)]
        begun, ended, single = ({kind for prefix, kind in parts if prefix in each} for each in ("B", "EL", "SU"))
        is_bioes = bool(ended and single)
        if not (is_bioes or self.spec.strict_tags) or any(_parts(tag)[1] == tag for tag in self.spec.classes):
            return set()
        return {
            (first, second)
            for (first, (before, old)), (second, (after, new)) in product(enumerate(parts), repeat=2)
            if not (before in "BI" and after in "IEL" and old == new)
            and ((after in "IEL" and new in begun) or (is_bioes and before in "BI" and old in ended))
        }

    @cached_property
    def _penalties(self) -> Floats:
        """What a step from one class to another costs: between words, and between pieces, which may repeat a tag."""
        penalties = np.zeros((2, *[len(self.spec.classes) + 1] * 2), np.float32)
        for first, second in self._forbidden:
            repeats = first == second and _parts(self.spec.classes[first])[0] in "EL"
            penalties[:, first, second] = -np.inf, 0 if repeats else -np.inf
        return penalties

    def _viterbi(self, logits: Floats, is_attached: list[bool]) -> list[int]:
        """Find the valid sequence of classes with the highest sum of logits."""
        steps, classes = [*self._penalties[:, :-1, :-1].swapaxes(1, 2).astype(np.float64)], np.arange(logits.shape[1])
        totals, sources = self._penalties[0, -1, :-1] + logits[0].astype(np.float64), []
        for row, attached in zip(logits[1:], is_attached, strict=True):
            ways = totals + steps[attached]
            sources.append(ways.argmax(1))
            totals = ways[classes, sources[-1]] + row
        path = [int((totals + self._penalties[0, :-1, -1]).argmax())]
        for source in reversed(sources):
            path.append(int(source[path[-1]]))
        return path[::-1]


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
