"""Solved weights must not magnify the noise of int8."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import tinysearch
from support import TWO_CLASSES, make_rows, make_tokenizer, random_encoder, save_checkpoint
from tinysearch.config.clock import Allowance
from tinysearch.graph.builder import build_graph
from tinysearch.model.pretrained import load_pretrained
from tinysearch.problem.records import Rows
from tinysearch.runtime.session import Runner
from tinysearch.supernet.calibration import calibrate, task_rows
from tinysearch.supernet.records import Supernet
from tinysearch.supernet.refit import refit, regress
from tinysearch.tasks import Examples
from tinysearch.teacher.linear_head import PENALTIES, LinearHead
from tinysearch.tokenization import cutting_at, tokenize
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.optimizer import SliceAdam
from tinysearch.training.steps import Stepper
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

CPU = Accelerator(torch.device("cpu"), bf16=False)
TOKENIZER = cutting_at(make_tokenizer().backend_tokenizer, 30)


def texts(count, seed):
    return [(text,) for text, _ in make_rows(count, seed)]


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "mpnet"])
@pytest.mark.parametrize("thorough", [False, True])
def test_a_cut_of_layers_that_leave_the_first_token_alone_works_in_int8(family, thorough):
    whole = load_pretrained(str(save_checkpoint(Path("model"), family))).encoder
    whole = random_encoder(whole.spec, whole.architecture, seed=0)
    for block in ("0/mixer", "1/mixer", "1/ffn"):
        whole.weights[f"{block}/out"] *= 1e-3
    none = Examples([], None)
    read = partial(task_rows, Rows(Examples(texts(400, 0), None), none, none, [], 0), TOKENIZER, TWO_CLASSES)
    shape = replace(whole.architecture, layers=whole.architecture.layers[: 1 if family == "modernbert" else 2])
    subnet = refit(whole, calibrate(Path("states"), whole, read, CPU, Allowance()), shape, thorough=thorough)

    unseen = tokenize(TOKENIZER, texts(100, 1))
    wanted = CPU.outputs(whole, whole.architecture, unseen)
    rounded = Runner(build_graph(subnet.spec, shape, subnet.arrays(), "int8").model).run_all(unseen, 1)
    unexplained = float(np.square(rounded - wanted).mean() / wanted.var(0).mean())
    assert unexplained < 0.6


def test_no_solve_leans_on_a_difference_that_int8_would_drown():
    generator = torch.Generator().manual_seed(0)
    classes = torch.arange(400) % 2
    vectors = 5 * torch.randn(16, generator=generator) + 1e-4 * torch.randn(400, 16, generator=generator)
    vectors[:, 0] += 1e-3 * classes
    wanted = functional.one_hot(classes).float()
    by_ridge, _ = regress(vectors.clone(), wanted, torch.full((400,), 1 / 400), torch.zeros(16, 2))
    blank = LinearHead(torch.zeros(16, 2), torch.zeros(2), 1.0)
    *_, by_descent = blank.fits(vectors, partial(functional.cross_entropy, target=classes), PENALTIES)
    # Either would reach 1,000 or more to tell the classes apart.
    assert max(by_ridge.abs().max(), by_descent.matrix.abs().max()) < 10


def test_training_sees_the_loss_that_int8_would_give_a_steep_head(workdir):
    loaded = load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig())
    model, trainer = loaded.pretrained, loaded.trainer
    stepper, batch = Stepper(trainer, model, SliceAdam({}, {})), next(trainer.batches(0))

    def loss():
        return float(stepper.loss(model.architecture, stepper.objective((batch, model.architecture)), {}))

    sound = loss()
    # The last states now differ a thousand times less, around a large mean, and the head makes up for it exactly.
    gain, bias, matrix = (model.weights[name] for name in ("2/ffn/norm_gain", "2/ffn/norm_bias", "head/in"))
    mean = torch.linspace(-1, 1, len(bias))
    gain /= 1000
    bias.div_(1000).add_(mean)
    matrix *= 1000
    model.weights["head/in_bias"] -= matrix @ mean
    assert trainer.assess(model, model.architecture).score > 0.9
    assert loss() > sound + 0.3


def test_trained_weights_that_int8_breaks_are_exported_in_fp32(workdir, capsys):
    tinysearch.search(workdir=workdir, latency="900ms", precision="int8", trials=1, probes=12)
    path = tinysearch.finetune(workdir=workdir, steps=1).path / "weights.safetensors"
    weights, notes = load_arrays(path, "")
    # A huge unit that nothing reads changes no output in fp32, but takes up all of int8's levels.
    weights["head/in"][:, 0] = 0
    last = max(name for name in weights if name.endswith("ffn/norm_bias"))
    weights[last][0] = 1e4
    save_arrays(path, weights, notes)

    broken = tinysearch.export(workdir=workdir, precision="int8", allow_no_gain=True, out="stated")
    assert "in fp32. To avoid that loss" in capsys.readouterr().err
    mended = tinysearch.export(workdir=workdir)
    assert (mended.precision, mended.score > 0.9 > broken.score) == ("fp32", True)
