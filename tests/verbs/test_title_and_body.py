"""A model of titles and bodies, from training to each way of serving it."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import tinysearch
from support import call, make_rows, save_checkpoint, write_csv
from tinysearch import InputError
from tinysearch.config.settings import Settings
from tinysearch.pipeline.task_job import prepare_task_job
from tinysearch.runtime import load
from tinysearch.runtime.server.endpoints import Endpoints
from tinysearch.supernet.job import JobConfig
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir

HEADER = ("title", "body", "label")
TITLE, BODY = "a great film", "the plot was quite dull and so boring"
OPTIONS = {"arch": "1-16-32-4-16", "steps": 2, "augment": False, "precision": "fp32"}


def tickets(count, seed):
    both = enumerate(zip(make_rows(count, seed), make_rows(count, seed + 1), strict=True))
    return [(title, body * bool(row % 4), label) for row, ((title, label), (body, _)) in both]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("documents")
    tinysearch.run(
        workdir=root / "work",
        model=save_checkpoint(root / "model", "bert", randomise=True),
        data=write_csv(root / "data.csv", tickets(80, 0), HEADER),
        test=write_csv(root / "test.csv", [row[::-1] for row in tickets(40, 5)], HEADER[::-1]),
        unlabeled=write_csv(root / "more.csv", [row[:1] for row in tickets(20, 9)], HEADER[:1]),
        out=root / "export",
        label_map="0=NEGATIVE,1=POSITIVE",
        **OPTIONS,
    )
    return root


def test_the_export_records_its_fields_and_a_format_that_older_releases_refuse(root):
    manifest = json.loads((root / "export/tinysearch.json").read_text())
    assert (manifest["format"], manifest["columns"]["fields"], manifest["rows"]) == (3, ["title", "body"], 40)
    assert 'predict([{"title": "...", "body": "..."}])' in (root / "export/README.md").read_text()
    assert tinysearch.eval(root / "export", data=root / "test.csv").score == manifest["score"]


def test_each_form_of_a_document_is_read_alike(root):
    model = load(root / "export")
    whole = [{"body": BODY, "title": f" {TITLE} ", "id": 7}, (TITLE, BODY), f"{TITLE}\n{BODY}"]
    assert model.as_rows(whole) == [(f"{TITLE}\n{BODY}",)] * 3
    parts = [{"title": TITLE}, *({"title": TITLE, "body": none} for none in ("", None, float("nan"))), TITLE]
    assert model.as_rows(parts) == [(TITLE,)] * 5
    for wrong in ({"text": TITLE}, {"title": None}, {"title": 7}, (TITLE, BODY, BODY)):
        with pytest.raises(InputError, match="fields 'title', 'body'"):
            model.predict([wrong])


def test_a_file_and_the_server_agree_with_the_whole_text(root, capsys):
    model = load(root / "export")
    expected = model.predict([f"{TITLE}\n{BODY}", BODY])
    data = write_csv(Path("rows.csv"), [(BODY, TITLE), (BODY, "")], ("body", "title"))
    assert list(tinysearch.predict(root / "export", data=data).predictions) == expected
    assert call(capsys, "predict", root / "export", TITLE, BODY, "--out", "out.csv")[0] == 0
    assert [row["title + body"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == [TITLE, BODY]
    rows = [{"title": TITLE, "body": BODY}, {"body": BODY}]
    ask = Endpoints(model, 8).predict
    answers = [ask({"inputs": each}) for each in (rows, [f"{TITLE}\n{BODY}", BODY], rows[0])]
    assert answers[0] == answers[1]
    assert answers[0][0] == answers[2]
    assert [each[0]["score"] for each in answers[0]] == pytest.approx([each.score for each in expected])


def test_the_flags_reach_data(root, capsys):
    for flag, rows, columns in (("--no-pair", 80, ["title + body"]), ("--pair", 60, ["title", "body"])):
        result = call(capsys, "data", root / "data.csv", flag, "--json")[1]
        assert (result["rows"], result["text_columns"]) == (rows, ["title", "body"])
        assert list(result["preview"][0]) == [*columns, "label"]


def test_a_teacher_of_pairs_and_a_workdir_of_pairs_keep_them(root, plain_bert):
    def job(model, *earlier):
        settings = Settings(model=str(model), data=root / "data.csv", text="title,body", new_head=True, steps=1)
        return prepare_task_job(settings.select(JobConfig), *earlier).student.problem.columns

    nli = save_checkpoint(Path("nli"), "bert", id2label={0: "entailment", 1: "neutral"})
    assert job(nli).text == ("title", "body")
    assert job(plain_bert).fields == ("title", "body")
    tinysearch.train(workdir="old", model=plain_bert, data=root / "data.csv", pair=True, steps=1, augment=False)
    old = Workdir(Path("old"))
    assert job(plain_bert, old, Supernet.required(old)).text == ("title", "body")


def test_a_stored_export_of_format_3_still_opens():
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format-3-export.tar.gz")
    model = tinysearch.load("export")
    assert model.predict({"title": TITLE, "body": BODY}) == model.predict(f"{TITLE}\n{BODY}")
