"""A tagger's or an answerer's cut defers the windows that it is unsure of to the whole model, in one graph."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import tinysearch
from support import as_tensors, call, make_rows, random_encoder, random_tokens, save_checkpoint, write_csv
from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec
from tinysearch.errors import InputError
from tinysearch.graph.builder import SecondStage, build_graph
from tinysearch.graph.cascade import Gate, always_deferring, sureness_of
from tinysearch.graph.recovery import recover_weights
from tinysearch.model.pretrained import load_pretrained
from tinysearch.profiling.targets import Target
from tinysearch.runtime.session import Runner
from tinysearch.study.cascade import unsurest
from tinysearch.study.limits import Limits, TooSlowError

TOKENS = random_tokens([2, 3, *range(4, 14), *range(4, 14)], 40, 0)
HEADS = {"tags": Head(5, "none", dense=None), "span": Head(2, "none", dense=None, output="span")}


def graph_of(encoder, **more):
    return build_graph(encoder.spec, encoder.architecture, encoder.arrays(), "fp32", **more)


@pytest.mark.parametrize("batch", [1, 3, 22])
@pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
def test_a_window_gets_one_stages_outputs_in_any_batch(head, batch):
    spec = ModelSpec(Backbone(40, 16), head)
    cut, whole = (random_encoder(spec, Architecture.uniform(size, 8 * size, 32, 2, 8), size) for size in (1, 2))
    first, second = (Runner(graph_of(each).model).run_all(TOKENS, 1) for each in (cut, whole))
    margin, is_deferred = unsurest(np.array([sureness_of(each, head) for each in first]), TOKENS.lengths, 0.4)
    assert 0.2 < is_deferred.mean() <= 0.4 and TOKENS.lengths[is_deferred].sum() <= 0.4 * TOKENS.lengths.sum()

    graph = graph_of(cut, gate=Gate(margin, 1, 0.4, 0.4), second=SecondStage(spec, whole.architecture, whole.arrays()))
    onnx.checker.check_model(graph.model)
    for built, wanted in (graph, np.where(is_deferred, second, first)), (always_deferring(graph), second):
        np.testing.assert_allclose(*map(np.vstack, (Runner(built.model).run_all(TOKENS, batch), wanted)), atol=1e-3)
    np.testing.assert_equal(*(recover_weights(each.model, spec, cut.architecture) for each in (graph, graph_of(cut))))


@pytest.fixture
def job(monkeypatch):
    """A tagger with no labels, on a device where the whole model takes 1,200 ms and even no layer takes 100."""
    tags = {"id2label": dict(enumerate(["O", "B-A", "B-B"]))}
    model = save_checkpoint(Path("tagger"), "bert", head="TokenClassification", initializer_range=0.3, **tags)
    data = write_csv(Path("texts.csv"), ([text] for text, _ in make_rows(600, 0)), ["text"])
    whole = Architecture.uniform(3, 32, 64, 4, 32)

    def promise(_, spec, architecture, precision):
        size = (architecture.matrix_weights / whole.matrix_weights) ** 0.25
        # As on a real CPU, int8 costs a tiny model more than it saves.
        return 100 + 1100 * size if precision == "fp32" else 170 + 1000 * size

    monkeypatch.setattr(Target, "promise", promise)
    monkeypatch.setattr(Target, "measure", lambda *given: (promise(*given[:4]),) * 2)
    tinysearch.train(model=model, data=data, augment=False)
    return {"latency": "1000ms", "precision": "fp32", "probes": 12, "trials": 2}


def test_both_stages_get_the_precision_that_suits_the_whole_model(job):
    found = tinysearch.search(**job | {"precision": None}, percentile="mean")
    request = found.devices[0].request
    assert request.second_work and found.precision == "int8"


def test_under_a_mean_budget_a_cut_defers_to_the_whole_model(job, capsys, monkeypatch):
    alone = tinysearch.search(**job)
    assert not alone.devices[0].request.second_work, "a percentile must hold for a deferred row"
    found = tinysearch.search(**job, percentile="mean")
    work = found.devices[0].request.second_work
    assert found.arch.matrix_weights < alone.arch.matrix_weights and 0 < work < 1 and found.request_ms <= 1000

    result = tinysearch.export()
    cut = next(each for each in result.considered if each.deferred is None and each.arch == result.arch)
    assert 0 < result.deferred <= work and not result.ngrams
    assert next(each for each in result.considered if each.is_winner).score > cut.score
    assert f"defers {result.deferred:.0%} of rows to the whole model" in call(capsys, "export")[1]
    assert "to the whole model" in (result.path / "README.md").read_text()
    assert tinysearch.load(result.path).predict(["the film was great"]) and tinysearch.bench(result.path).measured_ms
    with pytest.raises(InputError, match="defers to the whole model"):
        tinysearch.export(format="hf", out="other")

    measure = Limits.measure

    def too_slow_at_first(self, model):
        if model.deferred == result.deferred:
            raise TooSlowError("", 1100, 1000, 1.0)
        return measure(self, model)

    monkeypatch.setattr(Limits, "measure", too_slow_at_first)
    fewer = tinysearch.export(out="fewer")
    assert 0 < fewer.deferred < result.deferred
    monkeypatch.setattr(Limits, "measure", measure)
    again = tinysearch.export(out="fewer")
    assert again.deferred == fewer.deferred, "a repeat gives the same file"
    assert again.devices[0].request.deferred == pytest.approx(fewer.devices[0].request.deferred, rel=0.01)

    as_model, original = (load_pretrained(str(each)).encoder for each in (result.path, "tagger"))
    inputs = as_tensors(TOKENS.batch(np.arange(3, 6)))
    torch.testing.assert_close(as_model.forward(inputs), original.forward(inputs), atol=0.2, rtol=0)
