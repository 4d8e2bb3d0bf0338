"""A file read in pieces gives what it gives when read whole, in memory that does not grow with it."""

import csv
import gzip
import io
import json
import tracemalloc
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinysearch.errors import InputError
from tinysearch.files.formats import read_table, stream_table

NAMES = {"text", "label"}
QUICK = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def joined(path, size):
    pieces = list(stream_table(path, header_names=NAMES, rows=size))
    assert all(0 < len(piece.rows) <= size for piece in pieces)
    assert len({(piece.names, piece.has_header) for piece in pieces}) == 1
    fields = {
        name: kind(each for piece in pieces for each in getattr(piece, name))
        for name, kind in {"rows": list, "lines": list, "spilled_lines": tuple, "notes": tuple}.items()
    }
    return replace(pieces[0], **fields)


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": [row[0] for row in rows], "label": [row[1] for row in rows]}), path)
        return path
    out = io.StringIO()
    if ".jsonl" in path.suffixes:
        out.writelines(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows)
    else:
        csv.writer(out).writerows([("text", "label"), *rows])
    path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(out.getvalue().encode()))
    return path


@QUICK
@given(
    rows=st.lists(st.tuples(st.text("ab é\"',;\t\n\\", max_size=9), st.sampled_from("pq")), min_size=1),
    name=st.sampled_from(["a.csv", "a.csv.gz", "a.jsonl", "a.jsonl.gz", "a.parquet"]),
    size=st.integers(1, 4),
)
def test_pieces_hold_the_rows_that_were_written(tmp_path_factory, rows, name, size):
    path = write(tmp_path_factory.getbasetemp() / name, rows)
    assert joined(path, size) == (whole := read_table(path, header_names=NAMES))
    assert whole.rows == [[text.strip(), label] for text, label in rows]


PARTS = ["text", "label,text,\n", "a,b,c\n", "a O\n", '{"text": 1}', '{"k": []}\n', "1", *"[]{}#\"',;\t\n\n "]


@QUICK
@given(
    parts=st.lists(st.sampled_from(PARTS), max_size=20),
    name=st.sampled_from(["b.csv", "b.txt", "b.json", "b.conll"]),
    size=st.integers(1, 3),
)
def test_any_text_is_read_alike_or_refused_alike(tmp_path_factory, parts, name, size):
    (path := tmp_path_factory.getbasetemp() / name).write_text("".join(parts))
    try:
        whole = read_table(path, header_names=NAMES)
    except InputError as error:
        with pytest.raises(InputError) as streamed:
            joined(path, size)
        assert str(streamed.value) == str(error)
    else:
        assert joined(path, size) == whole
        assert {len(row) for row in whole.rows} == {len(whole.names)}


@pytest.mark.parametrize(
    ("name", "start", "end", "first", "last"),
    [
        ("a.tsv", b'text\tlabel\n"a"\tp\n' + b"b\tq\n" * 2000, b'"c" d\tp\n', ['"a"', "p"], ['"c" d', "p"]),
        ("a.jsonl", b'{"text": "a"}\n' * 2000, b'{"label": "p"}\n', ["a", ""], ["", "p"]),
        ("a.txt", (b"a" * 999 + b"\n") * 1100, "Un café, très chaud\n".encode("cp1252"), ["a" * 999], None),
    ],
    ids=["quoting", "keys", "encoding"],
)
def test_the_last_line_counts_for_the_first_piece(tmp_path, name, start, end, first, last):
    (path := tmp_path / name).write_bytes(start + end)
    table = joined(path, 100)
    assert (table.rows[0], table.rows[-1]) == (first, last or [end.decode("cp1252").strip()])


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl", "a.parquet"])
def test_memory_does_not_grow(tmp_path, name):
    peaks = []
    for count in (5000, 15_000):
        path = write(tmp_path / name, [(f"{'word ' * 100}{n}", "pq"[n % 2]) for n in range(count)])
        tracemalloc.start()
        assert sum(len(piece.rows) for piece in stream_table(path, header_names=NAMES, rows=500)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
