"""Plain text, packed into rows of tokens in a file, so that a corpus may be far larger than memory."""

import hashlib
import math
import os
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.dataset.reading import ReadOptions, stream_texts
from tinysearch.errors import InputError
from tinysearch.files.folders import TABLE_SUFFIXES, visible_files
from tinysearch.files.text_files import TextFile
from tinysearch.progress import Progress, warn
from tinysearch.tokenization.batches import Tokens
from tinysearch.tokenization.tokens import cutting_at
from tinysearch.workdir import RECORD, read_record, write_record

_ROWS = "rows.int32"
_PADDING = -1
_PIECE_CHARACTERS = 250_000


@dataclass(frozen=True)
class _Packed:
    """How much of the text is in the file."""

    length: int
    pieces: int = 0
    rows: int = 0
    checksum: int = 0
    is_whole: bool = False


@dataclass(frozen=True)
class Corpus:
    """`rows` of `length` tokens. The last `held_out` are not for training."""

    folder: Path
    rows: int
    length: int
    held_out: int = 0

    @classmethod
    def open(cls, folder: Path) -> "Corpus":
        packed, path = read_record(folder / RECORD, _Packed, _cure(folder)), folder / _ROWS
        if not (
            packed.is_whole
            and path.is_file()
            and _checksum(path.absolute(), path.stat().st_mtime_ns) == packed.checksum
        ):
            raise InputError(f"{path} is missing or damaged. {_cure(folder)}")
        return cls(folder, packed.rows, packed.length)

    @property
    def training_rows(self) -> int:
        return self.rows - self.held_out

    def take(self, rows: Iterable[int]) -> Tokens:
        ids = []
        with (self.folder / _ROWS).open("rb", buffering=0) as file:
            for row in rows:
                file.seek(4 * self.length * row)
                padded = np.frombuffer(file.read(4 * self.length), "<i4")
                ids.append(padded[padded != _PADDING])
        return Tokens(ids, np.array([len(each) for each in ids], np.int64))

    def shuffled(self, start: int, count: int, seed: int) -> Tokens:
        """Some of an endless stream that holds every training row once in each epoch. No order is kept in memory."""
        total, rows = self.training_rows, []
        for place in range(start, start + count):
            rng = random.Random(f"{seed} {place // total}")
            strides = iter(lambda rng=rng: rng.randrange(total) + 1, None)  # type: ignore[misc]
            stride = next(each for each in strides if math.gcd(each, total) == 1)
            rows.append((stride * place + rng.randrange(total)) % total)
        return self.take(rows)


def content_hash(source: Path) -> str:
    digest = hashlib.sha256()
    for path in _files(source):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def pack(source: Path, columns: Sequence[str] | None, tokenizer: Tokenizer, length: int, folder: Path) -> Corpus:
    """Tokenise the source into this folder, carrying on from whatever is there."""
    record, path, tokenizer = folder / RECORD, folder / _ROWS, cutting_at(tokenizer, None)
    packed = read_record(record, _Packed, _cure(folder)) if record.exists() else _Packed(length)
    if packed.is_whole:
        return Corpus.open(folder)
    folder.mkdir(parents=True, exist_ok=True)
    path.touch()
    if path.stat().st_size < 4 * packed.rows * length:
        raise InputError(f"{path} is damaged. {_cure(folder)}")
    os.truncate(path, 4 * packed.rows * length)
    with Progress(f"Tokenising {source.name}") as progress:
        for piece in islice(_pieces(_lines(source, columns)), packed.pieces, None):
            rows = list(_rows(piece, tokenizer, length))
            with path.open("ab") as file:
                file.write(content := np.array(rows, "<i4").tobytes())
            packed = _Packed(length, packed.pieces + 1, packed.rows + len(rows), zlib.crc32(content, packed.checksum))
            write_record(record, packed)
            progress.update(0, f"{packed.rows:,} rows")
    if not packed.rows:
        raise InputError(f"{source} holds no text. Give a sentence a line, with a blank line between documents.")
    write_record(record, replace(packed, is_whole=True))
    return Corpus.open(folder)


@cache
def _checksum(path: Path, changed: int) -> int:
    """The time of its last change keeps the cache fresh."""
    total = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**20), b""):
            total = zlib.crc32(block, total)
    return total


def _files(source: Path) -> list[Path]:
    if not (source.is_dir() or source.is_file()):
        raise InputError(f"{source} does not exist, or is no file or folder. Check the path.")
    return list(visible_files(source)) if source.is_dir() else [source]


def _lines(source: Path, columns: Sequence[str] | None) -> Iterator[str]:
    """An empty line ends a document, as the end of a file or of a table's row does."""
    for path in _files(source):
        if columns or Path(path.name.lower().removesuffix(".gz")).suffix in TABLE_SUFFIXES:
            for _, piece in stream_texts(path, ReadOptions(columns, labelled=False)):
                for note in piece.notes:
                    warn(note)
                yield from (line for row in piece.examples.texts for line in (*row, ""))
            continue
        file = TextFile(path)
        if file.guessed_encoding:
            warn(f"{path} is not UTF-8, so it was read as {file.guessed_encoding}. If that is wrong, save it as UTF-8.")
        yield from map(str.strip, file.lines())
        yield ""


def _pieces(lines: Iterator[str]) -> Iterator[list[str]]:
    piece, size = [], 0
    for line in lines:
        piece.append(line)
        if (size := size + len(line) + 1) >= _PIECE_CHARACTERS:
            yield piece
            piece, size = [], 0
    yield piece


def _rows(lines: list[str], tokenizer: Tokenizer, length: int) -> Iterator[list[int]]:
    """Rows between the model's special tokens. One ends with its document, unless it is less than half full."""
    sample = tokenizer.encode("a")
    own = [place for place, owner in enumerate(sample.sequence_ids) if owner is not None]
    opening, closing = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]
    room = length - len(opening) - len(closing)

    def framed(ids: list[int]) -> list[int]:
        return opening + ids + closing + [_PADDING] * (room - len(ids))

    waiting: list[int] = []
    gap: list[int] = []
    for line, encoding in zip(lines, tokenizer.encode_batch_fast(lines, add_special_tokens=False), strict=True):
        if not line and 2 * len(waiting) >= room:
            yield framed(waiting)
            waiting = []
        waiting += (gap if waiting and encoding.ids else []) + encoding.ids
        gap = [] if line else closing
        whole = len(waiting) // room * room
        yield from (framed(waiting[start : start + room]) for start in range(0, whole, room))
        waiting = waiting[whole:]
    if waiting:
        yield framed(waiting)


def _cure(folder: Path) -> str:
    return f"Delete {folder} and repeat `tinysearch train`, which reuses the rest of its work."
