"""Each task's labels, in the layouts that people keep them in."""

import json

import pandas as pd
import pytest

import tinysearch
from support import write_csv
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.dataset.splits import split_examples
from tinysearch.errors import InputError
from tinysearch.tasks import TASKS, Examples

TEXTS = ["a fine and warm film", "never again, he said", "loved every minute of it", "the cast was rather dull"]
CONTEXT = "Ada met Bob in Oslo and Bob left for Rome"


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        return read_dataset(write_csv(tmp_path / "data.csv", rows, header.split(",")), ReadOptions(**options))

    return read


def parsed(dataset):
    return list(map(json.loads, dataset.examples.labels))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("labels", [["a; b"], ["a"], [""], ["b"]]),
        ("labels", [['["a","b"]'], ['["a"]'], ["[]"], ['["b"]']]),
        ("labels", [["['b', 'a']"], ["['a']"], ["[]"], ["['b']"]]),
        ("labels", [["['a' 'b']"], ["['a']"], ["[]"], ["['b']"]]),
        ("labels", [["[a, b]"], ["[a]"], ["[]"], ["[b]"]]),
        ("a,b", [[1, 1], [1, 0], [0, 0], [0, 1]]),
        ("a,b", [["TRUE", 1.0], ["TRUE", ""], ["FALSE", ""], ["FALSE", 1.0]]),
    ],
)
def test_several_labels(read, header, cells):
    dataset = read(f"text,{header}", [(text, *row) for text, row in zip(TEXTS, cells, strict=True)])
    assert (dataset.task, parsed(dataset)) == ("multilabel", [["a", "b"], ["a"], [], ["b"]])


def test_vectors_of_flags_are_not_the_labels_0_and_1(read):
    dataset = read("text,labels", zip(TEXTS, ["[1, 0, 1]", "[0, 0, 0]", "[0, 1, 0]", "[1, 1, 1]"], strict=True))
    assert parsed(dataset) == [["0", "2"], [], ["1"], ["0", "1", "2"]]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("tokens,ner_tags", ('["New York", "wins"]', '["B-loc", "O"]')),
        ("id,tokens,pos_tags,ner_tags", (1, "['New' 'York' 'wins']", "['N' 'N' 'V']", "['B-loc' 'I-loc' 'O']")),
        ("text,ner_tags", ("New York wins", '["B-loc", "I-loc", "O"]')),
        ("text,labels", ("New York wins", "B-loc I-loc O")),
    ],
)
def test_tagged_words(read, header, row):
    dataset = read(header, [row] * 3)
    assert (dataset.task, dataset.examples.texts[0]) == ("tagging", ("New York wins",))
    assert parsed(dataset)[0] == ["B-loc", "I-loc", "O"]


def test_another_file_is_read_by_the_training_files_tag_column(read):
    rows, header = [('["Go"]', '["V"]', '["O"]')] * 2, "tokens,pos_tags,ner_tags"
    assert parsed(read(header, rows, task="tagging", like=read(header, rows, label="pos_tags").columns))[0] == ["V"]


@pytest.mark.parametrize(
    ("header", "answer"),
    [
        ("answers", ['{"text": ["Bob"], "answer_start": [24]}']),
        ("answers", ['[{"text": "Bob", "answer_start": 25}]']),
        ("answers", ["{'text': ['Bob'], 'answer_start': [24]}"]),
        ("answers", ['{"text": ["Bob left"], "answer_start": []}']),
        ("answer,answer_start", ["Bob", 24]),
    ],
)
def test_answers_are_found_where_they_are_said_to_be(read, header, answer):
    dataset = read(f"question,context,{header}", [("Who left?", CONTEXT, *answer)] * 2, task="qa")
    assert parsed(dataset) == [[[24, 32 if "left" in answer[0] else 27]]] * 2


def test_answers_that_the_context_lacks_are_counted_and_yes_or_no_is_a_class(read):
    asked = [(f"Is it number {number}?", CONTEXT) for number in range(6)]
    dataset = read(
        "question,context,answer",
        [(*row, each) for row, each in zip(asked, [*CONTEXT.split()[:5], "Lima"], strict=True)],
    )
    assert (dataset.task, len(dataset.examples)) == ("qa", 5)
    assert "lack their answer (line 7)" in dataset.notes[0]
    closed = read("question,passage,answer", [(*row, ("yes", "no")[at % 2]) for at, row in enumerate(asked)])
    assert (closed.task, closed.columns.label) == ("classification", "answer")


