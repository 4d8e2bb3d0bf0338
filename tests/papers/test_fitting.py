"""New mixers are fitted to the blocks that they replace, and screened by how well that goes."""

from dataclasses import replace

import numpy as np
import pytest

from support import as_tensors, random_encoder
from tinysearch import Architecture, Attention, Convolution, GraphAttention, parse_formula
from tinysearch.config.clock import Allowance
from tinysearch.model.branches import Branches
from tinysearch.papers.evolution.fitting import MixerFitter
from tinysearch.papers.evolution.op_nas import Evolution
from tinysearch.papers.evolution.screening import Screen, least_dominated
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir

BASE = Architecture.uniform(3, 32, 64, 4, 32)


@pytest.fixture
def fitter(workdir):
    loaded = load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig(token_budget=512))
    return MixerFitter(Branches.of(random_encoder(loaded.spec, BASE, 0)), BASE, loaded.trainer)


def with_mixer(at, mixer):
    return replace(
        BASE, layers=tuple(replace(each, mixer=mixer) if each.source == at else each for each in BASE.layers)
    )


def formula(text):
    return GraphAttention(4, 8, parse_formula(text))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (Convolution(4, 8, 3), Convolution(4, 8, 15)),
        (Attention(4, 8), formula("-(softmax(Q @ K.T / s) @ V)")),
    ],
)
def test_a_fitted_child_is_nearer_to_its_base_on_unseen_rows_and_the_store_stays(fitter, old, new):
    base, shape = with_mixer(0, old), with_mixer(0, new)
    fitter = MixerFitter(fitter.store, base, fitter.trainer)
    inputs = as_tensors(fitter.trainer.validation_tokens.batch(np.arange(40)))
    wanted, plain = (fitter.store.child(each).forward(inputs) for each in (base, shape))
    child = fitter.child(shape)
    assert float((child.forward(inputs) - wanted).square().mean() / (plain - wanted).square().mean()) < 0.5
    first = child.forward(inputs)
    for weight in child.weights.values():
        weight.zero_()
    assert fitter.child(shape).forward(inputs).equal(first)
    assert fitter.store.child(shape).forward(inputs).equal(plain)


@pytest.mark.parametrize("at", [0, 2])
def test_the_same_function_has_no_error(fitter, at):
    same, other = (with_mixer(at, each) for each in (formula("softmax(Q @ K.T / s) @ V"), Convolution(4, 8, 3)))
    assert fitter.error(BASE) == 0
    assert fitter.error(same) < 1e-6 * fitter.error(other)


def test_screening_keeps_better_fits_than_the_first_draws(fitter):
    screen = Screen(Evolution(BASE, seed=0), cost=lambda _: 0.0)
    screened, hurried = (screen.best(4, [], fitter, each) for each in (Allowance(), Allowance.starting_now(1e-9)))
    assert len({each.architecture for each in screened}) == len(hurried) == 4
    errors = [sum(fitter.error(each.architecture) for each in children) for children in (screened, hurried)]
    assert errors[0] < errors[1] / 2


def test_a_cheap_child_comes_before_one_that_fits_better_but_is_beaten_in_both():
    assert least_dominated([(2, 5), (1, 5), (9, 1), (3, 6)]) == [1, 2, 0, 3]


@pytest.mark.parametrize(("saving", "wanted"), [(0.01, []), (0.1, [2]), (0.3, [1, 2])])
def test_convolutions_in_the_lower_layers_are_tried_where_they_save_much(fitter, saving, wanted):
    def cost(shape):
        return 1 - saving * sum(isinstance(each.mixer, Convolution) for each in shape.layers)

    evolution = Evolution(BASE, seed=0, kind_change_chance=0)
    children = [each.architecture for each in Screen(evolution, cost).best(3, [], fitter, Allowance())]
    kinds = [[type(layer.mixer) for layer in each.layers] for each in children if cost(each) < 1]
    assert kinds == [[Convolution] * count + [Attention] * (3 - count) for count in wanted]
    assert len(set(children)) == 3
