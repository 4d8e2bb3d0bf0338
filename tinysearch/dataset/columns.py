"""Which columns hold the text and the label: as stated, as in training, by name, or by content."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tinysearch.errors import InputError, counted, did_you_mean, first_few
from tinysearch.table import Table, is_number, name_key, sample_of
from tinysearch.tasks.layout import LABEL_NAMES, TEXT_NAMES, name_tier, names_an_id

_PAIR_NAMES = (
    *((f"{stem}{a}", f"{stem}{b}") for stem in ("sentence", "text", "question") for a, b in ("12", "ab")),
    ("premise", "hypothesis"),
    ("1string", "2string"),
    ("text", "textpair"),
    *((a, b) for a in ("question", "query") for b in ("sentence", "passage", "document", "context", "answer")),
)
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d])\S+")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|\S*[^\W\d_]\S*")
_SENTENCE_WORDS = 4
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


@dataclass(frozen=True)
class _Content:
    """What a sample of one column's values looks like."""

    filled: float
    distinct: int
    repeats: bool
    words: float
    is_id: bool
    is_code: bool

    @property
    def is_prose(self) -> bool:
        long_enough = self.words >= _SENTENCE_WORDS or (self.words >= 2 and not self.repeats)
        return long_enough and self.filled > 0.5 and not self.is_id

    @property
    def is_classes(self) -> bool:
        return self.repeats and self.distinct > 1 and self.filled > 0.5 and not self.is_id


def choose_columns(
    table: Table,
    path: Path,
    *,
    text: Sequence[str] | None,
    label: str | None,
    group: str | None,
    labelled: bool | None,
    like: Columns | None,
) -> tuple[Columns, list[str]]:
    """The columns to read, and notes on any choice that had a rival. If `labelled` is None, labels are optional."""
    chooser = _Chooser(table, path)
    group = None if group is None else chooser.stated(group, "--group")
    label = None if label is None else chooser.stated(label, "--label")
    texts = tuple(chooser.stated(name, "--text") for name in text or ())
    if len(texts) > 2 or len({*texts, label}) <= len(texts):
        raise InputError("--text takes one column, or two different ones for a pair, and none may be the label.")

    if like is not None:
        like_texts, like_label = chooser.shared_with(like)
        texts = texts or (like_texts if label not in like_texts else ())
        label = label or (like_label if like_label not in texts else None)
    texts = texts or chooser.infer_text(besides=label)
    if like is not None and len(texts) != len(like.text):
        raise chooser.refusal(
            f"it is read as {counted(len(texts), 'text column')} ({first_few(texts)}), "
            f"but the training data has {len(like.text)} ({first_few(like.text)})",
            "--text",
        )
    if labelled is not False:
        label = label or chooser.infer_label(besides=(*texts, group), required=bool(labelled))
    return Columns(texts, None if labelled is False else label, group), chooser.notes


class _Chooser:
    def __init__(self, table: Table, path: Path) -> None:
        self._table, self._path = table, path
        sample = sample_of(table.rows)
        self._content = {
            name: _describe(name, [row[position] for row in sample]) for position, name in enumerate(table.names)
        }
        self.notes: list[str] = []

    def stated(self, name: str, flag: str) -> str:
        names = self._table.names
        if found := self._find(name):
            return found
        if name.strip().isdecimal() and 1 <= int(name) <= len(names):
            return names[int(name) - 1]
        raise self.refusal(f"it has no column {name!r}", flag, hint=did_you_mean(name, names))

    def shared_with(self, like: Columns) -> tuple[tuple[str, ...], str | None]:
        """The training file's text columns, if this file has them all, and its label column."""
        texts = tuple(found for name in like.text if (found := self._find(name)))
        label = self._find(like.label) if like.label else None
        if not self._table.has_header:
            # Every such file has a column "1", so a position counts only if its content agrees.
            prose = {name for name, content in self._content.items() if content.is_prose}
            if len(texts) < len(like.text) or (prose and not prose.issuperset(texts)):
                return (), None
        return texts if len(texts) == len(like.text) else (), label

    def infer_text(self, *, besides: str | None) -> tuple[str, ...]:
        # An empty column stays in the running, so that no other is read in its place unnoticed.
        eligible = [
            name
            for name, content in self._content.items()
            if name != besides and not content.is_id and not name_tier(name, LABEL_NAMES)
        ]
        free = [name for name in eligible if self._content[name].words]
        empty = [name for name in eligible if not self._content[name].filled]
        prose = [name for name in free if self._content[name].is_prose]
        by_key = {name_key(name): name for name in free + empty}
        for first, second in _PAIR_NAMES:
            # Beside a question, "answer" is as often the label.
            if first in by_key and second in by_key and (second != "answer" or by_key[second] in prose):
                return by_key[first], by_key[second]

        # Beside real prose, a column called "content" or "input" that holds none is some kind of tag.
        named = [name for name in free + empty if name_tier(name, TEXT_NAMES) == 1]
        named = named or _best_named(prose or free, TEXT_NAMES)
        sentences = [name for name in prose if self._content[name].words >= _SENTENCE_WORDS]
        varied = [name for name in free if not self._content[name].repeats]
        if not named and len(sentences) == 2:
            self.notes.append(f"{self._path}: read {first_few(sentences)} as a pair; --text chooses otherwise.")
            return tuple(sentences)
        candidates = named or sentences or prose or varied or free
        if not candidates and len(self._content) == 1:
            return self._table.names
        return (self._only(candidates, rivals=prose, role="text"),)

    def infer_label(self, *, besides: tuple[str | None, ...], required: bool) -> str | None:
        free = {name: content for name, content in self._content.items() if name not in besides}
        classes = [name for name, content in free.items() if content.is_classes and not content.is_prose]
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
        if passed_over := [name for name in rivals if name not in candidates]:
            self.notes.append(
                f"{self._path}: took column {candidates[0]!r} as the {role}, not {first_few(passed_over)}; "
                f"--{role} chooses otherwise."
            )
        return candidates[0]

    def _find(self, name: str) -> str | None:
        if name in self._table.names:
            return name
        return next((each for each in self._table.names if each.casefold() == name.strip().casefold()), None)


def _best_named(names: list[str], tiers: tuple[str, ...]) -> list[str]:
    best = min(filter(None, (name_tier(name, tiers) for name in names)), default=None)
    return [name for name in names if name_tier(name, tiers) == best]


def _describe(name: str, cells: list[str]) -> _Content:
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
    )
