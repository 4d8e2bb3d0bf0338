"""The plan shares out the time, and a run keeps to it."""

import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tinysearch
from support import call, make_rows, write_csv
from tinysearch.config.clock import Allowance
from tinysearch.pipeline.plan import STEPS, Plan
from tinysearch.progress import breaking_silence
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.training import pace
from tinysearch.training.loop import TrainerConfig
from tinysearch.workdir import Workdir

QUICK = {"latency": "50ms", "trials": 2, "probes": 12, "seq_len": 16, "precision": "fp32", "augment": False}


@given(st.dictionaries(st.sampled_from(list(STEPS)), st.floats(0, 50), min_size=1), st.floats(1, 600), st.floats(1, 3))
def test_every_step_gets_its_need_and_together_they_take_the_time(needs, total, slowness):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: 0.0)
        plan = Plan.of(Allowance(total), needs)
        plan.needs = needs
        seconds = plan.seconds(slowness)
    assert sum(seconds.values()) == pytest.approx(total)
    if slowness * sum(needs.values()) <= total:
        assert all(seconds[name] >= slowness * need for name, need in needs.items())


def test_an_overrun_or_a_slower_machine_comes_out_of_training_and_not_of_the_export(monkeypatch):
    def training_ends(now, slowness):
        monkeypatch.setattr(time, "monotonic", lambda: now)
        plan = Plan.of(Allowance(100.0), STEPS)
        plan.needs, plan.slowness = {"export": 20.0, "study": 10.0}, lambda: slowness
        return plan.begin("training").deadline

    assert [training_ends(*each) for each in ((30.0, 1), (70.0, 1), (30.0, 2))] == [80, 80, 60]


@pytest.mark.parametrize(
    ("kept", "epoch_seconds", "is_once"), [(0.7, 500, True), (0.2, 500, False), (1, 500, False), (0.7, 5, False)]
)
def test_training_happens_once_only_if_most_fits_and_the_labels_outlast_the_time(kept, epoch_seconds, is_once):
    plan = Plan.of(Allowance.starting_now(100), STEPS)
    plan.needs, plan.epoch_seconds = dict.fromkeys(STEPS, 1.0), epoch_seconds
    plan.follow_fit(kept, learns_from_answers=False)
    plan.train_once_if_it_pays(kept)
    seconds = plan.seconds()
    assert (not plan.tunes, seconds.get("training", 0) > seconds["teacher"]) == (is_once, is_once)


@pytest.mark.parametrize(("kept", "epoch_seconds", "is_last"), [(0.7, 50, True), (0.2, 50, False), (0.7, 5, False)])
def test_the_teacher_gets_the_cuts_time_only_if_most_fits_and_it_is_short_of_time(kept, epoch_seconds, is_last):
    plan = Plan.of(Allowance.starting_now(100), STEPS)
    plan.needs, plan.epoch_seconds = dict.fromkeys(STEPS, 1.0), epoch_seconds
    plan.follow_fit(kept, learns_from_answers=False)
    plan.cut_last_if_it_pays(kept)
    assert (not plan.retrains, plan.seconds()["teacher"] > 70) == (is_last, is_last)


@pytest.mark.usefixtures("steady_clock")
def test_a_model_that_is_cut_last_ships_as_it_was_refitted_and_its_run_can_be_repeated(plain_bert, monkeypatch):
    last = Plan.cut_last_if_it_pays

    def as_if_time_were_short(plan, kept):
        plan.epoch_seconds = 1e9
        last(plan, kept)
        if not plan.retrains:
            plan.needs["training"] = 1e9

    monkeypatch.setattr(Plan, "cut_last_if_it_pays", as_if_time_were_short)
    data = write_csv(Path("many.csv"), make_rows(1500, 0))
    options = {"model": plain_bert, "data": data, "students": "same", "time": "80s", "probes": 12, "max_size": "50kB"}
    result = tinysearch.run(**options)
    assert (next(each.name for each in result.considered if each.is_winner), result.score > 0.95) == ("refitted", True)
    assert tinysearch.run(**options).score == result.score
    assert tinysearch.status().stages["finetune"] is None
    assert any(each.name == "trained further" for each in tinysearch.run(**options, out="other").considered)