def test_triplets_are_ranked_pairs(read):
    dataset = read("query,positive,negative", [("q", "good", '["bad", "worse"]'), ("q", "good", "worst")])
    assert (dataset.task, dataset.examples.labels) == ("ranking", ["1", "0", "0", "0"])
    assert [row[1] for row in dataset.examples.texts] == ["good", "bad", "worse", "worst"]


def test_pairs_are_ranked_only_on_a_sign_that_they_are_queries(read):
    rows = [(TEXTS[at // 3], f"{TEXTS[at % 4]} {at}", at % 3) for at in range(12)]
    assert read("premise,hypothesis,label", rows).task == "classification"
    assert read("premise,hypothesis,label", rows, hints=("ranking", "regression")).task == "ranking"
    assert read("query,passage,label", rows).task == "ranking"


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ("1 1,5 2 2,5 5 " * 3, "classification"),
        ("1 1,2 2 3 2,3 " * 3, "multilabel"),
        ("a;b a;c b;c " * 5, "multilabel"),
        ("food;fresh food;dry toys;soft " * 5, "classification"),
    ],
)
def test_joined_labels_are_told_from_decimals_and_hierarchies(read, labels, task):
    dataset = read("text,label", [(f"a film of row {at}", label) for at, label in enumerate(labels.split())])
    assert (dataset.task, TASKS[dataset.task].learning_fault(dataset.examples.texts, dataset.examples.labels)) == (
        task,
        None,
    )


def test_token_lists_are_read_by_position_but_never_in_place_of_the_text(read):
    assert read("tokens,ner_tags", [('["Go"]', '["V"]')] * 2, text=["1"], label="2").task == "tagging"
    rows = [(text, '["x", "y"]', at % 2) for at, text in enumerate(TEXTS)]
    assert {read("text,words,label", rows, labelled=each).columns.text for each in (True, False)} == {("text",)}


def test_decimal_commas_are_scores(read):
    dataset = read("text,score", zip(TEXTS, ["0,5", "3,25", "4", "1,75"], strict=True))
    assert (dataset.task, dataset.examples.labels) == ("regression", ["0.5", "3.25", "4", "1.75"])


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        (
            "text,score",
            zip(TEXTS, ["1,250", "3,000", "12", "7"], strict=True),
            {"task": "regression"},
            "line 2.*thousands",
        ),
        ("text,score", zip(TEXTS, [1.5, 2, "few", 3], strict=True), {"task": "regression"}, "line 4.*'few'"),
        ("tokens,tags", [('["a"]', '["O"]'), ('["a", "b"]', '["O"]')], {}, "line 3.*2 words but 1 tag"),
        (
            "text,a,b,c",
            [(f"a film of row {at}", at % 2, at % 3 // 2, at % 2 if at else "NA") for at in range(12)],
            {},
            "line 2",
        ),
        ("query,positive,negative", [("q", "a", "b")], {"group": "topic"}, "Leave out --group"),
        ("tokens,pos,chunk", [('["a"]', '["N"]', '["O"]')] * 2, {}, "'pos', 'chunk'.*--label"),
        ("question,context,answers", [("q", CONTEXT, '{"span": 3}')] * 2, {}, "line 2.*not understood"),
        ("text,a,b", zip(TEXTS, [0, 1, 2, 0], [1] * 4, strict=True), {"label": "a,b"}, "line 4.*0 or 1"),
    ],
)
def test_labels_that_could_be_misread_are_refused(read, header, rows, options, message):
    with pytest.raises(InputError, match=message):
        read(header, rows, **options)


def test_too_many_classes_are_refused():
    rows = [{"text": f"this is row {row}", "label": f"class {row // 2}"} for row in range(20_002)]
    with pytest.raises(InputError, match="10,001 classes, and the limit is 10,000"):
        tinysearch.data(rows)


@pytest.mark.parametrize("task", ["classification", "ranking"])
def test_a_group_stays_in_one_split(task):
    texts = [(f"query {row % 40}", f"passage {row % 7}") for row in range(280)]
    examples = Examples(texts, [str(row % 2) for row in range(280)], [row[0] for row in texts])
    splits = split_examples(examples, valid=None, test=None, seed=0, task=task)
    groups = [set(part.groups) for part in (splits.train, splits.valid, splits.test)]
    assert all(groups)
    assert sum(map(len, groups)) == 40
    assert (len(set(splits.valid.groups[:7])) == 1) == (task == "ranking")


def test_a_data_frame_is_kept_in_the_workdir_for_later_commands(tuned_distilbert, reviews):
    first = tinysearch.train(model=tuned_distilbert, data=pd.read_csv(reviews), steps=1, augment=False)
    assert (tinysearch.train().reused, sum(first.rows.values())) == (True, 500)
