"""Every format gives the rows of a clean file, or a message with the cure."""

import gzip
import io
import json
import os
import pickle
import threading
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.errors import InputError
from tinysearch.files import limits
from tinysearch.files.formats import read_table

NAMES = {"text", "label", "question", "id"}
ROWS = [["A fine, warm film", "good"], ['He said "never" at the café', "bad"], ["NA", "bad"], ["null", "good"]]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
RECORDS = FRAME.to_dict("records")


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        for file, data in (content if isinstance(content, dict) else {"": content}).items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data.encode() if isinstance(data, str) else data)
        return read_table(tmp_path / name, header_names=NAMES)

    return read


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def parquet(columns, **features):
    table = pa.table(columns).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, out := io.BytesIO())
    return out.getvalue()


def packed(text):
    return gzip.compress(text.encode(), mtime=0)


TEXTS = {
    "a.csv": FRAME.to_csv(index=False),
    "a.jsonl": FRAME.to_json(orient="records", lines=True),
    "indented.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "arrays.json": json.dumps([["text", "label"], *ROWS]),
    "jq.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "table.json": FRAME.to_json(orient="table", index=False),
    **{f"{orient}.json": FRAME.to_json(orient=orient) for orient in ("records", "columns", "index", "split")},
}
FILES = {
    **TEXTS,
    "a.parquet": FRAME.to_parquet(),
    "a.xlsx": workbook(one=[["text", "label"], *ROWS]),
    "offset.xlsx": workbook(one=[[None, "Reviews"], [], *([None, *row] for row in [["text", "label"], [], *ROWS])]),
    "note.xlsx": workbook(one=[["text", "label"], ROWS[0], [*ROWS[1], None, None, "checked"], *ROWS[2:]]),
    "splits.json": json.dumps({"test": RECORDS[:1], "train": FRAME.to_dict("list"), "dev": []}),
    "utf16.json": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
    **{f"{name}.gz": packed(text) for name, text in TEXTS.items()},
}


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("suffix", ["", ".txt", ".json", ".jsonl", ".csv", ".parquet"])
def test_every_format_gives_the_same_rows_whatever_its_suffix(read, form, suffix):
    table = read(form + suffix, FILES[form])
    assert (table.names, table.rows) == (("text", "label"), ROWS)


def test_values_become_cells_alike(read):
    row = {"text": " a ", "tags": ["é", None], "map": {"k": [1]}, "flag": True, "none": None, "n": 2, "x": 0.5}
    expected = [["a", '["é", null]', '{"k": [1]}', "true", "", "2", "0.5"]]
    assert read("a.jsonl", json.dumps(row)).rows == expected
    assert read("a.parquet", parquet({key: [value] for key, value in row.items()})).rows == expected


def test_json_strings_and_single_rows(read):
    assert read("a.json", '["one", null, " two"]').rows == [["one"], [""], ["two"]]
    assert read("a.jsonl", '"one"\n"two"\n').column("text") == ["one", "two"]
    assert read("b.json", '{"tokens": ["a", "b"], "tags": ["O", "O"]}').rows == [['["a", "b"]', '["O", "O"]']]
    assert "ignored 'about'" in read("c.json", json.dumps({"about": "films", "rows": RECORDS})).notes[0]


def test_squad(read, tmp_path):
    answer = {"text": "Paris", "answer_start": 5}
    questions = [
        {"id": "a", "question": "Where? ", "answers": [answer]},
        {"id": "b", "question": "Who?", "answers": [], "is_impossible": True, "plausible_answers": [answer]},
    ]
    article = {"title": "T", "paragraphs": [{"context": "  In Paris", "qas": questions}]}
    table = read("a.json", json.dumps({"version": "v2.0", "data": [article]}))
    assert (table.names, table.notes) == (("id", "title", "question", "context", "answers"), ())
    assert table.rows == [
        ["a", "T", "Where?", "In Paris", '{"text": ["Paris"], "answer_start": [5]}'],
        ["b", "T", "Who?", "In Paris", '{"text": [], "answer_start": []}'],
    ]
    flat = {"context": ["  In Paris"], "answers": [{"text": ["Paris"], "answer_start": [5]}]}
    assert read("a.parquet", parquet(flat)).rows == [table.rows[0][3:]]
    # The context has lost its leading spaces, and the answer is still found.
    assert read_dataset(tmp_path / "a.json", ReadOptions()).examples.labels == ["[[3, 8]]", "[]"]


CLASSES = {"_type": "ClassLabel", "names": ["no", "yes"]}


@pytest.mark.parametrize("listed", [[CLASSES], {"_type": "List", "feature": CLASSES}])
def test_class_numbers_become_names(read, listed):
    content = parquet({"label": [1, -1, None], "tags": [[0, 1], [], None], "n": [1, 0, 1]}, label=CLASSES, tags=listed)
    assert read("a.parquet", content).rows == [["yes", '["no", "yes"]', "1"], ["", "[]", "0"], ["", "", "1"]]


