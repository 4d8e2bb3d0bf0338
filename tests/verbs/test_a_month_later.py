"""An export as the next job's model or teacher, and beside another model."""

import csv
import random
from pathlib import Path

import pytest

import task_data
import tinysearch
from support import FILLER, call, make_rows, save_embedder, write_csv

QUICK = {"precision": "fp32", "augment": False, "token_budget": 256, "seq_len": 16}


def texts():
    Path("texts.txt").write_text("\n".join(text for text, _ in make_rows(200, 3)))
    return "texts.txt"


@pytest.mark.parametrize("length", [{"steps": 150}, {"time": "30s"}])
def test_an_export_learns_a_new_class(exported, length):
    rows = make_rows(200, 3) + [(f"{text} {FILLER[at % 9]} qax zbx", "new") for at, text in enumerate(FILLER * 7)]
    data = write_csv(Path("more.csv"), rows)
    result = tinysearch.run(model=exported.path, data=data, arch=exported.arch, out="out", **length, **QUICK)
    said = tinysearch.load(result.path).predict(["so dull and awful", "so great and superb", "this was qax zbx"])
    assert [each.label for each in said] == ["0", "1", "new"]


def test_a_class_that_the_rows_lack_or_the_teacher_lacks_is_named(exported, plain_bert, refused):
    data = write_csv(Path("more.csv"), make_rows(60, 3) + make_rows(20, 4, ("new", "1")))
    refused(["train", "--model", plain_bert, "--teacher", exported.path, "--data", data], "no class for new", "--model")
    less = write_csv(Path("less.csv"), make_rows(200, 4, ("new", "1")))
    refused(["train", "--model", exported.path, "--data", less], "the export's classes '0'", "--new-head")
    assert tinysearch.train(model=exported.path, data=less, new_head=True, steps=1).steps == 1


def test_an_int8_export_with_no_layers_teaches_and_restarts_from_its_base(plain_bert, reviews, caplog):
    caplog.set_level("INFO", "tinysearch")
    options = {"arch": {"hidden": 32, "layers": []}, "pooling": "mean", "steps": 100} | QUICK | {"precision": "int8"}
    tinysearch.run(model=plain_bert, data=reviews, out="bag", workdir="first", **options)
    taught = tinysearch.run(model=plain_bert, teacher="bag", data=texts(), out="out", **options)
    assert (taught.metric, taught.score > 0.9) == ("agreement", True)
    Path(plain_bert.name).symlink_to(plain_bert)
    assert tinysearch.train(model="bag", data=reviews, steps=1).arch.layers
    assert "has no layers to cut" in caplog.text


@pytest.mark.parametrize("task", ["multilabel", "regression", "ranking", "tagging", "qa", "embedding"])
def test_every_tasks_export_is_a_model_a_teacher_and_a_rival(task, plain_bert, tmp_path):
    model, data = save_embedder(Path("model")) if task == "embedding" else plain_bert, task_data.write(task, tmp_path)
    shape = {"hidden": 32, "layers": [{"source": 0, "heads": 0, "head_size": 0, "ffn": 32}]}
    shape["layers"].append({"source": 2, "heads": 4, "head_size": 8, "ffn": 0})
    (unseen := tmp_path / "unseen").mkdir()
    options = {"data": data, "test": getattr(task_data, task)(unseen, random.Random(1)), "arch": shape} | QUICK
    first = tinysearch.run(model=model, steps=150, out="first", **options)
    again = tinysearch.run(model="first", steps=2, out="again", workdir="again-work", **options)
    assert again.score > first.score - 0.05 > 0.5
    taught = tinysearch.run(model=model, teacher="first", steps=2, out="taught", workdir="taught-work", **options)
    assert taught.teacher_score == pytest.approx(1 if task == "embedding" else first.score, abs=1e-3)
    assert tinysearch.eval("again", data=data, against="first").agreement > 0.8
    assert tinysearch.eval("first", data=data, against="teacher").agreement > 0.5


@pytest.mark.parametrize("task", ["ranking", "qa"])
def test_an_export_of_grouped_rows_is_retrained_without_a_test_file(task, plain_bert, tmp_path):
    options = {"data": task_data.write(task, tmp_path), "arch": "2-32-64-4-32", "steps": 1} | QUICK
    first = tinysearch.run(model=plain_bert, out="first", **options)
    assert tinysearch.run(model="first", out="again", workdir="again-work", seed=3, **options).rows == first.rows


def test_eval_against_another_export_writes_every_disagreement(exported, plain_bert, reviews, capsys):
    tinysearch.run(model=plain_bert, data=reviews, arch="1-8-8-1-8", steps=1, out="poor", **QUICK)
    data = write_csv(Path("new.csv"), [(f"={text}", label) for text, label in make_rows(80, 9)])
    flags = ["eval", exported.path, "--data", data, "--against", "poor"]
    result = call(capsys, *flags, "--out", "differing.csv", "--json")[1]
    assert result["against_score"] == tinysearch.eval("poor", data=data).score
    assert 0 < result["lead"][0] < result["score"] - result["against_score"] < result["lead"][1]
    rows = list(csv.DictReader(Path("differing.csv").read_text().splitlines()))
    assert len(rows) == result["disagreements"] == round(80 * (1 - result["agreement"])) > 10
    assert all(each["text"].startswith("'=") and each["against"] != each["predicted_label"] for each in rows)

    status, out, _ = call(capsys, *flags, "--label", "none")
    assert (status, f"agreement {result['agreement']:.4f} on 80 rows" in out) == (0, True)


def test_eval_with_no_labels_against_the_teacher(exported, workdir, tuned_distilbert, refused):
    by_name = tinysearch.eval(exported.path, data=texts(), against=tuned_distilbert)
    stored = tinysearch.eval(exported.path, data="texts.txt", against="teacher", workdir=workdir)
    assert (by_name.metric, by_name.against_score, by_name.score) == ("agreement", None, stored.score)
    assert stored.score > 0.95
    refused(["eval", exported.path, "--data", "texts.txt"], "--against")
    refused(["eval", exported.path, "--data", "texts.txt", "--against", "teacher"], "--workdir")
