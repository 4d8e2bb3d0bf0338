"""Packing plain text into a corpus in the workdir."""

import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.dataset.lots import normalised
from tinysearch.dataset.reading import ReadOptions, stream_texts
from tinysearch.errors import InputError
from tinysearch.files.folders import TABLE_SUFFIXES, visible_files
from tinysearch.files.text_files import TextFile, suffix_of
from tinysearch.problem.records import Problem
from tinysearch.problem.rows import DataConfig
from tinysearch.progress import Progress, warn
from tinysearch.tokenization import Tokens, cutting_at
from tinysearch.tokenization.corpus import PADDING, ROWS_FILE, Corpus
from tinysearch.workdir import RECORD, Workdir, fingerprint, read_record, write_record

_HELD_OUT_SHARE, _MOST_HELD_OUT_TOKENS = 0.05, 16_000
_PIECE_CHARACTERS = 250_000


@dataclass(frozen=True)
class _Packed:
    """How much of the text is in the file."""

    length: int
    pieces: int = 0
    rows: int = 0
    checksum: int = 0
    is_whole: bool = False


def open_corpus(folder: Path) -> Corpus:
    packed, path = read_record(folder / RECORD, _Packed, _cure(folder)), folder / ROWS_FILE
    if not (
        packed.is_whole and path.is_file() and _checksum(path.absolute(), path.stat().st_mtime_ns) == packed.checksum
    ):
        raise InputError(f"{path} is missing or damaged. {_cure(folder)}")
    return Corpus(folder, packed.rows, packed.length)


def content_hash(source: Path) -> str:
    digest = hashlib.sha256()
    for path in _files(source):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def pack(
    source: Path,
    reading: ReadOptions,
    tokenizer: Tokenizer,
    length: int,
    folder: Path,
    held_out: Sequence[tuple[Path, ReadOptions]] = (),
) -> Corpus:
    """Tokenise the source, less the lines that are `held_out`, into this folder, carrying on from whatever is there."""
    record, path, tokenizer = folder / RECORD, folder / ROWS_FILE, cutting_at(tokenizer, None)
    packed = read_record(record, _Packed, _cure(folder)) if record.exists() else _Packed(length)
    if packed.is_whole:
        return open_corpus(folder)
    folder.mkdir(parents=True, exist_ok=True)
    path.touch()
    if path.stat().st_size < 4 * packed.rows * length:
        raise InputError(f"{path} is damaged. {_cure(folder)}")
    os.truncate(path, 4 * packed.rows * length)
    scored = {normalised(line) for each in held_out for line in _lines(*each) if line}
    lines = (line for line in _lines(source, reading) if not (scored and normalised(line) in scored))
    with Progress(f"Tokenising {source.name}") as progress:
        for piece in islice(_pieces(lines), packed.pieces, None):
            rows = list(_rows(piece, tokenizer, length))
            with path.open("ab") as file:
                file.write(content := np.array(rows, "<i4").tobytes())
            packed = _Packed(length, packed.pieces + 1, packed.rows + len(rows), zlib.crc32(content, packed.checksum))
            write_record(record, packed)
            progress.update(0, f"{packed.rows:,} rows")
    if scored and not packed.rows:
        raise InputError(f"Every line of {source} is also in --test or --valid. Give each option its own text.")
    if not packed.rows:
        raise InputError(f"{source} holds no text. Give a sentence a line, with a blank line between documents.")
    write_record(record, replace(packed, is_whole=True))
    return open_corpus(folder)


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


def _lines(source: Path, reading: ReadOptions) -> Iterator[str]:
    """An empty line ends a document, as the end of a file or of a table's row does."""
    for path in _files(source):
        if reading.text or suffix_of(path) in TABLE_SUFFIXES:
            for _, piece in stream_texts(path, reading):
                for note in piece.notes:
                    warn(note)
                yield from (line for row in piece.examples.texts for line in (*row, ""))
            continue
        file = TextFile(path, reading.encoding)
        for note in file.notes:
            warn(note)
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
        return opening + ids + closing + [PADDING] * (room - len(ids))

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


def pack_splits(
    workdir: Workdir, config: DataConfig, tokenizer: Tokenizer, length: int
) -> tuple[dict[str, str], dict[str, int]]:
    """Each split's corpus and its rows. A split with no file of its own is held out of the end of the training text."""
    files: dict[str, Path | None] = {"test": config.test, "valid": config.valid, "train": config.data}
    keys: dict[str, str] = {}
    rows: dict[str, int] = {}
    scored: list[tuple[Path, ReadOptions]] = []
    for split, path in files.items():
        if path:
            keys[split] = fingerprint(
                content_hash(path),
                config.text,
                tokenizer.to_str(),
                *filter(None, [config.encoding, path == config.data and split != "train" and split]),
                *keys.values(),
            )
            reading = ReadOptions(
                config.text, labelled=False, encoding=config.encoding, split={"valid": "validation"}.get(split, split)
            )
            rows[split] = pack(path, reading, tokenizer, length, workdir.corpus(keys[split]), scored).rows
            scored.append((path, reading))
    most = max(1, _MOST_HELD_OUT_TOKENS // length)
    held_out = {
        split: min(most, rows.get(split) or max(1, round(_HELD_OUT_SHARE * rows["train"])))
        for split in ("valid", "test")
    }
    training = rows["train"] - sum(count for split, count in held_out.items() if split not in keys)
    if training < 1:
        raise InputError(
            f"{config.data} fills only {rows['train']} rows of {length} tokens, too few to split. Give more text."
        )
    return keys, {"train": training} | held_out


def held_out_rows(workdir: Workdir, problem: Problem, split: str) -> Tokens:
    counts, own = problem.row_counts, problem.corpora.get(split)
    first = 0 if own else counts["train"] + counts["valid"] * (split == "test" and "valid" not in problem.corpora)
    return open_corpus(workdir.corpus(own or problem.corpora["train"])).take(range(first, first + counts[split]))
