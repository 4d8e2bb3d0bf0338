"""Other starts racing against --model, and the winner from there to its export."""

import shutil
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import task_data
import tinysearch
from support import call, make_rows, save_checkpoint, save_embedder
from tinysearch.architectures import Architecture
from tinysearch.study import entrants, race
from tinysearch.study.race import Race, Round, expected_loss, needs_race, unflattering_rows
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.teacher.catalogue import choose_starts
from tinysearch.training.loop import TrainerConfig
from tinysearch.workdir import Workdir

QUICK = {"latency": "50ms", "trials": 2, "probes": 12, "seq_len": 16, "precision": "fp32"}


@pytest.fixture(scope="module")
def _trained(tmp_path_factory, tuned_distilbert, reviews):
    folder = tmp_path_factory.mktemp("refitted") / "work"
    tinysearch.train(workdir=folder, model=tuned_distilbert, data=reviews, augment=False)
    tinysearch.search(workdir=folder, **QUICK)
    return folder


@pytest.fixture
def lead(_trained):
    shutil.copytree(_trained, "tinysearch-run")
    return TaskSupernet(Supernet.required(Workdir(Path("tinysearch-run").absolute())), TrainerConfig(), None)


def favouring(monkeypatch, is_favoured):
    """Every entrant really trains, but who wins must not be left to chance."""
    real = Race._train

    def train(self, entrant, *rest):
        score, loss, steps = real(self, entrant, *rest)
        return score, loss + 100 * (not is_favoured(entrant)), steps

    monkeypatch.setattr(Race, "_train", train)


@pytest.mark.parametrize("layers", [True, False])
def test_another_start_wins_and_ships(lead, plain_bert, layers, monkeypatch, capsys):
    favouring(monkeypatch, lambda each: each.loaded.supernet.record.lead_key and bool(each.timed.arch.layers) == layers)
    found = tinysearch.search(students=str(plain_bert), **QUICK)
    assert (found.student, bool(found.arch.layers), found.race[0].arch) == (plain_bert.name, layers, found.arch)
    assert [len(each.scores) for each in found.race] == [2, 2, 1]
    assert found.measured_ms <= 50

    tuned = tinysearch.finetune(steps=30)
    assert tuned.inherited_score == pytest.approx(found.score)
    status, out, _ = call(capsys, "export", "--out", "out")
    assert (status, "which lost the race" in out) == (0, True)
    assert [each.label for each in tinysearch.load("out").predict(["so great superb", "so dull awful"])] == ["1", "0"]
    assert plain_bert.name in Path("out/README.md").read_text()
    assert tinysearch.bench("out").measured_ms > 0
    assert tinysearch.report().path.read_text().count(f"<td>{plain_bert.name}<td>") == 2
    assert tinysearch.status().damaged == ()

    journals = (JournalStorage(JournalFileBackend(str(each))) for each in lead.supernet.folder.glob("*/*.journal"))
    [stored] = (each for each in journals if "50ms-race" in optuna.get_all_study_names(each))
    trials = optuna.load_study(study_name="50ms-race", storage=stored).trials
    assert [each.state.name for each in trials] == ["COMPLETE", "COMPLETE", "PRUNED"]


def test_a_stored_race_is_passed_over_by_a_run_that_keeps_to_the_model(lead, plain_bert, monkeypatch):
    favouring(monkeypatch, lambda each: not each.timed.arch.layers)
    monkeypatch.setattr(race, "needs_race", lambda *_: True)
    monkeypatch.setattr(entrants, "choose_starts", lambda _, texts: choose_starts([str(plain_bert)] * 2, texts))
    raced = tinysearch.run(out="raced", **QUICK)
    assert (raced.student, sum(each.student == plain_bert.name for each in raced.race)) == (plain_bert.name, 2)
    # Only the winner's own head, which reads the mean, can be built with no layers.
    assert tinysearch.bench(arch=raced.arch).measured_ms > 0
    kept = tinysearch.run(out="kept", format="onnx,hf", **QUICK)
    assert (kept.student, kept.race) == (lead.supernet.student.model, ())


