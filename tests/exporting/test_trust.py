"""Probabilities, rejection, baselines and rare classes: what makes an answer one to trust."""

import itertools
import json
import random
import re
import shlex
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import task_data
import tinysearch
from support import BAD, FILLER, GOOD, TWO_CLASSES, UNUSED, call, make_rows, write_csv
from tinysearch import BudgetError, InputError
from tinysearch.exporting.thresholds import ThresholdConfig, wanted_detector
from tinysearch.problem.records import ROWS, Rows
from tinysearch.runtime.arrays import softmax
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import Examples, TaskSpec, task_for
from tinysearch.workdir import Workdir, read_record

QUICK = {"arch": "2-32-64-4-32", "precision": "fp32", "out": "out", "augment": False, "token_budget": 256}


def classifier(count):
    return task_for(TaskSpec("classification", "accuracy", tuple(map(str, range(count)))))


@given(st.integers(0, 99), st.sampled_from([0.3, 1.0, 3.0]))
def test_calibration_finds_the_temperature_that_drew_the_labels(seed, sharpness):
    rng, task = np.random.default_rng(seed), classifier(4)
    logits = rng.normal(0, 2, (3000, 4)).astype(np.float32)
    labels = (softmax(logits).cumsum(1) < rng.random((3000, 1))).sum(1)
    gain = task.calibrating_gain(logits * sharpness, labels)
    assert gain * sharpness == pytest.approx(1, abs=0.12)
    assert task.calibration_error(logits * sharpness * gain, labels) < 0.04
    assert sharpness == 1 or task.calibration_error(logits * sharpness, labels) > 0.1


def test_a_few_rows_without_a_mistake_do_not_make_it_certain():
    logits, labels = np.array([[1, -1], [-1, 1]] * 10, np.float32), np.arange(20) % 2
    assert softmax(logits * TWO_CLASSES.calibrating_gain(logits, labels)).max() < 0.995


def test_an_overconfident_models_export_is_calibrated_in_its_graph(tuned_distilbert):
    rng = random.Random(0)
    noisy = [(text, label if rng.random() < 0.75 else str(1 - int(label))) for text, label in make_rows(3000, 0)]
    tinysearch.train(model=tuned_distilbert, data=write_csv(Path("noisy.csv"), noisy), augment=False)
    cut = tinysearch.export(arch="3-32-32-4-32", precision="fp32", out="cut")
    whole = tinysearch.export(arch="3-32-64-4-32", precision="fp32", out="whole")
    assert cut.calibration_error < 0.08 < 0.15 < whole.calibration_error
    logits = tinysearch.load("cut").outputs([("so great and superb",)])[0]
    assert softmax(logits)[0, 1] == pytest.approx(0.75, abs=0.07)


def test_probabilities_and_the_best_few(exported, capsys):
    [prediction] = tinysearch.load(exported.path).predict("so great and superb")
    assert list(prediction.probabilities.items())[0] == ("1", prediction.score)  # noqa: RUF015
    assert sum(prediction.probabilities.values()) == pytest.approx(1)
    assert {prediction} == {tinysearch.Prediction("1", prediction.score)}
    assert call(capsys, "predict", exported.path, "so great", "--top", 3)[1].split("\t")[::2] == ["1", "0"]
    [shown] = call(capsys, "predict", exported.path, "so great", "--top", 1, "--json")[1]["predictions"]
    assert list(shown["probabilities"]) == ["1"]


