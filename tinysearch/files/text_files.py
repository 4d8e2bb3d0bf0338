"""Bytes to lines of text: unpacked, decoded, and readable many times without being held in memory."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.files.limits import MAX_LINE_CHARACTERS, require_modest_unpacking

_BLOCK = 2**20
_HEAD_CHARACTERS = 2**18
_TIE = 0.02
# UTF-32 is first because its mark begins with UTF-16's.
_MARKS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}


class NotTextError(InputError):
    """The file's bytes are text in no encoding."""


class TextFile:
    """A file whose every byte is known to decode. Line ends all read as "\\n"."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        # A pipe can be read only once.
        self._piped = None if path.is_file() else path.read_bytes()
        self.guessed_encoding: str | None = None
        self._encoding = self._find_encoding()

    @cached_property
    def head(self) -> str:
        """Enough of the start to tell the format by."""
        return self.read(_HEAD_CHARACTERS)

    def head_lines(self) -> list[str]:
        lines = self.head.split("\n")
        return lines[:-1] if len(self.head) == _HEAD_CHARACTERS and len(lines) > 1 else lines

    def read(self, most: int = -1) -> str:
        with self._open() as stream, io.TextIOWrapper(stream, self._encoding) as text:
            return text.read(most)

    def lines(self) -> Iterator[str]:
        with self._open() as stream, io.TextIOWrapper(stream, self._encoding) as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 2), ""), start=1):
                if len(line) > MAX_LINE_CHARACTERS + 1:
                    raise InputError(
                        f"{self.path}, line {number} has more than {MAX_LINE_CHARACTERS:,} characters, "
                        "which is the limit. Put each example on a line of its own."
                    )
                yield line

    @contextmanager
    def _open(self) -> Iterator[io.BufferedReader | io.BytesIO | gzip.GzipFile]:
        with self.path.open("rb") if self._piped is None else io.BytesIO(self._piped) as stream:
            is_packed = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            try:
                yield gzip.GzipFile(fileobj=stream) if is_packed else stream
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise InputError(f"{self.path} is a damaged gzip file ({error}). Fetch or pack it again.") from None

    def _blocks(self) -> Iterator[bytes]:
        size = self.path.stat().st_size if self._piped is None else len(self._piped)
        with self._open() as stream:
            while block := stream.read(_BLOCK):
                require_modest_unpacking(stream.tell(), size, self.path)
                yield block

    def _find_encoding(self) -> str:
        start = next(self._blocks(), b"")
        marked = next((name for name, marks in _MARKS.items() if start.startswith(marks)), "utf-8-sig")
        if self._decodes_as(marked):
            return marked
        guess = _guess(start if len(start) < _BLOCK or b"\0" in start else self._telling_lines())
        if guess is None or not self._decodes_as(guess):
            raise NotTextError(
                f"{self.path} is not a text file: it holds NUL or other binary bytes. "
                "Unpack it, or save it as Parquet, as .xlsx, or as CSV or JSON Lines in UTF-8."
            )
        self.guessed_encoding = guess
        return guess

    def _decodes_as(self, encoding: str) -> bool:
        try:
            return not any("\0" in text for text in codecs.iterdecode(self._blocks(), encoding))
        except UnicodeError:
            return False

    def _telling_lines(self) -> bytes:
        """Lines that are not ASCII, of which the first may lie deep in a large file."""
        found = b""
        for block in self._blocks():
            # The ends of a block may cut a character in two.
            found += b"".join(line for line in block.splitlines(keepends=True)[1:-1] if not line.isascii())
            if len(found) > _BLOCK:
                break
        return found or b"".join(block for block in self._blocks() if not block.isascii())


def _guess(content: bytes) -> str | None:
    from charset_normalizer import from_bytes

    matches = from_bytes(content)
    if (best := matches.best()) is None:
        return None
    # A few accents fit many code pages alike, and ties go by name: "£" would become the Polish "Ł".
    is_western = any(
        "cp1252" in match.could_be_from_charset
        and match.chaos <= best.chaos + _TIE
        and match.coherence >= best.coherence - _TIE
        for match in matches
    )
    return "cp1252" if is_western else best.encoding
