"""Bytes to lines of text: unpacked, decoded, and readable many times without being held in memory."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

import chardet

from tinysearch.errors import InputError
from tinysearch.files.limits import MAX_LINE_CHARACTERS, ROW_BYTES, require_modest_unpacking

_BLOCK = _HEAD_CHARACTERS = 2**18
_TELLING_BLOCKS = 4


class TextFile:
    """Line ends all read as "\n". `notes` name an encoding that was guessed."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        # A pipe can be read only once.
        self._piped = None if path.is_file() else path.read_bytes()
        self.size = path.stat().st_size if self._piped is None else len(self._piped)
        self.encoding = encoding or self._guess()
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
            content = text.read(most)
        if "\0" in content:
            raise self._not_text(content.count("\n", 0, content.index("\0")) + 1, "a NUL byte")
        return content.removeprefix("\ufeff")

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(map(io.StringIO, self._runs_of_lines()))

    def _runs_of_lines(self) -> Iterator[str]:
        """Checking many lines at once is far quicker."""
        line = 1
        with self._text() as text:
            while run := text.read(_BLOCK):
                line, run = line + run.count("\n"), run + (rest := text.readline(MAX_LINE_CHARACTERS + 2))
                if len(run) - run.rfind("\n", 0, -1) > MAX_LINE_CHARACTERS + 2:
                    raise InputError(
                        f"{self.path}, line {line} has more than {MAX_LINE_CHARACTERS:,} characters, "
                        "which is the limit. Put each example on a line of its own."
                    )
                line += rest.count("\n")
                if "\0" in run:
                    raise self._not_text(line - run.count("\n", run.index("\0")), "a NUL byte")
                # Files that were joined end to end each bring their byte order mark.
                yield run.removeprefix("\ufeff").replace("\n\ufeff", "\n")

    def _guess(self) -> str:
        """From the parts that are not ASCII, which may lie deep in a large file."""
        telling = islice((block for block in self._blocks() if not block.isascii() or b"\0" in block), _TELLING_BLOCKS)
        guess = chardet.detect(
            b"".join(telling), encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=2**20, prefer_superset=True
        )
        return guess["encoding"] or "utf-8"

    def _blocks(self) -> Iterator[bytes]:
        with self._bytes() as stream:
            yield from iter(partial(stream.read, _BLOCK), b"")

    @cached_property
    def _is_packed(self) -> bool:
        """If so, it is unpacked once here, to be measured."""
        with self._stored() as stream:
            if stream.read(2) != b"\x1f\x8b":
                return False
            stream.seek(0)
            total, unpacked = 0, gzip.GzipFile(fileobj=stream)
            try:
                while block := unpacked.read(_BLOCK):
                    total += len(block) + ROW_BYTES * max(block.count(b"\n"), block.count(b"\r"))
                    require_modest_unpacking(total, self.size, self.path)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise InputError(f"{self.path} is a damaged gzip file ({error}). Fetch or pack it again.") from None
        return True

    def _stored(self) -> io.BufferedReader | io.BytesIO:
        return self.path.open("rb") if self._piped is None else io.BytesIO(self._piped)

    @contextmanager
    def _bytes(self) -> Iterator[io.BufferedReader | io.BytesIO | gzip.GzipFile]:
        with self._stored() as stream:
            yield gzip.GzipFile(fileobj=stream) if self._is_packed else stream

    @contextmanager
    def _text(self, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
        try:
            with self._bytes() as stream, io.TextIOWrapper(stream, self.encoding, errors) as text:
                yield text
        except UnicodeDecodeError:
            if errors != "strict":
                raise self._not_text(1, f"bytes that are not {self.encoding}") from None
            with self._text("replace") as text:
                line = next((number for number, each in enumerate(text, start=1) if "\ufffd" in each), 1)
            raise self._not_text(line, f"bytes that are not {self.encoding}") from None
        except UnicodeError:
            raise self._not_text(1, "no byte order mark") from None

    def _not_text(self, line: int, what: str) -> InputError:
        return InputError(
            f"{self.path}, line {line} holds {what}, so it is damaged there, or is not a text file. "
            "Mend that line, give --encoding, or save it as Parquet, as .xlsx, or as CSV or JSON Lines in UTF-8."
        )
