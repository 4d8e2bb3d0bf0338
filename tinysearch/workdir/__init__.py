"""Paths, keys and atomic files."""

from tinysearch.workdir.paths import RECORD, WEIGHTS, Unfinished, Workdir, fingerprint, named
from tinysearch.workdir.records import read_record, record_text, retrain_cure, write_record
from tinysearch.workdir.writing import atomic, discard, tidy

__all__ = [
    "RECORD", "WEIGHTS", "Unfinished", "Workdir", "atomic", "discard", "fingerprint", "named", "read_record",
    "record_text", "retrain_cure", "tidy", "write_record",
]  # fmt: skip
