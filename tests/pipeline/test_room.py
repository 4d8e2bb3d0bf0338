"""With no --model, a tagger starts from the largest listed model that its budget holds uncut."""

import random
from pathlib import Path

import pytest
import yaml

import task_data
import tinysearch
from support import save_checkpoint
from tinysearch.errors import InputError
from tinysearch.supernet.records import Supernet
from tinysearch.teacher import catalogue
from tinysearch.workdir import Workdir

# Only the first of these holds the larger model. Sizes decide, since no timing may.
ROOMY, TIGHT = {"latency": "5000ms"}, {"latency": "5000ms", "max_size": "0.15MB"}


@pytest.fixture
def larger(monkeypatch, plain_bert, caplog):
    larger = save_checkpoint(Path("larger").absolute(), "bert", head=False, intermediate_size=2048)
    smaller = save_checkpoint(Path("smaller").absolute(), "bert", head=False, num_hidden_layers=1)
    listed = [{"model": str(plain_bert), "teaches": ["tagging"]}]
    listed += [{"model": str(each), "auditions": True} for each in (larger, smaller)]
    both = [each | {"language": language} for language in ("english", "multilingual") for each in listed]
    Path("starts.yaml").write_text(yaml.safe_dump(both))
    monkeypatch.setattr(catalogue, "STARTS", Path("starts.yaml"))
    caplog.set_level("INFO", "tinysearch")
    return larger.name


def start_of(verb, seed=0, **options):
    options = ({"trials": 2, "overwrite": True} if verb is tinysearch.run else {}) | options
    verb(data=task_data.tagging(Path(), random.Random(seed)), steps=1, **options)
    return Supernet.required(Workdir(Path("tinysearch-run"))).student.model


def test_a_larger_start_teaches_only_while_the_budget_holds_it(larger, plain_bert, caplog):
    assert start_of(tinysearch.run, **ROOMY) == larger
    with pytest.raises(InputError, match="different export"):
        start_of(tinysearch.run, **TIGHT, overwrite=False)
    assert start_of(tinysearch.train) == larger
    assert start_of(tinysearch.run, **TIGHT) == plain_bert.name
    assert start_of(tinysearch.run, **ROOMY) == larger
    assert caplog.text.count("within the budget uncut") == 2
    start_of(tinysearch.run, seed=1, **ROOMY)
    assert caplog.text.count("within the budget uncut") == 3


def test_a_run_keeps_the_start_that_was_trained_with_no_budget(larger, plain_bert):
    assert start_of(tinysearch.train) == start_of(tinysearch.run, **ROOMY) == plain_bert.name


def test_a_speedup_is_over_the_usual_start(larger, plain_bert):
    assert start_of(tinysearch.run, speedup="0.01x") == plain_bert.name
