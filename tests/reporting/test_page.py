"""The page as a whole: its order, its figures, and its lines in a real browser."""

import html
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import task_data
import tinysearch
from support import BAD, GOOD, call, required
from tinysearch.exporting.evidence import ClassScore, Confusion, Disagreement
from tinysearch.exporting.records import ExportRecord
from tinysearch.reporting.seams import with_seams
from tinysearch.results import Baseline, RequestLatency
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir

SNAKE, CAMEL = "wrong_exchange_rate_for_cash_withdrawal", "wrongExchangeRateForCashWithdrawal"
# For each element, its text with a line feed wherever the browser began a new line.
AS_LAID_OUT = """elements => elements.map(element => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
    let text = "", top = null;
    for (let node; node = walker.nextNode();) for (let at = 0; at < node.length; at++) {
        if (!node.data[at].trim()) continue;
        range.setStart(node, at); range.setEnd(node, at + 1);
        const next = range.getBoundingClientRect().top;
        text += (top !== null && next > top + 5 ? "\\n" : "") + node.data[at];
        top = next;
    }
    return text;
})"""


def page_of(workdir):
    return tinysearch.report(workdir=workdir).path.read_text("utf-8")


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup.replace("<wbr>", ""))).split())


def section(page, name):
    return words(re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1])


def opening(page):
    return words(re.search('id="headline">(.*)</', page)[1])


def rewrite(workdir, result=(), evidence=()):
    supernet = Supernet.required(Workdir(workdir))
    (old,) = ExportRecord.all_of(supernet)
    new = replace(old, result=replace(old.result, **dict(result)), evidence=replace(old.evidence, **dict(evidence)))
    new.save(supernet)


def test_what_decides_comes_before_the_search(workdir, exported):
    page = page_of(workdir)
    assert f"({exported.score:.1%} against {exported.teacher_score:.1%}" in opening(page)
    assert "no interval was kept" not in page
    names = re.findall(r'<section id="(\w+)"><h2>', page)
    assert " ".join(names) == "baselines cost classes confusions coverage calibration search disagreements repeat"


@pytest.mark.parametrize(
    ("score", "lead", "said", "winner"),
    [
        (0.8, (0.05, 0.15), "beats", "export"),
        (0.89, (-0.02, 0.04), "cannot be told from", "export"),
        (0.95, (-0.08, -0.02), "loses to", "TF-IDF"),
    ],
)
def test_it_opens_with_a_verdict_and_marks_the_winner(workdir, score, lead, said, winner):
    baselines = Baseline("majority class", 0.5, (0.4, 0.6), (0.3, 0.5)), Baseline("TF-IDF", score, (0.7, 0.99), lead)
    rewrite(workdir, {"score": 0.9, "baselines": baselines})
    page = page_of(workdir)
    verdict = f"The new model {said} the best baseline, TF-IDF: its accuracy is 90.0% against {score:.1%}."
    assert words(re.search("<h1>(.*)</h1>", page)[1]) == verdict
    assert re.findall(r"(\S+) winner", table := section(page, "baselines")) == [winner]
    assert f"{score:.1%} 70.0% to 99.0%" in table
    assert not re.search(r"\d\.\d{3}", table)


def test_cost_comes_from_whole_requests_at_a_stated_price(workdir):
    ours, teachers = RequestLatency(1.5, 4.0, 500.0, 40), RequestLatency(30.0, 80.0, 25.0, 40)
    rewrite(workdir, {"requests": ours, "teacher_requests": teachers})
    cost = section(page_of(workdir), "cost")
    assert "an assumption: $0.04 for one core for an hour" in cost
    assert "at the assumed price $0.022 $0.44 Core-hours per million texts 0.56 11 " in cost
    assert "per core 500 25 Whole request median 1.5 ms 30 ms Slow request 95th percentile 4 ms 80 ms" in cost
    assert "Budget 50 ms" in cost
    rewrite(workdir, {"teacher_requests": replace(teachers, rows=8)})
    assert "$0.022 other texts" in section(page_of(workdir), "cost")
    assert "Time for a whole request" not in page_of(workdir)
    rewrite(workdir, {"teacher_requests": None})
    assert "$0.022 not timed" in section(page_of(workdir), "cost")
    rewrite(workdir, {"requests": None})
    assert "$" not in section(page_of(workdir), "cost")


def test_the_worst_classes_come_first_and_the_rest_are_folded(workdir):
    classes = tuple(ClassScore(f"class{at}", 9, 1 - at / 100, 0.9) for at in range(30))
    confusions = Confusion("class29", "class3", 7, 2), Confusion("class28", None, 4, 5)
    rewrite(workdir, evidence={"classes": classes, "confusions": confusions, "mistakes": 20})
    page = page_of(workdir)
    shown, _, folded = section(page, "classes").partition("The other 20 classes, with F1 from 0.810 to 1.000")
    assert re.findall(r"class(\d+)", shown + folded) == list(map(str, reversed(range(30))))
    assert shown.endswith("class20 9 0.800 0.900 -0.100 ")
    assert "20 mistakes on the test rows. These account for 11 of them. " in section(page, "confusions")
    assert section(page, "confusions").endswith("class29 class3 7 2 class28 nothing 4 5")


