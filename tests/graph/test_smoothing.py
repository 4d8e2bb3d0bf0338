"""A few very large activations must not take int8's precision from the rest."""

import numpy as np
import pytest

from support import random_encoder, random_tokens
from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec
from tinysearch.graph.builder import build_graph, estimate_file_bytes
from tinysearch.graph.recovery import recover_weights
from tinysearch.model.smoothing import smoothed_arrays
from tinysearch.runtime.session import Runner

SHAPE, TOKENS = Architecture.uniform(1, 256, 4096, 1, 16), random_tokens([9, 4, 12, 7], 40, 0)


def with_outliers(pooling="none", **backbone):
    """Two of the FFN's units are a hundred times as large as the others, and count for as much."""
    encoder = random_encoder(ModelSpec(Backbone(40, 16, **backbone), Head(3, pooling, dense=None)), SHAPE, 0)
    for weight in (weight for name, weight in encoder.weights.items() if name.endswith(("/qkv", "/in", "/out"))):
        weight /= 8
    encoder.weights["0/ffn/in"][:2] *= 100
    encoder.weights["0/ffn/out"][:2] /= 100
    return encoder


def outputs(encoder, weights, precision):
    return np.vstack(list(Runner(build_graph(encoder.spec, SHAPE, weights, precision).model).run_all(TOKENS, 1)))


def test_smoothing_brings_int8_nearer_to_fp32():
    encoder = with_outliers()
    exact, both = outputs(encoder, encoder.arrays(), "fp32"), (encoder.arrays(), smoothed_arrays(encoder, TOKENS))
    plain, smoothed = (np.abs(outputs(encoder, each, "int8") - exact).mean() for each in both)
    assert smoothed < plain / 2
    assert len(build_graph(encoder.spec, SHAPE, both[1], "int8").model) <= estimate_file_bytes(
        encoder.spec, SHAPE, "int8"
    )


@pytest.mark.parametrize("options", [{}, {"pooling": "first"}, {"gated": True, "pre_norm": True}])
def test_smoothing_changes_no_output_and_no_recovered_weight(options):
    encoder = with_outliers(**options)
    both = encoder.arrays(), smoothed_arrays(encoder, TOKENS)
    assert both[1]["0/ffn/out_divisors"].max() >= 4
    # The tests' random inputs have no large units, so the divisors are made to matter.
    both[1]["0/ffn/in_divisors"][::3] = 4
    np.testing.assert_allclose(*(outputs(encoder, each, "fp32") for each in both), atol=1e-4)
    graphs = (build_graph(encoder.spec, SHAPE, each, "fp32").model for each in both)
    np.testing.assert_equal(*(recover_weights(each, encoder.spec, SHAPE) for each in graphs))


def test_a_small_model_pays_for_no_divisors():
    encoder = random_encoder(ModelSpec(Backbone(40, 16), Head(3)), Architecture.uniform(1, 32, 64, 1, 16), 0)
    assert smoothed_arrays(encoder, TOKENS).keys() == encoder.weights.keys()
