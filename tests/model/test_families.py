"""The contract that every family passes, under each kind of head."""

import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import VOCABULARY, as_tensors, random_architecture, random_tokens, save_checkpoint, save_embedder
from tinysearch.architectures import Architecture, Head, ModelSpec, Space
from tinysearch.architectures.stock import stock_fault
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.graph.builder import build_graph, estimate_file_bytes
from tinysearch.graph.dialect import Dialect
from tinysearch.model import hub
from tinysearch.model.families import FAMILIES
from tinysearch.model.heads import HEAD_KINDS
from tinysearch.model.pretrained import load_pretrained
from tinysearch.model.sentence import read_embedder
from tinysearch.model.stock import stock_model
from tinysearch.problem.loading import load_trained
from tinysearch.profiling.profiler import Profiler
from tinysearch.runtime.session import Runner
from tinysearch.supernet.ordering import order_by_importance
from tinysearch.training.accelerator import Accelerator
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, Serving

each_family = pytest.mark.parametrize("family", FAMILIES)
each_head = pytest.mark.parametrize("head", HEAD_KINDS)
# Past the farthest distance that MPNet tells apart.
POSITIONS = 140


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @cache
    def load(family, head):
        """The folder, the model as loaded, and the model sorted."""
        folder = tmp_path_factory.mktemp(family)
        save_checkpoint(folder, family, head=head, randomise=True, max_position_embeddings=POSITIONS)
        loaded = load_pretrained(str(folder)).encoder
        calibration = random_tokens([5, 9, 20] * 8, len(VOCABULARY), 1)
        return folder, loaded, order_by_importance(loaded, map(as_tensors, calibration.batches(200)))

    return load


def padded_batch(encoder):
    """One row is as long as the model reads. Ids 0 and 1 are left to padding."""
    return random_tokens([encoder.spec.backbone.positions, 3, 17], len(VOCABULARY), 0, lowest=2).batch(np.arange(3))


def run_stock(model, encoder, batch):
    inputs = as_tensors(batch)
    inputs["input_ids"] = inputs["input_ids"].where(inputs["attention_mask"] == 1, model.config.pad_token_id)
    with torch.no_grad():
        result = model(**{name: inputs[name] for name in encoder.spec.input_names})
    return torch.stack(result[:2], -1) if encoder.spec.head.output == "span" else result[0]


def assert_same(actual, expected, batch):
    real = batch.inputs["attention_mask"] == 1 if expected.ndim == 3 else slice(None)
    np.testing.assert_allclose(np.asarray(actual)[real], np.asarray(expected)[real], atol=1e-4, rtol=0)


@each_head
@each_family
def test_the_loaded_and_the_sorted_model_match_hugging_face(checkpoint, family, head):
    folder, loaded, ordered = checkpoint(family, head)
    batch = padded_batch(loaded)
    expected = run_stock(getattr(transformers, f"AutoModelFor{head}").from_pretrained(folder), loaded, batch)
    assert_same(loaded.forward(as_tensors(batch)), expected, batch)
    assert_same(ordered.forward(as_tensors(batch)), expected, batch)
    assert not torch.equal(ordered.weights["0/mixer/qkv"], loaded.weights["0/mixer/qkv"])


@each_head
@each_family
def test_subnet_extracted_subnet_and_graph_agree(checkpoint, family, head):
    _, _, supernet = checkpoint(family, head)
    batch, rng = padded_batch(supernet), random.Random(family + head)
    for portable in (False, True):
        shape = random_architecture(supernet.architecture, rng, whole_heads=family == "modernbert")
        subnet, expected = supernet.extract(shape), supernet.forward(as_tensors(batch), shape)
        graph = build_graph(subnet.spec, shape, subnet.arrays(), "fp32", Dialect(portable)).model
        assert_same(subnet.forward(as_tensors(batch)), expected, batch)
        assert_same(Runner(graph).run(batch), expected, batch)
        assert len(graph) <= estimate_file_bytes(subnet.spec, shape, "fp32")


@each_head
@each_family
def test_a_stock_shape_computes_the_same_in_transformers(checkpoint, family, head):
    folder, _, supernet = checkpoint(family, head)
    space, rng = Space(supernet.spec, supernet.architecture, stock=True), random.Random(family + head)
    for shape in (space.draw(rng), space.smallest):
        space.check(shape)
        assert stock_fault(supernet.spec, space.attention, shape) is None
        subnet = supernet.extract(shape)
        model, batch = stock_model(subnet, hub.model_settings(hub.load_config(str(folder)))), padded_batch(subnet)
        assert_same(run_stock(model, subnet, batch), subnet.forward(as_tensors(batch)), batch)


