"""With no --model, a listed model that already knows the labels' meaning teaches in place of the usual one."""

import json
import random
from pathlib import Path

import pytest
import yaml

import tinysearch
from support import FILLER, UNUSED, make_rows, save_checkpoint, write_csv
from tinysearch.pipeline import audition
from tinysearch.supernet.records import Supernet
from tinysearch.teacher import catalogue
from tinysearch.workdir import Workdir

HEARD = "the cross-validated loss on"


def rare_rows(seed):
    """Each row's label shows in a word that no other row holds, so only a model that knows the word can tell it."""
    rng = random.Random(seed)
    return [(" ".join([*rng.choices(FILLER, k=5), word, word]), str(at % 2)) for at, word in enumerate(UNUSED)]


@pytest.fixture(scope="module")
def knowing(tmp_path_factory):
    rows = [row for seed in range(1, 6) for row in rare_rows(seed)] + make_rows(200, 1)
    return save_checkpoint(tmp_path_factory.mktemp("knowing"), "distilbert", train_on=rows)


@pytest.fixture
def starts(monkeypatch, plain_bert, knowing, caplog):
    def write(*rivals):
        listed = [{"model": str(plain_bert), "teaches": ["texts"]}]
        listed += [{"model": str(each), "auditions": True, "licence": "MIT"} for each in rivals]
        both = [each | {"language": language} for language in ("english", "multilingual") for each in listed]
        Path("starts.yaml").write_text(yaml.safe_dump(both))

    caplog.set_level("INFO", "tinysearch")
    monkeypatch.setattr(catalogue, "STARTS", Path("starts.yaml"))
    write(knowing)
    return write


def student_of(rows, workdir="tinysearch-run", **options):
    data = write_csv(Path("rows.csv"), rows)
    tinysearch.train(workdir=workdir, data=data, **{"steps": 1, "augment": False} | options)
    return Supernet.required(Workdir(Path(workdir))).student


@pytest.mark.parametrize("options", [{}, {"steps": None}, {"task": "regression"}], ids=["many", "few", "scores"])
def test_a_model_that_knows_what_the_rows_cannot_teach_is_chosen_once(starts, knowing, caplog, options):
    for _ in range(2):
        student = student_of(rare_rows(0), **options)
        assert (student.model, student.licence) == (knowing.name, "MIT")
    assert caplog.text.count(HEARD) == 1


def test_a_win_holds_only_for_the_labels_that_it_was_won_on(starts, knowing, plain_bert):
    names, rng = ("awful", "great"), random.Random(0)
    rows = [(text, names[int(label)]) for text, label in rare_rows(0)]
    assert student_of(rows, classes=names).model == plain_bert.name
    assert student_of(rows, workdir="plain").model == knowing.name
    assert student_of([(text, rng.choice(names)) for text, _ in rows], workdir="plain").model == plain_bert.name


def test_a_choice_that_was_stored_without_an_audition_stands(starts, plain_bert, caplog):
    student_of(rare_rows(0), init="random")
    (path,) = Workdir(Path("tinysearch-run")).teacher_choice("any").parent.iterdir()
    path.write_text(json.dumps({key: each for key, each in json.loads(path.read_text()).items() if key != "auditions"}))
    assert student_of(rare_rows(0), init="pretrained").model == plain_bert.name
    assert HEARD not in caplog.text


def test_a_long_row_is_judged_by_its_opening_even_where_the_job_reads_windows(starts, knowing):
    rows = [(" ".join([text] * (1 if at % 3 else 12)), label) for at, (text, label) in enumerate(rare_rows(0))]
    assert student_of(rows, long_text="max").model == knowing.name


def test_the_usual_model_stays_where_the_rows_teach_as_much(starts, plain_bert, caplog):
    rng = random.Random(0)
    noisy = [(text, label if rng.random() < 0.8 else rng.choice("01")) for text, label in make_rows(600, 0)]
    assert student_of(noisy).model == plain_bert.name
    assert HEARD in caplog.text


def test_no_held_out_row_has_a_say_and_the_split_warns_once(starts, monkeypatch, caplog):
    heard, real = [], audition._Sample.of
    monkeypatch.setattr(audition._Sample, "of", lambda train, *rest: heard.append(train) or real(train, *rest))
    rows = make_rows(300, 0)
    test = write_csv(Path("test.csv"), rows[:60])
    counts = student_of(rows, test=test).problem.row_counts
    assert len(heard[0]) == counts["train"] < 240
    assert not {text for (text,) in heard[0].texts} & {text for text, _ in rows[:60]}
    assert caplog.text.count("that --test also holds") == 1


def test_a_rival_that_there_is_no_time_to_train_is_named_and_not_heard(starts, plain_bert, caplog):
    starts(large := save_checkpoint(Path("large").absolute(), "bert", hidden_size=512, intermediate_size=4096))
    assert student_of(rare_rows(0), steps=None, time="1s").model == plain_bert.name
    assert f"No audition is held for {large}" in caplog.text and HEARD not in caplog.text


def test_a_rival_that_cannot_be_loaded_is_passed_over(starts, knowing, caplog):
    broken = save_checkpoint(Path("broken").absolute(), "bert", head=False)
    (broken / "model.safetensors").write_bytes(b"")
    starts("nobody/absent", broken, knowing)
    assert student_of(rare_rows(0)).model == knowing.name
    assert "nobody/absent is passed over" in caplog.text and "broken is passed over" in caplog.text


@pytest.mark.parametrize(("count", "classes"), [(20, 2), (78, 26)])
def test_no_audition_is_held_on_too_few_rows_for_their_classes(starts, plain_bert, caplog, count, classes):
    rows, test = ([(text, f"c{at % classes}") for at, (text, _) in enumerate(rare_rows(seed))] for seed in (0, 9))
    assert student_of(rows[:count], test=write_csv(Path("test.csv"), test), steps=None).model == plain_bert.name
    assert HEARD not in caplog.text
