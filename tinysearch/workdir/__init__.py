"""Paths, keys and atomic files."""

from tinysearch.workdir.paths import RECORD, WEIGHTS, Unfinished, Workdir, fingerprint
from tinysearch.workdir.records import read_record, record_text, write_record
from tinysearch.workdir.writing import atomic, discard, tidy

__all__ = [
    "RECORD", "WEIGHTS", "Unfinished", "Workdir", "atomic", "discard", "fingerprint", "read_record", "record_text",
    "tidy", "write_record",
]  # fmt: skip
