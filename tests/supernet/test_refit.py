"""Weights in closed form: nearer to the whole model than a slice, for every family and head."""

import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import tinysearch
from support import TWO_CLASSES, make_rows, make_tokenizer, random_architecture, save_checkpoint, write_csv
from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.config.resolve import resolve_settings
from tinysearch.model.families import FAMILIES
from tinysearch.model.heads import HEAD_KINDS
from tinysearch.model.pretrained import load_pretrained
from tinysearch.pipeline.task_job import prepare_task_job
from tinysearch.problem.records import Rows
from tinysearch.supernet import calibration
from tinysearch.supernet.calibration import calibrate, error_curves, task_rows
from tinysearch.supernet.job import JobConfig
from tinysearch.supernet.refit import refit, regress
from tinysearch.tasks import Examples
from tinysearch.teacher.probe import fit_probe
from tinysearch.tokenization import cutting_at, tokenize
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.history import Check, History

CPU = Accelerator(torch.device("cpu"), bf16=False)
TOKENIZER = cutting_at(make_tokenizer().backend_tokenizer, 30)
NONE = Examples([], None)


def texts(count, seed):
    return [(text,) for text, _ in make_rows(count, seed)]


def samples_of(whole, folder="states", rows=400):
    given = Rows(Examples(texts(rows, 0), None), NONE, NONE, [], 0)
    return calibrate(Path(folder), whole, partial(task_rows, given, TOKENIZER, TWO_CLASSES), CPU, Allowance())


def random_model(family="bert", head="SequenceClassification"):
    return load_pretrained(str(save_checkpoint(Path("model"), family, head=head, randomise=True))).encoder