def test_rejection_gives_up_its_share_and_turns_strangers_away(plain_bert, monkeypatch, capsys):
    rng, words = random.Random(0), [*BAD, *GOOD]
    rows = [(" ".join([*rng.choices(FILLER, k=5), words[at % 8]]), words[at % 8]) for at in range(3000)]
    options = QUICK | {"pooling": "mean", "reject": "10%"}
    result = tinysearch.run(model=plain_bert, data=write_csv(Path("rows.csv"), rows), steps=200, **options)
    assert result.rates["rejection_rate"] == pytest.approx(0.1, abs=0.06)
    strangers = [" ".join(rng.choices(UNUSED + FILLER, k=6)) for _ in range(50)]
    assert np.mean([each.label is None for each in tinysearch.load("out").predict(strangers)]) > 0.9
    assert call(capsys, "predict", "out", strangers[0], "--json")[1]["predictions"][0]["label"] is None
    tinysearch.predict("out", strangers[:1], out="said.csv")
    assert Path("said.csv").read_text().splitlines()[1].startswith(f'"{strangers[0]}","",')
    assert json.loads(Path("out/tinysearch.json").read_text())["format"] == 2

    monkeypatch.chdir("out")
    code = re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
    line = [sys.executable, "-c", code.replace("your text here", strangers[0])]
    assert subprocess.check_output(line, text=True).startswith("Prediction(label=None")


def test_a_false_positive_rate_needs_a_class_that_stands_out():
    task, labels = classifier(40), [str(at % 40) for at in range(400)]
    rows = Rows(Examples([("a",)] * 400, labels), Examples([], None), Examples([], None), [], 0)
    config = ThresholdConfig(max_fpr=0.01, min_recall=None, reject=None, negative=None)
    with pytest.raises(InputError, match=r"none of these 40 stands out.*--negative"):
        wanted_detector(task, rows, config)
    assert wanted_detector(task, rows, replace(config, negative="7")).spec.negative == 7
    assert wanted_detector(task, replace(rows, train=Examples(rows.train.texts, labels[:200] + ["0"] * 200)), config)


def test_baselines_stand_beside_the_result(exported, workdir):
    rows = read_record(Supernet.required(Workdir(workdir)).problem_folder / ROWS, Rows, "")
    share = rows.test.labels.count(statistics.mode(rows.train.labels)) / len(rows.test)
    guess, words = exported.baselines
    assert (guess.name, guess.score, words.name) == ("majority class", pytest.approx(share), "TF-IDF")
    assert guess.interval[0] < share < guess.interval[1] < exported.interval[0] < exported.score
    assert words.score > 0.95
    assert "Baseline, TF-IDF" in (exported.path / "README.md").read_text()


def test_a_tagger_is_scored_beside_a_linear_model_on_its_words(plain_bert, tmp_path):
    result = tinysearch.run(model=plain_bert, data=task_data.write("tagging", tmp_path), arch="1-32-64-4-32", steps=1)
    empty, words = result.baselines
    assert (empty.name, empty.score, words.name) == ("empty answer", 0, "word features")
    assert words.score > 0.9 and any("word features" in each for each in result.warnings)
    assert tinysearch.export(arch=result.arch, out="again").baselines == result.baselines


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_a_searched_model_with_no_gain_is_exported_only_by_the_command_in_its_error(task, plain_bert, tmp_path, capsys):
    if task == "tagging":
        data, test = task_data.write(task, tmp_path), Path("test.conll")
        # With no entity to find, no tagger can beat the empty answer.
        test.write_text("\n\n".join(f"{first}\tO\n{second}\tO" for first, second in itertools.pairwise(FILLER)))
    else:
        # Each text has both labels, so every model is right on exactly half of the rows.
        rows = [(f"{text} {word}", label) for text, _ in make_rows(10, 1) for word, label in (("a", "0"), ("A", "1"))]
        data, test = write_csv(Path("rows.csv"), make_rows(100, 0)), write_csv(Path("test.csv"), rows)
    flags = ["--model", plain_bert, "--data", data, "--test", test, "--latency", "500ms", "--precision", "fp32"]
    flags += ["--steps", 1, "--trials", 1, "--probes", 12, "--workdir", "my work", "--out", "my model", "--json"]
    flags += ["--headroom", "10%", "--format", "onnx", "--portable", "--timeout", "2m", "--max-drop", "99%"]
    status, result, _ = call(capsys, "run", *flags, *(["--via", "env A=1"] if task == "tagging" else []))
    assert (status, "no better than always guessing" in result["error"], Path("my model").exists()) == (3, True, False)
    status, result, err = call(capsys, *shlex.split(result["error"].partition("run: tinysearch")[2]), "--json")
    assert (status, result["path"], result["portable"], "Training" in err) == (0, "my model", True, False)
    assert "no better than always guessing" in result["warnings"][0]


