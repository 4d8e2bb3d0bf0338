"""Bytes to lines of text: unpacked, decoded, and readable many times without being held in memory."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import chardet

from tinysearch.errors import InputError
from tinysearch.files.limits import MAX_LINE_CHARACTERS, ROW_BYTES, require_modest_unpacking

_BLOCK_BYTES = _HEAD_CHARACTERS = 2**18
_TELLING_BYTES = 2**20
# Bytes that the encoding lacks are read as this character, which no text holds, so that their line can be named.
_UNREADABLE, _MARK_UNREADABLE = "\udfff", "tinysearch-mark"
codecs.register_error(_MARK_UNREADABLE, lambda error: (_UNREADABLE, error.end))


class TextFile:
    r"""A file or pipe of text, whose line ends all read as "\n". Its `notes` name an encoding that was guessed."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self.suffix = path, suffix_of(path)
        # A pipe can be read only once.
        self._piped = None if path.is_file() else path.read_bytes()
        self.size = path.stat().st_size if self._piped is None else len(self._piped)
        telling = self._survey(_TELLING_BYTES if encoding is None else 0)
        self.encoding = encoding or _guess_encoding(telling)
        is_sure = encoding or self.encoding.lower().startswith(("utf", "ascii"))
        note = f"{path} is not UTF-8, so it was read as {self.encoding}. If letters look wrong, give --encoding."
        self.notes = [] if is_sure else [note]

    @cached_property
    def head(self) -> str:
        """Enough of the start to tell the format by."""
        return self.read(_HEAD_CHARACTERS)

    def head_lines(self) -> list[str]:
        lines = self.head.split("\n")
        return lines[:-1] if len(self.head) >= _HEAD_CHARACTERS - 1 and len(lines) > 1 else lines

    def read(self, most: int = -1) -> str:
        with self._text() as text:
            return self._checked(text.read(most), 1)

    def lines(self) -> Iterator[str]:
        with self._text() as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), start=1):
                if len(line) > MAX_LINE_CHARACTERS and not line.endswith("\n"):
                    raise InputError(
                        f"{self.path}, line {number} has more than {MAX_LINE_CHARACTERS:,} characters, "
                        "which is the limit. Put each example on a line of its own."
                    )
                yield self._checked(line, number)

    def _checked(self, text: str, line: int) -> str:
        """Refuse damaged text that starts on this line. Drop NULs, and the byte order mark of a joined file."""
        if _UNREADABLE in text:
            raise self._not_text(line + text.split(_UNREADABLE)[0].count("\n"), f"bytes that are not {self.encoding}")
        if "\0" in text and not codecs.lookup(self.encoding).name.startswith("utf-8"):
            raise self._not_text(line + text.partition("\0")[0].count("\n"), "a NUL byte")
        return text.removeprefix("\ufeff").replace("\0", "")

    def _survey(self, most_bytes: int) -> bytes:
        """Refuse a file that unpacks too far, and return its first blocks that are not ASCII, however deep they lie."""
        telling, unpacked = b"", 0
        with self._bytes() as stream:
            while block := stream.read(_BLOCK_BYTES):
                unpacked += len(block) + ROW_BYTES * max(block.count(b"\n"), block.count(b"\r"))
                require_modest_unpacking(unpacked, self.size, self.path)
                if len(telling) < most_bytes and (not block.isascii() or b"\0" in block):
                    telling += block
                if len(telling) >= most_bytes and not isinstance(stream, gzip.GzipFile):
                    break
        return telling

    @contextmanager
    def _bytes(self) -> Iterator[io.BufferedReader | io.BytesIO | gzip.GzipFile]:
        with self.path.open("rb") if self._piped is None else io.BytesIO(self._piped) as stored:
            is_packed = stored.read(2) == b"\x1f\x8b"
            stored.seek(0)
            try:
                yield gzip.GzipFile(fileobj=stored) if is_packed else stored
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise InputError(f"{self.path} is a damaged gzip file ({error}). Fetch or pack it again.") from None

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        try:
            with self._bytes() as stream, io.TextIOWrapper(stream, self.encoding, errors=_MARK_UNREADABLE) as text:
                yield text
        except UnicodeError:
            raise self._not_text(1, "no byte order mark") from None

    def _not_text(self, line: int, what: str) -> InputError:
        return InputError(
            f"{self.path}, line {line} holds {what}, so it is damaged there, or is not a text file. "
            "Mend that line, give --encoding, or save it as Parquet, as .xlsx, or as CSV or JSON Lines in UTF-8."
        )


def _guess_encoding(sample: bytes) -> str:
    # chardet rules UTF-8 out at one bad byte, so it is not asked if that codec reads most of what is not ASCII.
    if len(re.findall("[^\0-\x7f\ufffd]", text := sample.decode(errors="replace"))) > text.count("\ufffd"):
        return "utf-8"
    guess = chardet.detect(
        sample, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=_TELLING_BYTES, prefer_superset=True
    )
    return name if (name := guess["encoding"]) and (name.lower().startswith("utf") or not sample.isascii()) else "utf-8"


def suffix_of(path: Path) -> str:
    """Return the suffix that names a file's format, in lower case and without any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
