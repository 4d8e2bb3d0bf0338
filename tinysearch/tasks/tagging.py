"""A tag for each word, read as entities."""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.errors import InputError, counted, first_few
from tinysearch.runtime.arrays import NO_TARGET, Floats, Indices, Outputs, Targets, ragged
from tinysearch.runtime.entities import EntityDecoder, continuation, entities
from tinysearch.runtime.spec import TaskSpec
from tinysearch.runtime.words import covering, given_words, raw_words
from tinysearch.table import holds_lists, name_key, read_list, sample_of
from tinysearch.tasks.class_matching import fit_by_name
from tinysearch.tasks.examples import Examples, Texts, class_index, label_names
from tinysearch.tasks.labels import Clues, LabelColumn
from tinysearch.tasks.layout import Layout, names_an_id
from tinysearch.tasks.losses import Tensor, cross_entropy
from tinysearch.tasks.spec import Fit, SavedHead, TaskConfig
from tinysearch.tasks.tag_schemes import standard_tags
from tinysearch.tasks.tallies import Tally
from tinysearch.tasks.task import Finding, TokenTask, TrainedModel

_TOKEN_NAMES = ("tokens", "words", "token", "word", "sentence", "text")
_TAG_NAMES = ("nertags", "ner", "tags", "labels", "label", "tag")
# Labels are IOB2 if this share of their entities begin with a B- tag, which allows for a few slips.
_STRICT_SHARE = 0.99
_ENTITY_TAGS = re.compile(r"(?:(?:O|[BIESLUMW]-\S+)(?: +|$)){2,}")


class Tagged(NamedTuple):
    """Each word's start and end, and its tag."""

    words: Indices
    tags: list[str]