def test_shards_and_partitions(read):
    shards = {"label=a/0.parquet": parquet({"text": ["x"]}), "label=test/0.parquet": parquet({"text": ["y"]})}
    assert read("train", {**shards, "_SUCCESS": ""}).rows == [["x", "a"], ["y", "test"]]


def test_excel_says_what_it_passed_over(read):
    rows = [["Export"], ["text", "label"], ["a_x000D_\nb", 1.0], [], [datetime(2020, 1, 2), 0.5], [7, True]]
    table = read("a.xlsx", workbook(blank=[], cover=[["Exported today"]], reviews=rows, later=[["x"]]))
    assert (table.rows, table.lines) == ([["a\nb", "1"], ["2020-01-02", "0.5"], ["7", "true"]], [3, 5, 6])
    assert "sheet 'reviews', not 'blank', 'cover', 'later'" in table.notes[0]
    assert "lines 1, 4" in table.notes[1]


def test_a_folder_for_each_class(read):
    files = {"good/1.txt": "Fine\r\nfilm\n", "bad/2": "Dull", "bad/.DS_Store": "x", ".git/a": "x", "README": "x"}
    table = read("films", {**files, "bad/3.png": bytes(range(256)) * 4})
    assert (table.names, table.rows) == (("text", "label"), [["Dull", "bad"], ["Fine\nfilm", "good"]])
    assert "1 file that could not be read" in table.notes[0]
    assert "'README'" in table.notes[1]


@pytest.mark.parametrize("name", ["a.txt", "a"])
@pytest.mark.parametrize(
    "lines",
    [
        ["", " = Title = ", " ", "One, two", "Three, four", ""],
        ["Question, if I may ask one", "Yes, you may"],
        ["\tAn indented line", "\tAnd another"],
        ['["Hello," he said]', "and left"],
        ["hello there", "good morning", "", "thank you"],
    ],
)
def test_every_line_of_plain_text_is_a_row(read, name, lines):
    table = read(name, "\n".join(lines) + "\n")
    assert (table.names, table.has_header, table.notes) == (("text",), True, ())
    assert table.column("text") == [line.strip() for line in lines]


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=(TEXTS["a.csv"], "utf-8"), daemon=True).start()
    assert read_table(path, header_names=NAMES).rows == ROWS


TAGGED = "# id = 1\n#|B-X\n#tag|O\nNew|B-LOC\n \t\n# newdoc\n#only|O\n\n\n"
CONLL = {
    "tabs": TAGGED.replace("|", "\t"),
    "spaces": TAGGED.replace("|", " "),
    "2003": "-DOCSTART- -X- -X- O\n\n" + TAGGED.replace("|", " NN I-NP "),
    "header": "word\ttag\n" + TAGGED.replace("|", "\t"),
    "numbered": "#\tsource\t[2009]\n1\t#\tB-X\n2\t#tag\tO\n3\tNew\tB-LOC\n\n1\t#only\tO\n",
}


@pytest.mark.parametrize("form", CONLL)
@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv"])
def test_conll(read, name, form):
    table = read(name, CONLL[form] + CONLL[form].partition("tag\n")[2] * (form == "header"))
    assert table.column("tokens")[:2] == ['["#", "#tag", "New"]', '["#only"]']
    assert table.column("tags")[:2] == ['["B-X", "O", "B-LOC"]', '["O"]']
    assert "comment" in table.notes[0]