@pytest.mark.usefixtures("steady_clock")
def test_a_model_that_is_cut_first_learns_from_the_labels_alone(plain_bert, monkeypatch, caplog):
    once = Plan.train_once_if_it_pays

    def as_if_rows_were_many(plan, kept):
        plan.epoch_seconds = 1e9
        once(plan, kept)

    monkeypatch.setattr(Plan, "train_once_if_it_pays", as_if_rows_were_many)
    data = write_csv(Path("many.csv"), make_rows(1500, 0))
    options = {"model": plain_bert, "data": data, "pooling": "mean", "time": "80s", "probes": 12, "max_size": "50kB"}
    result = tinysearch.run(**options)
    assert "cut first" in caplog.text and "Fine-tuned" not in caplog.text and "has labelled" not in caplog.text
    trained = next(each for each in result.considered if each.name == "trained further" and not each.ngrams)
    assert trained.score > 0.95
    loaded = TaskSupernet(Supernet.required(Workdir(Path("tinysearch-run"))), TrainerConfig(), None)
    assert np.isnan(loaded.trainer.training.taught).all()
    assert tinysearch.run(**options).score == result.score

    roomy = tinysearch.run(**options | {"max_size": "10MB", "out": "whole"})
    assert any(each.name == "trained further" for each in roomy.considered), "the frozen model must not ship untrained"
    assert len(tinysearch.search(max_size="50kB", students=str(plain_bert), trials=2).race) > 1
    assert not tinysearch.train(**{name: options[name] for name in ("model", "data", "pooling", "time")}).reused
    assert "Fine-tuned" in caplog.text


def test_threads_are_given_up_only_while_that_is_faster(monkeypatch):
    speeds, before = {4: 40, 3: 30, 2: 20}, torch.get_num_threads()
    monkeypatch.setattr(pace, "_speed", speeds.__getitem__)
    torch.set_num_threads(4)
    try:
        with pace.Pace.kept() as kept:
            assert (kept.slowness(), torch.get_num_threads()) == (1, 4)
            speeds |= {4: 5, 3: 8}
            assert (kept.slowness(), torch.get_num_threads()) == (1, 2)
            assert kept.slowness() == 2
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)


def test_a_silence_is_broken(monkeypatch, caplog):
    monkeypatch.setattr("tinysearch.progress._LONGEST_SILENCE", 0.01)
    asked = threading.Event()
    with breaking_silence(lambda: asked.set() or "Still here."):
        asked.wait()
    assert "Still here." in caplog.text


@pytest.mark.usefixtures("steady_clock")
def test_a_run_tells_its_plan_its_stages_and_its_verdict(plain_bert, reviews, capsys):
    flags = ["--latency", "50ms", "--trials", 2, "--probes", 12, "--no-augment", "--pooling", "mean", "--time", "50s"]
    status, out, err = call(capsys, "run", "--model", plain_bert, "--data", reviews, "--out", "my model", *flags)
    assert status == 0, err
    assert re.search(r"Plan: \d+s for making the teacher, .* for training the winner, \d+s for exporting\.", err)
    assert re.findall(r"Stage (\d) of 4: .* left in all\.", err) == list("1234")
    assert re.search(r"Stage 4 of 4: .* Best validation score so far: [01]\.\d{3}\.", err)
    assert re.search(r"my model (beats|cannot be told apart from) the best baseline, TF-IDF", out)
    assert "Next: tinysearch predict 'my model'" in out


@pytest.mark.usefixtures("steady_clock")
def test_with_no_time_left_the_winner_still_trains_and_the_teacher_is_compared_on_a_sample(tuned_distilbert, reviews):
    # The classes come one after the other, so the leading rows would be no fair sample.
    test = write_csv(Path("test.csv"), sorted(make_rows(900, 3), key=lambda row: row[1]))
    cut = QUICK | {"max_size": "100kB"}
    result = tinysearch.run(model=tuned_distilbert, data=reviews, test=test, time="2s", metric="macro_f1", **cut)
    assert not re.search(r": 0 steps", tinysearch.status().stages["finetune"])
    assert re.search(r"the teacher was compared on \d{3} of the 900 test rows", " ".join(result.warnings))
    assert (result.rows, result.teacher_score > 0.9) == (900, True)
    assert not any("compared on" in each for each in tinysearch.export(overwrite=True).warnings)
