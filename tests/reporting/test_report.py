"""`status`, the report in a real browser, and the study in optuna-dashboard."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

import tinysearch
from support import call, free_port, make_rows, required, write_csv
from tinysearch.study.winners import Winners
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir

HOSTILE = "<script>document.title='owned'</script><img src=x onerror=alert(1)> &amp;"


def test_status_follows_the_stages_and_its_advice_runs(workdir, capsys):
    assert tinysearch.status().next.startswith("tinysearch train")
    assert not Path("tinysearch-run").exists()
    (supernet,) = workdir.glob("supernets/*")
    (found,) = Winners.of(Supernet.required(Workdir(workdir))).results
    for name in ("exports", "subnets"):
        shutil.rmtree(supernet / name)
    for verb in ("finetune", "export", "report"):
        words = shlex.split(tinysearch.status(workdir=workdir).next)
        assert words[1] == verb
        assert found.budget in tinysearch.report(workdir=workdir).path.read_text(encoding="utf-8")
        assert call(capsys, *words[1:], *["--steps", 2] * (verb == "finetune"))[0] == 0
    assert "test accuracy" in call(capsys, "status", "--workdir", workdir)[1]


def test_a_report_says_when_a_later_winner_is_not_exported(workdir):
    assert "not exported yet" not in tinysearch.report(workdir=workdir).path.read_text("utf-8")
    supernet = Supernet.required(Workdir(workdir))
    (found,) = Winners.of(supernet).results
    other = next(each for each in (supernet.space.smallest, supernet.space.largest) if each != found.arch)
    Winners((replace(found, arch=other),), {}).save(supernet)
    assert "not exported yet" in tinysearch.report(workdir=workdir).path.read_text("utf-8")


def test_a_search_that_finds_nothing_did_not_break_off(workdir, monkeypatch):
    monkeypatch.setattr(TaskSupernet, "teacher_score", lambda *_: 2.0)
    with pytest.raises(tinysearch.BudgetError, match="Nothing reaches"):
        tinysearch.search(workdir=workdir, max_drop="1%", trials=1)
    assert tinysearch.status(workdir=workdir).unfinished == ()


def test_a_report_replaces_only_a_report(workdir, tmp_path, refused):
    (tmp_path / "mine.html").write_text("mine")
    refused(["report", "--workdir", workdir, "--out", "mine.html"], "--overwrite")
    refused(["report"], "holds no supernet")


@pytest.mark.system
def test_the_page_shows_everything_with_no_network_and_users_text_stays_text(tuned_distilbert, tmp_path, capsys):
    from playwright.sync_api import sync_playwright

    browser_path = required(shutil.which("chromium") or shutil.which("google-chrome"), "Install Chromium.")
    write_csv(
        tmp_path / "my rows.csv",
        [(f"{text} {HOSTILE}", label) for text, label in make_rows(300, 0, ("<b>bad", "good"))],
    )
    options = {"label_map": "<b>bad=NEGATIVE,good=POSITIVE", "probes": 12, "precision": "int8", "steps": 1}
    tinysearch.train(
        model=tuned_distilbert, data="my rows.csv", label_map=options.pop("label_map"), steps=options.pop("steps")
    )
    tinysearch.search(latency="50ms", trials=2, **options)
    result = tinysearch.export(arch="1-2-1-1-1")
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=browser_path).new_page(offline=True), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address := tinysearch.report(quote_rows=True).path.absolute().as_uri())
        assert [url for url in asked if not url.startswith("data:")] == [address]
        assert page.locator("script, b, table img").count() == 0
        assert page.locator("img").evaluate_all("images => images.map(each => each.naturalWidth > 0)") == [True] * 6
        assert f"{result.score:.1%}" in page.inner_text("#results")
        assert HOSTILE in page.inner_text("#disagreements")
        assert "<b>bad" in page.inner_text("#classes")
        commands = page.inner_text("#commands").splitlines()
    assert [command.split()[1] for command in commands] == ["train", "search", "export"]
    assert call(capsys, *shlex.split(commands[0])[1:], "--json")[1]["reused"]


@pytest.mark.system
def test_optuna_dashboard_opens_the_study(workdir):
    port, program = free_port(), Path(sys.executable).with_name("optuna-dashboard")
    with subprocess.Popen([program, next(workdir.rglob("*.journal")), "--port", str(port), "--quiet"]) as server:
        study, deadline = None, time.monotonic() + 60
        while study is None and time.monotonic() < deadline:
            time.sleep(0.2)
            with suppress(OSError):
                study = json.load(build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/api/studies/0"))
        server.kill()
    assert study["name"] == "50ms"
    assert {"arch", "predicted_ms", "score"} <= {each["key"] for each in study["trials"][0]["user_attrs"]}