def test_the_studys_other_finalists_train_before_they_are_judged(lead, monkeypatch):
    monkeypatch.setattr(race, "needs_race", lambda *_: True)
    monkeypatch.setattr(entrants, "choose_starts", lambda *_: [])
    found = tinysearch.search(**QUICK | {"trials": 8, "max_size": "40kB"})
    trained = {each.arch for each in found.race if each.steps}
    assert len(found.finalists) > 1
    assert {each.arch for each in found.finalists} <= trained


def test_a_misspelt_start_is_refused_before_any_training(tuned_distilbert, reviews, refused):
    flags = ["--model", tuned_distilbert, "--data", reviews, "--latency", "50ms", "--students", "no/such"]
    refused(["run", *flags], "--students no/such")
    assert not Path("tinysearch-run/supernets").exists()


def test_a_race_that_broke_off_carries_on_and_a_finished_one_is_reused(lead, plain_bert, monkeypatch):
    rounds, real = [], Race._train

    def train(self, entrant, number, seconds):
        rounds.append((entrant.name, number))
        if len(rounds) == 3:
            raise KeyboardInterrupt
        return real(self, entrant, number, seconds)

    monkeypatch.setattr(Race, "_train", train)
    options = {"students": str(plain_bert), "out": "out"} | QUICK
    with pytest.raises(KeyboardInterrupt):
        tinysearch.run(**options)
    first = tinysearch.run(**options)
    assert (len(rounds), len(set(rounds))) == (6, 5)
    again = tinysearch.run(**options)
    assert (len(rounds), again.race, again.score) == (6, first.race, first.score)


@pytest.mark.parametrize("task", ["multilabel", "regression", "ranking", "tagging", "qa", "embedding"])
def test_every_task_races(task, tuned_distilbert, monkeypatch, tmp_path):
    favouring(monkeypatch, lambda each: each.loaded.supernet.record.lead_key and each.timed.arch.layers)
    model = save_embedder(Path("model")) if task == "embedding" else tuned_distilbert
    other = save_checkpoint(tmp_path / "other", "roberta", head=False, max_position_embeddings=64, hidden_size=48)
    options = {"data": task_data.write(task, tmp_path), "augment": False, "token_budget": 256} | QUICK
    result = tinysearch.run(model=model, students=str(other), steps=100, out="out", **options)
    assert (result.student, result.arch.hidden) == ("other", 48)
    assert any(not each.arch.layers for each in result.race) == (task not in ("tagging", "qa"))
    assert result.score > 0.7


def test_listed_starts_that_are_not_cached_are_left_out_and_named_ones_refused(lead, monkeypatch, caplog, refused):
    caplog.set_level("INFO", "tinysearch")
    monkeypatch.setattr(race, "needs_race", lambda *_: True)
    found = tinysearch.search(**QUICK)
    assert {found.student, *(each.student for each in found.race)} == {lead.supernet.student.model}
    assert "all-MiniLM-L6-v2 is left out of the race" in caplog.text
    refused(["search", "--latency", "50ms", "--students", "no/such", "--trials", 2], "--students no/such")
    refused(["search", "--latency", "50ms", "--students", "a/b", "--space", "stock"], "--space and --students")


@pytest.mark.parametrize(("seconds_each", "count"), [(1500, 0), (900, 2), (600, 3)])
def test_only_as_many_enter_as_have_time_to_train(lead, plain_bert, monkeypatch, seconds_each, count):
    monkeypatch.setattr(race, "needs_race", lambda *_: True)
    monkeypatch.setattr(entrants, "choose_starts", lambda _, texts: choose_starts([str(plain_bert)], texts))
    monkeypatch.setattr(entrants, "_FEWEST_SECONDS", seconds_each)
    assert len(tinysearch.run(time="100m", out="out", **QUICK).race) == count


