"""--min-precision: a model answers only where it is sure enough, and says how many rows that is."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinysearch
from support import BAD, FILLER, GOOD, call, make_rows, write_csv
from tinysearch import BudgetError, InputError
from tinysearch.runtime.server.endpoints import Endpoints
from tinysearch.tasks.coverage import fewest_rows, least_sureness

QUICK = {"arch": "2-32-32-4-32", "precision": "fp32", "steps": 120, "learning_rate": 3e-3, "augment": False}


def murky_rows(count, seed, names=("0", "1")):
    """A third of the rows hold no word that tells their label."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        label, words = rng.randrange(2), rng.choices(FILLER, k=8)
        if rng.random() < 2 / 3:
            words[rng.randrange(8)] = rng.choice((BAD, GOOD)[label])
        rows.append((" ".join(words), names[label]))
    return rows


def files(names=("0", "1")):
    counts = {"data": 900, "valid": 500, "test": 500}
    return {name: write_csv(Path(f"{name}.csv"), murky_rows(count, name, names)) for name, count in counts.items()}


@pytest.mark.parametrize("precision", [0.9, 0.98])
def test_a_threshold_holds_on_new_rows_nine_times_in_ten(precision):
    rng, reached, answered = np.random.default_rng(0), [], []
    new = rng.beta(5, 0.5, 100_000)
    for _ in range(200):
        sureness = rng.beta(5, 0.5, 1000)
        if (least := least_sureness(sureness, rng.random(1000) < sureness, precision)) is not None:
            reached.append(new[new >= least].mean())
            answered.append(np.mean(new >= least))
    assert np.mean(np.array(reached) >= precision) >= 0.9
    assert len(reached) > 180 and np.mean(answered) > 0.35


@given(st.sampled_from([0.5, 0.9, 0.98, 0.99]))
def test_the_fewest_rows_are_just_enough(precision):
    for count in fewest_rows(precision) - 1, fewest_rows(precision):
        least = least_sureness(np.linspace(0.5, 1, count), np.ones(count, bool), precision)
        assert (least is None) == (count < fewest_rows(precision))


def test_rows_that_are_equally_sure_are_not_told_apart():
    assert least_sureness(np.ones(400), np.arange(400) < 300, 0.9) is None


@pytest.mark.parametrize("names", [("0", "1"), ('["bad"]', '["good", "kind"]')], ids=["classes", "labels"])
def test_an_export_hands_over_what_it_is_unsure_of(plain_bert, capsys, names):
    result = tinysearch.run(model=plain_bert, **files(names), min_precision="95%", out="out", **QUICK)
    assert result.rates["precision_of_answers"] > 0.93 and 0.4 < result.rates["rows_answered"] < 0.8
    table = {each.min_precision: each for each in result.coverage}
    assert list(table) == [0.9, 0.95, 0.98, 0.99]
    assert table[0.95].answered == result.rates["rows_answered"] < table[0.9].answered
    assert tinysearch.eval("out", data="test.csv").rates == pytest.approx(result.rates, abs=0.03)

    model, texts = tinysearch.load("out"), [text for text, _ in murky_rows(60, 9)]
    blank = [text for text in texts if {*text.split()} <= {*FILLER}]
    handed_over = [text for text in blank if next(iter(vars(model.predict(text)[0]).values())) is None]
    assert len(handed_over) > 0.7 * len(blank)
    texts = [handed_over[0], "the great film was very so and this"]
    said = [next(iter(vars(each).values())) for each in model.predict(texts)]
    assert said == [None, "1" if names[1] == "1" else ("good", "kind")]
    unsure, sure = Endpoints(model, 8).predict({"inputs": [[each] for each in texts]})
    assert max(unsure, key=lambda each: each["score"])["label"] is None
    assert not any(each["chosen"] for each in unsure) and all(each["label"] for each in sure)
    assert call(capsys, "predict", "out", texts[0])[1].startswith("(rejected)")
    assert json.loads(Path("out/tinysearch.json").read_text())["format"] == 3
    for page in Path("out/README.md"), tinysearch.report().path:
        assert f"{table[0.98].answered:.1%}" in page.read_text()

    plain = tinysearch.export(arch=QUICK["arch"], out="plain")
    assert plain.rates.get("rows_answered") is None and plain.score == result.score
    assert plain.coverage[1].answered == pytest.approx(table[0.95].answered, abs=0.05)


def test_with_no_labels_the_precision_is_agreement(tuned_distilbert):
    data = write_csv(Path("texts.csv"), (row[:1] for row in murky_rows(1500, 0)), ["text"])
    options = QUICK | {"arch": "1-32-8-1-8", "steps": 5}
    result = tinysearch.run(model=tuned_distilbert, data=data, min_precision=0.9, **options)
    assert result.metric == "agreement" and result.rates["precision_of_answers"] >= 0.88


def test_a_precision_out_of_reach_is_refused(plain_bert, reviews, refused):
    flags = ["run", "--model", plain_bert, "--data", reviews, "--arch", QUICK["arch"], "--steps", 2, "--min-precision"]
    refused([*flags, "99.9%"], "It takes 2,995 rows", "--valid")
    refused([*flags, "90%", "--reject", "5%"], "only one of the two")
    refused([*flags, "90%", "--task", "regression"], "is for classification and multilabel")
    refused([*flags, "98"], "--min-precision")
    rng = random.Random(0)
    noise = write_csv(Path("noise.csv"), [(text, rng.randrange(2)) for text, _ in make_rows(1500, 0)])
    with pytest.raises(BudgetError, match=r"The most that they vouch for is \d+"):
        tinysearch.run(model=plain_bert, data=noise, min_precision="90%", **QUICK | {"steps": 2})
    with pytest.raises(InputError, match="It takes"):
        tinysearch.export(arch=QUICK["arch"], min_precision="99.9%")
