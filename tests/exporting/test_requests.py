"""The latency of whole requests, and advice on the length that is timed."""

import itertools
import json
import shutil
from types import SimpleNamespace

import numpy as np

import tinysearch
from support import call, random_encoder
from tinysearch.architectures import Architecture, Backbone, ModelSpec
from tinysearch.exporting import requests
from tinysearch.exporting.requests import length_advice
from tinysearch.graph.builder import build_graph
from tinysearch.runtime.session import Runner
from tinysearch.units import format_ms


def test_the_result_the_card_and_the_report_hold_both_models_requests(workdir, capsys):
    assert "Whole requests" in call(capsys, "export", "--workdir", workdir, "--out", "printed")[1]
    result = tinysearch.export(workdir=workdir, out="out")
    card, report = (each.read_text() for each in (result.path / "README.md", tinysearch.report(workdir=workdir).path))
    for timed in (result.requests, result.teacher_requests):
        assert 3 <= timed.rows <= result.rows
        assert 0 < timed.median_ms <= timed.p95_ms
        # No mean is under half of the median.
        assert 0 < timed.texts_per_core_second <= 2000 / timed.median_ms
        assert format_ms(timed.p95_ms) in card and format_ms(timed.p95_ms) in report
    assert json.loads((result.path / "tinysearch.json").read_text())["requests"] == result.to_json()["requests"]


def test_the_teacher_and_every_export_are_timed_on_the_same_texts(workdir, monkeypatch):
    shutil.rmtree(next(workdir.glob("supernets/*/exports")))
    timed, real = [], requests._ms

    def noting(call, *arguments):
        timed.extend(arguments[0] if len(arguments) == 1 else ())
        return real(call, *arguments)

    monkeypatch.setattr(requests, "_ms", noting)
    # At first each look at this clock takes a second, so there is time for few texts. Later there is time for all.
    monkeypatch.setattr(requests, "_SECONDS", 4.5)
    clock = itertools.chain(range(16), itertools.count(16, 1e-6))
    monkeypatch.setattr(requests, "time", SimpleNamespace(perf_counter=clock.__next__))
    results = [tinysearch.export(workdir=workdir, arch=arch, out=arch) for arch in ("1-8-8-1-8", "1-4-4-1-4")]
    (count,) = {each.rows for result in results for each in (result.requests, result.teacher_requests)}
    assert count < results[0].rows
    assert timed == timed[:count] * 4


def test_advice_comes_only_where_texts_are_far_shorter_than_the_timed_length(monkeypatch):
    spec, shape = ModelSpec(Backbone(vocabulary=9)), Architecture.uniform(1, 16, 16, 1, 16)
    runner = Runner(build_graph(spec, shape, random_encoder(spec, shape, 0).arrays(), "fp32").model)
    # A clock by which each token takes a millisecond.
    monkeypatch.setattr("tinysearch.exporting.requests._ms", lambda run, tokens, batch: np.sum(tokens.lengths))
    advice = length_advice(runner, 128, 32, 5.0)
    assert all(part in advice for part in ("at most 32", "4.0 times as fast", "--seq-len auto, 5 ms"))
    assert length_advice(runner, 128, 70, 5.0) is None