def test_unless_named_starts_race_only_against_a_deep_cut_that_trails(lead):
    found = tinysearch.search(**QUICK)
    small = replace(found, arch=Architecture.from_written("1-32-16-1-8"), score=0.8, teacher_score=0.9)
    assert needs_race(lead, small, ())
    assert not needs_race(lead, small, ("same",))
    assert not needs_race(lead, replace(small, score=0.9), ())
    assert not needs_race(lead, replace(small, arch=lead.supernet.space.largest), ())
    assert needs_race(lead, replace(small, score=0.9), ("a/b",))


def test_a_teacher_that_knows_the_validation_rows_is_judged_on_others(lead, monkeypatch):
    assert lead.teacher_score("valid") == 1
    altered = unflattering_rows(lead)
    assert not {*altered.rows.valid.texts} & {*lead.rows.valid.texts}
    assert len(altered.outputs["valid"]) == len(altered.rows.valid) > 20

    monkeypatch.setattr("tinysearch.supernet.loaded._MEMORISED", 2)
    labelled = unflattering_rows(lead)
    assert (labelled.rows.valid, len(labelled.outputs["valid"])) == (lead.rows.valid, 0)


def test_a_model_that_still_learns_beats_one_that_has_stopped():
    learning, stopped = [Round(0, 0.6, 1), Round(0, 0.45, 1)], [Round(0, 0.41, 1), Round(0, 0.4, 1)]
    assert expected_loss(learning) < expected_loss(stopped)
    assert expected_loss(learning[:1]) == 0.6
    assert expected_loss(learning[::-1]) == 0.6


def test_starts_suit_the_language():
    english, german = [(text,) for text, _ in make_rows(20, 0)], [("Meine Karte ist noch nicht angekommen",)]
    assert {each.language for each in choose_starts((), english)} == {"english"}
    assert {each.language for each in choose_starts((), german)} == {"multilingual"}
    assert [each.model for each in choose_starts(("same", "a/b"), german)] == ["a/b"]


def test_a_winner_that_training_harmed_keeps_its_first_weights(lead, plain_bert, monkeypatch):
    favouring(monkeypatch, lambda each: not each.loaded.supernet.record.lead_key)
    monkeypatch.setattr(race, "further_rate", lambda *_: 5.0)
    found = tinysearch.search(students=str(plain_bert), **QUICK)
    assert found.race[0].scores[-1] < 0.9 < found.score


def test_a_start_that_is_the_model_itself_is_not_prepared_again(plain_bert, reviews, monkeypatch):
    favouring(monkeypatch, lambda each: not each.timed.arch.layers)
    result = tinysearch.run(model=plain_bert, data=reviews, pooling="mean", students=plain_bert, augment=False, **QUICK)
    assert (result.arch.layers, result.score > 0.9) == ((), True)
    assert len([*Path("tinysearch-run/students").iterdir()]) == 1


def test_a_worker_of_a_shared_study_races_in_a_folder_of_its_own(lead, plain_bert, monkeypatch):
    folders, real = set(), Race._train
    monkeypatch.setattr(Race, "_train", lambda self, *rest: folders.add(self.unfinished.folder) or real(self, *rest))
    assert tinysearch.search(students=str(plain_bert), storage="sqlite:///study.db", **QUICK).race
    assert [each.absolute().is_relative_to(lead.supernet.workdir.root) for each in folders] == [False]


def test_evolve_starts_from_another_starts_winner(lead, plain_bert, monkeypatch, capsys):
    favouring(monkeypatch, lambda each: each.loaded.supernet.record.lead_key and each.timed.arch.layers)
    found = tinysearch.search(students=str(plain_bert), **QUICK)
    evolved = tinysearch.evolve(trials=2, steps=2, probes=12)
    assert f"Evolving the mixers of {found.arch}" in capsys.readouterr().err
    assert evolved.score >= found.score - 0.02
    result = tinysearch.export()
    assert (result.student, result.arch) == (plain_bert.name, evolved.arch)
