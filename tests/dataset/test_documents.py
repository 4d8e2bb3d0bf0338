"""Several text columns are one document, unless the task compares them."""

import random

import pytest

from support import write_csv
from tinysearch.dataset.columns import Columns
from tinysearch.dataset.reading import ReadOptions, read_dataset, stream_texts
from tinysearch.errors import InputError

WORDS = ["the", "report", "table", "window", "garden", "meeting", "river", "paper", "morning", "chair", "road"]


def cell(kind, row, rng):
    """A number is that many words. With a question mark, most rows have none."""
    if kind.rstrip("?").isdecimal():
        return "" if kind.endswith("?") and row % 3 else " ".join(rng.choices(WORDS, k=int(kind.rstrip("?"))))
    return {
        "class": ["bug", "question"][row % 2],
        "grade": row % 3,
        "same": f"the {WORDS[row % 4]} is on the table",
        "asked": f"where is the {WORDS[row // 3]} now",
        "fixed": "say what this text is about",
        "gappy": ["bug", "question"][row % 2 + (row == 4)] if row != 7 else "",
        "list": ", ".join(rng.sample(WORDS, 5)),
        "tags": " ".join(rng.choices(["O", "B-a", "I-a", "B-b"], k=6)),
    }[kind]


@pytest.fixture
def file(tmp_path):
    def write(layout, *, header=True):
        names, kinds = zip(*(each.split("=") for each in layout.split()), strict=True)
        rng = random.Random(0)
        rows = [[cell(kind, row, rng) for kind in kinds] for row in range(30)]
        return write_csv(tmp_path / "data.csv", *((rows, names) if header else (rows[1:], rows[0])))

    return write


@pytest.mark.parametrize(
    ("layout", "fields"),
    [
        ("title=5 body=14", "title body"),
        ("Subject=2 message=14?", "Subject message"),
        ("summary=5 description=30 steps=25?", "summary description steps"),
        ("body=60 title=5", "title body"),
        ("review=9 review_title=3", "review review_title"),
        ("betreff=5 nachricht=20", "betreff nachricht"),
        ("pros=8 cons=8 advice=8", "pros cons advice"),
        ("title=5 comment=14", "title comment"),
        ("title=5 comment_text=14 resolution=9", "title comment_text"),
        ("subject=5 comments=14", "subject comments"),
        ("headline=6 clean_text=30", "headline clean_text"),
        ("title=5 body=14 resolution=9 author_name=4", "title body"),
    ],
)
def test_columns_of_prose_are_joined(file, layout, fields):
    dataset = read_dataset(file(f"{layout} label=class"), ReadOptions())
    assert dataset.columns.fields == tuple(fields.split())
    assert (len(dataset.examples), {len(row) for row in dataset.examples.texts}) == (30, {1})
    assert any("into one text; --text chooses" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "other",
    [
        *(f"{name}=9" for name in ("explanation", "annotatorNotes", "agent_response", "comment", "translation")),
        *(f"{name}=9" for name in ("cleaned", "message_en", "user_location", "created_at")),
        *("queue=same", "products=list"),
    ],
)
def test_what_could_give_the_label_away_is_left_out_and_named(file, other):
    dataset = read_dataset(file(f"message=9 {other} label=class"), ReadOptions())
    assert dataset.columns == Columns(("message",), "label")
    assert f"not {other.partition('=')[0]!r}" in dataset.notes[0]


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("premise=9 hypothesis=5 label=class", {"text": ["premise", "hypothesis"]}),
        ("q1=9 q2=9 label=class", {}),
        ("response_a=9 response_b=9 label=class", {}),
        ("claim=6 evidence=20 label=class", {}),
        ("qtext=same atext=20 label=class", {}),
        ("question_text=same answer_text=20 label=class", {}),
        ("query_body=same doc_body=20 label=class", {}),
        ("question_text=9 answer_text=20 label=class", {}),
        ("question=9 answer=same label=grade", {}),
        ("question=9 answer=same label=class", {"pair": True}),
        ("old=9 new=9 similarity=grade", {}),
        ("query=same product=9 label=grade", {}),
        ("need=same offer=9 label=grade", {"hints": ["regression", "ranking"]}),
        ("need=same offer=9 label=grade", {"task": "ranking"}),
        ("said=9 meant=9 label=class", {"joins": False}),
        ("title=5 body=14 label=class", {"pair": True}),
    ],
)
def test_columns_that_the_task_compares_are_a_pair(file, layout, options):
    columns = read_dataset(file(layout), ReadOptions(**options)).columns
    assert (columns.text, columns.fields) == (tuple(each.partition("=")[0] for each in layout.split()[:2]), ())


