"""The words that moved an answer."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinysearch
from support import GOOD, TWO_CLASSES, call
from tinysearch.runtime.explanation import explain
from tinysearch.tasks import TaskSpec, task_for

WEIGHTS = {"great": 3.0, "dull": -1.0, "東": 0.5}


def counting(rows):
    """A model whose second output adds up its words' weights, and whose first counts `dull`."""
    texts = [" ".join(row) for row in rows]
    return np.array([[text.count("dull"), sum(w * text.count(word) for word, w in WEIGHTS.items())] for text in texts])


def test_a_weight_is_the_fall_in_log_odds_and_a_place_counts_characters():
    row = ("𠮷 a dull, great film", "東京")
    words = explain(row, TWO_CLASSES, counting, 10)
    assert [(each.text, each.weight, each.part, each.label) for each in words] == [
        ("great", 3, 0, "1"),
        ("dull", -2, 0, "1"),
        ("東", 0.5, 1, "1"),
    ]
    assert all(row[each.part][each.start : each.end] == each.text for each in words)
    assert explain(("  ",), TWO_CLASSES, counting, 10) == []


def test_each_label_and_a_score_have_their_own_words():
    labels = task_for(TaskSpec("multilabel", "micro_f1", ("bored", "glad")))
    found = explain(("dull but great",), labels, counting, 1)
    assert [(each.label, each.text) for each in found] == [("bored", "dull"), ("glad", "great")]
    [word] = explain(("dull but great",), task_for(TaskSpec("regression", "r2")), counting, 5)
    assert (word.text, word.weight, word.label) == ("dull", 1, None)


def test_a_long_text_takes_far_fewer_runs_than_it_has_words():
    text, runs = " ".join(["so"] * 7000 + ["great"] + ["so"] * 3000), []
    [word] = explain((text,), TWO_CLASSES, lambda rows: runs.extend(rows) or counting(rows), 5)
    assert (word.start, word.weight) == (21_000, 3) and len(runs) < 750


def test_predict_explains_without_torch(exported, capsys, monkeypatch):
    text = f"the film was \x1b[2J [red] {GOOD[0]} and so"
    code = "import sys; sys.modules['torch'] = None; from tinysearch.cli import main; main()"
    line = [sys.executable, "-c", code, "predict", exported.path, text, "--explain", "--json"]
    [said] = json.loads(subprocess.check_output(line))["explanations"]
    assert said["texts"] == [text] and any(each["text"] == GOOD[0] and each["weight"] > 0 for each in said["words"][:3])
    assert f"{GOOD[0]} +" in call(capsys, "predict", exported.path, text, "--explain")[1]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = call(capsys, "predict", exported.path, text, "--explain")[1]
    assert f"m{GOOD[0]}\x1b[0m" in shown and "\x1b[2J" not in shown
    tinysearch.predict(exported.path, [text], explain=True, out="out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["predicted_words"] == list(map(pytest.approx, said["words"]))
