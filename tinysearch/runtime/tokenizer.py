"""Text to token ids, in the same way with tokenizers 0.22 and 1.x."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from .arrays import Indices, Texts
from .batches import Tokens
from .offsets import Aligner, Offsets

Row: TypeAlias = str | tuple[str, ...]

# Encodings are bulky, so only this many exist at once.
_CHUNK_ROWS = 4096
# A text with this many characters for each token that is read is long.
_LONG_CHARACTERS = 32


class Uncut(NamedTuple):
    """`owners` say which text each token is from, or -1 for a special one. `offsets` are of the last text's tokens."""

    ids: NDArray[np.int32]
    second_start: int
    owners: Indices
    offsets: Offsets


class Splitter(ABC):
    """A tokenizer that cuts the `cut_end` off a text at `limit` tokens, and never pads."""

    limit: int | None
    cut_end: str
    # Counting the rows that are cut means tokenising the longest again.
    counts_cut: bool = True

    def tokens(self, texts: Texts) -> Tokens:
        """Of single texts or pairs, with a count of the rows that were cut."""
        ids, second_starts, rows_cut, limit = [], [], 0, self.limit
        for start in range(0, len(texts), _CHUNK_ROWS):
            rows, at_limit = [self._as_read(row) for row in texts[start : start + _CHUNK_ROWS]], []
            for row, encoding in zip(rows, self._encode(rows, limit), strict=True):
                ids.append(np.array(encoding.ids, np.int32))
                second_starts.append(second_start(encoding))
                if len(encoding) == limit:
                    at_limit.append(row)
            if limit and at_limit and self.counts_cut:
                rows_cut += sum(len(encoding) > limit for encoding in self._encode(at_limit, limit + 1))
        return Tokens(ids, np.array(second_starts, np.int64), rows_cut)

    def uncut(self, texts: Texts, *, with_offsets: bool) -> Iterator[Uncut]:
        for start in range(0, len(texts), _CHUNK_ROWS):
            yield from self._uncut(texts[start : start + _CHUNK_ROWS], with_offsets)

    @abstractmethod
    def _encode(self, rows: list[Row], limit: int | None) -> list[Any]: ...

    @abstractmethod
    def _uncut(self, texts: Texts, with_offsets: bool) -> Iterator[Uncut]: ...

    def _as_read(self, row: tuple[str, ...]) -> Row:
        return self._part_that_is_read(row[0]) if len(row) == 1 else tuple(map(self._part_that_is_read, row))

    def _part_that_is_read(self, text: str) -> str:
        """A tokenizer works through all of a text before it cuts. A part that overflows well gives the same tokens."""
        size = _LONG_CHARACTERS * (self.limit or 0)
        while size < len(text) and self.limit:
            part, half = (text[-each:] if self.cut_end == "left" else text[:each] for each in (size, size // 2))
            if len(self._encode([half], self.limit)[0]) == self.limit:
                return part
            size *= 4
        return text


class SplitterV0(Splitter):
    """Before 1.0 the limit is part of a tokenizer, so each other limit takes a copy."""

    def __init__(self, tokenizer: Tokenizer, *, counts_cut: bool = True) -> None:
        cut, self.counts_cut = tokenizer.truncation, counts_cut
        self.limit, self.cut_end = (cut["max_length"], cut["direction"]) if cut else (None, "right")
        self._tokenizer, self._by_limit = tokenizer, {self.limit: tokenizer}

    def _encode(self, rows: list[Row], limit: int | None) -> list[Any]:
        encodings: list[Any] = self._cutting_at(limit).encode_batch_fast(rows)
        return encodings

    def _uncut(self, texts: Texts, with_offsets: bool) -> Iterator[Uncut]:
        encodings = self._cutting_at(None).encode_batch([row if row[1:] else row[0] for row in texts])
        for row, encoding in zip(texts, encodings, strict=True):
            owners, last = [-1 if each is None else each for each in encoding.sequence_ids], len(row) - 1
            pairs = zip(encoding.offsets, owners, strict=True) if with_offsets else ()
            offsets = [each for each, owner in pairs if owner == last]
            yield Uncut(np.array(encoding.ids, np.int32), second_start(encoding), np.array(owners, np.int64), offsets)

    def _cutting_at(self, limit: int | None) -> Tokenizer:
        if limit not in self._by_limit:
            self._by_limit[limit] = cutting_at(self._tokenizer, limit)
        return self._by_limit[limit]


class SplitterV1(Splitter):
    """From 1.0 an encoding says neither which text a token is from nor where in it, so both are worked out here."""

    def __init__(self, tokenizer: Any, limit: int, written: str) -> None:
        self.limit, self.cut_end = limit, tokenizer.truncation.direction if tokenizer.truncation else "right"
        tokenizer.padding = tokenizer.truncation = None
        # The aligner reads the file's own text, since 1.x writes a tokenizer's steps in other terms.
        self._written, self._compiled = written, tokenizer.compile()

    def _encode(self, rows: list[Row], limit: int | None) -> list[Any]:
        import tokenizers

        cut = limit and vars(tokenizers)["Truncation"](limit, direction=self.cut_end)
        encodings: list[Any] = self._compiled.encode_batch(rows, truncation=cut)
        return encodings

    def _uncut(self, texts: Texts, with_offsets: bool) -> Iterator[Uncut]:
        wholes = self._encode([row if row[1:] else row[0] for row in texts], None)
        lasts = self._compiled.encode_batch([row[-1] for row in texts], add_special_tokens=False)
        for row, whole, last in zip(texts, wholes, lasts, strict=True):
            template = self._templates[len(row) - 1]
            counts = {-1: 1, 0: len(whole) - len(last) - template.count(-1), len(row) - 1: len(last)}
            owners = np.repeat(template, [counts[each] for each in template])
            offsets = self._aligner.offsets(row[-1], self._compiled.decode_tokens(last)) if with_offsets else []
            yield Uncut(np.array(whole.ids, np.int32), second_start(whole), owners, offsets)

    @cached_property
    def _templates(self) -> list[list[int]]:
        """For one text and for two: -1 for each special token, and each text's number in its place."""
        word, templates = self._compiled.encode("a", add_special_tokens=False).ids, []
        for row in ("a", ("a", "a")):
            ids, template = self._compiled.encode(row).ids, [-1]
            while ids:
                is_text = ids[: len(word)] == word
                template.append(max(template) + 1 if is_text else -1)
                del ids[: len(word) if is_text else 1]
            templates.append(template[1:])
        return templates

    @cached_property
    def _aligner(self) -> Aligner:
        return Aligner.of(self._written)


def splitter_of(text: str, limit: int) -> Splitter:
    """From the text of a `tokenizer.json`."""
    tokenizer = Tokenizer.from_str(text)
    if hasattr(tokenizer, "compile"):
        return SplitterV1(tokenizer, limit, text)
    return SplitterV0(_cut_at(tokenizer, limit))


def cutting_at(tokenizer: Tokenizer, max_length: int | None) -> Tokenizer:
    """A copy that cuts text at `max_length` tokens, if that is given, from the same end. It never pads."""
    return _cut_at(Tokenizer.from_str(tokenizer.to_str()), max_length)


def _cut_at(tokenizer: Tokenizer, max_length: int | None) -> Tokenizer:
    tokenizer.no_padding()
    end = tokenizer.truncation["direction"] if tokenizer.truncation else "right"
    tokenizer.enable_truncation(max_length, direction=end) if max_length else tokenizer.no_truncation()
    return tokenizer


def second_start(encoding: Any) -> int:
    types: list[int] = encoding.type_ids
    return types.index(1) if 1 in types else len(types)
