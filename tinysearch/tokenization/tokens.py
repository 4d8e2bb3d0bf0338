"""Text to token ids, with `tokenizers` alone."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer, normalizers

from tinysearch.errors import InputError, flag
from tinysearch.progress import warn
from tinysearch.tokenization.batches import Tokens

# Encodings are bulky, so only this many exist at once.
CHUNK_ROWS = 4096
_LONG_CHARACTERS = 20_000


def read_tokenizer(path: Path, cure: str) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{path} is missing or damaged. {cure}") from error


def cutting_at(tokenizer: Tokenizer, max_length: int | None) -> Tokenizer:
    """A copy that cuts text at `max_length` tokens, if that is given, from the same end. It never pads."""
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_padding()
    end = tokenizer.truncation["direction"] if tokenizer.truncation else "right"
    copy.enable_truncation(max_length, direction=end) if max_length else copy.no_truncation()
    return copy


def lower_casing(tokenizer: Tokenizer, wanted: bool) -> Tokenizer:
    if not wanted:
        return tokenizer
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [copy.normalizer])])
    return copy


def second_start(encoding: Encoding) -> int:
    types: list[int] = encoding.type_ids
    return types.index(1) if 1 in types else len(types)


def tokenize(tokenizer: Tokenizer, texts: Sequence[tuple[str, ...]]) -> Tokens:
    """Encode single texts or pairs, counting the rows that the tokenizer cuts."""
    ids, second_starts, rows_cut = [], [], 0
    for start in range(0, len(texts), CHUNK_ROWS):
        rows = texts[start : start + CHUNK_ROWS]
        if max(len(text) for row in rows for text in row) > _LONG_CHARACTERS:
            rows = [tuple(_part_that_is_read(tokenizer, text) for text in row) for row in rows]
        chunk = [row[0] if len(row) == 1 else row for row in rows]
        encodings = tokenizer.encode_batch_fast(chunk)
        ids += [np.array(encoding.ids, dtype=np.int32) for encoding in encodings]
        second_starts += [second_start(encoding) for encoding in encodings]
        limit = tokenizer.truncation["max_length"] if tokenizer.truncation else None
        at_limit = [row for row, encoding in zip(chunk, encodings, strict=True) if len(encoding) == limit]
        if limit and at_limit:
            one_more = cutting_at(tokenizer, limit + 1).encode_batch_fast(at_limit)
            rows_cut += sum(len(encoding) > limit for encoding in one_more)
    return Tokens(ids, np.array(second_starts, dtype=np.int64), rows_cut)


def _part_that_is_read(tokenizer: Tokenizer, text: str) -> str:
    """A tokenizer works through all of a text before it cuts it. A part that overflows well gives the same tokens."""
    size, cut = _LONG_CHARACTERS, tokenizer.truncation
    while cut and size < len(text):
        part, half = (text[-each:] if cut["direction"] == "left" else text[:each] for each in (size, size // 2))
        if len(tokenizer.encode(half)) == cut["max_length"]:
            return part
        size *= 4
    return text


def report_cut(rows_cut: int, rows: int, max_length: int, cure: str) -> None:
    if rows_cut:
        warn(f"{rows_cut:,} of {rows:,} rows are longer than {max_length} tokens, so their ends are not read. {cure}")


def within_positions(name: str, length: int, positions: int, given: Collection[str]) -> int:
    """A length that the model has positions for. A default gives way; a setting that was `given` is refused."""
    if length > positions and name in given:
        raise InputError(f"{flag(name)} is {length}, but the model reads at most {positions} tokens. Lower it.")
    return min(length, positions)
