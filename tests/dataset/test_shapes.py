"""Files whose rows are grouped, nested or run together give the examples of a plain table."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinysearch
from support import make_rows, write_csv
from tinysearch import InputError
from tinysearch.dataset.reading import ReadOptions, read_dataset, stream_texts

ROWS = make_rows(41, 0, ("0", "1"))
BY_CLASS = {name: [text for text, label in ROWS if label == name] for name in "01"}


def read(content, name="data.json", **options):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_dataset(Path(name), ReadOptions(**{"labelled": None} | options))


def lines(template):
    return "".join(template.format(text=text, label=label) + "\n" for text, label in ROWS)


def label_studio(result):
    return [
        {"id": at, "project": at % 2, "data": {"text": text}, "annotations": [{"result": [{"value": result(label)}]}]}
        for at, (text, label) in enumerate(ROWS)
    ]


SHAPES = {
    "fasttext.txt": lines("__label__{label} {text}"),
    "fasttext-comma.csv": lines("__label__{label} , {text}"),
    "fasttext-last.txt": lines("{text} __label__{label}"),
    "first-word.train": lines("{label} {text}"),
    "by-class.json": BY_CLASS,
    "intents.json": {
        "intents": [{"tag": name, "patterns": texts, "responses": ["ok"]} for name, texts in BY_CLASS.items()]
    },
    "splits.json": {"val": ROWS[:9], "train": ROWS, "test": ROWS[:9], "oos_test": []},
    "nested.json": [
        {"id": at, "data": {"text": text}, "meta": {"label": label}} for at, (text, label) in enumerate(ROWS)
    ],
    "label-studio.json": label_studio(lambda label: {"choices": [label]}),
    "spacy.json": [{"text": text, "cats": {name: float(name == label) for name in "01"}} for text, label in ROWS],
    "spacy-pairs.json": [[text, {"cats": {name: float(name == label) for name in "01"}}] for text, label in ROWS],
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_the_rows_as_a_training_test_and_prediction_file(name):
    first = read(SHAPES[name], name)
    assert first.task == "classification"
    again = read(SHAPES[name], name, task=first.task, like=first.columns, labelled=True)
    for each in (first, again):
        assert sorted(zip([text for (text,) in each.examples.texts], each.examples.labels, strict=True)) == sorted(ROWS)
    ((table, piece),) = stream_texts(Path(name), ReadOptions(task=first.task, like=first.columns, labelled=False))
    assert (len(table.rows), piece.examples.texts) == (len(ROWS), first.examples.texts)


def test_several_fasttext_labels_are_multilabel():
    dataset = read(lines("__label__a{label} __label__all {text}"), "a.txt")
    assert (dataset.task, dataset.examples.labels[0]) == ("multilabel", '["a0", "all"]')


def test_first_words_that_may_be_prose_stay_text_until_the_flag_is_given():
    content = "".join(f"{('What', 'How')[int(label)]} {text}\n" for text, label in ROWS)
    plain, labelled = read(content, "a.txt"), read(content, "a.txt", label="1")
    assert plain.examples.labels is None
    assert "--label 1" in plain.notes[0]
    assert (labelled.examples.texts[0], labelled.examples.labels[:2]) == (ROWS[0][:1], ["What", "How"])
    assert read(SHAPES["first-word.train"], "a.txt", label="none").examples.texts[0] == (f"0 {ROWS[0][0]}",)


def test_lines_that_needed_the_flag_are_read_alike_later():
    content = "".join(f"{('bad', 'good')[int(label)]} {text}\n" for text, label in ROWS)
    first = read(content, "a.txt", label="1")
    for labelled in (True, None, False):
        assert read(content, "a.txt", like=first.columns, labelled=labelled).examples.texts == first.examples.texts
    assert read("so very dull\n", "a.txt", like=first.columns, labelled=False).examples.texts == [("so very dull",)]


@pytest.mark.parametrize(
    ("firsts", "options"), [(("INFO", "ERROR"), {}), (("1998", "2004"), {}), ("01", {"classes": "ab"})]
)
def test_unlabelled_lines_keep_their_first_word(firsts, options):
    content = "".join(f"{firsts[int(label)]} {text}\n" for text, label in ROWS)
    assert read(content, "a.txt", **options).examples.texts == [(line,) for line in content.splitlines()]


def test_columns_of_texts_and_rows_with_lists_stay_what_they_are():
    texts = [text for text, _ in ROWS]
    assert read({"anchor": texts, "positive": texts[::-1], "negative": texts[1:] + texts[:1]}).task == "ranking"
    assert read({"text": texts, "author": texts, "url": texts}, text=["text"], labelled=False).columns.text == ("text",)
    rows = [
        {"name": f"n{at}", "text": text, "questions": ["is it so"], "polarity": label}
        for at, (text, label) in enumerate(ROWS)
    ]
    assert read(rows).examples.labels == [label for _, label in ROWS]
    rows = [{"title": f"非常好看{at}", "label": at % 2, "user": {"description": "a b c"}} for at in range(20)]
    assert read(rows).columns.text == ("title",)


def test_a_task_that_nobody_annotated_is_skipped():
    rows = label_studio(lambda label: {"choices": ["all", f"only {label}"]})
    assert len(read([*rows, rows[0] | {"annotations": []}]).examples) == len(rows)


def test_two_even_lists_name_the_flags_that_settle_them():
    content = {"ham": BY_CLASS["0"][:20], "spam": BY_CLASS["1"]}
    with pytest.raises(InputError, match=r"--task classification .* --text ham,spam"):
        read(content)
    assert len(read(content, task="classification").examples) == 40
    assert read(content, text=["ham", "spam"], pair=True).examples.texts == list(zip(*content.values(), strict=True))


def test_one_file_of_splits_serves_as_all_three(plain_bert):
    Path("all.json").write_text(
        json.dumps({"dev": make_rows(20, 1), "train": make_rows(60, 2), "test": make_rows(30, 3)})
    )
    result = tinysearch.train(model=plain_bert, data="all.json", valid="all.json", test="all.json", steps=1)
    assert result.rows == {"train": 60, "valid": 20, "test": 30}
    with pytest.raises(InputError, match="has no validation split"):
        read({"train": ROWS, "test": ROWS}, split="validation")


def test_a_nested_field_never_displaces_a_plain_column():
    rows = [{"kritik": text, "urteil": label, "meta": {"description": "a b", "category": "c"}} for text, label in ROWS]
    assert (read(rows).columns.text, read(rows).columns.label) == (("kritik",), "urteil")
    with pytest.raises(InputError, match=r"no column 'meta\.nothing'"):
        read(rows, label="meta.nothing")


@given(st.lists(st.sampled_from(["a", "b c", 0, 2]), min_size=1, max_size=4), st.booleans())
def test_a_dotted_path_finds_the_value_at_any_depth(tmp_path_factory, steps, in_csv):
    def wrapped(value):
        for step in reversed(steps):
            value = [*["other"] * step, value] if isinstance(step, int) else {"z": 1, step: value}
        return value

    rows, path = ROWS[:4], tmp_path_factory.getbasetemp() / "deep.csv"
    if in_csv:
        write_csv(path, [(text, json.dumps(wrapped(label))) for text, label in rows], ["text", "deep"])
    else:
        path.write_text(json.dumps([{"text": text, "deep": wrapped(label)} for text, label in rows]))
    dataset = read_dataset(path, ReadOptions(label=".".join(map(str, ["deep", *steps]))))
    assert dataset.examples.labels == [label for _, label in rows]
