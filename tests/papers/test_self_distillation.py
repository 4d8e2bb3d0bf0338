"""A general model that is distilled from itself: sorted, refitted, and ending in the teacher's last layer."""

import pytest
import torch

import tinysearch
from support import save_checkpoint
from tinysearch import Architecture
from tinysearch.config.settings import Settings
from tinysearch.model.pretrained import load_pretrained
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir

SHAPE = Architecture.uniform(2, 32, 32, 4, 24)


@pytest.fixture
def options(tmp_path, corpus):
    model = save_checkpoint(tmp_path / "model", "bert", head=False, randomise=True)
    return {"model": model, "data": corpus, "objective": "kd", "max_length": 16, "token_budget": 256}


def current():
    return load_supernet(Supernet.required(Workdir(Settings().workdir)), TrainerConfig())


def test_it_needs_no_training_and_a_refit_beats_a_slice(options):
    assert tinysearch.train(**options).steps == 0
    loaded = current()
    whole, assess = loaded.pretrained, loaded.trainer.assess
    assert assess(whole, whole.architecture).loss == pytest.approx(0, abs=1e-6)
    refitted, sliced, first_layers = (
        assess(each, SHAPE).loss for each in (loaded.inherited(SHAPE), loaded.sliced(whole, SHAPE), whole)
    )
    assert refitted < sliced < first_layers
    assert tinysearch.train(**options).reused


def test_it_goes_on_to_a_search_by_tasks_and_to_a_model_that_starts_a_task(options, reviews, tmp_path):
    tinysearch.train(**options)
    found = tinysearch.search(latency="50ms", probes=12, precision="fp32", trials=2, score_on=reviews, score_steps=3)
    assert found.metric == "mean_task_score"
    further = tinysearch.finetune(arch=SHAPE, steps=20)
    assert (further.start, further.arch) == ("refit", SHAPE)
    assert further.score >= further.inherited_score
    exported = tinysearch.export(arch=SHAPE, precision="fp32")
    assert load_pretrained(str(exported.path)).encoder.architecture == SHAPE
    for number, model in enumerate((further.path, current().supernet.folder)):
        assert tinysearch.train(model=model, data=reviews, steps=2, workdir=tmp_path / f"task-{number}").steps == 2


def test_a_trained_supernets_subnets_end_in_its_last_layer(options):
    assert tinysearch.train(**options, steps=10).steps == 10
    loaded = current()
    inherited, shared = loaded.inherited(SHAPE).weights, loaded.shared.weights
    for ours, theirs in ((0, 0), (1, 2)):
        assert torch.equal(inherited[f"{ours}/ffn/in"], shared[f"{theirs}/ffn/in"][:32])


def test_a_task_cuts_the_same_layers_from_the_supernets_folder(options, reviews, tmp_path):
    tinysearch.train(**options, steps=3)
    tinysearch.train(model=current().supernet.folder, data=reviews, steps=1, workdir=tmp_path / "task")
    task = load_supernet(Supernet.required(Workdir(tmp_path / "task")), TrainerConfig())
    assert torch.equal(task.inherited(SHAPE).weights["1/ffn/in"], task.shared.weights["2/ffn/in"][:32])


def test_a_model_whose_layers_differ_is_cut_as_written(options, tmp_path):
    layers = [{"source": at, "heads": 4, "head_size": 8, "ffn": ffn} for at, ffn in enumerate((64, 64, 16))]
    uneven = tinysearch.finetune(**options | {"objective": "mlm"}, arch={"hidden": 32, "layers": layers}, steps=1).path
    assert tinysearch.finetune(**options | {"model": uneven}, arch=SHAPE, steps=1, workdir=tmp_path / "b").arch == SHAPE


def test_a_supernet_that_needed_training_and_had_no_time_is_not_reused(options):
    options |= {"objective": "mlm"}
    assert tinysearch.train(**options, time="0.01s").steps == 0
    assert tinysearch.train(**options).steps


def test_a_named_teacher_keeps_the_papers_supernet(options):
    tinysearch.train(**options, teacher=options["model"], steps=2)
    original = load_pretrained(str(options["model"])).encoder.weights
    assert torch.equal(current().pretrained.weights["1/ffn/in"], original["1/ffn/in"])
    assert torch.equal(current().inherited(SHAPE).weights["1/ffn/in"], current().shared.weights["1/ffn/in"])
