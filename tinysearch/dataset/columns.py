"""Which columns hold the text and the label: as stated, as in training, by name, or by content."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from tinysearch.dataset.fields import (
    are_named_as_pair,
    is_left_out,
    names_a_field,
    names_a_question,
    names_a_reply,
    names_the_body,
)
from tinysearch.errors import InputError, counted, did_you_mean, first_few
from tinysearch.table import is_number, name_key, sample_of
from tinysearch.tasks.layout import LABEL_NAMES, TEXT_NAMES, Layout, name_tier, names_an_id

_PAIR_NAMES = (
    *((f"{stem}{a}", f"{stem}{b}") for stem in ("sentence", "text", "question") for a, b in ("12", "ab")),
    ("premise", "hypothesis"),
    ("1string", "2string"),
    ("text", "textpair"),
    *((a, b) for a in ("question", "query") for b in ("sentence", "passage", "document", "context", "answer")),
)
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d])\S+")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\S*[^\W\d_]\S*")
_LIST_MARK = re.compile(r"[,;|]|\b(?:O|[BIES]-\w+)(?!\S)")
_SENTENCE_WORDS = 4
# A field of up to this many characters goes before longer ones, so that cutting the text does not lose it.
_SHORT_FIELD = 100
# Fewer questions than this are instructions or a form's headings, and no queries.
_FEWEST_QUESTIONS = 10
# A column decides the label if knowing it leaves at most this share of the mistakes, which slips in labelling explain.
_SLIPS = 0.1
_OTHER_NAMES = ("id idx index tokens nertags answers",)

HEADER_NAMES = frozenset(" ".join(_OTHER_NAMES + TEXT_NAMES + LABEL_NAMES).split()).union(*_PAIR_NAMES)


@dataclass(frozen=True)
class Columns:
    """Names as the header spells them, or positions from 1 in a file without a header."""

    text: tuple[str, ...]
    label: str | None
    group: str | None = None
    # The class of each place in a list of probabilities, if --classes named them.
    places: tuple[str, ...] = ()
    # The columns of a document, in the order in which they are joined. `text` then holds one name for them all.
    fields: tuple[str, ...] = ()

    @property
    def sources(self) -> tuple[str, ...]:
        """The file's columns that the text comes from."""
        return self.fields or self.text


@dataclass(frozen=True)
class _Content:
    """What a sample of one column's values looks like."""

    filled: float
    distinct: int
    repeats: bool
    words: float
    is_id: bool
    is_code: bool
    is_list: bool
    characters: float

    @property
    def is_prose(self) -> bool:
        long_enough = self.words >= _SENTENCE_WORDS or (self.words >= 2 and not self.repeats)
        return long_enough and self.filled > 0.5 and not self.is_id

    @property
    def is_classes(self) -> bool:
        return self.repeats and self.distinct > 1 and self.filled > 0.5 and not (self.is_id or self.is_prose)


