"""Annotation tools' exports give the labels that their annotators meant."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinysearch
from support import make_rows, write_csv
from tinysearch import InputError
from tinysearch.dataset.reading import ReadOptions, read_dataset, require_learnable
from tinysearch.runtime.entities import entities
from tinysearch.tasks import Examples, TaskConfig, class_index
from tinysearch.tasks.tagging import Tagging

ROWS = make_rows(40, 0, ("bad", "good"))
TEXT = "Ada Byron left Paris, at last."
TAGS = ["B-PER", "I-PER", "O", "B-LOC", "O", "O", "O", "O"]


def read(content, name="data.jsonl", **options):
    if not isinstance(content, str):
        content = json.dumps(content) if name.endswith(".json") else "\n".join(map(json.dumps, content))
    Path(name).write_text(content, "utf-8")
    return read_dataset(Path(name), ReadOptions(**{"labelled": None} | options))


def spans(text, start="start", end="end", kind="label", **more):
    places = [(text.index(word), word, name) for word, name in (("Ada Byron", "PER"), ("Paris", "LOC"))]
    return [{start: at, end: at + len(word), kind: name, **more} for at, word, name in places]


def triples(text):
    return [[*each.values()] for each in spans(text)]


def studio(text, *results, cancelled=False):
    annotation = {"id": 1, "was_cancelled": cancelled, "result": [{"value": each} for each in results]}
    return {"id": 1, "data": {"text": text}, "annotations": [annotation], "predictions": []}


def studio_spans(text):
    return [
        {"start": start, "end": end, "text": text[start:end], "labels": [kind]} for start, end, kind in triples(text)
    ]


TOOLS = {
    "spacy": lambda text: [text, {"entities": triples(text)}],
    "doccano": lambda text: {"id": 1, "text": text, "label": triples(text), "Comments": []},
    "doccano-relations": lambda text: {"text": text, "entities": spans(text, "start_offset", "end_offset")},
    "prodigy": lambda text: {
        "text": text,
        "tokens": [{"text": "Ada", "start": 0, "end": 3, "id": 0}],
        "spans": spans(text, token_start=0),
        "_input_hash": 5,
        "answer": "accept",
    },
    "label-studio": lambda text: studio(text, *studio_spans(text)),
    "label-studio-min": lambda text: {"text": text, "label": studio_spans(text), "annotator": 1, "lead_time": 2.5},
}


@pytest.mark.parametrize("lead", ["", "  \n"])
@pytest.mark.parametrize("tool", TOOLS)
def test_offsets_give_tagged_words(tool, lead):
    dataset = read([TOOLS[tool](f"{lead}{TEXT} {at}") for at in range(12)], "data.json")
    assert (dataset.task, dataset.examples.texts[3]) == ("tagging", ("Ada Byron left Paris , at last . 3",))
    assert list(map(json.loads, dataset.examples.labels)) == [[*TAGS, "O"]] * 12


@given(st.lists(st.tuples(st.sampled_from(["a", "Éa", "👍", "東", "12"]), st.booleans()), min_size=1), st.booleans())
def test_marked_words_come_back_however_emoji_are_counted(tmp_path_factory, words, is_utf16):
    text, marks = " ", []
    for word, is_marked in [("first", True), *words, ("the last", True)]:
        start, end = (len(each.encode("utf-16-le")) // 2 if is_utf16 else len(each) for each in (text, text + word))
        marks += [[start, end, "X"]] if is_marked else []
        text += f"{word} "
    dataset = read([{"text": text, "label": marks}], str(tmp_path_factory.getbasetemp() / "any.jsonl"))
    wanted = ["B-X", *("B-X" if is_marked else "O" for _, is_marked in words), "B-X", "I-X"]
    assert json.loads(dataset.examples.labels[0]) == wanted


def test_odd_marks_are_mended_aloud_or_refused():
    rows = [{"text": TEXT, "label": [[0, 9, "PER"], [4, 9, "X"], [15, 18, "LOC"]]}, {"text": "Hi", "label": []}]
    dataset = read(rows)
    assert list(map(json.loads, dataset.examples.labels)) == [TAGS, ["O"]]
    assert all(fact in " ".join(dataset.notes) for fact in ("widened 1 mark", "left out 1 mark", "1 row with no"))
    typed = [{"text": text, "label": [[0, 3, kind]]} for text, kind in (("Ada", "PER"), ("Bob", " per"), ("", "PER"))]
    assert read(typed).examples.labels == ['["B-PER"]'] * 2
    with pytest.raises(InputError, match="line 1: the 'PER' from 40 to 44 marks no word"):
        read([{"text": TEXT, "label": [[40, 44, "PER"]]}])
    with pytest.raises(InputError, match="marks entities"):
        read(rows, task="classification", label="label")


def test_a_tagger_learns_from_offsets_and_is_scored_on_them(plain_bert):
    rows = [{"text": f"{text} great", "label": [[len(text) + 1, len(text) + 6, "X"]]} for text, _ in make_rows(60, 0)]
    read(rows)
    options = {"arch": "1-32-64-4-32", "steps": 60, "learning_rate": 3e-3, "augment": False, "precision": "fp32"}
    folder = tinysearch.run(model=plain_bert, data="data.jsonl", **options).path
    assert tinysearch.eval(folder, data="data.jsonl").score > 0.7
    assert tinysearch.predict(folder, data="data.jsonl").predictions[0].spans[-1].text == "great"


def test_only_what_prodigys_annotator_accepted_is_an_example():
    answers = ["accept", "accept", "reject", "ignore"] * 10
    rows = [{"text": text, "_task_hash": 1, "answer": each} for (text, _), each in zip(ROWS, answers, strict=True)]
    wanted = [label for (_, label), each in zip(ROWS, answers, strict=True) if each == "accept"]
    for field in (lambda label: {"label": label}, lambda label: {"accept": [label], "options": [{"id": "bad"}]}):
        dataset = read([row | field(label) for row, (_, label) in zip(rows, ROWS, strict=True)])
        assert (dataset.task, dataset.examples.labels, len(dataset.unlabelled)) == ("classification", wanted, 20)
    binary = [row | {"label": "RUDE"} for row in rows]
    with pytest.raises(InputError, match="--label answer"):
        read(binary)
    assert read(binary, label="answer").examples.labels == [each for each in answers if each != "ignore"]
    assert len(read(binary, like=read(binary, label="answer").columns).examples) == 30
    assert len(read(binary, labelled=False).examples) == 40
    assert len(read([row | {"text": TEXT, "spans": spans(TEXT)} for row in rows]).examples) == 20


def test_label_studios_skipped_annotations_are_not_examples():
    rows = [studio(text, {"choices": [label]}, cancelled=at < 5) for at, (text, label) in enumerate(ROWS)]
    rows[0]["annotations"] += studio("", {"choices": ["second"]})["annotations"]
    assert read(rows, "data.json").examples.labels == ["second", *(label for _, label in ROWS[5:])]
    rows = [studio(f"{TEXT} {at}", *studio_spans(TEXT)[: at % 3], cancelled=at < 2) for at in range(9)]
    assert [json.loads(each).count("O") for each in read(rows, "data.json").examples.labels] == [6, *[9, 7, 6] * 2]


def test_choices_and_entities_in_one_file_follow_the_task():
    rows = [studio(f"{TEXT} {at}", {"choices": ["ab"[at % 2]]}, *studio_spans(TEXT)) for at in range(12)]
    assert read(rows, "data.json").examples.labels == ["a", "b"] * 6
    assert json.loads(read(rows, "data.json", task="tagging").examples.labels[0]) == [*TAGS, "O"]


@pytest.mark.parametrize("label", [None, "topic", "topic.choices"])
def test_a_cell_may_hold_one_choice_or_several(label):
    cells = [json.dumps({"choices": ["a, b", "c"]}), "a, b", "c", "d"] * 10
    path = write_csv(Path("a.csv"), zip((text for text, _ in ROWS), cells, strict=True), ["text", "topic"])
    labels = read_dataset(path, ReadOptions(label=label)).examples.labels
    assert labels[:3] == ['["a, b", "c"]', '["a, b"]', '["c"]']


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["a#b", "a", "b", "b#a"], ['["a", "b"]', '["a"]']),
        (["C##Java", "C#", "Java"], ['["C#", "Java"]', '["C#"]']),
        (["FOOD#TASTE", "FOOD#PRICE", "C#"], ["FOOD#TASTE", "FOOD#PRICE"]),
        (["F#A;S#B", "F#A", "S#B"], ['["F#A", "S#B"]', '["F#A"]']),
    ],
)
def test_a_hash_joins_labels_only_where_its_parts_are_labels(cells, wanted):
    rows = [{"text": text, "label": cells[at % len(cells)]} for at, (text, _) in enumerate(ROWS)]
    assert read(rows).examples.labels[:2] == wanted


def test_doccanos_lists_of_one_class_are_classes():
    rows = [{"text": text, "label": [label][: at % 10], "Comments": []} for at, (text, label) in enumerate(ROWS)]
    assert (read(rows).task, len(read(rows).examples)) == ("classification", 36)


RASA = """version: "3.1"
nlu:
- intent: no
  examples: |
    - not at all
    - never: I mean it
