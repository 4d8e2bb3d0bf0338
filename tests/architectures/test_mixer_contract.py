"""What every kind of mixer must do. A kind is held to this as soon as it is in `MIXERS`."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from support import as_tensors, random_encoder, random_tokens
from tinysearch import Architecture, Attention, InputError, Layer
from tinysearch.architectures import Backbone, Head, ModelSpec
from tinysearch.architectures.mixers import EVOLVED_MIXERS, MIXERS
from tinysearch.architectures.notation import read_architecture
from tinysearch.graph.builder import build_graph, build_probe, estimate_file_bytes
from tinysearch.graph.costs import cost_terms, is_evolved, multiply_adds
from tinysearch.graph.dialect import Dialect
from tinysearch.papers.evolution.breeding import Evolution
from tinysearch.profiling.probes import evolved_probe
from tinysearch.reporting import charts
from tinysearch.runtime.session import Runner
from tinysearch.supernet.ordering import order_by_importance
from tinysearch_latency import Serving

BERT = Backbone(20, 80, source_head_size=6)
BACKBONES = [
    BERT,
    replace(BERT, scales_by_kept_size=True, distance_buckets=(2, 1, 0, 3, 4)),
    replace(BERT, pre_norm=True, gated=True, rotary_bases=(100.0,), windows=(0, 2)),
]
SPECS = [ModelSpec(backbone, Head(3, pooling)) for backbone in BACKBONES for pooling in ("first", "mean")]
SPEC = SPECS[0]
# One row outruns the widest kernel. One is as long as a head is wide, which would hide a swap of the two axes.
TOKENS = random_tokens([70, 6, 2], 20, 0)
BATCH = TOKENS.batch(np.arange(3))
INPUTS = as_tensors(BATCH)


def examples(kind):
    """One for each of its choices, or else as many as it takes to meet every operation of a formula."""
    if kind.is_standard:
        return [kind(3, 6)]
    return [kind(3, 6, kind.sample(random.Random(turn), turn)) for turn in range(len(kind.choices) or 200)]


def stack(*mixers, hidden=12):
    return Architecture(hidden, tuple(Layer(source, mixer, 8) for source, mixer in enumerate(mixers)))


@pytest.fixture(params=MIXERS, ids=lambda kind: kind.name)
def kind(request):
    return request.param


@pytest.fixture
def mixer(kind):
    return examples(kind)[0]


def test_kinds_and_settings_are_told_apart():
    assert len({kind.name for kind in MIXERS}) == len(MIXERS)
    assert len({kind.key for kind in EVOLVED_MIXERS}) == len(EVOLVED_MIXERS)
    every = {each for kind in MIXERS for each in examples(kind)}
    assert len({str(each) for each in every}) == len({stack(each).key for each in every}) == len(every)


def test_it_reads_back_as_it_is_written(kind):
    for mixer in examples(kind):
        shape = stack(mixer, replace(mixer, heads=1))
        assert read_architecture(shape.written) == shape


@pytest.mark.parametrize("kind", EVOLVED_MIXERS)
@pytest.mark.parametrize("setting", [None, True, -1, "?", [3]])
def test_a_faulty_setting_is_refused_with_its_layer(mixer, setting):
    with pytest.raises(InputError, match=r"layers\[0\]"):
        Architecture.from_json({"hidden": 8, "layers": [Layer(0, mixer, 8).to_json() | {mixer.key: setting}]})


def test_its_matrices_are_the_projections_that_it_counts(kind):
    for mixer in examples(kind):
        shapes = mixer.weight_shapes(BERT, 101)
        assert shapes["out"] == (mixer.heads, mixer.head_size, 101)
        units = sum(np.prod(shape[:-1]) for shape in shapes.values() if shape[-1] == 101)
        assert units == (mixer.projections + 1) * mixer.width


def test_torch_and_onnx_agree_and_ignore_padding(kind):
    mixers = examples(kind)
    padded = TOKENS.batch(np.arange(3))
    padded.inputs["input_ids"][padded.inputs["attention_mask"] == 0] = 7
    for at, mixer in enumerate(mixers):
        for spec in SPECS if len(mixers) < 20 else [SPECS[at % len(SPECS)]]:
            # An odd width, unless rotary positions need pairs.
            shape = stack(replace(mixer, head_size=6 if spec.backbone.rotary_bases else 5), replace(mixer, heads=2))
            encoder = random_encoder(spec, shape, at)
            runner = Runner(build_graph(spec, shape, encoder.arrays(), "fp32", Dialect(portable=at // 6 % 2)).model)
            alone = np.vstack([encoder.forward(as_tensors(TOKENS.batch(np.array([row])))) for row in range(3)])
            for outputs in (encoder.forward(as_tensors(padded)).numpy(), runner.run(padded)):
                np.testing.assert_allclose(outputs, alone, atol=3e-4, err_msg=f"{shape} {spec}")


def test_the_first_token_alone_gets_what_it_gets_among_all(kind):
    for mixer in examples(kind)[:10]:
        encoder = random_encoder(SPEC, stack(mixer), 0)
        among_all = replace(encoder, spec=replace(SPEC, head=Head(3, "none"))).forward(INPUTS)
        torch.testing.assert_close(encoder.forward(INPUTS), among_all[:, 0], atol=1e-4, rtol=0)


def test_a_slice_of_a_larger_one_runs_and_trains(mixer):
    whole = random_encoder(SPECS[1], stack(mixer, mixer), 0)
    part = whole.extract(stack(replace(mixer, heads=2, head_size=4), replace(mixer, heads=1, head_size=5), hidden=8))
    torch.testing.assert_close(whole.forward(INPUTS, part.architecture), part.forward(INPUTS))
    own = [weight.requires_grad_() for name, weight in part.weights.items() if "/mixer/" in name]
    assert all(each.isfinite().all() for each in torch.autograd.grad(part.forward(INPUTS).sum(), own))


@pytest.mark.parametrize("spec", SPECS[:2])
def test_sorting_changes_no_output(mixer, spec):
    encoder = random_encoder(spec, stack(mixer, mixer), 0)
    ordered = order_by_importance(encoder, [INPUTS])
    torch.testing.assert_close(ordered.forward(INPUTS), encoder.forward(INPUTS), atol=1e-4, rtol=0)


def test_int8_stays_close_and_its_file_is_not_underestimated(mixer):
    encoder = random_encoder(SPEC, stack(mixer, mixer), 0)
    graph = build_graph(SPEC, encoder.architecture, encoder.arrays(), "int8").model
    np.testing.assert_allclose(Runner(graph).run(BATCH), encoder.forward(INPUTS), atol=0.15)
    # Wide enough that weights outweigh the allowance for nodes.
    wide = encoder.randomised(stack(*[replace(mixer, heads=8, head_size=64)] * 2, hidden=128), 0)
    for precision in ("fp32", "int8"):
        graph = build_graph(SPEC, wide.architecture, wide.arrays(), precision).model
        assert len(build_probe(SPEC, wide.architecture, precision).model) < len(graph)
        assert len(graph) <= estimate_file_bytes(SPEC, wide.architecture, precision)


@pytest.mark.parametrize("lender", MIXERS)
@pytest.mark.parametrize("spec", SPECS[::2])
def test_it_starts_from_the_weights_of_any_kind(mixer, lender, spec):
    encoder = random_encoder(spec, stack(examples(lender)[0]), 0)
    new = encoder.holding(stack(mixer)).extract(stack(mixer))
    assert new.forward(INPUTS).isfinite().all()
    assert all(new.weights[name].equal(each) for name, each in encoder.weights.items() if "/mixer/" not in name)


@pytest.mark.parametrize("spec", SPECS)
def test_its_cost_terms_rise_with_its_size(mixer, spec):
    small, large = (
        cost_terms(spec, stack(*[replace(mixer, heads=heads, head_size=16)] * 2), "fp32", Serving()) for heads in (4, 8)
    )
    assert any(name.startswith(mixer.name) and name.endswith("/blocks") for name in small)
    assert is_evolved(small) == stack(mixer).is_evolved == (not mixer.is_standard)
    assert all(large[name] >= amount >= 0 for name, amount in small.items())
    assert multiply_adds(large) > multiply_adds(small)


@pytest.mark.parametrize("kind", EVOLVED_MIXERS)
def test_probes_and_evolution_come_upon_it(kind):
    probes = [evolved_probe(SPEC, Serving(), index, 1e8) for index in range(len(EVOLVED_MIXERS))]
    children = [Evolution(stack(Attention(2, 6)), seed).child({}) for seed in range(100)]
    for found in ([each.architecture for each in probes], children):
        assert kind in {type(each.layers[0].mixer) for each in found}


def test_the_report_draws_it(mixer):
    assert charts.layers(stack(mixer), stack(Attention(3, 6)), "source").startswith("data:image/svg")
