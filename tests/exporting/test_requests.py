"""The latency of whole requests."""

import itertools
import json
import shutil
from types import SimpleNamespace

import tinysearch
from support import call
from tinysearch.exporting import requests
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
    timed, real = [], requests.ms_of

    def noting(call, *arguments):
        timed.extend(arguments[0] if len(arguments) == 1 else ())
        return real(call, *arguments)

    monkeypatch.setattr(requests, "ms_of", noting)
    # At first each look at this clock takes a second, so there is time for few texts. Later there is time for all.
    monkeypatch.setattr(requests, "_SECONDS", 4.5)
    clock = itertools.chain(range(6), itertools.count(6, 1e-6))
    monkeypatch.setattr(requests, "time", SimpleNamespace(perf_counter=clock.__next__))
    results = [tinysearch.export(workdir=workdir, arch=arch, out=arch) for arch in ("1-8-8-1-8", "1-4-4-1-4")]
    (count,) = {each.rows for result in results for each in (result.requests, result.teacher_requests)}
    assert count < results[0].rows
    assert timed == timed[:count] * 4