def test_a_lead_over_guessing_that_may_be_chance_is_exported_with_a_warning(workdir, tuned_distilbert, reviews):
    test = write_csv(Path("test.csv"), make_rows(4, 77))
    options = {"latency": "500ms", "steps": 20, "trials": 1, "probes": 12, "workdir": workdir, "out": "out"}
    result = tinysearch.run(model=tuned_distilbert, data=reviews, test=test, **options)
    assert result.score > result.baselines[0].score
    assert "as far as 4 rows can tell" in result.warnings[0]


def test_eval_names_the_class_that_no_row_has(exported, capsys):
    data = write_csv(Path("one.csv"), [("so great and superb", "1"), ("a lovely and fine film", "1")])
    _, result, err = call(capsys, "eval", exported.path, "--data", data, "--metric", "macro_f1", "--json")
    assert (result["score"], "No test row has '0'" in err) == (0.5, True)


def test_a_model_no_better_than_guessing_is_called_that_and_fails_min_score(plain_bert, capsys):
    rows = make_rows(300, 0, ("<b>bad</b>", "good")) + [("the cast and music", "*odd*")] * 2
    flags = ["run", "--model", plain_bert, "--data", write_csv(Path("rows.csv"), rows), "--arch", "1-8-8-1-8"]
    flags += ["--steps", 1, "--learning-rate", 1e-9, "--precision", "fp32", "--json"]
    status, result, err = call(capsys, *flags, "--out", "out")
    assert (status, "no better than always guessing" in result["warnings"][0]) == (0, True)
    assert all(f"Warning: {each}" in err for each in result["warnings"])
    card = Path("out/README.md").read_text()
    assert ("**Warning:** The model scores" in card, "'\\*odd\\*'" in card) == (True, True)
    status, result, _ = call(capsys, *flags, "--out", "none", "--min-score", 0)
    assert (status, "no better than" in result["error"], Path("none").exists()) == (3, True, False)


def test_a_loss_to_tf_idf_names_its_cause(tuned_distilbert, reviews, workdir):
    unread = [(f"{text} {'yy' if label == '1' else 'yv'}", label) for text, label in make_rows(900, 0)]
    rows = [
        (" ".join(w for w in text.split() if at % 4 > 1 or w not in BAD + GOOD), y)
        for at, (text, y) in enumerate(unread)
    ]
    result = tinysearch.run(model=tuned_distilbert, data=write_csv(Path("rows.csv"), rows), steps=1, **QUICK)
    assert re.search(
        r"below the 1.000 of a linear model on TF-IDF\. Its teacher does little better", result.warnings[0]
    )
    with pytest.raises(BudgetError, match="below --min-score 1"):
        tinysearch.export(arch=QUICK["arch"], out="none", min_score=1)
    assert tinysearch.export(workdir=workdir, out="fine", min_score="90%").warnings == ()


@pytest.mark.parametrize("length", [{"steps": 250}, {"time": "40s"}])
def test_one_row_in_a_hundred_is_still_found_and_its_thin_evidence_is_said(plain_bert, length, steady_clock):
    rows = make_rows(4400, 0, ("ham", "spam"))
    data = write_csv(Path("rows.csv"), [row for at, row in enumerate(rows) if row[1] == "ham" or at % 200 == 1])
    result = tinysearch.run(model=plain_bert, data=data, **length, **QUICK)
    found = tinysearch.load("out").predict([text for text, label in make_rows(200, 9) if label == "1"])
    assert np.mean([each.label == "spam" for each in found]) > 0.15
    assert re.search(r"For 'spam', the score rests on only [12] test rows?\.", " ".join(result.warnings))


def test_stored_test_rows_that_were_also_trained_on_are_not_scored(workdir, exported):
    path = Supernet.required(Workdir(workdir)).problem_folder / ROWS
    stored = json.loads(path.read_text())
    stored["train"]["texts"][:7] = stored["test"]["texts"][:7]
    path.write_text(json.dumps(stored))
    assert tinysearch.export(workdir=workdir).rows == exported.rows - 7