@each_family
def test_a_new_head_becomes_the_familys_own_classifier(checkpoint, family):
    folder, *_ = checkpoint(family, "SequenceClassification")
    encoder = load_pretrained(str(folder)).with_new_head(Head(2, "first", None, scale=0.5), centre=3)
    batch = padded_batch(encoder)
    assert encoder.forward(as_tensors(batch)).tolist() == [[3, 3]] * 3
    encoder.weights["head/out"].normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    model = stock_model(encoder, hub.model_settings(hub.load_config(str(folder))))
    assert_same(run_stock(model, encoder, batch), encoder.forward(as_tensors(batch)), batch)


@pytest.mark.parametrize(
    ("family", "kind"),
    [("electra", "embedding-projection"), ("mpnet", "attention-distance"), ("modernbert", "ffn-gated-gelu")],
)
def test_a_profile_times_the_blocks_that_bert_lacks(checkpoint, family, kind, tmp_path):
    _, model, _ = checkpoint(family, "TokenClassification")
    shape = (model.spec, model.architecture)
    with Device(Serving(seq_len=8)) as device:
        profiler = Profiler(Workdir(tmp_path), device)
        profiler.cover(ModelSpec(), model.architecture, ["int8"], 12, Allowance())
        assert profiler.profile.unpriced_kinds(*shape, "int8") >= {kind, "token-head"}
        profiler.cover(*shape, ["int8"], 12, Allowance())
    assert profiler.profile.prices(*shape, "int8")
    assert profiler.profile.prices(ModelSpec(), model.architecture, "int8")


def test_rotary_heads_keep_their_size(checkpoint):
    _, model, _ = checkpoint("modernbert", "SequenceClassification")
    space = Space(model.spec, model.architecture)
    drawn = (space.draw(random.Random(seed)) for seed in range(50))
    assert {layer.mixer.head_size for shape in drawn for layer in shape.layers if layer.mixer} == {8}
    with pytest.raises(InputError, match=r"head size .* is 4, allowed only 8"):
        space.check(Architecture.uniform(2, 32, 16, 2, 8))


def test_a_mean_pooled_classifier_has_no_stock_shape():
    with pytest.raises(InputError, match="--pooling first"):
        Space(ModelSpec(head=Head(pooling="mean")), Architecture.uniform(2, 32, 16, 2, 32), stock=True)


@pytest.mark.parametrize("family", ["mpnet", "albert"])
@pytest.mark.parametrize(
    ("pooling", "dense", "normalise"),
    [("mean_tokens", None, True), ("cls_token", (20, "Tanh"), False), ("max_tokens", (40, "Identity"), True)],
)
def test_an_embedder_keeps_its_pooling_dense_layer_and_normalisation(family, pooling, dense, normalise, tmp_path):
    folder = save_embedder(tmp_path / "model", family, pooling=pooling, dense=dense, normalise=normalise)
    tokens = random_tokens([9] * 3, len(VOCABULARY), 0, lowest=2)
    tokens = replace(tokens, second_starts=tokens.lengths)
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(folder)(as_tensors(tokens.batch(np.arange(3)))["input_ids"])[0]
    expected = {"mean_tokens": hidden.mean(1), "cls_token": hidden[:, 0], "max_tokens": hidden.amax(1)}[pooling]
    if dense:
        weights = load_file(folder / "2_Dense/model.safetensors")
        expected = getattr(torch.nn, dense[1])()(expected @ weights["linear.weight"].T + weights["linear.bias"])
    expected = torch.nn.functional.normalize(expected) if normalise else expected

    network = load_trained(str(folder), "embedding", 24, Accelerator(torch.device("cpu"), bf16=False)).network

    np.testing.assert_allclose(network.run_by_length(tokens), expected, atol=1e-4)
    if family in FAMILIES:
        ordered = order_by_importance(network.encoder, map(as_tensors, tokens.batches(100)))
        graph = build_graph(ordered.spec, ordered.architecture, ordered.arrays(), "fp32")
        with_longer = random_tokens([9, 9, 9, 15], len(VOCABULARY), 0, lowest=2).batch(np.arange(4))
        np.testing.assert_allclose(Runner(graph.model).run(with_longer)[:3], expected, atol=1e-4)


def test_e5_models_get_their_prefixes(tmp_path):
    prefixes = read_embedder(str(save_embedder(tmp_path / "e5-small-v2"))).prefixes
    assert prefixes == {"query": "query: ", "passage": "passage: "}