class Tagging(EntityDecoder, TokenTask):
    name = "tagging"
    title = "Entity tagger"
    purpose = "It marks these kinds of thing in a text: {kinds}."
    example = ("On Monday, a team from the United Nations flew from Lisbon to Nairobi.",)
    metrics = ("entity_f1", "macro_f1", "accuracy")
    text_counts = (1,)
    options = ("label_map",)

    @staticmethod
    def find_layout(stated: Layout) -> Layout | None:
        tokens = stated.find(*map(name_key, stated.text[:1] or _TOKEN_NAMES))
        if tokens is None or stated.text[1:] or not holds_lists(stated.sample(tokens)):
            return None
        lists = [name for name in stated.table.names if name != tokens and holds_lists(stated.sample(name))]
        lists = [name for name in lists if not names_an_id(name.partition(" (column ")[0]) or name == stated.label]
        tags = stated.find(*([name_key(stated.label)] if stated.label else _TAG_NAMES))
        if tags is None and not stated.label and lists[1:]:
            raise InputError(
                f"Cannot read {stated.path}: the tags could be any of {first_few(lists)}. Choose with --label."
            )
        tags = tags or stated.label or next(iter(lists), None)
        if tags not in lists and not stated.text and stated.find("text", "sentence") not in (None, tokens):
            return None
        if tags in lists and lists[1:] and not stated.label:
            others = first_few([name for name in lists if name != tags])
            stated = stated.noting(f"took the column {tags!r} as the tags, not {others}; --label chooses otherwise.")
        return replace(stated, text=(tokens,), label=tags, task="tagging" if tags in lists else stated.task)

    @classmethod
    def claims(cls, clues: Clues) -> bool:
        sample = [" ".join(read_list(cell) or [cell]) for cell in sample_of(clues.filled)]
        return super().claims(clues) or 2 * sum(bool(_ENTITY_TAGS.fullmatch(tags)) for tags in sample) > len(sample)

    @staticmethod
    def read_labels(column: LabelColumn) -> list[str]:
        labels = []
        for row, (cell, text) in enumerate(zip(column.cells, column.text_cells, strict=True)):
            tags, tokens = (each.split() if (items := read_list(each)) is None else items for each in (cell, text))
            if tags and len(tags) != len(tokens):
                fault = (
                    f"there are {counted(len(tokens), 'word')} but {counted(len(tags), 'tag')}. Give each word one tag."
                )
                raise column.refusal(row, fault)
            # A token with spaces in it is several words.
            by_word = [
                continuation(tag) if place else tag
                for tag, token in zip(tags, tokens, strict=False)
                for place in range(len(token.split()))
            ]
            labels.append(json.dumps(by_word, ensure_ascii=False) if by_word else "")
        return labels

    @staticmethod
    def names_in(labels: Iterable[str]) -> Iterable[str]:
        return (tag for label in labels for tag in json.loads(label))

    @staticmethod
    def reads(head: SavedHead) -> bool:
        return head.kind == "TokenClassification"

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        tags = {*cls.names_in(known.labels or ())}
        renamed = _tag_names(tags, teacher, config.label_map or {})
        classes = _classes_of(teacher) if teacher and not known.labels else label_names(renamed.get(t, t) for t in tags)
        rows = ([renamed.get(tag, tag) for tag in json.loads(label)] for label in known.labels or () if label)
        begins = [row[first][0] == "B" for row in rows for _, first, _ in entities(row)]
        is_strict = bool(begins) and sum(begins) >= _STRICT_SHARE * len(begins)
        return replace(super().specify(known, teacher, config), classes=classes, renamed=renamed, strict_tags=is_strict)

    def fit_teacher(self, teacher: TrainedModel, known: Examples, config: TaskConfig, *, must: bool) -> Fit | None:
        return fit_by_name(self.spec.classes, _classes_of(teacher), config.label_map)

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        return cross_entropy(torch, *map(torch.cat, (outputs, targets, taught)))

    def new_head(self, pooling: Pooling) -> Head:
        return Head(len(self.spec.classes), "none", dense=None)

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        def tagged(text: str, label: str) -> Tagged:
            tags = [self.spec.renamed.get(tag, tag) for tag in json.loads(label)]
            known = class_index(self.spec.classes, tags)
            spelt = [tag if at == NO_TARGET else self.spec.classes[at] for tag, at in zip(tags, known, strict=True)]
            return Tagged(given_words(text), spelt)

        return ragged(tagged(row[0], label) if label else None for row, label in zip(texts, labels, strict=True))

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        each = ((raw_words(row[0], lines[1:]), lines) for row, lines in zip(texts, outputs, strict=True))
        return ragged(Tagged(words, self._read(words, lines)) for words, lines in each)

    def align(
        self, spans: Indices, target: object, taught: Floats | None, temperature: float
    ) -> tuple[Indices, Floats]:
        classes, starts = self.spec.classes, spans[:, 0]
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

    def findings(self, outputs: Outputs, targets: Targets) -> tuple[set[Finding], set[Finding]]:
        def named(rows: list[list[str]]) -> set[Finding]:
            return {(*entity, row) for row, tags in enumerate(rows) for entity in entities(tags)}

        return named([target.tags for target in targets]), named(self._tags(outputs, targets))

    def _tags(self, outputs: Outputs, targets: Targets) -> list[list[str]]:
        return [self._read(target.words, lines) for target, lines in zip(targets, outputs, strict=True)]

    @property
    def kinds(self) -> Collection[str]:
        return {kind for tag in self.spec.classes for kind, _, _ in entities([tag])}

    def _measure(self, outputs: Outputs, targets: Targets) -> Tally:
        if self.spec.metric == "accuracy":
            given = [target.tags for target in targets]
            rows = np.repeat(np.arange(len(given)), list(map(len, given)))
            return Tally.of(np.concatenate(given) == np.concatenate(self._tags(outputs, targets)), rows, len(given))
        wanted, got = self.findings(outputs, targets)
        both = [*wanted, *got]
        marks, kinds = [each in wanted and each in got for each in both], [each[0] for each in both]
        return self._by_class(marks, [each[-1] for each in both], len(targets), kinds, self.kinds)


def _classes_of(teacher: TrainedModel) -> tuple[str, ...]:
    renamed = standard_tags(teacher.classes)[0]
    return tuple(renamed.get(name, name) for name in teacher.classes)


def _tag_names(tags: set[str], teacher: TrainedModel | None, stated: dict[str, str]) -> dict[str, str]:
    """Give the tags that need one a name that says where an entity begins, or that there is none."""
    is_numbered = bool(tags) and all(map(str.isdecimal, tags))
    if is_numbered and (unnamed := sorted(tags - stated.keys(), key=int)):
        names = teacher.classes if teacher else ("O", "B-PER", "I-PER")
        example = ",".join(f"{number}={name}" for number, name in enumerate(names))
        raise InputError(f"The tags {first_few(unnamed)} are only numbers. Name them, as in --label-map {example}.")
    given = stated if is_numbered else {tag: stated[tag] for tag in standard_tags(tags)[1] if tag in stated}
    renamed, odd = standard_tags({given.get(tag, tag) for tag in tags} | {*given.values()})
    if odd:
        raise InputError(
            f"No scheme of tags explains {first_few(odd)}, so entities would be misread. IO, IOB, BIOES, BILOU, BMES "
            f"and BMEWO are known. Mend those tags, or rename them, as in --label-map {odd[0]}=O or {odd[0]}=I-KIND."
        )
    return renamed | {tag: renamed.get(name, name) for tag, name in given.items()}