def test_rows_are_quoted_only_when_asked(workdir, capsys):
    row = Disagreement(("secret text",), "secret label", "secret entity", "secret answer")
    rewrite(workdir, evidence={"disagreements": (row,), "differing": 1})
    for flags, count in (([], 0), (["--quote-rows"], 4), ([], 0)):
        printed = call(capsys, "report", "--workdir", workdir, *flags)[1]
        page = (workdir / "report.html").read_text("utf-8")
        assert (page.count("secret"), "quotes some test rows" in printed) == (count, bool(count))
        assert "They differ on 1 test row." in page


def test_each_of_several_exports_has_its_sentence(workdir, exported):
    tinysearch.export(workdir=workdir, arch="1-2-1-1-1", precision="fp32", out="tiny")
    page = page_of(workdir)
    assert opening(page).startswith("tiny is ")
    other = words(re.search('<ul id="others">(.*)</ul>', page)[1])
    assert other.startswith("export is ")
    assert f"({exported.score:.1%} against" in other


def test_with_nothing_exported_it_claims_nothing(workdir):
    shutil.rmtree(next(workdir.glob("supernets/*/exports")))
    page = page_of(workdir)
    assert "<h1>Nothing is exported yet, so nothing has a test score.</h1>" in page
    assert re.findall(r'<section id="(\w+)"><h2>', page) == ["search", "repeat"]


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_releases_export_says_what_it_lacks(version):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / f"format-{version}.tar.gz")
    page = page_of("task")
    assert opening(page).endswith("no interval was kept).")
    assert "An earlier release made this export" in page
    assert 'id="confusions"' not in page


@pytest.mark.parametrize(
    ("task", "said"),
    [
        ("multilabel", "its micro F1 is"),
        ("regression", "its Spearman correlation is"),
        ("ranking", "its nDCG@10 is"),
        ("tagging", "its entity F1 is"),
        ("qa", "its F1 is"),
        ("embedding", "mean cosine of"),
    ],
)
def test_every_task_gets_its_sentence_and_an_interval(task, said, plain_bert, tmp_path):
    data = task_data.write(task, tmp_path)
    result = tinysearch.run(model=plain_bert, data=data, task=task, arch="1-8-8-1-8", steps=2, precision="fp32")
    assert result.interval[0] <= result.score <= result.interval[1]
    page = page_of("tinysearch-run")
    assert said in opening(page)
    # Every row has some of these words, and so has every entity and every answer.
    assert not {*BAD, *GOOD, "film", "plot"} & {*re.findall(r"\w+", words(page))}
    assert "no interval was kept" not in page


def test_a_general_model_is_given_a_loss_and_no_accuracy(plain_bert, corpus):
    tinysearch.train(model=plain_bert, data=corpus, objective="mlm", steps=1)
    result = tinysearch.export(arch="1-16-16-4-16", precision="fp32")
    assert f"its loss on held-out text is {-result.score:.3f}" in opening(page_of("tinysearch-run"))


@pytest.mark.parametrize(
    "marked", ["top_|up_|failed", "ATM|Support|Team", "URLs", "billing/|refund.|late", "1,000.5", "REFUND", "été|Chaud"]
)
def test_a_name_has_seams_between_its_words(marked):
    assert with_seams(marked.replace("|", "")) == marked.replace("|", "<wbr>")


@pytest.mark.system
@pytest.mark.parametrize("width", [390, 1280])
def test_labels_break_only_at_their_seams_and_the_page_never_scrolls_sideways(workdir, width):
    from playwright.sync_api import sync_playwright

    browser_path = required(shutil.which("chromium") or shutil.which("google-chrome"), "Install Chromium.")

    def laid_out(*names):
        evidence = {
            "classes": tuple(ClassScore(name, 40, 0.5, 0.6) for name in names),
            "confusions": (Confusion(*names, 3, 1),),
            "disagreements": (Disagreement(("x" * 400,), names[0], *names),),
        }
        rewrite(workdir, {"warnings": (f"For {names}, the score rests on few rows.",)}, evidence)
        page.goto(tinysearch.report(workdir=workdir, quote_rows=True).path.absolute().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page.locator(":is(#classes, #confusions, #disagreements) .name").evaluate_all(AS_LAID_OUT)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)
        page = browser.new_page(offline=True, viewport={"width": width, "height": 800})
        cells = laid_out(SNAKE, CAMEL)
        assert [re.sub(r"(?<=_)\n|\n(?=[A-Z])", "", each) for each in cells] == [SNAKE, CAMEL] * 2 + [
            SNAKE,
            SNAKE,
            CAMEL,
        ]
        if width == 390:
            assert all("\n" in each for each in cells[:4])
        tables = page.locator(":is(#baselines, #cost, #classes, #confusions, #calibration) .scroll")
        assert not any(tables.evaluate_all("boxes => boxes.map(each => each.scrollWidth > each.clientWidth)"))
        seamless = "Donaudampfschifffahrtsgesellschaftskapitänsmützenabzeichen", "y" * 90
        assert set(laid_out(*seamless)) == set(seamless)
