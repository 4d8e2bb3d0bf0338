"""Word embeddings in a few bits."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from support import as_tensors, random_encoder, random_tokens
from tinysearch.architectures import WORDS, Architecture, Backbone, ModelSpec
from tinysearch.graph.builder import build_graph, estimate_file_bytes, planned_word_bits
from tinysearch.graph.dialect import Dialect
from tinysearch.graph.recovery import recover_weights
from tinysearch.graph.words import WordStorage
from tinysearch.runtime.session import Runner

SPEC = ModelSpec(Backbone(vocabulary=3000, positions=16))
COMMON = np.arange(100, 0, -1)
LEAST_COSINE = {4: 0.99, 3: 0.96, 2: 0.93, 1: 0.78}


@pytest.mark.parametrize("bits", LEAST_COSINE)
@pytest.mark.parametrize("hidden", [48, 44])
def test_the_graph_gives_the_rounded_words_and_they_can_be_read_back(bits, hidden):
    shape, storage = Architecture.uniform(1, hidden, 32, 2, 16), WordStorage(bits, COMMON)
    encoder, batch = random_encoder(SPEC, shape, bits), random_tokens([9, 5, 16], 3000, 0).batch(np.arange(3))
    batch.inputs["input_ids"][:, 0] = 7
    rounded = storage.rounded(encoder.arrays()[WORDS])
    wanted = replace(encoder, weights=encoder.weights | {WORDS: torch.from_numpy(rounded)}).forward(as_tensors(batch))
    graph = build_graph(SPEC, shape, encoder.arrays(), "fp32", Dialect(portable=hidden == 44), storage).model
    np.testing.assert_allclose(Runner(graph).run(batch), wanted, atol=1e-4)
    np.testing.assert_array_equal(recover_weights(graph, SPEC, shape)[WORDS], rounded)
    assert 0.75 < len(graph) / estimate_file_bytes(SPEC, shape, "fp32", bits) <= 1


@pytest.mark.parametrize("bits", LEAST_COSINE)
def test_every_word_keeps_its_direction_and_length_and_rounding_twice_changes_little(bits):
    rng, storage = np.random.default_rng(bits), WordStorage(bits, COMMON)
    table = (rng.normal(size=(3000, 384)) * rng.uniform(0.01, 3, (3000, 1))).astype(np.float32)
    table -= table.mean(0)
    rounded = storage.rounded(table)
    along, lengths = (rounded * table).sum(1), np.linalg.norm(table, axis=1)
    cosines = along / lengths / np.linalg.norm(rounded, axis=1)
    assert np.median(cosines) > LEAST_COSINE[bits] and cosines.min() > LEAST_COSINE[bits] - 0.06
    assert cosines[COMMON].min() > 0.9999
    np.testing.assert_allclose(along / lengths**2, 1, atol=0.01)
    assert np.abs(storage.rounded(rounded) - rounded).mean() < 0.25 * np.abs(rounded - table).mean()


def test_words_that_are_all_alike_stay_so():
    np.testing.assert_array_equal(WordStorage(2).rounded(np.ones((40, 8), np.float32)), 1)


def test_a_tighter_size_limit_plans_fewer_bits():
    shape = Architecture.uniform(2, 384, 1536, 12, 384)
    limits = (None, 30_000_000, 20_000_000, 10_000_000, 8_000_000, 5_000_000, 1)
    assert [planned_word_bits(ModelSpec(), shape, each) for each in limits] == [8, 8, 4, 3, 2, 1, 1]
