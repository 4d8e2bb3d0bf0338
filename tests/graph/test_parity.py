"""Hugging Face, the supernet, its extracted subnets and the ONNX graph all compute the same thing."""

import random
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from support import as_tensors, random_architecture, random_encoder, random_tokens
from tinysearch.architectures import Architecture, Attention, Backbone, Head, Layer, ModelSpec
from tinysearch.graph.builder import build_graph, build_probe, estimate_file_bytes
from tinysearch.graph.dialect import Dialect
from tinysearch.runtime.session import Runner
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.tokenization import Tokens

LARGEST = Architecture.uniform(4, 48, 40, 4, 48)


def random_model(seed):
    rng = random.Random(seed)
    activation = rng.choice(("gelu", "gelu_tanh", "relu"))
    backbone = Backbone(50, 24, segments=seed % 3, activation=activation, source_head_size=12)
    head = Head(3, ("first", "mean")[seed % 2], rng.choice(("tanh", "relu", None)))
    return random_encoder(ModelSpec(backbone, head), LARGEST, seed), random_architecture(LARGEST, rng)


def graph_of(subnet, precision, **dialect):
    return build_graph(subnet.spec, subnet.architecture, subnet.arrays(), precision, Dialect(**dialect)).model


@pytest.mark.parametrize("seed", range(48))
def test_supernet_subnet_and_graph_agree_with_and_without_padding(seed):
    supernet, architecture = random_model(seed)
    subnet = supernet.extract(architecture)
    runner = Runner(graph_of(subnet, "fp32"))
    tokens = random_tokens([24, 1, 7, 13], 50, seed)
    padded = tokens.batch(np.arange(4))

    expected = supernet.forward(as_tensors(padded), architecture).numpy()

    np.testing.assert_allclose(subnet.forward(as_tensors(padded)), expected, atol=1e-4)
    np.testing.assert_allclose(runner.run(padded), expected, atol=1e-4)
    np.testing.assert_allclose(runner.run_all(tokens, batch_size=1), expected, atol=1e-4)
    alone = supernet.forward(as_tensors(tokens.batch(np.array([2]))), architecture)
    np.testing.assert_allclose(alone[0], expected[2], atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_shape_with_a_length_reads_what_a_tokenizer_would_leave_even_past_its_positions(seed):
    supernet, architecture = random_model(seed)
    whole, short = (supernet.extract(replace(architecture, length=length)) for length in (None, 8))
    tokens = random_tokens([60, 1, 7, 8, 9], 50, seed)
    tokens = replace(tokens, second_starts=tokens.lengths)
    cut = Tokens([np.concatenate([ids[:-1][:7], ids[-1:]]) for ids in tokens.ids], tokens.lengths.clip(max=8))
    expected, runner = whole.forward(as_tensors(cut.batch(np.arange(5)))).numpy(), Runner(graph_of(short, "fp32"))

    np.testing.assert_allclose(short.forward(as_tensors(tokens.batch(np.arange(5)))), expected, atol=1e-4)
    for batch_size in (1, 5):
        np.testing.assert_allclose(runner.run_all(tokens, batch_size), expected, atol=1e-4)
    assert Architecture.from_written(short.architecture.written) == short.architecture


@pytest.mark.parametrize("seed", range(8))
def test_int8_stays_close_and_file_sizes_are_never_underestimated(seed):
    supernet, _ = random_model(seed)
    subnet = supernet.extract(Architecture.uniform(2, 48, 40, 3, 24))
    tokens = random_tokens([9] * 30, 50, seed)
    graphs = {precision: graph_of(subnet, precision) for precision in ("fp32", "int8")}

    exact, rounded = (Runner(graph).run_all(tokens, 1) for graph in graphs.values())

    assert 0 < np.abs(exact - rounded).mean() < 0.1 * np.abs(exact).mean()
    for precision, graph in graphs.items():
        assert len(graph) <= estimate_file_bytes(subnet.spec, subnet.architecture, precision) < len(graph) + 30_000


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_probe_is_the_shipped_graph_without_its_matrices(precision):
    supernet, architecture = random_model(2)
    shipped = onnx.load_from_string(graph_of(supernet.extract(architecture), precision))
    probe = build_probe(supernet.spec, architecture, precision)

    onnx.checker.check_model(shipped)
    assert (shipped.ir_version, shipped.opset_import[0].version) == (8, 17)
    assert onnx.load_from_string(probe.model).graph.node == shipped.graph.node
    assert probe.missing


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("seed", range(8))
def test_a_portable_graph_gives_the_same_outputs_in_onnxs_own_runtime(seed, precision):
    supernet, architecture = random_model(seed)
    subnet, batch = supernet.extract(architecture), random_tokens([24, 1, 7], 50, seed).batch(np.arange(3))
    portable = graph_of(subnet, precision, portable=True)
    onnx.checker.check_model(portable, full_check=True)

    actual = ReferenceEvaluator(portable).run(None, batch.inputs)[0]

    expected = Runner(graph_of(subnet, precision)).run(batch)
    np.testing.assert_allclose(actual, expected, atol=1e-4 if precision == "fp32" else 0.03)
    assert len(portable) <= estimate_file_bytes(subnet.spec, architecture, precision)


@pytest.mark.parametrize(("bits", "level"), [(7, 63), (8, 127)])
def test_int8_matrices_can_leave_room_for_cpus_that_saturate(bits, level):
    supernet, _ = random_model(0)
    graph = onnx.load_from_string(graph_of(supernet, "int8", weight_bits=bits)).graph
    matrices = {node.input[1] for node in graph.node if node.op_type == "DynamicQuantizeMatMul"}
    largest = {np.abs(onnx.numpy_helper.to_array(each)).max() for each in graph.initializer if each.name in matrices}
    assert largest == {level}


@pytest.mark.parametrize("seed", range(6))
def test_sorting_changes_no_output_whatever_the_head(seed):
    encoder, _ = random_model(seed)
    tokens = random_tokens([4, 11, 24] * 4, 50, seed)
    inputs = as_tensors(tokens.batch(np.arange(12)))
    ordered = order_by_importance(encoder, map(as_tensors, tokens.batches(64)), bf16=seed > 3)
    torch.testing.assert_close(ordered.forward(inputs), encoder.forward(inputs), atol=1e-4, rtol=0)


def test_sorting_moves_the_units_that_matter_to_the_front():
    encoder, _ = random_model(1)
    for source in range(4):
        encoder.weights[f"{source}/ffn/out"][:30] = 0
        encoder.weights[f"{source}/mixer/out"][:2] = 0
        encoder.weights[f"{source}/mixer/qkv"][:, :, :6] = 0
        encoder.weights[f"{source}/mixer/qkv_bias"][:, :, :6] = 0
    tokens = random_tokens([12] * 40, 50, 0)
    inputs = as_tensors(tokens.batch(np.arange(40)))
    just_enough = Architecture(48, tuple(Layer(source, Attention(2, 6), 10) for source in range(4)))

    ordered = order_by_importance(encoder, [inputs])

    torch.testing.assert_close(ordered.forward(inputs, just_enough), encoder.forward(inputs), atol=2e-2, rtol=0)
    assert not torch.allclose(encoder.forward(inputs, just_enough), encoder.forward(inputs), atol=0.1)