def choose_columns(
    layout: Layout, *, labelled: bool | None, like: Columns | None, pair: bool | None, joins: bool, may_rank: bool
) -> tuple[Columns, list[str]]:
    """The columns to read, and notes on any choice that had a rival. If `labelled` is None, labels are optional.

    `pair` is the user's word on whether two columns are a pair. Without it they are a pair if the task never `joins`
    columns or if they look like one, as they do where the model `may_rank` and the first repeats.
    """
    if like and pair is None and (like.fields or like.text[1:]):
        pair, joins = False if like.fields else None, False
    path, chooser = layout.path, _Chooser(layout, pair, joins if pair is None else not pair, may_rank)
    group = None if layout.group is None else chooser.stated(layout.group, "--group")
    label = None if layout.label is None else chooser.stated(layout.label, "--label")
    texts = tuple(chooser.stated(name, "--text") for name in layout.text)
    if len({*texts, label}) <= len(texts):
        raise InputError("--text takes each column once, and none may be the label.")

    is_stated = bool(texts)
    if like is not None:
        like_texts, like_label = chooser.shared_with(like)
        if like_texts and not texts and len(like_texts) < len(like.fields):
            chooser.notes.append(
                f"{path} has only {first_few(like_texts)} of the training data's {first_few(like.fields)}, "
                "so the rest count as empty; --text names other columns."
            )
        texts = texts or (like_texts if label not in like_texts else ())
        label = label or (like_label if like_label not in texts else None)
    is_inferred, texts = not texts, texts or chooser.infer_text(besides=label, group=group)
    if pair and len(texts) != 2:
        raise chooser.refusal(f"--pair needs two text columns, and it is read as {first_few(texts)}", "--text")
    sources, fields = texts, texts if texts[1:] and not chooser.are_pair(texts) else ()
    if fields and (is_inferred or (is_stated and len(fields) == 2 and pair is None and like is None)):
        cure = "--text chooses other columns" + ", and --pair compares the two" * (len(fields) == 2 and like is None)
        chooser.notes.append(f"{path}: joined {first_few(fields, limit=30)} into one text; {cure}.")
    texts = (" + ".join(fields),) if fields else texts
    if like is not None and len(texts) != len(like.text):
        raise chooser.refusal(
            f"it is read as {counted(len(texts), 'text column')} ({first_few(texts)}), "
            f"but the training data has {len(like.text)} ({first_few(like.text)})",
            "--text",
        )
    if labelled is not False:
        label = label or chooser.infer_label(besides=(*sources, group), required=bool(labelled))
    return Columns(texts, None if labelled is False else label, group, fields=fields), chooser.notes


