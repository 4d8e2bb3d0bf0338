"""CSV, TSV and their kin, fastText's lines, and plain text, which is what remains when no separator fits."""

import json
import re
from collections.abc import Iterator

from tinysearch.errors import InputError
from tinysearch.files.dialects import find_separator, split_records
from tinysearch.files.grids import read_grid
from tinysearch.files.records import Reading, Record, Request
from tinysearch.files.text_files import TextFile
from tinysearch.table import name_key

_TABLE_SUFFIXES = (".csv", ".tsv")
_STRUCTURED_SUFFIXES = (".json", ".xml", ".xmi", ".toml", ".ann", ".arff")
_STRUCTURED = re.compile(r"\A\s*(<\?xml|<!DOCTYPE|\{\s*'|\w+ = \[|\[\s*\()|^## intent:", re.IGNORECASE | re.MULTILINE)
# fastText's own example files have a comma after the label.
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,)?\s*")
_FASTTEXT_LINE = re.compile(r"__label__[^\s,;|]+ |[^\t]* __label__\S+\s*$")


def read_delimited(file: TextFile, request: Request) -> Reading:
    is_table = file.suffix in _TABLE_SUFFIXES
    separator = find_separator(file, request.header_names, is_table=is_table)
    if separator or is_table:
        return read_grid(split_records(file, separator), file.path, header_names=request.header_names)
    first = file.head.partition("\n")[0].strip()
    if file.suffix in _STRUCTURED_SUFFIXES or _STRUCTURED.search(file.head):
        raise InputError(f"{file.path} has a structure that is not read. Export it as CSV, JSON, YAML or CoNLL.")
    notes = []
    if first.isalnum() and name_key(first) in request.header_names:
        notes.append(f"{file.path}: read line 1, {first!r}, as text. If it is a header, name the file .csv.")
    lines = enumerate(file.lines(), start=1)
    return Reading(("text",), ((number, [line.strip()]) for number, line in lines), notes, is_plain=True)


def read_fasttext(file: TextFile) -> Reading | None:
    filled = [line for line in file.head_lines() if line.strip()]
    if not (
        filled and _FASTTEXT_LINE.match(filled[0]) and 2 * sum("__label__" in line for line in filled) > len(filled)
    ):
        return None
    has_several = any(line.count("__label__") > 1 for line in file.lines())

    def records() -> Iterator[Record]:
        for number, line in enumerate(file.lines(), start=1):
            labels = _FASTTEXT_LABEL.findall(line)
            label = json.dumps(labels, ensure_ascii=False) if has_several else "".join(labels)
            if line.strip():
                yield number, [_FASTTEXT_LABEL.sub("", line).strip(), label]

    return Reading(("text", "label"), records())
