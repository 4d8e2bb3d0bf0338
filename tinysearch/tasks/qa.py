"""Extractive question answering: the span of a context that answers a question."""

import json
import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tinysearch.architectures import Head, Pooling
from tinysearch.errors import counted, on_lines
from tinysearch.runtime.answers import AnswerDecoder
from tinysearch.runtime.arrays import NO_TARGET, Floats, Indices, Outputs, Targets, ragged, softmax
from tinysearch.runtime.spec import TaskSpec
from tinysearch.runtime.words import covering
from tinysearch.table import name_key, read_nested, sample_of
from tinysearch.tasks.examples import Examples, Texts
from tinysearch.tasks.labels import LabelColumn
from tinysearch.tasks.layout import Layout
from tinysearch.tasks.losses import Tensor, cross_entropy
from tinysearch.tasks.spec import SavedHead, TaskConfig
from tinysearch.tasks.tallies import Tally
from tinysearch.tasks.task import TokenTask, TrainedModel

_IMPOSSIBLE = -1e4
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")


class Asked(NamedTuple):
    """A context, and the start and end of each accepted answer. There are none if the question has no answer."""

    context: str
    answers: list[tuple[int, int]]


class QuestionAnswering(AnswerDecoder, TokenTask):
    name = "qa"
    title = "Question answerer"
    purpose = "It marks the words of a passage that answer a question."
    example = ("When does the library open?", "The library on Mill Road opens at nine on weekdays.")
    metrics = ("f1", "exact_match")
    text_counts = (2,)
    usual_length = 384
    options = ("abstain",)
    output = "span"

    @staticmethod
    def find_layout(stated: Layout) -> Layout | None:
        question, context = stated.find("question", "query"), stated.find("context", "passage", "paragraph", "document")
        question, context = map(stated.find, map(name_key, stated.text[:2])) if stated.text[1:] else (question, context)
        answer = stated.find(*([name_key(stated.label)] if stated.label else ("answers", "answer", "answertext")))
        if not (question and context and answer) or len(stated.text) not in (0, 2):
            return None
        table = stated.table
        pairs = [
            each for each in sample_of(list(zip(table.column(answer), table.column(context), strict=True))) if each[0]
        ]
        is_nested = all(isinstance(read_nested(cell), list | dict) for cell, _ in pairs)
        # "yes" and "no" occur in many a context too, but are classes.
        is_quoted = 2 * sum(cell in text for cell, text in pairs) > len(pairs) and len({cell for cell, _ in pairs}) > 3
        if not (stated.task or (pairs and (is_nested or is_quoted))):
            return None
        if not is_nested and (start := stated.find("answerstart", "start")):
            cells = zip(table.column(answer), table.column(start), strict=True)
            merged = [json.dumps({"text": [cell] if cell else [], "answer_start": [place]}) for cell, place in cells]
            table = stated.with_column(answer, merged)
        group = stated.group or stated.find("title", "article") or context
        return replace(stated, table=table, text=(question, context), label=answer, task="qa", group=group)

    @staticmethod
    def read_labels(column: LabelColumn) -> list[str]:
        labels, lost = [], []
        for row, (cell, context) in enumerate(zip(column.cells, column.text_cells, strict=True)):
            try:
                given = _given_answers(cell)
            except (KeyError, TypeError, ValueError):
                fault = 'the answer is not understood. Write its text, or {"text": ["..."], "answer_start": [12]}.'
                raise column.refusal(row, fault) from None
            shift = column.lost_spaces[row]
            spans = [span for text, start in given if (span := _nearest(context, text.strip(), start - shift))]
            lost += [column.lines[row]] * (bool(given) and not spans)
            labels.append(json.dumps(spans) if spans or not given else "")
        if lost:
            column.notes.append(f"{column.path}: {counted(len(lost), 'context')} lack their answer ({on_lines(lost)}).")
        return labels

    @classmethod
    def learning_fault(cls, texts: Texts, labels: list[str]) -> tuple[str, str] | None:
        """A label holds places in its own row's context, so equal ones are no fault."""
        return None

    @staticmethod
    def reads(head: SavedHead) -> bool:
        return head.kind == "QuestionAnswering"

    @classmethod
    def specify(cls, known: Examples, teacher: TrainedModel | None, config: TaskConfig) -> TaskSpec:
        abstains = "[]" in (known.labels or ()) if config.abstain is None else config.abstain
        return replace(super().specify(known, teacher, config), abstains=abstains)

    def loss(self, torch: ModuleType, outputs: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
        """Starts and ends are each a choice among the tokens."""
        padded = (torch.nn.utils.rnn.pad_sequence(part, True, _IMPOSSIBLE) for part in (outputs, taught))
        logits, taught = (each.mT.flatten(0, 1) for each in padded)
        return cross_entropy(torch, logits, torch.cat(targets), taught)

    def new_head(self, pooling: Pooling) -> Head:
        return Head(2, "none", dense=None, output="span")

    def targets(self, texts: Texts, labels: Sequence[str | None]) -> Targets:
        pairs = zip(texts, labels, strict=True)
        return ragged(Asked(row[1], json.loads(label)) if label else None for row, label in pairs)

    def imitating(self, texts: Texts, outputs: Outputs) -> Targets:
        pairs = zip(texts, self.decode(texts, outputs), strict=True)
        return ragged(Asked(row[1], [(each.start, each.end)] if each.answer else []) for row, each in pairs)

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

    def _measure(self, outputs: Outputs, targets: Targets) -> Tally:
        def of_one(lines: Floats, asked: Asked) -> float:
            found = _scored_words(self._best(asked.context, lines).answer)
            accepted = [_scored_words(asked.context[start:end]) for start, end in asked.answers] or [[]]
            return (
                float(found in accepted)
                if self.spec.metric == "exact_match"
                else max(_f1(found, each) for each in accepted)
            )

        return Tally.of_rows(list(map(of_one, outputs, targets)))


def _scored_words(answer: str) -> list[str]:
    """SQuAD's scorer ignores letter case, punctuation and articles."""
    return _ARTICLE.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _f1(found: list[str], wanted: list[str]) -> float:
    shared = (Counter(found) & Counter(wanted)).total()
    return 2 * shared / (len(found) + len(wanted)) if found or wanted else 1.0


def _given_answers(cell: str) -> list[tuple[str, int]]:
    """From plain text, a list of texts, a list of objects, or an object of lists."""
    value = None if cell.startswith("(") else read_nested(cell)
    if value is None:
        if cell.startswith("{"):
            raise ValueError(cell)
        value = [cell] if cell else []
    if isinstance(value, dict):
        texts, starts = (
            each if isinstance(each, list) else [each] for each in (value["text"], value.get("answer_start"))
        )
        value = [
            {"text": text, "answer_start": start}
            for text, start in zip(texts, (starts or [None]) * len(texts), strict=False)
        ]
    objects = (each if isinstance(each, dict) else {"text": each} for each in value)
    return [(str(each["text"]), int(float(each.get("answer_start") or 0))) for each in objects if each["text"] != ""]


def _nearest(context: str, answer: str, start: int) -> tuple[int, int] | None:
    """Where the answer stands. A stated place may be a little off, after a change of line ends or spaces."""
    around = (context.find(answer, max(start, 0)), context.rfind(answer, 0, max(start, 0) + len(answer)))
    place = min(around, key=lambda each: abs(each - start) if each >= 0 else math.inf)
    return (place, place + len(answer)) if answer and place >= 0 else None
