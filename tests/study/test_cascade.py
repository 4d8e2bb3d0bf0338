"""N-grams answer the rows that they are sure of, or all of them where there is no time or room for an encoder."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import tinysearch
from support import call, make_rows, mixed_rows, random_encoder, save_checkpoint, write_csv
from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec
from tinysearch.config.clock import Allowance
from tinysearch.errors import BudgetError, InputError
from tinysearch.graph.builder import build_graph
from tinysearch.graph.cascade import Gate, always_deferring, margins_of
from tinysearch.graph.recovery import recover_weights
from tinysearch.ngrams.fitting import fit_ngrams
from tinysearch.profiling.targets import Target
from tinysearch.runtime.session import Runner
from tinysearch.study.cascade import harmless, unsurest, vouched_share
from tinysearch.study.limits import Limits, TooSlowError
from tinysearch.tasks import TaskSpec, task_for
from tinysearch.tokenization import Encoded, Tokens
from tinysearch.training.objectives import LabelledRows
from tinysearch.workdir.tensor_files import load_arrays

TASK = task_for(TaskSpec("classification", "accuracy", ("a", "b", "c")))
QUICK = {"probes": 12, "augment": False}


@pytest.fixture(scope="module")
def parts():
    rng, shape = np.random.default_rng(0), replace(Architecture.uniform(2, 16, 32, 2, 16), length=6)
    rows = [rng.integers(40, size=rng.integers(1, 12)).astype(np.int32) for _ in range(200)]
    tokens = Tokens(rows, np.array([len(row) for row in rows]))
    ngrams = fit_ngrams(tokens, np.array([row[0] % 3 for row in rows]), TASK, Allowance())
    encoder = random_encoder(ModelSpec(Backbone(40, 16), Head(3, pooling="mean")), shape, 0)
    margins = np.sort(margins_of(ngrams.outputs(tokens)))
    return tokens, ngrams, encoder, Gate(float(margins[59:61].mean()), 2.5, 0.3, 0.3)


def built(encoder, *more, precision="fp32"):
    shipped = dict(zip(("ngrams", "gate"), more, strict=False))
    return build_graph(encoder.spec, encoder.architecture, encoder.arrays(), precision, **shipped)


@pytest.mark.parametrize("batch", [1, 3, 200])
def test_a_row_gets_the_same_answer_in_any_batch(parts, batch):
    tokens, ngrams, encoder, gate = parts
    graph, linear = built(encoder, ngrams, gate), ngrams.outputs(tokens)
    onnx.checker.check_model(graph.model)
    blended, is_deferred = Runner(built(encoder).model).run_all(tokens, 1) + linear, margins_of(linear) < gate.margin
    assert is_deferred.sum() == 60
    wanted = np.where(is_deferred[:, None], blended, gate.gain * linear)
    np.testing.assert_allclose(Runner(graph.model).run_all(tokens, batch), wanted, atol=1e-3)
    np.testing.assert_allclose(Runner(always_deferring(graph).model).run_all(tokens, batch), blended, atol=1e-3)


def test_the_encoder_runs_only_for_a_deferred_row(parts):
    tokens, ngrams, encoder, gate = parts
    margins, options = margins_of(ngrams.outputs(tokens)), onnxruntime.SessionOptions()
    options.enable_profiling = True
    for row, is_deferred in (margins.argmax(), False), (margins.argmin(), True):
        session = onnxruntime.InferenceSession(built(encoder, ngrams, gate, precision="int8").model, options)
        session.run(None, {each.name: tokens.alone(row)[each.name] for each in session.get_inputs()})
        assert ("LayerNormalization" in Path(session.end_profiling()).read_text()) == is_deferred


def test_a_cascade_gives_its_encoder_back(parts):
    _, ngrams, encoder, gate = parts
    graphs = built(encoder, ngrams, gate), built(encoder)
    np.testing.assert_equal(*(recover_weights(each.model, encoder.spec, encoder.architecture) for each in graphs))
    assert always_deferring(graphs[1]) is graphs[1]


@pytest.mark.parametrize(
    ("hard", "most", "deferred"), [(0.25, 1, 0.3), (0.55, 1, 0.6), (1, 1, None), (0.55, 0.27, 0.27), (0.55, 0.04, 0.04)]
)
def test_the_rows_that_ngrams_get_wrong_are_deferred_as_far_as_the_budget_allows(hard, most, deferred):
    rng, count = np.random.default_rng(0), 1000
    targets, tokens = rng.integers(3, size=count), Tokens([np.zeros(1, np.int32)] * count, np.ones(count, np.int64))
    rows = LabelledRows(Encoded.whole(TASK, tokens), targets, np.full((count, 3), np.nan, np.float32))
    right, noise = np.eye(3, dtype=np.float32)[targets], rng.normal(0, 0.1, (count, 3)).astype(np.float32)
    is_hard = np.arange(count)[:, None] < hard * count
    found = harmless(rows, np.where(is_hard, 0, 9 * right) + noise, 3 * right, most)
    assert (found.gate and found.gate.rows) == pytest.approx(deferred, abs=0.01)
    assert (found.marks.whole.score == 1) == (most == 1)


@pytest.mark.usefixtures("steady_clock")
def test_a_run_ships_a_cascade_that_loses_nothing(plain_bert, capsys):
    data, options = write_csv(Path("mixed.csv"), mixed_rows(1500, 0)), {"latency": "900ms", "learning_rate": 3e-3}
    result = tinysearch.run(model=plain_bert, data=data, **options, **QUICK)
    assert 0 < result.deferred <= 0.6 and result.score > 0.92
    assert result.devices[0].request.deferred == 1, "a percentile must hold for a deferred row"
    printed = call(capsys, "export")[1]
    assert f"answer {1 - result.deferred:.0%} of rows alone" in printed and "mean" in printed
    assert f"defers {result.deferred:.0%}" in (result.path / "README.md").read_text()
    unseen = mixed_rows(60, 1)
    answers = tinysearch.load(result.path).predict([text for text, _ in unseen])
    assert np.mean([each.label == str(label) for each, (_, label) in zip(answers, unseen, strict=True)]) > 0.9
    assert tinysearch.bench(result.path).measured_ms
    assert tinysearch.export(out="portable", portable=True).deferred is None
    assert tinysearch.train(workdir="again", model=result.path, data=data, steps=2).teacher_score > 0.6


@pytest.mark.usefixtures("steady_clock")
def test_under_a_mean_budget_the_encoder_may_be_slower_than_the_budget(plain_bert, monkeypatch):
    tinysearch.train(model=plain_bert, data=write_csv(Path("mixed.csv"), mixed_rows(1500, 0)), learning_rate=3e-3)
    whole = tinysearch.search(latency="900ms", probes=12).arch

    def promise(_, spec, architecture, precision):
        return 1200 * architecture.matrix_weights / whole.matrix_weights

    monkeypatch.setattr(Target, "promise", promise)
    monkeypatch.setattr(Target, "measure", lambda *given: (promise(*given[:4]),) * 2)
    assert tinysearch.search(latency="900ms", trials=2).arch.matrix_weights < whole.matrix_weights
    found = tinysearch.search(latency="500ms", percentile="mean", trials=2)
    assert found.request_ms <= 500 < found.measured_ms
    result = tinysearch.export()
    assert result.devices[0].request.deferred < found.devices[0].request.deferred < 0.75
    other = save_checkpoint(Path("other").absolute(), "bert", head=False)
    raced = tinysearch.search(latency="300ms", percentile="mean", trials=2, students=other)
    assert raced.race and raced.devices[0].request.deferred < 1


@pytest.mark.usefixtures("steady_clock")
def test_a_mean_that_measures_over_defers_fewer_rows_and_is_repeated_exactly(plain_bert, monkeypatch):
    real, refused = Limits.measure, []

    def first_cascade_is_slow(self, model):
        if model.gate and not refused:
            refused.append(model)
            raise TooSlowError("Too slow.", 1000, 900, 1.05)
        return real(self, model)

    monkeypatch.setattr(Limits, "measure", first_cascade_is_slow)
    data, options = write_csv(Path("mixed.csv"), mixed_rows(1500, 0)), {"latency": "900ms", "learning_rate": 3e-3}
    result = tinysearch.run(model=plain_bert, data=data, percentile="mean", **options, **QUICK)
    (smaller,) = [each for each in result.considered if each.name == "deferring less"]
    assert smaller.deferred == pytest.approx(refused[0].deferred * 0.9 / 1.05, abs=0.02)
    assert smaller.arch == refused[0].architecture
    for folder in (result.path, "again"):
        again = tinysearch.export(out=folder)
        assert (again.deferred, again.score) == (result.deferred, result.score)


@pytest.mark.parametrize(("allowed", "count"), [(0.075, 1000), (0.15, 200), (0.6, 200), (0.6, 4000)])
def test_new_rows_seldom_defer_more_than_a_mean_budget_allows(allowed, count):
    # The margins are uniform, so a threshold is also the share of new rows that it defers.
    samples, share = np.random.default_rng(0).random((400, count)), vouched_share(allowed, count)
    deferred = np.array([unsurest(margins, np.ones(count, np.int64), share)[0] for margins in samples])
    assert 0.04 < np.mean(deferred > allowed) < 0.16
    assert vouched_share(1.0, count) == 1


@pytest.mark.parametrize("seed", range(10))
def test_the_share_that_was_deferred_gives_the_same_threshold_though_rows_repeat(seed):
    rng = np.random.default_rng(seed)
    margins, lengths = rng.integers(20, size=100).astype(np.float32), rng.integers(1, 30, 100)
    margin, is_deferred = unsurest(margins, lengths, 0.9, rng.uniform(0.2, 0.7))
    assert unsurest(margins, lengths, 0.9, is_deferred.mean())[0] == margin


def slow_down_encoders(monkeypatch):
    real = Target.promise

    def promise(self, spec, architecture, precision):
        return real(self, spec, architecture, precision) + 1000 * (architecture.hidden > 1)

    monkeypatch.setattr(Target, "promise", promise)
    monkeypatch.setattr(Target, "measure", lambda *given: (promise(*given[:4]),) * 2)


@pytest.mark.usefixtures("steady_clock")
def test_ngrams_ship_alone_where_no_encoder_fits_though_labels_are_few(plain_bert, monkeypatch):
    slow_down_encoders(monkeypatch)
    data, test = (write_csv(Path(f"{seed}.csv"), make_rows(200, seed)) for seed in (0, 1))
    result = tinysearch.run(model=plain_bert, data=data, test=test, latency="500ms", time="300s", **QUICK)
    assert (result.arch.layers, result.ngrams) == ((), True)
    assert result.score > 0.9 and result.considered[0].foreseen > 0.9


@pytest.mark.usefixtures("steady_clock")
@pytest.mark.parametrize(("time", "lacking"), [("10s", "time"), ("90s", "room")])
def test_ngrams_ship_alone_with_no_time_or_no_room_for_an_encoder(
    plain_bert, monkeypatch, caplog, capsys, time, lacking
):
    slow_down_encoders(monkeypatch)
    options = {"model": plain_bert, "data": write_csv(Path("many.csv"), make_rows(1100, 0)), "time": time, **QUICK}
    result = tinysearch.run(latency="500ms", **options)
    assert f"no {lacking} for an encoder" in caplog.text
    assert (result.arch.layers, result.ngrams, result.score) == ((), True, 1)
    stored = load_arrays(next(Path("tinysearch-run").rglob("answers/*.safetensors")), "")[0]
    assert bool(len(stored["valid"])) == (lacking == "room"), "answers from the rows' openings are not kept"
    assert tinysearch.run(latency="500ms", **options).score == 1
    assert tinysearch.status().stages["export"] and tinysearch.report().path.exists()
    with pytest.raises(InputError, match="n-grams alone"):
        tinysearch.finetune()
    with pytest.raises(InputError, match="n-grams alone"):
        tinysearch.export(format="hf", out="other")
    for more in {"latency": "0.001ms"}, {"latency": "500ms", "students": str(plain_bert)}:
        with pytest.raises(BudgetError, match="Nothing meets"):
            tinysearch.run(out="other", **options, **more)
    assert "n-grams alone, which" in call(capsys, "search", "--latency", "400ms")[1]
    again = tinysearch.train(model=plain_bert, data=options["data"], augment=False)
    assert again.reused == (lacking == "room"), "a teacher that was made in no time is only a first look"
