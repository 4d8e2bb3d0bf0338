"""From a path to a table: decode the file, and hand it to the reader of its format."""

import re
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from tinysearch.errors import InputError, did_you_mean
from tinysearch.readers.delimited import read_delimited
from tinysearch.readers.json_lines import read_json_lines
from tinysearch.readers.tables import Table

_FORMATS = "a CSV, TSV or JSON Lines file"
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# These would pass for two tab-separated columns.
_TAGGED_SUFFIXES = (".conll", ".conllu", ".iob", ".bio")
_TIE = 0.02
_JSON_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_table(path: Path, *, header_names: Set[str]) -> Table:
    """Read a file that has at least one row. `header_names` are the name keys that mark a row as a header."""
    text, notes = _read_text(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Give {_FORMATS} with one example in each row.")
    if path.suffix.lower() in _TAGGED_SUFFIXES:
        raise InputError(f"{path} holds one tagged word on each line. Give {_FORMATS} of labelled texts.")
    if path.suffix.lower() in _JSON_SUFFIXES or _JSON_OPENING.match(text):
        table = read_json_lines(text, path)
    else:
        table = read_delimited(text, path, header_names=header_names)
    if not table.rows or not table.names:
        raise InputError(f"{path} has no rows of data. Add one example in each row, below any header.")
    return replace(table, notes=(*notes, *table.notes))


def _read_text(path: Path) -> tuple[str, list[str]]:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name {_FORMATS} inside it.")
        content = path.read_bytes()
    except FileNotFoundError:
        nearest = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise InputError(f"{path} does not exist. Check the path.{nearest}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None

    text, notes = _decode(content, path)
    if text is None or "\0" in text:
        raise InputError(
            f"{path} is not a text file: it holds NUL or other binary bytes. "
            f"Unpack it, or save it as {_FORMATS} in UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def _decode(content: bytes, path: Path) -> tuple[str | None, list[str]]:
    if b"\0" not in content:
        try:
            return content.decode("utf-8-sig"), []
        except UnicodeDecodeError:
            pass
    from charset_normalizer import from_bytes

    matches = from_bytes(content)
    if (best := matches.best()) is None:
        return None, []
    if best.bom:
        return str(best), []
    # A few accents fit many code pages alike, and ties go by name: "£" would become the Polish "Ł".
    is_western = any(
        "cp1252" in match.could_be_from_charset
        and match.chaos <= best.chaos + _TIE
        and match.coherence >= best.coherence - _TIE
        for match in matches
    )
    encoding = "cp1252" if is_western else best.encoding
    note = f"{path} is not UTF-8, so it was read as {encoding}. If letters look wrong, save it as UTF-8."
    return content.decode(encoding), [note]
