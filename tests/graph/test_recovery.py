"""An export's weights, read back from its graph."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support import as_tensors, random_architecture, random_encoder, random_tokens, save_checkpoint
from tinysearch.architectures import Architecture
from tinysearch.graph.builder import build_graph
from tinysearch.graph.dialect import SAFE_DIALECT
from tinysearch.graph.recovery import recover_weights
from tinysearch.model.families import FAMILIES
from tinysearch.model.pretrained import load_pretrained


@pytest.mark.parametrize("family", FAMILIES)
def test_they_compute_what_the_first_weights_did(family):
    whole, rng = load_pretrained(str(save_checkpoint(Path("model"), family))).encoder, random.Random(family)
    inputs = as_tensors(random_tokens([9, 9], 50, 0).batch(np.arange(2)))
    for seed, pooling in enumerate(("first", "first", "mean", "max", "none", "mean")):
        spec = replace(whole.spec, head=replace(whole.spec.head, pooling=pooling, scale=2.5))
        shape = random_architecture(whole.architecture, rng, whole_heads=True) if seed < 5 else Architecture(32, ())
        encoder = random_encoder(spec, shape, seed)
        wanted = encoder.forward(inputs).numpy()
        for precision, portable, tolerance in (("fp32", False, 1e-4), ("int8", False, 0.1), ("int8", True, 0.1)):
            graph = build_graph(spec, shape, encoder.arrays(), precision, replace(SAFE_DIALECT, portable=portable))
            again = random_encoder(spec, shape, 99)
            for name, weight in recover_weights(graph.model, spec, shape).items():
                again.weights[name].numpy()[...] = weight
            assert np.abs(again.forward(inputs).numpy() - wanted).mean() < tolerance * np.abs(wanted).mean(), shape


def test_a_graph_of_another_shape_is_refused():
    encoder = load_pretrained(str(save_checkpoint(Path("model"), "bert"))).encoder
    model = build_graph(encoder.spec, encoder.architecture, encoder.arrays(), "fp32").model
    for shape in ("2-32-64-4-32", "3-32-32-4-32"):
        with pytest.raises(ValueError, match=r"left over|reshape"):
            recover_weights(model, encoder.spec, Architecture.from_written(shape))