@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
def test_conllu_gives_universal_tags(read, name):
    words = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le", "DET"), ("2.1", "x", "X"), ("3", "10 000", "NUM")]
    content = "# text = du 10 000\n" + "".join(f"{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for n, word, tag in words)
    assert read(name, content).rows[0][1:4:2] == ['["de", "le", "10 000"]', '["ADP", "DET", "NUM"]']


def test_labelled_words_are_not_conll(read):
    assert len(read("a.txt", "great\tPOS\nawful\tNEG\n\nfine\tPOS\npoor\tNEG\n").rows) == 4


LONG = "x" * (limits.MAX_CELL_CHARACTERS + 1)


def nested(depth):
    return '{"text": "a", "deep": ' + "[" * depth + "]" * depth + "}"


def test_the_limits_themselves_are_allowed(read):
    assert read("a.csv", f"text,label\n{LONG[1:]},a\n").rows == [[LONG[1:], "a"]]
    assert len(read("a.jsonl", nested(limits.MAX_NESTING)).rows) == 1


REFUSED = [
    ("a.csv", f"text,label\n{LONG},a\n", "line 2 has a cell of more than 1,000,000"),
    ("a.tsv", f"text\tlabel\n{LONG * 3}\ta\n", "line 2 has a cell of more than"),
    ("a.txt", LONG * 17, "line 1 has more than 16,000,000"),
    ("a.parquet", parquet({"text": [LONG]}), "a cell of more than"),
    ("a.jsonl", nested(limits.MAX_NESTING + 1), "nested too deeply: the limit is 32"),
    ("a.json", nested(100_000), "nested too deeply"),
    ("a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(limits.MAX_COLUMNS + 1)), "10,000 columns"),
    ("a.jsonl", '{"text": "a"\n{"text": "b"}\n', "line 1 is not valid JSON"),
    ("a.jsonl", '{"n": ' + "1" * 5000 + "}", "number is too long"),
    ("a.json", '[\n{"text": "a"},\n{"text": }]', "line 3 is not valid JSON"),
    ("a.json", '[{"text": "a"}, "b"]', "line 2 is not a JSON object"),
    ("a.json", "[]", "no rows"),
    ("a.json", json.dumps({"old": RECORDS, "new": RECORDS}), "several tables: 'old', 'new'"),
    ("a.json", '{"text": ["a", "b"], "label": [1]}', "different lengths"),
    ("a.json", '{"a": {"x": 1}, "b": {"x": 2}}', "rows or columns"),
    ("a.json", '{"data": [{"paragraphs": [{"qas": [{}]}]}]}', "article 1 is not in SQuAD's form"),
    ("a.conll", "a O\nb\nc O\n", "line 2 has 1 column where 2"),
    ("a.txt", "a O\n" * 20 + "b\n", "line 21 has 1 column where 2"),
    ("a.conll", "a\nb\n", "has 1 column, where CoNLL"),
    ("a.csv.gz", packed(TEXTS["a.csv"])[:-9], "damaged gzip"),
    ("a.parquet", FILES["a.parquet"][:-20], "damaged Parquet"),
    ("a.parquet", parquet({"label": [2]}, label=CLASSES), "holds the class 2"),
    ("a.xlsx", FILES["a.xlsx"][:-50], "no readable Excel"),
    ("a.xlsx", workbook(blank=[]), "no rows"),
    ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old or password-protected"),
    ("a.pkl", pickle.dumps(RECORDS), "not a text file"),
    ("a", {"train-0.parquet": FILES["a.parquet"], "test-0.parquet": FILES["a.parquet"]}, "several splits"),
    ("a", {"0.parquet": FILES["a.parquet"], "1.parquet": parquet({"other": [1]})}, "has the columns 'other'"),
    ("a", {"train/good/1.txt": "x", "test/good/1.txt": "y"}, "several splits"),
    ("a", {"sst2/train.tsv": "x", "mrpc/train.tsv": "y"}, "Name a file inside it"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[message for *_, message in REFUSED])
def test_bad_files_are_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_bombs_are_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", 100_000)
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", LONG)
    for name, content in {"a.gz": packed("a\n" * 10**6), "a.xlsx": out.getvalue()}.items():
        with pytest.raises(InputError, match="unpacks to more than 200 times"):
            read(name, content)


def repeated(count, *, nest=False, **options):
    text = pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), ["word " * 2000])
    column = pa.ListArray.from_arrays([0, count], text) if nest else text.cast(pa.string()) if options else text
    pq.write_table(pa.table({"text": column}), out := io.BytesIO(), compression="zstd", store_schema=False, **options)
    return out.getvalue()


def far_right(rows):
    book = openpyxl.Workbook()
    for row in range(1, rows):
        book.active.cell(row, 16_000, "x")
    book.save(out := io.BytesIO())
    return out.getvalue()


def far_down(row):
    book = openpyxl.Workbook()
    book.active.cell(row, 1, "x")
    book.save(out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize(
    "make",
    [
        lambda: repeated(5000),
        lambda: repeated(5000, nest=True),
        lambda: repeated(500, use_dictionary=False, column_encoding={"text": "DELTA_BYTE_ARRAY"}),
        lambda: parquet({"text": pa.nulls(10**6, pa.string())}),
        lambda: packed("\n" * 90_000 + "a"),
        lambda: "".join(f'{{"k{n}": 1}}\n' for n in range(2000)),
        lambda: far_right(100),
        lambda: far_down(10**6),
    ],
    ids=["dictionary", "list", "deltas", "nulls", "empty lines", "sparse keys", "sparse sheet", "empty rows"],
)
def test_no_format_expands_without_limit(read, make, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(InputError, match="unpacks to more than 200 times"):
        read("a", make())


def test_text_that_repeats_within_the_limit_is_read(read):
    assert len(read("a", repeated(50)).rows) == 50


WORD = st.text("ab#é-\xa0", min_size=1, max_size=4).filter(lambda word: word == word.strip())


@given(
    st.lists(
        st.lists(st.tuples(WORD, st.sampled_from(["O", "B-X", "I-X"])), min_size=1, max_size=4), min_size=1, max_size=4
    ),
    st.sampled_from(" \t"),
)
def test_conll_gives_back_the_sentences_that_were_written(tmp_path_factory, sentences, gap):
    text = "\n".join("".join(f"{word}{gap}{tag}\n" for word, tag in each) for each in [[("first", "O")], *sentences])
    (path := tmp_path_factory.getbasetemp() / "any.conll").write_text(text, "utf-8")
    rows = read_table(path, header_names=NAMES).rows[1:]
    assert [list(zip(*map(json.loads, row), strict=True)) for row in rows] == sentences
