"""What is particular to formulas and convolutions. architectures/test_mixer_contract.py has what all kinds share."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import as_tensors, random_encoder, random_tokens
from tinysearch import Architecture, Attention, Convolution, GraphAttention, InputError, Layer, parse_formula
from tinysearch.architectures import Backbone, Head, ModelSpec
from tinysearch.architectures.formula import BINARY, STANDARD, UNARY
from tinysearch.architectures.mutation import random_formula
from tinysearch.architectures.notation import read_architecture
from tinysearch.model.mixers import TorchConvolution

BERT = Backbone(20, 80, source_head_size=6)
BACKBONES = [
    BERT,
    replace(BERT, scales_by_kept_size=True, distance_buckets=(2, 1, 0, 3, 4)),
    replace(BERT, pre_norm=True, gated=True, rotary_bases=(100.0,), windows=(0, 2)),
]
TOKENS = random_tokens([9, 6, 2], 20, 0)
FORMULAS = [random_formula(random.Random(seed)) for seed in range(200)]


def stack(*mixers, hidden=12):
    return Architecture(hidden, tuple(Layer(source, mixer, 8) for source, mixer in enumerate(mixers)))


def test_random_formulas_reach_every_operation():
    assert {node.op for formula in FORMULAS for node in formula.nodes} == {*UNARY, *BINARY, *"QKVP"}


def test_a_formula_has_projections_only_for_its_inputs():
    shapes = GraphAttention(3, 6, parse_formula("softmax(cosine(Q, P)) @ Q")).weight_shapes(BERT, 12)
    assert shapes.keys() == {"Q", "Q_bias", "P", "P_bias", "out"}


def test_a_kernel_is_the_softmax_of_its_taps_with_the_centre_stored_first():
    # A gate of zero lets half through.
    weights = {
        "glu": torch.tensor([2.0, 0]).view(1, 2, 1, 1),
        "glu_bias": torch.zeros(1, 2, 1),
        "taps3_map": torch.eye(3),
    }
    weights["taps"] = torch.tensor([[0.5, 0.2, 0.3]]).log()
    weights = {f"0/mixer/{name}": each for name, each in weights.items()}
    impulse = torch.eye(5)[2].reshape(1, 5, 1)
    spread = TorchConvolution(Convolution(1, 1, 3), 0, BERT, weights, None, torch.ones(1, 5), False)(impulse)
    torch.testing.assert_close(spread.flatten(), torch.tensor([0, 0.3, 0.5, 0.2, 0]))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_standard_attention_as_a_graph_is_the_built_in_one(backbone, pooling):
    built_in = random_encoder(ModelSpec(backbone, Head(3, pooling)), stack(*[Attention(2, 4)] * 2), 0)
    as_graph = built_in.holding(stack(*[GraphAttention(2, 4, STANDARD)] * 2))
    inputs = as_tensors(TOKENS.batch(np.arange(3)))
    torch.testing.assert_close(as_graph.forward(inputs), built_in.forward(inputs), atol=1e-5, rtol=0)


def test_attention_takes_back_the_projections_of_a_formula():
    as_graph = random_encoder(ModelSpec(BERT), stack(GraphAttention(2, 4, STANDARD)), 0)
    inputs = as_tensors(TOKENS.batch(np.arange(3)))
    torch.testing.assert_close(as_graph.holding(stack(Attention(2, 4))).forward(inputs), as_graph.forward(inputs))


@pytest.mark.parametrize("kernel", [3, 31])
def test_another_kernel_inherits_the_central_taps(kernel):
    old = random_encoder(ModelSpec(BERT), stack(Convolution(2, 6, 7)), 0)
    taps, shared = old.holding(stack(Convolution(2, 6, kernel))).weights["0/mixer/taps"], min(kernel, 7)
    assert taps.shape == (2, kernel) and taps[:, :shared].equal(old.weights["0/mixer/taps"][:, :shared])


def test_a_new_kernel_starts_heaviest_at_its_centre_and_alike_on_both_sides():
    mixer = Convolution(2, 6, 5)
    new = random_encoder(ModelSpec(BERT), stack(Attention(2, 6)), 0).holding(stack(mixer))
    far, near, centre, *right = new.weights["0/mixer/taps"][0, mixer.tap_places].tolist()
    assert far < near < centre and right == [near, far]


def test_formulas_print_as_they_read_and_have_one_form():
    assert str(STANDARD) == "softmax(Q @ K.T / s) @ V"
    assert all(parse_formula(str(each)) == each for each in FORMULAS)
    assert parse_formula("(V + --K) + Q.T.T") == parse_formula("Q + (K + V)")
    assert parse_formula("Q - K") == parse_formula("-K + Q") != parse_formula("K - Q")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("softmax(Q @ K) @ V", "matmul cannot take n x d and n x d in 'Q @ K', at character 9"),
        ("V + Q @ K.T", "add cannot take n x d and n x n in 'V + Q @ K.T', at character 1"),
        ("Q @ K.T", "result is n x n"),
        ("softsign(Q)", "at least two"),
        ("Q + X", "'X', at character 5"),
        ("Q + K / 8", "'K / 8', at character 5"),
        ("Q + (K", "at character 5"),
        ("Q + " + "softsign(" * 12 + "K" + ")" * 12, "13 operations, and passes 12 at Q + softsign("),
        ("Q + " + "-" * 20 + "K", "nested more than 16 deep in '----K', at character 21"),
        ("Q + K" + " + V" * 120, "too long, from character 401"),
        ("Q + K # + V", "'#' at character 7"),
        ("Q + open('made', 'w')", "is no input or operation"),
    ],
)
def test_a_faulty_formula_is_refused_with_its_place(text, fault, tmp_path):
    with pytest.raises(InputError) as caught:
        parse_formula(text)
    assert fault in str(caught.value)
    assert not (tmp_path / "made").exists()


@given(st.text() | st.lists(st.sampled_from([*"QKVPs+-@/(),1 ", ".T", "softmax(", "cosine(", "/ s"])).map("".join))
def test_any_text_is_a_formula_or_our_own_error(text):
    try:
        assert parse_formula(text).shape == "nd"
    except InputError as error:
        assert "Cannot use the formula" in str(error)


@pytest.mark.parametrize(("name", "sizes"), [("autobert-zero", (768, 12, 64)), ("autobert-zero-312", (312, 6, 52))])
def test_the_published_backbone_comes_at_any_width(name, sizes):
    shape = read_architecture(name)
    assert [layer.mixer.kernel for layer in shape.layers[::2]] == [65, 9, 3, 7, 7, 3]
    assert ["".join(layer.mixer.formula.inputs) for layer in shape.layers[1::2]] == ["QK"] * 4 + ["QKV"] * 2
    assert {(shape.hidden, layer.mixer.heads, layer.mixer.head_size) for layer in shape.layers} == {sizes}
