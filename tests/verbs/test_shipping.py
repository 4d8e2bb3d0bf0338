"""From a first model to one that ships: no budget, gates, an embedder's index, and whole files."""

import json
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

import tinysearch
from support import call, make_rows, mixed_rows, save_embedder, write_csv
from tinysearch.exporting.model import Model
from tinysearch.exporting.retrieval import compare_retrieval


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize("rows", [make_rows, mixed_rows])
def test_with_no_budget_the_fastest_of_the_best_ships(plain_bert, rows):
    options = {"model": plain_bert, "data": write_csv(Path("rows.csv"), rows(1500, 0)), "trials": 2, "probes": 12}
    result = tinysearch.run(**options, learning_rate=3e-3)
    scored = [each for each in result.considered if each.score is not None]
    winner = next(each for each in scored if each.is_winner)
    assert result.budget_ms is None and winner.score >= max(each.score for each in scored) - 0.02
    assert result.score > 0.92
    if rows is mixed_rows:
        assert result.arch.layers, "n-grams alone are clearly worse here"
    else:
        assert result.arch.matrix_weights < max(each.arch.matrix_weights for each in scored) / 2
    assert tinysearch.run(**options, learning_rate=3e-3).score == result.score
    assert tinysearch.report().path.exists() and tinysearch.status().stages["export"]


def test_eval_is_a_gate(exported, capsys):
    rows = [(text, int(label) ^ (at < 20)) for at, (text, label) in enumerate(make_rows(100, 9))]
    flags = ["eval", exported.path, "--data", write_csv(Path("drifted.csv"), rows)]
    Path("job.yaml").write_text("min_score: 0.99\nmax_drop: 1%")
    for more, code in [
        (["--min-score", "0.7", "--max-drop", "30%"], 0),
        (["--min-score", "0.9"], 3),
        (["--max-drop", "5%"], 3),
        (["--max-drop", "0.1%", "--against", exported.path], 0),
        (["--max-drop", "5%", "--metric", "matthews"], 2),
        (["--config", "job.yaml"], 0),
    ]:
        assert call(capsys, *flags, *more)[0] == code, more
    assert "below --min-score 0.9" in call(capsys, *flags, "--min-score", "90%", "--json")[1]["error"]


def test_a_rotated_space_needs_a_new_index():
    rng = np.random.default_rng(0)
    passages, rotation = rng.normal(size=(300, 16)), np.linalg.qr(rng.normal(size=(16, 16)))[0]
    theirs = passages + 0.01 * rng.normal(size=passages.shape), passages
    old, mixed, new = compare_retrieval(tuple(each @ rotation for each in theirs), theirs, range(300), None)
    for each in old, new:
        assert (each.recall_at_1, each.recall_at_10, each.mrr, each.overlap_at_10) == (1, 1, 1, 1)
    assert max(mixed.recall_at_10, mixed.mrr, mixed.overlap_at_10) < 0.15


def test_eval_says_whether_an_embedders_index_can_be_kept(capsys):
    teacher = save_embedder(Path("teacher").absolute(), prompts={"query": "so ", "document": "this "})
    pairs = [(text[: len(text) // 2], text) for text, _ in make_rows(80, 0)]
    data, singles = write_csv(Path("pairs.csv"), pairs, ("query", "passage")), Path("singles.txt")
    singles.write_text("\n".join(text for _, text in pairs))
    tinysearch.run(
        model=teacher, data=data, arch="3-32-64-4-32", precision="fp32", steps=1, learning_rate=1e-9, out="same"
    )
    tinysearch.export(arch="1-8-8-1-4", out="cut")
    for file in data, singles:
        same, cut = (tinysearch.eval(name, data=file, against="teacher").retrieval for name in ("same", "cut"))
        assert same[0] == cut[0] and [each.overlap_at_10 > 0.97 for each in same] == [True] * 3
        assert cut[1].overlap_at_10 < 0.9 and cut[1] != cut[2]
    assert same[0].recall_at_10 == 1
    found = tinysearch.eval("cut", data=data, against=teacher).retrieval
    assert found[2].recall_at_10 == tinysearch.eval("cut", data=data).score
    assert "new queries, old index" in call(capsys, "eval", "cut", "--data", data, "--against", "same")[1]


def test_predictions_are_written_as_parquet(exported, monkeypatch):
    monkeypatch.setattr("tinysearch.reporting.parquet_sheet.BATCH_ROWS", 2)
    late, mixed = [None, None, 1, 2.5], [1, 2, "three", None]
    rows = [{"text": f"=great {at}", "late": late[at], "mixed": mixed[at], "empty": {}} for at in range(4)]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tinysearch.predict(exported.path, data="in.jsonl", out="out.parquet")
    found = parquet.read_table("out.parquet").to_pydict()
    assert (found["late"], found["mixed"], found["text"][0]) == (late, ["1", "2", "three", None], "=great 0")
    expected = tinysearch.load(exported.path).predict(found["text"])
    assert found["predicted_probabilities"] == [each.probabilities for each in expected]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interrupted_prediction_carries_on(exported, monkeypatch, name):
    data, real, answered = write_csv(Path("in.csv"), make_rows(1300, 0)), Model.outputs, []
    tinysearch.predict(exported.path, data=data, out=f"whole-{name}")

    def outputs(self, rows, role):
        answered.append(len(rows))
        if len(answered) == 3:
            raise KeyboardInterrupt
        return real(self, rows, role)

    monkeypatch.setattr(Model, "outputs", outputs)
    with pytest.raises(KeyboardInterrupt):
        tinysearch.predict(exported.path, data=data, out=name)
    assert not Path(name).exists()
    assert tinysearch.predict(exported.path, data=data, out=name).rows == 1300
    assert answered == [512, 512, 276, 276] and Path(name).read_bytes() == Path(f"whole-{name}").read_bytes()
    assert not list(Path().glob(".*"))
