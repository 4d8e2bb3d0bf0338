"""From a path to a table: tell the format, by content before suffix, and hand the file to its reader."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tinysearch.errors import InputError, did_you_mean
from tinysearch.files.conll import read_conll
from tinysearch.files.delimited import read_delimited, read_fasttext
from tinysearch.files.excel import read_excel
from tinysearch.files.folders import read_folder
from tinysearch.files.json_documents import read_json
from tinysearch.files.parquet import read_parquet
from tinysearch.files.records import Reading, Request
from tinysearch.files.text_files import TextFile
from tinysearch.table import Table


def read_table(path: Path, **request: Any) -> Table:
    """Read a file that has at least one row. The keywords are the fields of a `Request`."""
    (table,) = _tables(path, Request(**request), None)
    return table


def stream_table(path: Path, *, rows: int = 20_000, **request: Any) -> Iterator[Table]:
    """The rows of `read_table` in pieces of at most `rows`. The last piece has the notes for the whole file.

    Text is passed over more than once, so that its encoding, quoting and columns are settled from all of it
    before the first piece. A faulty row may still raise its error after earlier pieces were given.
    """
    return _tables(path, Request(**request), rows)


def _tables(path: Path, request: Request, rows: int | None) -> Iterator[Table]:
    try:
        yield from _reading(path, request).tables(path, rows)
    except FileNotFoundError:
        nearest = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise InputError(f"{path} does not exist. Check the path.{nearest}") from None
    except MemoryError:
        raise InputError(f"There is not enough memory to read {path}. Give a part of it, or fewer columns.") from None
    except OSError as error:
        place = error.filename or path
        raise InputError(f"Cannot read {place}: {error.strerror}. Check the path and its permissions.") from None


def _reading(path: Path, request: Request) -> Reading:
    if path.is_dir():
        return read_folder(path, request)
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(8)
        # Text may begin with "PAR1" too, but not with the control byte that opens a page or the footer.
        if start.startswith(b"PAR1\x15"):
            return read_parquet(path, [path], request)
        if start.startswith(b"PK\x03\x04"):
            return read_excel(path, request)
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{path} is an old or password-protected Office file. Save it as a plain .xlsx or CSV.")

    file = TextFile(path, request.encoding)
    if not file.head.strip() and not any(map(str.strip, file.lines())):
        raise InputError(f"{path} is empty. Give a file with one example in each row, such as a CSV.")
    reading = (
        read_json(file, request) or read_fasttext(file) or read_conll(file, request) or read_delimited(file, request)
    )
    reading.notes[:0] = file.notes
    return reading
