"""Labels that are probabilities, in each form that a model writes them."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinysearch
from support import make_rows, write_csv
from tinysearch import InputError
from tinysearch.dataset.reading import ReadOptions, read_dataset

NAMES = ("refund", "delivery", "other")
TEXTS = [text for text, _ in make_rows(60, 0)]
FORMS = {
    "list": lambda row: json.dumps(row),
    "numpy": lambda row: str(np.array(row)),
    "bare": lambda row: ";".join(map(str, row)),
    "quoted": lambda row: json.dumps(list(map(str, row))),
    "percent": lambda row: json.dumps([round(100 * each, 4) for each in row]),
    "object": lambda row: json.dumps(dict(zip(NAMES, row, strict=True))),
    "python": lambda row: str(dict(zip(NAMES[::-1], row[::-1], strict=True))),
    "pipeline": lambda row: json.dumps([{"label": n, "score": p} for n, p in zip(NAMES, row, strict=True)]),
}


def chances(seed):
    return np.random.default_rng(seed).dirichlet([0.5] * 3, len(TEXTS)).round(4).tolist()


def read(path, **options):
    return read_dataset(path, ReadOptions(labelled=None, **options))


def column(cells):
    return write_csv(Path("rows.csv"), zip(TEXTS, cells, strict=False))


def assert_holds(dataset, rows, names=NAMES):
    assert dataset.task == "classification"
    assert np.allclose([[each[name] for name in names] for each in dataset.examples.chances], rows, atol=1e-3)
    assert dataset.examples.labels == [names[np.argmax(row)] for row in rows]


@given(form=st.sampled_from(list(FORMS)), seed=st.integers(0, 999))
def test_every_form_reads_alike(form, seed):
    rows = chances(seed)
    assert_holds(read(column(map(FORMS[form], rows)), classes=NAMES), rows)


def test_a_lists_classes_are_its_places_unless_they_are_named():
    assert_holds(read(column(map(json.dumps, chances(0)))), chances(0), ("0", "1", "2"))
    assert tinysearch.data("rows.csv", classes=NAMES).labels.keys() == {*NAMES}


@pytest.mark.parametrize("prefix", ["", "p_", "prob:"])
def test_a_column_for_each_class(prefix):
    rows, header = chances(1), ("id", "text", *(prefix + name for name in NAMES))
    path = write_csv(Path("wide.csv"), ((at, TEXTS[at], *row) for at, row in enumerate(rows)), header)
    assert_holds(read(path), rows)
    assert_holds(read(path, label=",".join(header[2:])), rows)


def test_objects_in_json_lines_with_only_the_likeliest_classes():
    lines = [{"text": text, "label": {NAMES[at % 2]: 0.9, "other": 0.05}} for at, text in enumerate(TEXTS)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    examples = read(Path("rows.jsonl")).examples
    assert examples.labels[:2] == ["refund", "delivery"]
    assert examples.chances[0] == pytest.approx({"refund": 0.9 / 0.95, "other": 0.05 / 0.95})


def test_chances_that_do_not_add_up_need_a_task():
    path = column(json.dumps({"a": 0.9, "b": 0.8 - at % 2 * 0.7, "c": 0.4}) for at in range(60))
    with pytest.raises(InputError, match=r"line 2: .* add up to 2.1, not 1. Give --task multilabel"):
        read(path)
    examples = read(path, task="multilabel").examples
    assert (examples.labels[:2], examples.chances[1]["b"]) == (['["a", "b"]', '["a"]'], pytest.approx(0.1))


@pytest.mark.parametrize(
    ("odd", "phrase"),
    [("[0.5, 0.5]", "has 2 probabilities, for 3 classes"), ("refund", "no list or object"), ("[0.1, 0.1, 0.1]", "0.3")],
)
def test_an_odd_row_is_named(odd, phrase):
    cells = [*map(json.dumps, chances(0))]
    with pytest.raises(InputError, match=f"line 9: .*{phrase}"):
        read(column([*cells[:7], odd, *cells[8:]]))


def test_logits_are_refused_and_lists_of_labels_stay_labels():
    rng = random.Random(0)
    with pytest.raises(InputError, match="Turn logits into probabilities"):
        read(column(json.dumps([rng.gauss(0, 3) for _ in NAMES]) for _ in TEXTS))
    for cells in (['["1.5", "2.1"]', '["2.1"]'], ["[1, 0, 1]", "[0, 1, 0]"]):
        dataset = read(column(cells * 30))
        assert (dataset.task, dataset.examples.chances) == ("multilabel", None)
    assert read(column(f"0,{at + 10}" for at in range(60))).task == "regression"


def test_the_model_learns_the_probabilities_and_a_class_that_never_wins(plain_bert):
    soft = {"0": {"bad": 0.6, "good": 0.1, "odd": 0.3}, "1": {"bad": 0.1, "good": 0.6, "odd": 0.3}}
    rows = make_rows(300, 0)
    data = write_csv(Path("soft.csv"), ((text, json.dumps(soft[label])) for text, label in rows))
    options = {"arch": "2-32-64-4-32", "precision": "fp32", "pooling": "mean", "augment": False, "token_budget": 256}
    result = tinysearch.run(model=plain_bert, data=data, steps=150, out="out", **options)
    [prediction] = tinysearch.load(result.path).predict("the film was so superb and great")
    assert prediction.probabilities == pytest.approx(soft["1"], abs=0.12)


def test_whole_percentages_and_a_column_that_is_only_0_or_1():
    assert read(column(["[80, 15, 5]", "[5, 90, 5]"] * 30)).examples.labels[:2] == ["0", "1"]
    rows = [(0, 1, 0), (0.8, 0, 0.2), (0.3, 0, 0.7)] * 20
    assert_holds(
        read(write_csv(Path("wide.csv"), ((t, *r) for t, r in zip(TEXTS, rows, strict=True)), ("text", *NAMES))), rows
    )


def test_other_columns_of_fractions_never_displace_the_labels():
    rng = random.Random(0)
    rows = [(text, NAMES[at % 3], rng.random(), rng.random()) for at, text in enumerate(TEXTS)]
    path = write_csv(Path("wide.csv"), rows, ("text", "queue", "confidence", "strength"))
    assert read(path, task="classification").columns.label == "queue"


def test_eval_reads_a_list_in_the_order_that_training_did(plain_bert):
    data = write_csv(Path("lists.csv"), make_rows(200, 0, ("[0.9, 0.1]", "[0.1, 0.9]")))
    options = {"arch": "1-32-64-4-32", "precision": "fp32", "pooling": "mean", "augment": False, "token_budget": 256}
    tinysearch.run(model=plain_bert, data=data, classes="worse,better", steps=80, out="out", **options)
    assert tinysearch.load("out").predict("so dull and awful")[0].label == "worse"
    assert tinysearch.eval("out", data=data).score > 0.9