@pytest.mark.parametrize(
    "names",
    ["qtext atext", "question answer_text", "question candidate_answer", "query_text passage", "prompt response"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_repeated_question_is_paired_with_its_candidates(file, names, order):
    question, candidate = names.split()
    layout = " ".join([f"{question}=asked", f"{candidate}=20"][::order])
    assert read_dataset(file(f"{layout} label=grade"), ReadOptions()).columns.text == (question, candidate)


@pytest.mark.parametrize("names", ["question answer", "question_text answer_text", "message prompt"])
@pytest.mark.parametrize("label", ["category=class", "category=gappy", "department=class"])
def test_a_repeated_text_that_decides_the_label_is_no_side_of_a_pair(file, names, label):
    text, canned = names.split()
    dataset = read_dataset(file(f"{text}=9 {canned}=same {label}"), ReadOptions())
    assert dataset.columns == Columns((text,), label.partition("=")[0])
    assert f"not {canned!r}" in dataset.notes[0]


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("prompt=fixed text=9", "text"),
        ("system_prompt=same message=9", "message"),
        ("question=asked annotator_notes=9", "question"),
        ("message=asked comment=9", "message"),
    ],
)
def test_instructions_and_remarks_are_no_part_of_the_text(file, layout, text):
    assert read_dataset(file(f"{layout} label=grade"), ReadOptions()).columns == Columns((text,), "label")


def test_without_a_header_their_lengths_decide(file):
    for layout, fields in (("a=class b=5 c=30", ("2", "3")), ("a=class b=9 c=9", ())):
        columns = read_dataset(file(layout, header=False), ReadOptions()).columns
        assert (columns.sources, columns.fields) == (("2", "3"), fields)


def test_either_reading_can_be_forced(file):
    path = file("premise=9 hypothesis=5 notes=9 label=class")
    assert read_dataset(path, ReadOptions(pair=False)).columns.fields == ("premise", "hypothesis")
    names = ("notes", "hypothesis", "premise")
    assert read_dataset(path, ReadOptions(names)).columns.fields == names
    with pytest.raises(InputError, match="--pair needs two text columns"):
        read_dataset(path, ReadOptions(names, pair=True))
    with pytest.raises(InputError, match="ranking takes two text columns"):
        read_dataset(path, ReadOptions(names, task="ranking"))


@pytest.mark.parametrize("layout", ["title=5 text=6 label=tags", "text=6 ner=tags"])
def test_a_tagger_reads_one_column(file, layout):
    dataset = read_dataset(file(layout), ReadOptions())
    assert (dataset.task, dataset.columns.sources) == ("tagging", ("text",))


def test_a_row_needs_text_in_only_one_field(tmp_path):
    rows = [("Crash", "It stops.", "a"), ("", "No title", "b"), ("No body", "", "a"), ("", "", "b")]
    path = write_csv(tmp_path / "data.csv", rows, ("title", "body", "label"))
    dataset = read_dataset(path, ReadOptions(["title", "body"]))
    assert dataset.examples.texts == [("Crash\nIt stops.",), ("No title",), ("No body",)]
    assert "--pair" in dataset.notes[0]


def test_another_file_is_joined_in_the_training_order_from_the_fields_that_it_has(file):
    like = read_dataset(file("q1=5 q2=9 steps=9 label=class"), ReadOptions()).columns
    dataset = read_dataset(file("q2=9 extra=9 q1=30 label=class"), ReadOptions(like=like))
    assert dataset.columns.fields == ("q1", "q2")
    assert "the rest count as empty" in dataset.notes[0]
    assert read_dataset(file("text=9 label=class"), ReadOptions(like=like)).columns == Columns(("text",), "label")


def test_every_piece_of_a_long_file_is_joined_alike(tmp_path):
    path = write_csv(tmp_path / "data.csv", [("one", "two")] * 20_001, ("q1", "q2"))
    reading = ReadOptions(labelled=False, like=Columns(("q1 + q2",), None, fields=("q1", "q2")))
    assert [{*piece.examples.texts} for _, piece in stream_texts(path, reading)] == [{("one\ntwo",)}] * 2
