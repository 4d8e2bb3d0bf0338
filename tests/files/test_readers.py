"""Files as people save them must give the same rows as a clean file, or a message with the cure."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinysearch
from tinysearch.dataset.columns import Columns
from tinysearch.dataset.reading import ReadOptions, read_dataset, require_learnable
from tinysearch.errors import InputError
from tinysearch.runtime.arrays import NO_TARGET
from tinysearch.tasks import Examples, class_index, label_names

ROWS = [
    ("A fine, warm film", "good"),
    ('He said "never again" and left', "bad"),
    ("It costs £5; the café was better", "bad"),
    ("NA", "bad"),
    ("null", "good"),
    ("Loved every minute of it", "good"),
]
EXAMPLES = Examples([(text,) for text, _ in ROWS], [label for _, label in ROWS])
SENTENCES = [f"this is sentence number {n} of the file" for n in range(8)]


def delimited(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


CLEAN = delimited([("text", "label"), *ROWS])


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, ReadOptions(**options))

    return read


def table(header, row):
    """Eight tab-separated rows from a template of {s}entence, {n}umber and {b}inary label."""
    rows = [row.format(s=sentence, n=n, b=n % 2) for n, sentence in enumerate(SENTENCES)]
    return "\n".join([header, *rows] if header else rows).replace("|", "\t")


SAVED_AS = {
    "clean": CLEAN,
    "tabs": delimited([("text", "label"), *ROWS], delimiter="\t"),
    "semicolons": delimited([("text", "label"), *ROWS], delimiter=";"),
    "pipes": delimited([("text", "label"), *ROWS], delimiter="|"),
    "all quoted": delimited([("text", "label"), *ROWS], quoting=csv.QUOTE_ALL),
    "backslashes": delimited([("text", "label"), *ROWS], doublequote=False, escapechar="\\", quoting=1),
    "single quotes": delimited([("text", "label"), *ROWS], quotechar="'"),
    "all in single quotes": delimited([("text", "label"), *ROWS], quotechar="'", quoting=csv.QUOTE_ALL, delimiter="\t"),
    "backticks": delimited([("text", "label"), *ROWS], quotechar="`"),
    "questions": delimited([("What did you think of the film?", "How would you sum it up?"), *ROWS]),
    "note beside": CLEAN.replace("\n", ",,\n").replace("null,good,,", "null,good,,checked on Monday"),
    "bare quotes": "\n".join(map("\t".join, [("text", "label"), *ROWS])),
    "excel hint": "sep=;\n" + delimited([("text", "label"), *ROWS], delimiter=";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "title": "Film reviews\nExported,2024\n\n" + CLEAN,
    "title that is a column name": "Sentiment\n" + CLEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n,\nNA") + "\n\n",
    "repeated header": CLEAN.replace("\nNA", "\ntext,label\nNA"),
    "stray spaces": CLEAN.replace(",good", " , good ").replace("text,label", " TEXT , Label "),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "pandas index": delimited([("", "text", "label"), *((n, *row) for n, row in enumerate(ROWS))]),
    "unknown names": delimited([("Kritik", "Urteil"), *ROWS]),
    "numbered names": delimited([(0, 1), *ROWS]),
    "no header": delimited(ROWS),
    "json lines": "".join(json.dumps({"label": label, "text": text}) + "\n\n" for text, label in ROWS),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_usual_form_gives_the_same_rows(read, form):
    assert read(SAVED_AS[form]).examples == EXAMPLES


def test_only_an_untidy_file_has_notes(read):
    assert read(CLEAN).notes == ()
    assert "1252" in read(SAVED_AS["cp1252"]).notes[0]
    assert "lines 5, 6" in read(SAVED_AS["empty rows"]).notes[0]
    assert "no header" in read(SAVED_AS["no header"]).notes[0]


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("closing", ['and so it ends"', 'he said "no" twice'])
def test_stray_quotes_swallow_no_rows(read, separator, closing):
    texts = ['"It begins', "in the middle", closing, "one more", "and another"]
    lines = [f"{n % 2}{separator}{text}" for n, text in enumerate(texts)]
    dataset = read("\n".join([f"label{separator}text", *lines]))
    assert dataset.examples.texts == [(text,) for text in texts]


def test_quoted_line_breaks_stay_in_the_text(read):
    dataset = read('text,label\r\n"well, then\r\nsecond line",a\r\n,b\r\nplain,b\r\n')
    assert dataset.examples == Examples([("well, then\nsecond line",), ("plain",)], ["a", "b"])
    assert "skipped 1 row with no text or no label (line 4)" in dataset.notes[0]


def test_spilled_cells_rejoin_the_text_but_never_the_label(read):
    dataset = read("class,message,,\nham,one, two,three\nspam,four,,\nham,five,,\n")
    assert dataset.examples.texts == [("one,two,three",), ("four",), ("five",)]
    assert "1 row (line 2)" in dataset.notes[0]
    with pytest.raises(InputError, match=r"beyond its last named column.*line 2"):
        read("message,class,\none,two,ham\nfour,spam,\nfive,ham,\n")


@pytest.mark.parametrize(
    ("header", "row", "text", "label"),
    [
        (
            "Quality|#1 ID|#2 ID|#1 String|#2 String",
            "{b}|{n}|{n}|{s}|{s}!",
            ("#1 String", "#2 String"),
            "Quality",
        ),
        ("index|sentence1|sentence2|label", "{n}|{s}|{s}!|{b}", ("sentence1", "sentence2"), "label"),
        ("hypothesis|premise|genre|gold_label", "{s}|{s}!|g{b}|{b}", ("premise", "hypothesis"), "gold_label"),
        ("question|answer", "{s}|yes{b}", ("question",), "answer"),
        ("text|label|label_text", "{s}|{b}|class {b}", ("text",), "label"),
        ("user_id|nr|words|is_spam", "{b}|{n}|{s}|{b}", ("words",), "is_spam"),
        ("left|right|same", "{s}|{s}!|{b}", ("left", "right"), "same"),
        ("satz|art", "这部电影真的非常好看{n}|{b}", ("satz",), "art"),
        ("", "gj0{b}|{b}||{s}", ("4",), "2"),
        ("", "question|{s}", ("2",), "1"),
    ],
)
def test_columns_are_inferred(read, header, row, text, label):
    dataset = read(table(header, row))
    assert dataset.columns == Columns(text, label)
    assert len(dataset.examples) == len(SENTENCES)


def test_a_column_passed_over_is_named(read):
    (note,) = read(table("notes|text|label", "{s}|{s}!|{b}")).notes
    assert "took column 'text' as the text, not 'notes'" in note


@pytest.mark.parametrize(
    ("header", "row", "flag"),
    [
        ("notes|answer|label", "{s}|{s}|{b}", "--text"),
        ("text|text|label", "{s}|{s}|{b}", "--text"),
        ("id|label", "{n}|{b}", "--text"),
        ("sentence1|sentence2|label", "|{s}|{b}", "--text"),
        ("text|spam|urgent", "{s}|x{b}|y{b}", "--label"),
        ("text|category|intent", "{s}|{b}|{b}", "--label"),
        ("id|text", "{n}|{s}", "--label"),
    ],
)
def test_doubt_names_the_flag_that_settles_it(read, header, row, flag):
    with pytest.raises(InputError, match=flag):
        read(table(header, row))


def test_stated_columns(read):
    content = table("A|B|C|spam|urgent", "{s}|{s}|{s}|{b}|{b}")
    assert read(content, text=["c", "a"], label="URGENT", pair=True).columns == Columns(("C", "A"), "urgent")
    assert read(table("", "{s}|{s}|{b}|{b}"), text=["2"], label="3").columns == Columns(("2",), "3")
    with pytest.raises(InputError, match=r"no column 'urgnet'. Did you mean 'urgent'.*'A', 'B'.*--label"):
        read(content, text=["a"], label="urgnet")
    for text in (["a", "a"], ["spam"]):
        with pytest.raises(InputError, match="--text takes"):
            read(content, text=text, label="spam")


def test_the_training_columns_are_preferred(read):
    like = Columns(("title",), "urgent")
    content = table("text|Title|label|urgent", "{s}|{s}|{b}|{b}")
    assert read(content, like=like).columns == Columns(("Title",), "urgent")
    assert read(CLEAN, like=like).columns == Columns(("text",), "label")
    assert read(table("", "{b}|{s}"), like=Columns(("1",), "2")).columns == Columns(("2",), "1")
    with pytest.raises(InputError, match=r"1 text column.*training data has 2"):
        read(CLEAN, like=Columns(("premise", "hypothesis"), "label"))


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "id,text,label\n1,first,\n2,,a\n3,third,b\n", ["first", "", "third"]),
        ("a.csv", 'text\n"one, two"\n""\nthree\n', ["one, two", "", "three"]),
        ("a.csv", "text\none, two\nthree, four\n", ["one, two", "three, four"]),
        ("a.txt", '"Well, I think\nthat it is, fine"\n', ['"Well, I think', 'that it is, fine"']),
        ("a.jsonl", '{"text": "a\u2028b"}\n{"text": null}\n{"text": "c \\ud83d"}', ["a\u2028b", "", "c ?"]),
    ],
)
def test_unlabelled_rows_all_stay(read, name, content, texts):
    dataset = read(content, name, labelled=False)
    assert dataset.examples == Examples([(text,) for text in texts], None)
    assert dataset.columns.label is None


def labelled(labels):
    return "".join(json.dumps({"text": f"text {n}", "label": each}) + "\n" for n, each in enumerate(labels))


@pytest.mark.parametrize(
    ("written", "expected", "note"),
    [
        ([1, 1.0, "1.00", "1E+00", 0, "01"], ["1", "1", "1", "1", "0", "01"], None),
        (
            [True, False, "NA", "null", "a", "A"],
            ["true", "false", "NA", "null", "a", "A"],
            "'NA', 'null' counts as a class",
        ),
        (["Y", "N", "y"], ["Y", "N", "y"], "'Y and y' are different classes"),
        (
            ["not spam", "spam", "not  spam", "not\xa0spam", "spam\u200b"],
            ["not spam", "spam", "not spam", "not spam", "spam"],
            "merged",
        ),
        (["ham", "spam", "#N/A", "none"], ["ham", "spam", "none"], "took '#N/A' to mean that a row has no label"),
        (["ham", "spam", "None"], ["ham", "spam", "None"], "'None' counts as a class"),
        (["Low", "High", "None"], ["Low", "High", "None"], None),
        ([0, 1, "n/a"], ["0", "1"], "took 'n/a'"),
        (["Spam", "spam", "Spam", "ham"], ["Spam", "Spam", "Spam", "ham"], "merged 'spam'"),
        ([0, None, float("nan"), 1], ["0", "1"], "skipped 2 rows with no text or no label (lines 2, 3)"),
        ([0, 1, "unsure"], ["0", "1", "unsure"], "not 'unsure' (line 3)"),
    ],
)
def test_label_spellings(read, written, expected, note):
    dataset = read(labelled(written))
    assert dataset.examples.labels == expected
    assert note in dataset.notes[0] if note else not dataset.notes


@pytest.mark.parametrize("mark", ["NA", "null", "?", "#N/A", "nan"])
@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ([n / 7 for n in range(40)], "regression"),
        ([["a"], ["a", "b"]] * 20, "multilabel"),
        ([[0.2, 0.8], [0.9, 0.1]] * 20, "classification"),
    ],
)
def test_a_missing_label_never_changes_the_task(read, mark, labels, task):
    dataset = read(labelled([*labels, mark]))
    assert (dataset.task, dataset.examples) == (task, read(labelled(labels)).examples)
    assert repr(mark) in dataset.notes[0]


def test_none_is_an_answer_and_no_missing_label(read):
    assert read(labelled([["a"], ["a", "b"], "none"])).examples.labels == ['["a"]', '["a", "b"]', "[]"]
    assert read(labelled([1, 2, "none"])).examples.labels == ["1", "2", "none"]


def test_another_file_may_spell_a_class_with_invisible_characters():
    assert class_index(["not spam", "spam"], ["Not\xa0 spam", "\u200espam", "ham"]).tolist() == [0, 1, NO_TARGET]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "очень хороший фильм про войну"),
        ("cp932", "とても良い映画でした、また見たい"),
        ("cp1252", "Größe für die Straße"),
        ("utf-16-le", "a café"),
        ("utf-8", "an escape \x1b$B and +AGE- in a café"),
    ],
)
def test_an_encoding_is_guessed(read, encoding, text):
    assert read(f"text,label\n{text},a\n{text},b\n".encode(encoding)).examples.texts == [(text,)] * 2


def test_a_stated_encoding_overrules_the_guess(tmp_path):
    (path := tmp_path / "old.csv").write_bytes(CLEAN.encode("mac-roman"))
    result = tinysearch.data(path, encoding="mac-roman")
    assert (result.preview[2]["text"], result.warnings) == (ROWS[2][0], ())
    with pytest.raises(InputError, match=r"line 4 holds bytes that are not utf-8.*--encoding"):
        tinysearch.data(path, encoding="utf-8")
    with pytest.raises(InputError, match="--encoding: 'base64' is no text encoding"):
        tinysearch.data(path, encoding="base64")


def test_label_names_have_a_stable_order():
    assert label_names(["10", "2", "-1", "2"]) == ("-1", "2", "10")
    assert label_names(["b", "10", "C", "2", "a"]) == ("10", "2", "a", "b", "C")


@pytest.mark.parametrize(
    ("labels", "fault"),
    [
        (["a"] * 5, "single class"),
        ([n / 7 for n in range(100)], "--task regression"),
        ([f"name {n}" for n in range(20)], "20 different values"),
        ([["a"], ["a", "b"]] * 5, "lists"),
        (["joy", "anger", "joy, anger"] * 5, "lists"),
    ],
)
def test_labels_that_are_not_classes_are_refused(read, labels, fault):
    with pytest.raises(InputError, match=f"{fault}.*--label"):
        require_learnable(read(labelled(labels), task="classification"), Path("data"))


@pytest.mark.parametrize("labels", [[0, 1], [0.5, 1, 1.5] * 4, ["[a]", "Food, drink"] * 2, [*range(77)] * 2])
def test_classes_are_accepted(read, labels):
    dataset = read(labelled(labels))
    require_learnable(dataset, Path("data"))
    assert dataset.task == "classification"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "text,label\nfine,a\none, two,b\nok,a\n", "line 3 has 3 cells where 2"),
        ("a.csv", "text,label\none, two,a\nthree, four,b\n", "line 2 has 3 cells where 2"),
        ("a.tsv", "text\tlabel\nfine\ta\nno label\nok\ta\n", "line 3 has 1 cell where 2"),
        ("a.csv", 'text,label\nfine,a\n"one, two,b\nok,a\n', "line 3: a quoted cell is not closed"),
        ("a.csv", "text,label\nfine,\nok,\n", "No row"),
        ("a.jsonl", '{"text": "a", "label": 1}\n\n{"text": \n', "line 3 is not valid JSON"),
        ("a.jsonl", "[1, 2]\n", "line 1 is not a JSON object"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_files_are_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_bad_paths_are_refused(tmp_path):
    (tmp_path / "train.csv").touch()
    with pytest.raises(InputError, match=r"does not exist.*Did you mean 'train.csv'"):
        read_dataset(tmp_path / "trian.csv", ReadOptions())


QUICK = settings(derandomize=True, max_examples=100, deadline=None, database=None)
AWKWARD_TEXT = st.text("ab é\"',;|\t\n\\", max_size=12).map(lambda text: f"{text}x".strip())


@QUICK
@given(rows=st.lists(st.tuples(AWKWARD_TEXT, st.sampled_from("pq")), min_size=1), sep=st.sampled_from(",;|\t"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, sep):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(delimited([("text", "label"), *rows], delimiter=sep).encode())
    assert read_dataset(path, ReadOptions()).examples == Examples(
        [(text,) for text, _ in rows], [label for _, label in rows]
    )


@QUICK
@given(
    rows=st.lists(st.tuples(st.text("ab \"',;", max_size=9).map("x{}x".format), st.sampled_from("pq")), min_size=2),
    sep=st.sampled_from(",;\t"),
    escaping=st.sampled_from([{}, {"doublequote": False, "escapechar": "\\"}]),
)
def test_what_is_quoted_with_apostrophes_is_read_back(tmp_path_factory, rows, sep, escaping):
    path = tmp_path_factory.getbasetemp() / "apostrophes.csv"
    path.write_text(
        delimited([("text", "label"), *rows], delimiter=sep, quotechar="'", quoting=csv.QUOTE_ALL, **escaping)
    )
    assert read_dataset(path, ReadOptions()).examples.texts == [(text,) for text, _ in rows]


def test_prose_that_begins_and_ends_with_apostrophes_keeps_them(read):
    texts = [
        "'s a fine film",
        "'Tis for the dogs'",
        "'' quoted '' words",
        "plain",
        "'so he said'",
        "and more",
        "one more",
    ]
    dataset = read("text\tlabel\n" + "".join(f"{text}\t{n % 2}\n" for n, text in enumerate(texts)))
    assert dataset.examples.texts == [(text,) for text in texts]


@QUICK
@given(
    pieces=st.lists(st.sampled_from(["text", "label", "a b", "1", "{", *"\"',;\t\n\n\n "]), max_size=20),
    is_labelled=st.booleans(),
)
def test_any_text_is_read_or_refused(tmp_path_factory, pieces, is_labelled):
    path = tmp_path_factory.getbasetemp() / "anything.csv"
    path.write_text("".join(pieces))
    try:
        assert len(read_dataset(path, ReadOptions(labelled=is_labelled)).examples) > 0
    except InputError as error:
        assert path.name in str(error)


PIECES = [
    *(each.encode() for each in ",;\t\n\r\"'[]{}: 01"),
    b"text",
    b"label",
    b"a b c",
    b"B-X",
    b"\xff",
    b"\0",
    b"\x1f\x8b",
    b"PK\x03\x04",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=40).map(b"".join) | st.binary(max_size=60),
    st.sampled_from(["csv", "tsv", "jsonl", "txt", "conll"]),
)
def test_any_bytes_give_rows_or_our_own_error(tmp_path_factory, content, suffix):
    (path := tmp_path_factory.mktemp("any") / f"rows.{suffix}").write_bytes(content)
    with suppress(InputError):
        assert tinysearch.data(path).rows > 0