class _Chooser:
    def __init__(self, layout: Layout, pair: bool | None, joins: bool, may_rank: bool) -> None:
        self._table, self._path = layout.table, layout.path
        self._pair, self._joins, self._may_rank = pair, joins, may_rank
        columns = zip(*sample_of(self._table.rows), strict=True)
        self._content = {name: _describe(name, cells) for name, cells in zip(self._table.names, columns, strict=True)}
        classes = [name for name, content in self._content.items() if content.is_classes]
        stated = [found] if layout.label and (found := self._find(layout.label)) else []
        self._likely_labels = stated or _best_named(list(self._content), LABEL_NAMES) or classes
        self.notes: list[str] = []

    def stated(self, name: str, flag: str) -> str:
        if found := self._find(name):
            return found
        raise self.refusal(f"it has no column {name!r}", flag, hint=did_you_mean(name, self._table.names))

    def shared_with(self, like: Columns) -> tuple[tuple[str, ...], str | None]:
        """The training file's text columns, if this file has them all or some of a document's, and its label."""
        texts = tuple(found for name in like.sources if (found := self._find(name)))
        label = self._find(like.label) if like.label else None
        if not self._table.has_header:
            # Every such file has a column "1", so a position counts only if its content agrees.
            prose = {name for name, content in self._content.items() if content.is_prose}
            agrees = not prose.isdisjoint(texts) if like.fields else prose.issuperset(texts)
            if len(texts) < len(like.sources) or (prose and not agrees):
                return (), None
        return texts if len(texts) >= len(like.text) else (), label

    def are_pair(self, names: Sequence[str]) -> bool:
        """Say whether the task compares these columns. If not, they are one document."""
        if len(names) != 2 or self._pair is not None:
            return len(names) == 2 and bool(self._pair)
        return not self._joins or self._look_compared(*names)

    def _look_compared(self, first: str, second: str) -> bool:
        if (self._may_rank and self._recurs(first)) or self._asks(first, second) or self._asks(second, first):
            return True
        if not self._table.has_header:
            # With no names to go by, a title gives itself away by being much the shorter.
            shorter, longer = sorted(self._content[name].characters for name in (first, second))
            return longer <= 2 * shorter
        keys = name_key(first), name_key(second)
        return keys in _PAIR_NAMES or keys[::-1] in _PAIR_NAMES or are_named_as_pair(first, second, self._table.names)

    def _recurs(self, name: str) -> bool:
        return 2 * len({*self._table.column(name)}) <= len(self._table.rows)

    def _decides_label(self, name: str) -> bool:
        values = self._table.column(name)
        labels = (self._table.column(each) for each in self._likely_labels if each != name)
        return any(_mistakes(values, each) <= _SLIPS * _mistakes([""] * len(values), each) for each in labels)

    def _is_canned(self, name: str) -> bool:
        return not self._pair and names_a_reply(name) and self._recurs(name) and self._decides_label(name)

    def _asks(self, question: str, candidate: str) -> bool:
        """Say whether the first holds many questions, each with several candidates whose labels differ."""
        are_named_so = names_a_question(question) and (names_a_reply(candidate) or not is_left_out(candidate, ()))
        are_many = are_named_so and len({*self._table.column(question)}) >= _FEWEST_QUESTIONS
        return are_many and self._recurs(question) and not self._decides_label(question)

    def infer_text(self, *, besides: str | None, group: str | None) -> tuple[str, ...]:
        # An empty column stays in the running, so that no other is read in its place unnoticed.
        eligible = [
            name
            for name, content in self._content.items()
            if name != besides and not content.is_id and not name_tier(name, LABEL_NAMES)
        ]
        free = [name for name in eligible if self._content[name].words]
        empty = [name for name in eligible if not self._content[name].filled]
        prose = [name for name in free if self._content[name].is_prose]
        # A canned reply gives the label away, and beside a question, a short "answer" is as often the label itself.
        sides = [name for name in prose if not self._is_canned(name)]
        by_key = {name_key(name): name for name in free + empty if name in sides or name_key(name) != "answer"}
        for first, second in _PAIR_NAMES:
            if first in by_key and second in by_key:
                return by_key[first], by_key[second]

        # Beside real prose, a column called "content" or "input" that holds none is some kind of tag.
        named = [name for name in free + empty if name_tier(name, TEXT_NAMES) == 1]
        named = named or _best_named(prose or free, TEXT_NAMES)
        sentences = [name for name in prose if self._content[name].words >= _SENTENCE_WORDS]
        varied = [name for name in free if not self._content[name].repeats]
        two = [name for name in (sentences if len(sentences) == 2 else prose) if name in sides]
        two = two[::-1] if len(two) == 2 and self._asks(two[1], two[0]) else two
        if self.are_pair(two) and (self._pair or self._look_compared(*two) or (len(sentences) == 2 and not named)):
            cure = "--text chooses other columns, and --no-pair joins the two"
            self.notes.append(f"{self._path}: read {first_few(two)} as a pair; {cure}.")
            return tuple(two)
        # Two columns that are both called "text" are rivals, and not parts of one document.
        is_tie = len(named) > 1 and name_tier(named[0], TEXT_NAMES) == 1
        main = [name for name in named if not is_left_out(name, ())] or named
        main = [name for name in main if not self._content[name].repeats] or main
        others = [name for name in free if name != group and self._is_field(name, main)]
        others += [name for name in prose if name != group and names_the_body(name, main + others)]
        fields = [name for name in self._content if name in main or name in others]
        if self._joins and not is_tie and (fields[1:] or {*fields} & {*(sentences or prose)}):
            self._note_passed_over(fields, prose, "text")
            return tuple(sorted(fields, key=lambda name: self._content[name].characters > _SHORT_FIELD))
        candidates = named or sentences or prose or varied or free
        if not candidates and len(self._content) == 1:
            return self._table.names
        return (self._only(candidates, rivals=prose, role="text"),)

    def _is_field(self, name: str, named: list[str]) -> bool:
        # Repeated values and lists are some kind of label, and may give the real one away.
        if (content := self._content[name]).repeats or content.is_list or is_left_out(name, named):
            return False
        if names_a_field(name):
            return not content.is_code or content.is_prose
        return content.is_prose and content.words >= _SENTENCE_WORDS

    def infer_label(self, *, besides: tuple[str | None, ...], required: bool) -> str | None:
        free = {name: content for name, content in self._content.items() if name not in besides}
        classes = [name for name, content in free.items() if content.is_classes]
        # Values such as "gj04" name a source or a batch, if anything else could be the label.
        plain = [name for name in classes if not free[name].is_code]
        rest = [name for name, content in free.items() if content.filled and not content.is_id]
        named = _best_named(list(free), LABEL_NAMES)
        if not (required or rest or any(free[name].filled for name in named)):
            return None
        is_certain = any(name_tier(name, LABEL_NAMES) == 1 for name in named)
        return self._only(named or plain or classes or rest, rivals=[] if is_certain else classes, role="label")

    def refusal(self, cause: str, flag: str, *, hint: str = "") -> InputError:
        columns = first_few(self._table.names, limit=30)
        if not self._table.has_header:
            columns = f"{columns} (it has no header), starting {first_few(self._table.rows[0])}"
        flag += ", or give --label none" * (flag == "--label")
        return InputError(f"Cannot read {self._path}: {cause}.{hint} Its columns are {columns}. Choose with {flag}.")

    def _only(self, candidates: list[str], *, rivals: list[str], role: str) -> str:
        if not candidates:
            raise self.refusal(f"no column looks like the {role}", f"--{role}")
        if len(candidates) > 1:
            raise self.refusal(f"the {role} could be any of {first_few(candidates)}", f"--{role}")
        self._note_passed_over(candidates, rivals, role)
        return candidates[0]

    def _note_passed_over(self, chosen: list[str], rivals: list[str], role: str) -> None:
        if passed_over := [name for name in rivals if name not in chosen]:
            self.notes.append(
                f"{self._path}: took column{'s' * bool(chosen[1:])} {first_few(chosen)} as the {role}, "
                f"not {first_few(passed_over)}; --{role} chooses otherwise."
            )

    def _find(self, name: str) -> str | None:
        if name in self._table.names:
            return name
        return next((each for each in self._table.names if each.casefold() == name.strip().casefold()), None)


