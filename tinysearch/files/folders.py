"""Folders: Parquet shards, or a folder for each class with one text in each file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tinysearch.errors import InputError, counted, first_few
from tinysearch.files.conll import CONLL_SUFFIXES
from tinysearch.files.limits import MAX_CELL_CHARACTERS, cell_too_long
from tinysearch.files.parquet import read_parquet
from tinysearch.files.records import Reading, Record, Request
from tinysearch.files.text_files import TextFile, suffix_of

_PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".arrow", *_PARQUET_SUFFIXES, *CONLL_SUFFIXES)
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?:ing)?(?![a-z])")
_SYSTEM_NAMES = ("__MACOSX", "Thumbs.db", "desktop.ini", "_temporary")


def read_folder(path: Path, request: Request) -> Reading:
    files = list(visible_files(path))
    if shards := [file for file in files if file.suffix.lower() in _PARQUET_SUFFIXES]:
        # A folder such as label=test is a value, not a split.
        parts = {part.lower() for shard in shards for part in shard.relative_to(path).parts if "=" not in part}
        _require_one_split({split for part in parts for split in _SPLIT.findall(part)}, path)
        return read_parquet(path, shards, request)

    texts = [file for file in files if file.parent != path]
    tables = [file for file in texts if suffix_of(file) in TABLE_SUFFIXES]
    if not texts or 2 * len(tables) >= len(texts):
        example = f", such as {(tables or files)[0]}" if files else ""
        raise InputError(
            f"{path} is a folder, but holds neither Parquet shards nor a folder of text files for each class. "
            f"Name a file inside it{example}."
        )
    classes = {file.relative_to(path).parts[0].lower() for file in texts}
    if any(name.startswith("train") for name in classes):
        _require_one_split(set(filter(_SPLIT.fullmatch, classes)), path)
    notes: list[str] = []

    def records() -> Iterator[Record]:
        unreadable, guessed = [], []
        for number, file in enumerate(texts, start=1):
            name = file.relative_to(path)
            try:
                source = TextFile(file, request.encoding) if file.is_file() else None
                text = source.read(MAX_CELL_CHARACTERS + 1) if source else ""
            except (InputError, OSError):
                source = None
            if source is None:
                unreadable.append(str(name))
                continue
            if len(text) > MAX_CELL_CHARACTERS:
                raise cell_too_long(file)
            if source.notes:
                guessed.append(str(name))
            yield number, [text.strip(), name.parts[0].strip()]
        for names, what in (
            (unreadable, "skipped {} that could not be read as text"),
            ([file.name for file in files if file.parent == path], "skipped {} outside the class folders"),
            (guessed, "guessed the encoding of {} not in UTF-8"),
        ):
            if names:
                notes.append(f"{path}: {what.format(counted(len(names), 'file'))} ({first_few(names)}).")

    return Reading(("text", "label"), records(), notes)


def visible_files(folder: Path, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    """In the order of their names. Links are followed, except back to a folder above."""
    if (real := os.path.realpath(folder)) not in above:
        for entry in sorted(folder.iterdir()):
            if not entry.name.startswith(".") and entry.name not in _SYSTEM_NAMES:
                yield from visible_files(entry, above | {real}) if entry.is_dir() else [entry]


def _require_one_split(splits: set[str], path: Path) -> None:
    if len(splits) > 1:
        raise InputError(
            f"{path} holds several splits ({first_few(sorted(splits))}), which must not be mixed. "
            "Name the file or folder of one."
        )
