"""Text to token ids, with `tokenizers` alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.errors import InputError
from tinysearch.readers.batches import Tokens

# Encodings are bulky, so only this many exist at once.
_CHUNK_ROWS = 4096


def read_tokenizer(path: Path, cure: str) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"{path} is missing or damaged. {cure}") from error


def cutting_at(tokenizer: Tokenizer, max_length: int) -> Tokenizer:
    """A copy that cuts text at `max_length` tokens and never pads."""
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_padding()
    copy.enable_truncation(max_length)
    return copy


def tokenize(tokenizer: Tokenizer, texts: Sequence[tuple[str, ...]]) -> Tokens:
    """Encode single texts or pairs, counting the rows that the tokenizer cuts."""
    ids, second_starts, rows_cut = [], [], 0
    for start in range(0, len(texts), _CHUNK_ROWS):
        chunk = [row[0] if len(row) == 1 else row for row in texts[start : start + _CHUNK_ROWS]]
        encodings = tokenizer.encode_batch_fast(chunk)
        ids += [np.array(encoding.ids, dtype=np.int32) for encoding in encodings]
        second_starts += [encoding.type_ids.count(0) for encoding in encodings]
        limit = tokenizer.truncation["max_length"] if tokenizer.truncation else None
        at_limit = [row for row, encoding in zip(chunk, encodings, strict=True) if len(encoding) == limit]
        if limit and at_limit:
            one_more = cutting_at(tokenizer, limit + 1).encode_batch_fast(at_limit)
            rows_cut += sum(len(encoding) > limit for encoding in one_more)
    return Tokens(ids, np.array(second_starts, dtype=np.int64), rows_cut)