@pytest.mark.parametrize("head", HEAD_KINDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_refit_is_nearer_to_the_whole_model_than_a_slice_on_new_rows(family, head):
    whole, rng, unseen = random_model(family, head), random.Random(family), tokenize(TOKENIZER, texts(60, 1))
    samples = samples_of(whole)

    def outputs(encoder):
        return np.vstack(list(CPU.outputs(encoder, encoder.architecture, unseen)))

    for _ in range(3):
        shape = random_architecture(whole.architecture, rng, whole_heads=True)
        subnets = whole.extract(shape), refit(whole, samples, shape, thorough=False), refit(whole, samples, shape)
        sliced, quick, thorough = (np.square(outputs(each) - outputs(whole)).mean() for each in subnets)
        assert max(quick, thorough) < sliced, shape


def test_a_refit_leaves_the_whole_model_as_it_is():
    whole = random_model()
    before, samples = whole.extract(whole.architecture), samples_of(whole)
    refit(whole, samples, Architecture(16, whole.architecture.layers[:1]))
    for each in (whole, refit(whole, samples, whole.architecture)):
        assert all(torch.equal(each.weights[name], weight) for name, weight in before.weights.items())


def test_a_unit_that_is_cut_is_made_up_for_by_its_twin():
    whole = random_model(head="TokenClassification")
    for name in ("1/ffn/in", "1/ffn/in_bias"):
        whole.weights[name][32:] = whole.weights[name][:32]
    first, second, third = whole.architecture.layers
    shape, unseen = Architecture(32, (first, replace(second, ffn=32), third)), tokenize(TOKENIZER, texts(40, 1))
    subnets = (whole, shape), (refit(whole, samples_of(whole), shape), shape), (whole, whole.architecture)
    sliced, refitted, wanted = (np.vstack(list(CPU.outputs(*each, unseen))) for each in subnets)
    assert np.abs(refitted - wanted).mean() < 0.2 * np.abs(sliced - wanted).mean()


def test_the_regression_follows_the_stakes():
    given = torch.randn(4000, 3, generator=torch.Generator().manual_seed(0))
    matrix, counts = torch.tensor([[1.0], [-2.0], [3.0]]), torch.arange(4000) % 2
    wanted = torch.where(counts[:, None] == 1, given @ matrix + 5, 100.0)
    found, bias = regress(given, wanted, counts / 2000, torch.zeros(3, 1))
    assert [*found[:, 0].tolist(), bias.item()] == pytest.approx([1, -2, 3, 5], abs=0.01)


def test_states_do_not_grow_with_the_rows_and_resume_after_a_break(monkeypatch):
    whole = random_model()
    few, many = samples_of(whole, "few", 1000), samples_of(whole, "many", 8000)
    assert sum(each.mask.sum() for each in many) <= 1.01 * sum(each.mask.sum() for each in few)

    Path("few/record.json").unlink()
    Path("few/2.safetensors").unlink()
    measured, real = [], calibration._measure
    monkeypatch.setattr(calibration, "_measure", lambda *given: measured.append(given[-1]) or real(*given))
    assert error_curves(samples_of(whole, "few", 1000)) == error_curves(few)
    assert measured == [2]


def test_without_steps_a_job_refits_and_trains_no_supernet(tuned_distilbert, reviews):
    trained = tinysearch.train(model=tuned_distilbert, data=reviews)
    assert trained.steps == 0
    assert not [*trained.path.glob("*.safetensors")]
    found = tinysearch.search(latency="50ms", trials=2, probes=12)
    assert (found.student, found.race) == (tuned_distilbert.name, ())

    tuned = tinysearch.finetune(arch="1-16-16-1-8", steps=2)
    assert tuned.start == "refit"
    assert tuned.inherited_score > 0.9
    assert tinysearch.export(arch="1-16-16-1-8", precision="fp32", out="out").score > 0.9


@pytest.mark.parametrize("refit_score", [0.0, 2.0])
def test_with_time_enough_a_supernet_trains_only_if_that_beats_the_refit(
    refit_score, tuned_distilbert, reviews, monkeypatch
):
    monkeypatch.setattr("tinysearch.pipeline.supernet_training.FEWEST_SHARED_STEPS", 1)
    refitted = History((Check(0, refit_score, 0.0),), 0)
    monkeypatch.setattr("tinysearch.pipeline.supernet_training._refit_history", lambda *_: refitted)
    steps = tinysearch.train(model=tuned_distilbert, data=reviews, token_budget=128).steps
    assert bool(steps) == (refit_score == 0)


def test_a_time_that_cannot_suffice_is_said_before_any_training(plain_bert, tuned_distilbert, reviews, caplog):
    caplog.set_level("INFO", "tinysearch")
    tinysearch.train(model=plain_bert, data=reviews, time="0.001s")
    assert caplog.text.index("leaves little or no time") < caplog.text.index("Training on")
    assert "m or more" in caplog.text
    caplog.clear()
    tinysearch.train(model=tuned_distilbert, data=reviews, time="10h", augment=False)
    assert "tokens a second" not in caplog.text


def test_a_solved_head_needs_no_steps(reviews):
    options = {"model": save_checkpoint(Path("plain"), "bert", head=False), "data": reviews, "pooling": "mean"}
    job = prepare_task_job(resolve_settings(options, frozenset(options)).select(JobConfig))
    trainer, shape = job.trainer(), job.encoder.architecture
    before = trainer.assess(job.encoder, shape)
    fit_probe(job.encoder, trainer, Allowance())
    after = trainer.assess(job.encoder, shape)
    assert before.score < 0.7 < 0.95 < after.score


def test_a_teacher_with_no_time_to_tune_is_its_solved_head(caplog):
    caplog.set_level("INFO", "tinysearch")
    data = write_csv(Path("many.csv"), make_rows(1100, 0))
    model = save_checkpoint(Path("plain"), "bert", head=False)
    assert tinysearch.train(model=model, data=data, pooling="mean", time="0.001s").teacher_score > 0.9
    assert "no time to fine-tune it" in caplog.text
    assert "no time for a single step" not in caplog.text
