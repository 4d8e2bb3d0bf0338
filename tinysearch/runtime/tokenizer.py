"""Text to token ids, in the same way with tokenizers 0.22 and 1.x.

The library works through all of a text before it cuts, so it is given only what will be read, and rows are cut here.
"""

import json
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from .arrays import Texts
from .batches import Tokens

Ids: TypeAlias = list[int]
Offsets: TypeAlias = list[tuple[int, int]]

# Encodings are bulky, so only this many exist at once.
_CHUNK_ROWS = 4096
# One row, or fewer characters than this, is not worth waking the library's threads for.
_FEW_CHARACTERS = 8000
# A first part has this many bytes for each token that is wanted, up to a number of tokens, and then one for each.
# It tells how dense the text is. While more than that number are lacking, a part aims at only a share of them.
_BYTES_PER_TOKEN, _MANY_TOKENS, _SHARE = 3, 160, 0.85
# Tokenising this many characters takes about as long as one more call.
_OVERLAP = 24
# A part ends at a lone space if one is this near.
_REACH, _LONE_SPACE = 100, re.compile(r"(?<=\S) \S")
# A part's last tokens may differ from the whole text's. WordPiece gives up on a word only past 100 characters.
_UNSURE_AT_SPACE, _UNSURE_IN_WORD = 8, 128
_PROBE = "a 1 \u7684"
_BERT_WORD = re.compile(f"[^ \t\n\r{re.escape(string.punctuation)}]+|[^ \t\n\r]")
# SentencePiece's mark of a word's start, and the steps that split a text into such words.
_MARK = "\u2581"
_MARKED_WORDS = [
    {"type": "WhitespaceSplit"},
    {"type": "Metaspace", "replacement": _MARK, "prepend_scheme": "always", "split": True},
]
# The library splits at the mark, and only Python splits at these control characters.
_SPLIT_OTHERWISE = re.compile(f"[{_MARK}\x1c-\x1f]")


class Slot(NamedTuple):
    """A place in a row: the text with the number `owner`, or where that is -1, special tokens."""

    owner: int
    special: Ids
    segment: int


