"""`tinysearch review`: what it lists, and that its file comes back as it went."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tinysearch
from support import FILLER, TWO_CLASSES, call, make_rows, write_csv
from tinysearch.dataset.reading import ReadOptions, read_dataset
from tinysearch.reporting.review_sheet import REASON, write_review
from tinysearch.reviewing.choosing import worth_labelling

FLIPPED = range(0, 300, 20)
QUICK = {"arch": "3-32-64-4-32", "precision": "fp32", "augment": False, "learning_rate": 3e-3}


def read(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines(keepends=True)))


def pairs_in(path, label=None):
    examples = read_dataset(Path(path), ReadOptions(label=label)).examples
    return sorted(zip(examples.texts, examples.labels, strict=True))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory, plain_bert):
    """An export that has learnt some wrong labels by heart, its file and its workdir."""
    root, names = tmp_path_factory.mktemp("noisy"), ("bad", "good")
    rows = [
        (f"T-{at}", text, names[int(label) ^ (at in FLIPPED)]) for at, (text, label) in enumerate(make_rows(300, 0))
    ]
    data = write_csv(root / "rows.csv", rows, ("id", "message", "verdict"))
    held = write_csv(root / "held.csv", make_rows(60, 1, names), ("message", "verdict"))
    other = write_csv(root / "valid.csv", make_rows(60, 2, names), ("message", "verdict"))
    options = {"model": plain_bert, "data": data, "test": held, "valid": other, "steps": 150, **QUICK}
    return tinysearch.run(workdir=root / "work", out=root / "out", **options).path, data, root / "work"


@pytest.mark.parametrize("has_workdir", [True, False])
def test_wrong_labels_come_first_and_the_file_can_replace_the_data(noisy, plain_bert, capsys, has_workdir):
    folder, data, workdir = noisy
    flags = ["--workdir", workdir] if has_workdir else ["--model", plain_bert]
    status, out, err = call(capsys, "review", folder, "--data", data, "--out", "review.csv", *flags)
    assert (status, "Cross-validating 300 rows" in err, "likely wrong" in out) == (0, True, True)
    rows = read("review.csv")
    assert {each["id"] for each in rows[: len(FLIPPED)]} == {f"T-{at}" for at in FLIPPED}
    assert all(each["tinysearch_suggests"] != each["verdict"] for each in rows[: len(FLIPPED)])
    assert [int(each["tinysearch_line"]) for each in rows] == [int(each["id"][2:]) + 2 for each in rows]
    assert pairs_in("review.csv") == pairs_in(data)
    assert tinysearch.data("review.csv").warnings == ()


def test_new_rows_are_judged_by_the_export_and_each_reason_is_given(noisy, caplog):
    rows = [*make_rows(40, 5, ("bad", "good")), ("a superb and great film", "bad"), ("so so", "meh")]
    rows += [("The film was dull", "bad"), ("the  film was DULL", "good"), ("the plot", ""), ("a story", "")]
    data = write_csv(Path("new.csv"), rows, ("message", "verdict"))
    result = tinysearch.review(noisy[0], data=data, workdir=noisy[2])
    assert "Cross-validating" not in caplog.text
    frame = result.to_frame()
    listed = frame[frame[REASON] != ""].groupby(REASON)["message"].agg(set)
    assert "a superb and great film" in listed["likely wrong"]
    assert listed["conflict"] == {"The film was dull", "the  film was DULL"}
    assert (listed["unknown label"], listed["unsure"]) == ({"so so"}, {"the plot", "a story"})
    assert (result.rows, result.reasons["conflict"]) == (len(rows), 2)
    assert tinysearch.data(frame).labels == tinysearch.data(data).labels
    assert json.loads(json.dumps(result.to_json())).keys() == {"rows", "reasons", "preview", "path"}
    assert any("1 text in 2 rows is repeated under different labels" in each for each in tinysearch.data(data).warnings)


@pytest.mark.parametrize("name", ["pile.txt", "pile.csv"])
def test_unlabelled_rows_come_back_as_a_file_to_fill_in(noisy, name):
    rng = random.Random(0)
    blank = [f"@{' '.join(rng.choices(FILLER, k=6))}" for _ in range(60)]
    texts = [*blank, *blank, *(f"@{text}" for text, _ in make_rows(200, 7))]
    if name == "pile.txt":
        Path(name).write_text("\n".join(texts))
    else:
        write_csv(Path(name), [(text, "") for text in texts], ("message", "verdict"))
    tinysearch.review(noisy[0], data=name, rows=10, out="next.csv")
    rows = read("next.csv")
    assert len({each.get("text") or each["message"] for each in rows}) == 10
    filled = write_csv(Path("filled.csv"), [(each | {"verdict": rng.choice("ab")}).values() for each in rows], rows[0])
    assert {text for (text,), _ in pairs_in(filled)} <= {*texts}


def test_a_rejected_label_is_left_empty_for_the_user_to_fill_in(noisy):
    verdicts = ["reject"] * 5 + ["accept"] * 25
    rows = zip(make_rows(30, 9, ("bad", "good")), verdicts, strict=True)
    data = [{"message": text, "verdict": label, "answer": each, "_task_hash": 1} for (text, label), each in rows]
    tinysearch.review(noisy[0], data=data, workdir=noisy[2], out="review.csv")
    assert len(pairs_in("review.csv", "verdict")) == 25
    filled = [(each | {"verdict": each["verdict"] or "new"}).values() for each in read("review.csv")]
    again = write_csv(Path("again.csv"), filled, read("review.csv")[0])
    assert [label for _, label in pairs_in(again, "verdict")].count("new") == 5


def test_rows_to_label_are_unsure_and_unlike_each_other():
    topics = ["card is late", "refund my money", "wrong exchange rate", "cannot verify identity"]
    texts = [(f"{topics[max(at - 4, 0) // 3]} {chr(97 + at)}",) for at in range(16)] + [
        (f"sure {at}",) for at in range(50)
    ]
    outputs = np.array([[0, 0.001 * at if at < 16 else 5] for at in range(len(texts))], np.float32)
    assert {texts[at][0].rpartition(" ")[0] for at in worth_labelling(TWO_CLASSES, texts, outputs, 4)} == {*topics}


CELLS = st.lists(
    st.sampled_from(["'", "=", "-", "@", "+", "0", "07", "1.50", "e", "/", "é", '"', ",", " x"]), min_size=1
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.lists(CELLS.map("".join).map(str.strip), min_size=1, max_size=4), st.sampled_from([".csv", ".tsv", ".jsonl"]))
def test_any_text_survives_the_round_trip_and_none_can_run(texts, suffix):
    path = Path(f"review{suffix}")
    write_review(path, [{REASON: "", "text": text, "label": "007"} for text in texts], ("text",))
    examples = read_dataset(path, ReadOptions(["text"], task="classification")).examples
    assert (examples.texts, {*examples.labels}) == ([(text,) for text in texts], {"007"})
    if suffix == ".csv":
        assert all(each["text"][0] not in "=+-@" and each["label"] == "'007" for each in read(path))


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_labels_of_other_kinds_are_reviewed(plain_bert, task):
    names = ('["bad"]', '["good", "kind"]') if task == "multilabel" else ("0.5", "4.5")
    rows = [(text, names[int(label) ^ (at == 7)]) for at, (text, label) in enumerate(make_rows(200, 0))]
    data, test = write_csv(Path("rows.csv"), rows), write_csv(Path("test.csv"), make_rows(40, 1, names))
    tinysearch.run(model=plain_bert, data=data, test=test, task=task, steps=2, out="out", **QUICK)
    assert tinysearch.review("out", data=data).preview[0]["text"] == rows[7][0]


def test_a_review_loses_no_file(noisy, plain_bert, refused):
    folder, data, _ = noisy
    refused(["review", folder], "--data")
    refused(["review", folder, "--data", data, "--out", data, "--overwrite"], "is the file that is being read")
    refused(["review", folder, "--data", data, "--out", write_csv(Path("mine.csv"), [])], "--overwrite")
    few = write_csv(Path("few.csv"), make_rows(4, 0, ("bad", "good")), ("message", "verdict"))
    refused(["review", folder, "--data", few, "--model", plain_bert], "too few", "--workdir")