- synonym: city
  examples: |
    - town
- intent: travel
  examples:
  - text: fly to [New York](city:NYC) [today]{"entity": "date", "role": "out"}
stories:
- story: one
"""


@pytest.mark.parametrize("name", ["nlu.yml", "nlu.txt"])
def test_rasas_intents_and_entities(name):
    text = RASA.replace("- text: fly", "- text: |\n      fly")
    examples = read(text, name).examples
    assert examples.texts == [("not at all",), ("never: I mean it",), ("fly to New York today",)]
    assert examples.labels == ["no", "no", "travel"]
    assert json.loads(read(text, name, task="tagging").examples.labels[2]) == ["O", "O", "B-city", "I-city", "B-date"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yml", "nlu:\n- intent: a\n examples: b\n", "as YAML.*line 3"),
        ("a.yml", "a: &a [x, x]\nb: [*a, *a]\n", "an alias"),
        ("a.xml", "<rows>\n<row>some text</row>\n</rows>\n", "a structure that is not read"),
        ("a.txt", '<?xml version="1.0"?>\n<rows/>\n', "a structure that is not read"),
        ("nlu.md", "## intent:greet\n- hello there\n- good day\n", "a structure that is not read"),
    ],
)
def test_a_structured_file_is_never_plain_text(name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content, name)


@pytest.mark.parametrize(
    "tags",
    [
        "O B-ORG M-ORG E-ORG S-LOC",
        "O B-ORG M-ORG E-ORG W-LOC",
        "O B-ORG I-ORG L-ORG U-LOC",
        "O b-ORG i-ORG i-ORG b-LOC",
        "O ORG-B ORG-I ORG-I LOC-B",
        "O ORG_B ORG_M ORG_E LOC_S",
        "O B:ORG I:ORG I:ORG B:LOC",
        "O ORG ORG ORG LOC",
    ],
)
def test_each_scheme_gives_the_same_entities(tags):
    rows = Examples([("a b c d e",)], [json.dumps(tags.split())])
    task = Tagging(Tagging.specify(rows, None, TaskConfig()))
    assert list(entities(task.targets(rows.texts, rows.labels)[0].tags)) == [("ORG", 1, 3), ("LOC", 4, 4)]


@pytest.mark.parametrize("odd", ["C-ORG", "0", "ORG"])
def test_a_tag_that_no_scheme_explains_is_refused_until_it_is_renamed(odd):
    rows = Examples([("a b c",)], [json.dumps(["O", "B-ORG", odd])])
    with pytest.raises(InputError, match=f"No scheme of tags explains '{odd}'.*--label-map"):
        Tagging.specify(rows, None, TaskConfig())
    assert Tagging.specify(rows, None, TaskConfig(label_map={odd: "I-ORG"})).classes == ("B-ORG", "I-ORG", "O")


def test_parts_of_speech_are_no_scheme():
    rows = Examples([("a b c d",)], [json.dumps(["N-S", "V-P", "DET", "M-X"])])
    assert Tagging.specify(rows, None, TaskConfig()).renamed == {}


def conll(line):
    words = [("Ada", "B-PER", "O"), ("of", "O", "O"), ("Bank", "B-ORG", "O"), ("Lisbon", "I-ORG", "B-LOC")]
    return ("".join(line.format(at + 1, *word) + "\n" for at, word in enumerate(words)) + "\n") * 3


@pytest.mark.parametrize("name", ["a.conll", "a.tsv"])
def test_several_columns_of_tags_are_never_chosen_among_in_silence(name):
    outer = '["B-PER", "O", "B-ORG", "I-ORG"]'
    with pytest.raises(InputError, match=r"any of '3', '4'\. Choose with --label"):
        read(conll("{}\t{}\t{}\t{}"), name)
    assert read(conll("{}\t{}\t{}\t{}"), name, label="3").examples.labels[0] == outer
    wide = read(conll("doc\t{}\t{}\tNN\tB-NP\t{}\t-"), name)
    assert (wide.examples.texts[0], wide.examples.labels[0]) == (("Ada of Bank Lisbon",), outer)
    assert "not '2', '4', '5', '7'" in wide.notes[-1]
    assert json.loads(read(conll("{1}\tNN\t{2}"), name, label="2").examples.labels[0]) == ["NN"] * 4


@pytest.mark.parametrize("line", ["{2}\t{1}", "{1} NN B-NP {2}"])
def test_the_words_and_tags_are_found_in_any_order(line):
    examples = read(conll(line), "a.bio").examples
    assert (examples.texts[0], json.loads(examples.labels[0])[:2]) == (("Ada of Bank Lisbon",), ["B-PER", "O"])


def test_files_that_only_look_annotated_are_read_as_they_are():
    table = "".join(f"r{at}\t{text}\tT-{at}\t{label}\n" for at, (text, label) in enumerate(ROWS))
    assert read(f"id\ttext\tticket\tlabel\n\n{table}", "a.tsv").task == "classification"
    assert len(read('text,label\n"my file has\nnlu:\nin it",a\nfine,b\n', "a.csv").examples) == 2
    tagged = {"hashtags": [{"start": 0, "end": 3, "tag": "x"}]}
    posts = read([{"text": text, "toxic": label, "entities": tagged} for text, label in ROWS])
    assert (posts.columns.label, "--task tagging" in posts.notes[0]) == ("toxic", True)
    assert Tagging.specify(Examples([("a b c",)], ['["O", "E-MAIL", "PHONE"]']), None, TaskConfig()).renamed == {}


def test_offsets_in_a_csv_count_leading_spaces_and_others_are_refused():
    rows = [(f"     {TEXT} {at}", json.dumps(triples(f"     {TEXT}"))) for at in range(9)]
    content = "text,label\n" + "".join('"{}","{}"\n'.format(text, marks.replace('"', '""')) for text, marks in rows)
    assert json.loads(read(content, "a.csv").examples.labels[0]) == [*TAGS, "O"]
    with pytest.raises(InputError, match="most entities begin or end within a word"):
        read([{"text": f"{TEXT} {at}", "label": [[0, 2, "PER"]]} for at in range(9)])


def test_label_studios_questions_are_kept_apart():
    rows = [studio(text, {"choices": [label]}, {"choices": ["ab"[at % 2]]}) for at, (text, label) in enumerate(ROWS)]
    for row in rows:
        for each, name in zip(row["annotations"][0]["result"], ("mood", "desk"), strict=True):
            each["from_name"] = name
    with pytest.raises(InputError, match="several questions: 'desk', 'mood'"):
        read(rows, "a.json")
    trained = read(rows, "a.json", label="desk")
    assert trained.examples.labels == read(rows, "a.json", like=trained.columns).examples.labels == ["a", "b"] * 20
    rows = [studio(f"{TEXT} {at}", *studio_spans(TEXT)) for at in range(12)]
    assert (
        read([row | {"data": row["data"] | {"category": "ab"[at % 2]}} for at, row in enumerate(rows)]).task
        == "tagging"
    )


def test_codes_stay_as_they_are_written():
    codes = ["008.0", "008.00", "250.0", "250.00", "250.01", *(f"4{at}.1" for at in range(10))]
    rows = "text,label\n" + "".join(f"some text {at},{codes[at % 15]}\n" for at in range(60))
    assert (read(rows, "a.csv").task, read(rows, "a.csv").examples.labels[:15]) == ("classification", codes)
    stated = read(rows.replace("008", "108"), "a.csv", task="classification")
    assert stated.examples.labels[2:15] == codes[2:]
    require_learnable(stated, Path("a.csv"))
    assert class_index(["250.00", "250.0"], read("text,label\nsome text,250.0\n", "a.csv").examples.labels) == [1]


@pytest.mark.parametrize("text", ["Доставка задержалась", "un café crème", "荷物が届かない"])
@pytest.mark.parametrize("place", [0, 30])
def test_a_cut_character_is_named_by_its_line(text, place):
    rows = [f"{text} {at},{at % 2}".encode() for at in range(40)]
    rows[place] = "é".encode()[:1] + b",1"
    Path("a.csv").write_bytes(b"\n".join([b"text,label", *rows]))
    with pytest.raises(InputError, match=f"line {place + 2} holds bytes that are not utf-8"):
        tinysearch.data("a.csv")


def test_a_nul_in_a_text_is_dropped():
    for count in 1, 500:
        dataset = read("text,label\nan err\0or here,a\n" + "all is fine,b\n" * count, "a.csv")
        assert (dataset.examples.texts[0], dataset.notes) == (("an error here",), ())


def test_output_in_a_code_page_escapes_what_that_lacks():
    Path("a.csv").write_text("text,label\n" + "荷物が届かない,配送\n返金して,返金\n" * 9, "utf-8")
    line, environment = [sys.executable, "-m", "tinysearch", "data", "a.csv"], {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u914d\u9001" in subprocess.check_output(line, env=os.environ | environment)