class Splitter(ABC):
    """A tokenizer that cuts the `cut_end` off a text at `limit` tokens, and never pads."""

    limit: int | None
    cut_end: str
    counts_cut: bool = True

    def tokens(self, texts: Texts) -> Tokens:
        """Encode single texts or pairs, and count the rows that were cut."""
        if len(texts) == 1 and sum(map(len, texts[0])) <= (self.limit or 0):
            # A short request is spared the loops below, which take as long as tokenising it.
            read = self._ids([*texts[0]])
            if sum(map(len, read)) <= self.room(len(read)):
                row, second = self.joined(read)
                return Tokens([row], np.array([second], np.int64))
        ids, second_starts, rows_cut = [], [], 0
        for start in range(0, len(texts), _CHUNK_ROWS):
            for read in self._read(texts[start : start + _CHUNK_ROWS]):
                is_cut = self.limit is not None and sum(map(len, read)) > self.room(len(read))
                row, second = self.joined(self._cut(read) if is_cut else read)
                ids.append(row)
                second_starts.append(second)
                rows_cut += is_cut
        return Tokens(ids, np.array(second_starts, np.int64), rows_cut if self.counts_cut else 0)

    def uncut(self, texts: Texts, *, with_offsets: bool) -> Iterator[tuple[list[Ids], Offsets]]:
        """Give the ids of each row's whole texts, and if asked, where the last text's tokens stand in it."""
        for start in range(0, len(texts), _CHUNK_ROWS):
            rows = texts[start : start + _CHUNK_ROWS]
            firsts, lasts = iter(self._ids([text for row in rows for text in row[:-1]])), [row[-1] for row in rows]
            placed = self._placed(lasts) if with_offsets else ((ids, []) for ids in self._ids(lasts))
            for row, (last, offsets) in zip(rows, placed, strict=True):
                yield [*(next(firsts) for _ in row[1:]), last], offsets

    def placed(self, text: str) -> tuple[Ids, Offsets]:
        """Give the ids of one whole text, and where its tokens stand in it."""
        return next(self._placed([text]))

    def has_more_than(self, count: float, texts: Sequence[str]) -> bool:
        """Count tokens a part at a time, since the library takes hundreds of bytes for each while it works."""
        parts = (text[at : at + _FEW_CHARACTERS] for text in texts for at in range(0, len(text), _FEW_CHARACTERS))
        return any(total > count for total in accumulate(len(self._ids([part])[0]) for part in parts))

    @abstractmethod
    def spelt(self, text: str) -> list[tuple[int, str, tuple[int, int] | None]]:
        """Give each token of a whole text: its id, its text, and where it stands if the library says."""

    @abstractmethod
    def name_of(self, token: int) -> str: ...

    def room(self, width: int) -> int:
        """Count the tokens that the limit leaves for a row of this many texts."""
        return max((self.limit or 0) - len(self.templates[width - 1]) + width, 0)

    def joined(self, texts: Sequence[Ids]) -> tuple[NDArray[np.int32], int]:
        """Add the special tokens to a row's texts, and say where its second segment begins."""
        ids: Ids = []
        second = None
        for owner, special, segment in self.templates[len(texts) - 1]:
            part = special or texts[owner]
            if segment == 1 and second is None and part:
                second = len(ids)
            ids += part
        return np.array(ids, np.int32), len(ids) if second is None else second

    @cached_property
    def templates(self) -> list[list[Slot]]:
        """The layout of a row of one text, and of two."""
        (word,), templates = self._ids([_PROBE]), list[list[Slot]]()
        for row in (_PROBE,), (_PROBE, _PROBE):
            whole, slots, place, owners = self._with_specials(row), [], 0, iter(range(len(row)))
            while place < len(whole):
                owner = next(owners, -1) if word and whole.ids[place : place + len(word)] == word else -1
                slots.append(Slot(owner, [whole.ids[place]] if owner < 0 else [], whole.type_ids[place]))
                place += 1 if owner < 0 else len(word)
            templates.append(slots)
        return templates

    @cached_property
    def specials_before(self) -> list[int]:
        """How many special tokens come before the last text, in a row of one text and in a row of two."""
        return [[slot.owner for slot in slots].index(last) - last for last, slots in enumerate(self.templates)]

    @abstractmethod
    def _ids(self, texts: list[str]) -> list[Ids]: ...

    @abstractmethod
    def _with_specials(self, row: tuple[str, ...]) -> Any: ...

    def _placed(self, texts: list[str]) -> Iterator[tuple[Ids, Offsets]]:
        raise NotImplementedError

    def _cut(self, texts: list[Ids]) -> list[Ids]:
        """Of a pair, the longer text gives way first, as in the library."""
        sizes = [room := self.room(len(texts))]
        if len(texts) == 2:
            kept = min(*map(len, texts), room // 2)
            sizes = [room - kept, kept] if len(texts[0]) > len(texts[1]) else [kept, room - kept]
        each = zip(texts, sizes, strict=True)
        return [ids[max(len(ids) - size, 0) :] if self.cut_end == "left" else ids[:size] for ids, size in each]

    def _read(self, rows: Texts) -> list[list[Ids]]:
        """Tokenise enough of each row to cut it. The rows' parts go to the library together, a round at a time."""
        texts = [text for row in rows for text in row]
        if not self.limit or max(map(len, texts)) <= self.limit + _REACH:
            whole = iter(self._ids(texts))
            return [[next(whole) for _ in row] for row in rows]
        read: list[list[Ids]] = [[[] for _ in row] for row in rows]
        waiting = [(reader, next(reader)) for reader in map(self._read_row, rows, read)]
        while waiting:
            asked, waiting = waiting, []
            for (reader, _), ids in zip(asked, self._ids([part for _, part in asked]), strict=True):
                with suppress(StopIteration):
                    waiting.append((reader, reader.send(ids)))
        return read

    def _read_row(self, row: tuple[str, ...], read: list[Ids]) -> Generator[str, Ids, None]:
        """Fill `read` with each text's ids. It yields the parts to tokenise, and is sent their ids."""
        if len(row) == 1:
            read[0] = yield from self._more_than(self.room(1), row[0])
        else:
            room, short = self.room(2), int(len(row[0]) > len(row[1]))
            # An odd token goes to the text with more tokens, and only the whole of one text tells which that is.
            read[short] = (yield row[short]) if room % 2 else (yield from self._more_than(room, row[short]))
            rival = len(read[short]) if room % 2 else room // 2
            read[1 - short] = yield from self._more_than(max(room - len(read[short]), rival), row[1 - short])

    def _more_than(self, count: int, text: str) -> Generator[str, Ids, Ids]:
        """Tokenise from the end that is kept, until more than `count` tokens are sure or the text runs out."""
        step = -1 if self.cut_end == "left" else 1

        def part(start: int, end: int) -> str:
            return text[start:end] if step == 1 else text[max(len(text) - end, 0) : max(len(text) - start, 0)]

        sample = part(0, count + _UNSURE_AT_SPACE)
        size = len(sample) + (_BYTES_PER_TOKEN - 1) * min(len(sample), _MANY_TOKENS)
        size = size * len(sample) // (len(sample.encode()) or 1)
        ids, done, can_join, least = list[int](), 0, False, _OVERLAP
        while True:
            space = _LONE_SPACE.search(part(size, size + _REACH)[::step])
            size += space.start() + (step < 0) if space else _REACH
            if size + 2 * _OVERLAP >= len(text):
                size = len(text)
            # Parts are joined only where more text is seen to leave the tokens before the seam as they were.
            if can_join:
                before = (yield part(done - _OVERLAP, done))[::step]
                after = (yield part(done - _OVERLAP, size))[::step]
                can_join = after[: len(before)] == before
            ids = ids + after[len(before) :] if can_join else (yield part(0, size))[::step]
            lacking = count + (_UNSURE_AT_SPACE if space else _UNSURE_IN_WORD) - len(ids)
            if lacking <= 0 or size == len(text):
                return ids[::step]
            done, can_join, least = size, bool(space) and size >= _OVERLAP, 2 * least
            aim = lacking if lacking <= _MANY_TOKENS else int(_SHARE * lacking)
            size += max(min(size * aim // (len(ids) or 1), 4 * size), least)


class SplitterV0(Splitter):
    """Before 1.0 the limit is part of a tokenizer, so this works with a twin that shares its parts and has none."""

    def __init__(self, tokenizer: Tokenizer, *, counts_cut: bool = True) -> None:
        cut, self.counts_cut, twin = tokenizer.truncation, counts_cut, twin_of(tokenizer)
        self.limit, self.cut_end = (cut["max_length"], cut["direction"]) if cut else (None, "right")
        twin.encode_special_tokens = tokenizer.encode_special_tokens
        added = twin.get_added_tokens_decoder().values()
        self._tokenizer, self._model = twin, twin.model
        steps = [type(each).__name__ for each in (twin.normalizer, twin.pre_tokenizer, twin.model)]
        is_matched_raw = not any(token.normalized for token in added)
        self._is_bert = (
            steps == ["BertNormalizer", "BertPreTokenizer", "WordPiece"]
            and self._model.max_input_chars_per_word >= _REACH
            and is_matched_raw
        )
        self._is_unigram = (
            steps[1:] == ["Sequence", "Unigram"]
            and json.loads(twin.pre_tokenizer.__getstate__())["pretokenizers"] == _MARKED_WORDS
            and twin.normalizer is not None
            and is_matched_raw
        )
        # It holds only entries of the vocabulary, so it is bounded and keeps no other word of a user's.
        self._whole_words: dict[str, int] = {}
        self._lowers = self._is_bert and twin.normalizer.lowercase
        spellings = (re.escape(token.content) for token in added if self._is_bert or self._is_unigram)
        self._added = re.compile("|".join(spellings) or "(?!)", re.IGNORECASE)

    def _ids(self, texts: list[str]) -> list[Ids]:
        if _is_worth_sharing(texts):
            return [each.ids for each in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        read = self._bert_ids if self._is_bert else self._unigram_ids if self._is_unigram else self._library_ids
        return list(map(read, texts))

    def _library_ids(self, text: str) -> Ids:
        ids: Ids = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def _bert_ids(self, text: str) -> Ids:
        """An ASCII word of the vocabulary is its own token, and looking it up is far quicker than the library."""
        raw = text.encode()
        if len(raw) > 1.1 * len(text) or self._added.search(text):
            return self._library_ids(text)
        words, find = _BERT_WORD.findall(raw.lower().decode() if self._lowers else text), self._model.token_to_id
        ids: Ids = []
        for word in words:
            if not word.isascii() or not word.isprintable():
                ids += self._library_ids(word)
            elif (found := find(word)) is None:
                ids += [token.id for token in self._model.tokenize(word)]
            else:
                ids.append(found)
        return ids

    def _unigram_ids(self, text: str) -> Ids:
        """Remember the words that turn out to be one token each, since the library searches anew for every word."""
        normal = self._tokenizer.normalizer.normalize_str(text)
        if self._added.search(text) or _SPLIT_OTHERWISE.search(normal):
            return self._library_ids(text)
        ids, find, split = list[int](), self._whole_words.get, self._model.tokenize
        for word in normal.split():
            if (found := find(word)) is not None:
                ids.append(found)
                continue
            ids += [token.id for token in split(_MARK + word)]
            if ids[-1] == self._model.token_to_id(_MARK + word):
                self._whole_words[word] = ids[-1]
        return ids

    def _with_specials(self, row: tuple[str, ...]) -> Any:
        return self._tokenizer.encode(row[0], row[1] if row[1:] else None)

    def _placed(self, texts: list[str]) -> Iterator[tuple[Ids, Offsets]]:
        if self._is_bert and not _is_worth_sharing(texts) and all(map(self._is_plain, texts)):
            return map(self._bert_placed, texts)
        return ((each.ids, each.offsets) for each in self._tokenizer.encode_batch(texts, add_special_tokens=False))

    def spelt(self, text: str) -> list[tuple[int, str, tuple[int, int] | None]]:
        return [(token, text[start:end], (start, end)) for token, (start, end) in zip(*self.placed(text), strict=True)]

    def name_of(self, token: int) -> str:
        return str(self._tokenizer.id_to_token(token))

    def _is_plain(self, text: str) -> bool:
        return text.isascii() and text.isprintable() and not self._added.search(text)

    def _bert_placed(self, text: str) -> tuple[Ids, Offsets]:
        """As `_bert_ids`, for a text in which normalising moves no character."""
        ids, offsets, find = [], [], self._model.token_to_id
        for word in _BERT_WORD.finditer(text.lower() if self._lowers else text):
            if len(word[0]) <= _REACH and (found := find(word[0])) is not None:
                ids.append(found)
                offsets.append(word.span())
                continue
            for token in self._model.tokenize(word[0]):
                ids.append(token.id)
                offsets.append((word.start() + token.offsets[0], word.start() + token.offsets[1]))
        return ids, offsets


class SplitterV1(Splitter):
    """From 1.0 the library is several times as fast, but does not say where a token stands in its text."""

    def __init__(self, tokenizer: Any, limit: int) -> None:
        self.limit, self.cut_end = limit, tokenizer.truncation.direction if tokenizer.truncation else "right"
        tokenizer.padding = tokenizer.truncation = None
        self._compiled = tokenizer.compile()

    def _ids(self, texts: list[str]) -> list[Ids]:
        if _is_worth_sharing(texts):
            return [each.ids for each in self._compiled.encode_batch(texts, add_special_tokens=False)]
        return [self._compiled.encode(text, add_special_tokens=False).ids for text in texts]

    def _with_specials(self, row: tuple[str, ...]) -> Any:
        return self._compiled.encode(row if row[1:] else row[0])

    def spelt(self, text: str) -> list[tuple[int, str, tuple[int, int] | None]]:
        return [(token, self.name_of(token), None) for token in self._ids([text])[0]]

    def name_of(self, token: int) -> str:
        return str(self._compiled.id_to_token(token))


def _is_worth_sharing(texts: list[str]) -> bool:
    return len(texts) > 2 and sum(map(len, texts)) >= _FEW_CHARACTERS


def splitter_of(text: str, limit: int) -> Splitter:
    """Make a splitter from the text of a `tokenizer.json`."""
    tokenizer = Tokenizer.from_str(text)
    return SplitterV1(tokenizer, limit) if hasattr(tokenizer, "compile") else SplitterV0(cutting_at(tokenizer, limit))


def cutting_at(tokenizer: Tokenizer, max_length: int | None) -> Tokenizer:
    """A copy that cuts text at `max_length` tokens, if that is given, from the same end. It never pads."""
    twin, end = twin_of(tokenizer), tokenizer.truncation["direction"] if tokenizer.truncation else "right"
    if max_length:
        twin.enable_truncation(max_length, direction=end)
    return twin


def twin_of(tokenizer: Tokenizer) -> Tokenizer:
    """A tokenizer that neither cuts nor pads. It shares this one's parts, since a large one takes a second to copy."""
    twin = Tokenizer(tokenizer.model)
    for name in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        if (step := getattr(tokenizer, name)) is not None:
            setattr(twin, name, step)
    twin.add_tokens([token for _, token in sorted(tokenizer.get_added_tokens_decoder().items())])
    return twin
