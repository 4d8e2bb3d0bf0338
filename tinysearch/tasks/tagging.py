"""A tag for each word, read as entities. A word's first token speaks for it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.tasks.arrays import Floats, Indices, Outputs, Targets, ragged
from tinysearch.tasks.predictions import Span, Spans
from tinysearch.tasks.task import NO_TARGET, Finding, Texts, TokenTask, class_index, covering, softmax

# Labelled text is its words joined by spaces. Other text is split at punctuation too, and between Chinese characters.
_GIVEN_WORD = re.compile(r"\S+")
_RAW_WORD = re.compile(r"(?:[^\W\u3040-\u9fff]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+|\S")
_UNSPACED = "\u3040"
_PREFIXED = re.compile(r"([BIESLU])[-_](.+)")


class Tagged(NamedTuple):
    """Each word's start and end, and its tag."""

    words: Indices
    tags: list[str]


class Tagging(TokenTask):
    title = "Entity tagger"
    loss = "token_cross_entropy"
    metrics = ("entity_f1", "macro_f1", "accuracy")
    text_counts = (1,)

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        return (tag for label in labels for tag in json.loads(label))

    def new_head(self, pooling: Pooling) -> Head:
        return Head(len(self.goal.classes), "none", dense=None)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        def tagged(text: str, label: str) -> Tagged:
            tags = [self.goal.renamed.get(tag, tag) for tag in json.loads(label)]
            known = class_index(self.goal.classes, tags)
            spelt = [tag if at == NO_TARGET else self.goal.classes[at] for tag, at in zip(tags, known, strict=True)]
            return Tagged(_words(text, _GIVEN_WORD), spelt)

        return ragged(tagged(row[0], label) if label else None for row, label in zip(texts, labels, strict=True))

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        each = zip((_words(row[0], _RAW_WORD) for row in texts), outputs, strict=True)
        return ragged(Tagged(words, self._read(words, lines)[0]) for words, lines in each)

    def decode(self, texts: Texts, outputs: Outputs) -> list[Spans]:
        def spans(text: str, lines: Floats) -> Iterator[Span]:
            words = _words(text, _RAW_WORD)
            tags, chances = self._read(words, lines)
            found: list[tuple[str, int, int]] = []
            for kind, first, last in entities(tags):
                # The pieces of a word such as "U.S." repeat its tag, even one that ends an entity.
                is_piece = first and words[first - 1, 1] == words[first, 0] and text[words[first, 0]] < _UNSPACED
                if is_piece and found and tags[first - 1] == tags[first] and _parts(tags[first])[0] != "B":
                    first = found.pop()[1]
                found.append((kind, first, last))
            for kind, first, last in found:
                start, end = int(words[first, 0]), int(words[last, 1])
                yield Span(kind, float(chances[first : last + 1].mean()), start, end, text[start:end])

        return [Spans(tuple(spans(row[0], lines))) for row, lines in zip(texts, outputs, strict=True)]

    def align(
        self, spans: Indices, target: object, taught: Floats | None, temperature: float
    ) -> tuple[Indices, Floats]:
        classes, starts = self.goal.classes, spans[:, 0]
        wanted, logits = np.full(len(spans), NO_TARGET), np.full((len(spans), len(classes)), np.nan, np.float32)
        if isinstance(target, Tagged) and target.tags:
            word = covering(target.words, starts[1:])
            is_first = starts[1:] <= target.words[word, 0]
            # Raw text may be split more finely than the labelled words, so their later tokens are taught too.
            each = zip((target.tags[index] for index in word), is_first, strict=True)
            wanted[1:] = class_index(classes, (tag if first else continuation(tag) for tag, first in each))
        if taught is not None and len(taught) > 1:
            logits[1:] = taught[1 + covering(taught[1:], starts[1:]), 2:]
        return wanted, logits

    def _read(self, words: Indices, lines: Floats) -> tuple[list[str], Floats]:
        """Each word's tag and its probability."""
        if len(lines) == 1:
            return ["O"] * len(words), np.ones(len(words), np.float32)
        chances = softmax(lines[1 + covering(lines[1:], words[:, 0]), 2:])
        return [self.goal.classes[index] for index in chances.argmax(-1)], chances.max(-1)

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        def named(rows: list[list[str]]) -> set[Finding]:
            return {(*entity, row) for row, tags in enumerate(rows) for entity in entities(tags)}

        return named([target.tags for target in targets]), named(self._tags(outputs, targets))

    def _tags(self, outputs: Outputs, targets: Targets) -> list[list[str]]:
        return [self._read(target.words, lines)[0] for target, lines in zip(targets, outputs, strict=True)]

    def _measure(self, outputs: Outputs, targets: Targets) -> float:
        if self.goal.metric == "accuracy":
            given = np.concatenate([target.tags for target in targets])
            return float(np.mean(given == np.concatenate(self._tags(outputs, targets))))
        wanted, got = self.findings(outputs, targets)

        def f1(kind: str | None) -> float:
            ours, theirs = ({each for each in side if kind in (None, each[0])} for side in (got, wanted))
            return 2 * len(ours & theirs) / (len(ours) + len(theirs))

        kinds = {each[0] for each in wanted | got} if self.goal.metric == "macro_f1" else [None]
        return float(np.mean(list(map(f1, kinds)))) if wanted or got else 1.0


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


def _parts(tag: str) -> tuple[str, str | None]:
    if match := _PREFIXED.fullmatch(tag):
        return match[1], match[2]
    return {"O": ("O", None), "B": ("B", "entity"), "I": ("I", "entity")}.get(tag, ("I", tag))


def _words(text: str, pattern: re.Pattern[str]) -> Indices:
    return np.array([word.span() for word in pattern.finditer(text)], np.int64).reshape(-1, 2)
