"""CSV, TSV and their kin, and plain text, which is what remains when no separator fits."""

from collections.abc import Set

from tinysearch.files.dialects import find_separator, split_records
from tinysearch.files.grids import read_grid
from tinysearch.files.records import Reading
from tinysearch.files.text_files import TextFile
from tinysearch.table import name_key

_TABLE_SUFFIXES = (".csv", ".tsv")


def read_delimited(file: TextFile, *, header_names: Set[str]) -> Reading:
    is_table = file.suffix in _TABLE_SUFFIXES
    separator = find_separator(file, header_names, is_table=is_table)
    if separator or is_table:
        return read_grid(split_records(file, separator), file.path, header_names=header_names)
    first = file.head.partition("\n")[0].strip()
    notes = []
    if first.isalnum() and name_key(first) in header_names:
        notes.append(f"{file.path}: read line 1, {first!r}, as text. If it is a header, name the file .csv.")
    lines = enumerate(file.lines(), start=1)
    return Reading(("text",), ((number, [line.removeprefix("\ufeff").strip()]) for number, line in lines), notes)