def _best_named(names: list[str], tiers: tuple[str, ...]) -> list[str]:
    best = min(filter(None, (name_tier(name, tiers) for name in names)), default=None)
    return [name for name in names if name_tier(name, tiers) == best]


def _mistakes(values: Sequence[str], labels: Sequence[str]) -> int:
    """Count the labelled rows that lack the commonest label of their value."""
    counts = Counter(pair for pair in zip(values, labels, strict=True) if pair[1])
    commonest = {value: count for (value, _), count in reversed(counts.most_common())}
    return counts.total() - sum(commonest.values())


def _describe(name: str, cells: Sequence[str]) -> _Content:
    values = [cell for cell in cells if cell]
    distinct = set(values)
    is_serial = len(distinct) == len(values) > 2 and all(map(str.isdecimal, values))
    is_nested = all(value.startswith(('["', '[{"', '[["', '{"', "[]", "{}")) for value in values)
    words = [0 if is_number(value) else len(_WORD.findall(value[:200])) for value in values]
    return _Content(
        filled=len(values) / len(cells),
        distinct=len(distinct),
        repeats=len(distinct) <= max(len(values) / 2, min(3, len(values) - 1)),
        words=0.0 if is_nested else fmean(words),
        is_id=is_serial or names_an_id(name),
        is_code=2 * sum(_CODE.fullmatch(value) is not None for value in values) > len(values),
        is_list=3 * sum(len(_LIST_MARK.findall(value[:200])) for value in values) > sum(words),
        characters=sum(map(len, values)) / max(len(values), 1),
    )
