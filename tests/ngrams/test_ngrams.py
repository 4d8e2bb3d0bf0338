"""The linear model on n-grams: its fit, its graph, its size and what it stores."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from scipy import sparse

from support import random_encoder, required
from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec
from tinysearch.config.clock import Allowance
from tinysearch.graph.builder import build_graph
from tinysearch.graph.cascade import Gate
from tinysearch.graph.dialect import SAFE_DIALECT
from tinysearch.graph.ngrams import SCOPE, Ngrams, write_ngrams
from tinysearch.graph.writer import GraphWriter
from tinysearch.ngrams.fitting import fit_ngrams
from tinysearch.ngrams.folds import FoldedNgrams
from tinysearch.ngrams.solver import Vectors, _freedoms
from tinysearch.runtime.batches import Tokens
from tinysearch.runtime.session import Runner
from tinysearch.tasks import NO_TARGET, TaskSpec, task_for

CUES = 240_000


def tokens_of(rows, second_starts=None):
    return Tokens([np.array(row, np.int32) for row in rows], np.array(second_starts or [len(row) for row in rows]))


def rows_with(cues, seed=0):
    """Each row holds its cues, among filler."""
    random = np.random.default_rng(seed)
    return tokens_of([random.permutation([*random.integers(0, 40, 6), *(CUES + np.ravel(each))]) for each in cues])


def task_of(name, classes=0, metric="accuracy", **more):
    return task_for(TaskSpec(name, metric, tuple(map(str, range(classes))), **more))


def classifier(classes, rows=600, max_bytes=None):
    labels = np.arange(rows) % classes
    return fit_ngrams(rows_with(labels), labels, task_of("classification", classes), Allowance(), max_bytes)


def accuracy(model, classes):
    return (model.outputs(rows_with(range(classes), seed=1)).argmax(1) == np.arange(classes)).mean()


def graph_of(model, hollow=False):
    writer = GraphWriter("int8", replace(SAFE_DIALECT, portable=True), hollow=hollow)
    value = write_ngrams(writer, model)
    assert writer.scope == "inputs" and value.startswith(SCOPE)
    names = "input_ids", "attention_mask"
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]) for name in names]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(model.bias)])
    return writer.finish(inputs, [(value, output)], 250_000).model


@pytest.mark.parametrize("classes", [2, 5, 200])
def test_the_graph_agrees_with_numpy_whatever_the_padding(classes):
    model, random = classifier(classes).times(3.0, -0.5), np.random.default_rng(0)
    onnx.checker.check_model(graph_of(model), full_check=True)
    session = onnxruntime.InferenceSession(graph_of(model, hollow=True))
    rows = [
        [3],
        [0],
        [99_999],
        [7, 7, 7, 7],
        [5] * 7 + [6] * 8 + [9] * 2,
        *rows_with(range(4)).ids,
        random.integers(0, 60, 3000),
    ]
    tokens = tokens_of(rows)
    for chosen in [np.arange(len(rows)), *np.arange(len(rows))[:, None]]:
        inputs = tokens.batch(chosen).inputs
        mask = inputs["attention_mask"]
        ids = np.where(mask, inputs["input_ids"], random.integers(-5, 40, mask.shape))
        (logits,) = session.run(None, {"input_ids": ids, "attention_mask": mask})
        np.testing.assert_allclose(logits, model.outputs(tokens.take(chosen)), atol=1e-4)


@pytest.mark.system
@pytest.mark.parametrize(("runtime", "provider"), [("oldest", "CPU"), ("openvino", "OpenVINO")])
def test_other_runtimes_add_them_to_an_encoder_that_reads_less(runtime, provider):
    shape, model = replace(Architecture.uniform(1, 16, 32, 2, 16), length=4), classifier(3)
    encoder = random_encoder(ModelSpec(Backbone(CUES + 50, 8), Head(3, pooling="mean")), shape, 0)
    built = encoder.spec, shape, encoder.arrays(), "fp32", replace(SAFE_DIALECT, portable=provider != "CPU")
    batch = (tokens := tokens_of([[3], [*range(30), CUES + 1], *rows_with(range(48)).ids])).batch(np.arange(50))
    # Only a graph for ONNX Runtime's own provider may be a cascade. This one defers every row.
    gate = Gate(1e9, 1, 1, 1) if provider == "CPU" else None
    Path("model.onnx").write_bytes(build_graph(*built, ngrams=model, gate=gate).model)
    np.savez("inputs.npz", **batch.inputs)
    code = f"""
import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx", None, ["{provider}ExecutionProvider"])
given = numpy.load("inputs.npz")
numpy.save("logits.npy", session.run(None, {{each.name: given[each.name] for each in session.get_inputs()}})[0])
"""
    subprocess.run(
        [required(Path(sys.prefix, "runtimes", runtime, "bin/python"), "run `make runtimes`"), "-c", code], check=True
    )
    alone = Runner(build_graph(*built).model).run(batch)
    np.testing.assert_allclose(np.load("logits.npy"), alone + model.outputs(tokens), atol=2e-2)


def pairs_that_share(labels, seed):
    """Both texts have the same kind of tokens whatever the label, so only their overlap tells it."""
    random = np.random.default_rng(seed)
    drawn = (random.permutation(200)[:16] for _ in labels)
    rows = [[*each[:8], *each[8 - 5 * label : 16 - 5 * label]] for each, label in zip(drawn, labels, strict=True)]
    return tokens_of(rows, [8] * len(rows))


@pytest.mark.parametrize("has_vectors", [False, True])
def test_the_overlap_of_a_pair_is_learnt_and_the_graph_agrees(has_vectors):
    labels, task, words = np.arange(400) % 2, task_of("classification", 2), meanings() if has_vectors else None
    learnt, unseen = pairs_that_share(labels, 0), pairs_that_share(labels, 1)
    paired, plain = (
        fit_ngrams(learnt, labels, task, Allowance(), None, words, are_pairs=each) for each in (True, False)
    )
    right = [(each.outputs(unseen).argmax(1) == labels).mean() for each in (paired, plain)]
    assert right[0] > 0.95 > 0.7 > right[1]
    assert len(graph_of(paired)) <= paired.size_bytes
    rows = tokens_of([[3], [7, 7, 7], [5, 6, 999, 5, 6, 999], *unseen.ids[:4]])
    inputs = rows.batch(np.arange(len(rows))).inputs
    del inputs["token_type_ids"]
    (logits,) = onnxruntime.InferenceSession(graph_of(paired)).run(None, inputs)
    np.testing.assert_allclose(logits, paired.outputs(rows), atol=1e-4)


def test_a_model_is_rescaled_and_rebuilt_from_its_arrays():
    model, tokens = classifier(3), rows_with(range(3))
    rebuilt = Ngrams.of(model.times(2.0, 1.0).arrays())
    np.testing.assert_allclose(rebuilt.outputs(tokens), model.outputs(tokens) * 2 + 1, atol=1e-5)
    assert model.outputs(tokens_of([])).shape == (0, 3)


def test_the_fit_is_repeatable():
    np.testing.assert_equal(classifier(200).arrays(), classifier(200).arrays())


@pytest.mark.parametrize(("classes", "least"), [(2, 1.0), (20, 0.95), (1000, 0.9)])
def test_classes_are_learnt(classes, least):
    """A thousand classes share a basis of low rank, which costs some accuracy."""
    model = classifier(classes, rows=max(600, 8 * classes))
    assert accuracy(model, classes) >= least
    assert model.weights.shape[1] <= 128


def test_an_ngram_counts_for_more_when_it_is_repeated():
    first, second = CUES, CUES + 1
    rows = tokens_of([[first, second, second, second, second], [first, first, first, first, second]])
    assert classifier(2).outputs(rows).argmax(1).tolist() == [1, 0]


def test_word_order_is_learnt():
    labels = np.arange(100) % 2
    rows = [[row + 10, *([1, 2] if label else [2, 1])] for row, label in enumerate(labels)]
    model = fit_ngrams(tokens_of(rows), labels, task_of("classification", 2), Allowance())
    assert model.outputs(tokens_of([[2, 1], [1, 2]])).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(("classes", "seen"), [(2, 1), (3, 2), (200, 150)])
def test_a_class_with_no_row_never_wins(classes, seen):
    labels = np.arange(900) % seen
    targets = np.where(np.arange(900) < 10, NO_TARGET, labels)
    model = fit_ngrams(rows_with(labels), targets, task_of("classification", classes), Allowance())
    probes = tokens_of([[99_999], *np.random.default_rng(0).integers(0, 40, (200, 5))])
    assert model.outputs(probes).argmax(1).max() < seen


@pytest.mark.parametrize("classes", [6, 150])
def test_several_labels_are_learnt(classes):
    cues = np.random.default_rng(0).integers(0, classes - 1, (3100, 2))
    targets = np.eye(classes + 1, dtype=np.float32)[cues].max(1)
    task = task_of("multilabel", classes, "micro_f1")
    model = fit_ngrams(rows_with(cues[100:]), targets[100:], task, Allowance())
    outputs = model.outputs(rows_with(cues[:100], seed=1))
    assert task.score(outputs, targets[:100]) > 0.9
    assert outputs[:, -1].max() < -1


@pytest.mark.parametrize(("sigmoid", "least", "step"), [(False, 5000, 100), (True, 0.1, 0.2)])
def test_scores_are_learnt_in_their_own_units(sigmoid, least, step):
    cues, task = np.arange(500) % 5, task_of("regression", metric="r2", sigmoid=sigmoid)
    targets = (least + step * cues).astype(np.float32)
    model = fit_ngrams(rows_with(cues), np.where(np.arange(500) < 5, np.nan, targets), task, Allowance())
    assert task.score(model.outputs(rows_with(cues, seed=1)), targets) > 0.9


def test_an_allowance_that_is_spent_still_gives_a_useful_model():
    labels = np.arange(600) % 20
    model = fit_ngrams(rows_with(labels), labels, task_of("classification", 20), Allowance(deadline=-np.inf))
    assert accuracy(model, 20) >= 0.9


@pytest.mark.parametrize(("classes", "max_bytes"), [(2, 10_500), (20, 14_000), (200, 100_000)])
def test_the_model_keeps_within_max_bytes(classes, max_bytes):
    model = classifier(classes, max_bytes=max_bytes)
    assert len(graph_of(model)) <= model.size_bytes <= max_bytes < classifier(classes).size_bytes


def test_there_is_no_model_without_room_or_common_ngrams():
    task = task_of("classification", 2)
    assert classifier(2, max_bytes=1_000) is None
    assert fit_ngrams(tokens_of([[1], [2], [3], [4]]), np.arange(4) % 2, task, Allowance()) is None
    assert fit_ngrams(rows_with(range(4)), np.full(4, NO_TARGET), task, Allowance()) is None


@pytest.mark.parametrize(
    ("holders", "is_stored"),
    [
        (lambda secret: [([secret, 1], []), ([secret, 2], [])], False),
        (lambda secret: [([secret, secret, 1], [])] * 5, False),
        (lambda secret: [([secret, 1], [other]) for other in range(5)], False),
        (lambda secret: [([secret, other], [other, secret, 9]) for other in range(2)], False),
        (lambda secret: [([secret, other], []) for other in range(3)], True),
    ],
    ids=["two rows", "copies", "one text in many pairs", "both texts of two pairs", "three rows"],
)
def test_only_what_three_distinct_rows_hold_leaves_a_trace(holders, is_stored):
    def stored(secret):
        pairs = [*((list(row), []) for row in rows_with(np.arange(60) % 2).ids), *holders(secret)]
        tokens = tokens_of([first + second for first, second in pairs], [len(first) for first, _ in pairs])
        model = fit_ngrams(tokens, np.arange(len(pairs)) % 2, task_of("classification", 2), Allowance())
        return [array.tobytes() for array in model.arrays().values()]

    assert (stored(70_001) != stored(123_456)) == is_stored


def meanings():
    """Token 2n and token 2n + 1 have opposite meanings."""
    vectors = np.random.default_rng(0).normal(size=(400, 16)).astype(np.float32)
    vectors[:, 0] += 3 - 6 * (np.arange(400) % 2)
    return vectors


@pytest.mark.parametrize("max_bytes", [None, 12_000])
def test_word_vectors_lend_weights_to_tokens_that_no_row_holds(max_bytes):
    learnt, task = np.tile(np.arange(60), 4), task_of("classification", 2)
    rows, unseen = tokens_of([[token, 300 + row % 7] for row, token in enumerate(learnt)]), np.arange(60, 200)
    lent, plain = (fit_ngrams(rows, learnt % 2, task, Allowance(), max_bytes, each) for each in (meanings(), None))
    right = [(each.outputs(tokens_of(unseen[:, None])).argmax(1) == unseen % 2).mean() for each in (lent, plain)]
    assert right[0] > 0.85 > 0.6 > right[1]
    assert lent.size_bytes <= (max_bytes or np.inf)


def test_word_vectors_count_for_less_the_more_text_each_output_has():
    def length(rows, tokens_in_a_row, outputs):
        features = sparse.csr_array(np.tile(np.arange(100) < tokens_in_a_row, (rows, 1)), dtype=np.float32)
        vectors = Vectors.of(meanings(), np.arange(100), features, outputs)
        shared = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
        # A token that no row holds must be weighed as it would have been in the fit.
        np.testing.assert_allclose(vectors.of_all(shared)[:100], vectors.learnt @ shared, atol=1e-4)
        return np.linalg.norm(vectors.learnt, axis=1).mean()

    assert length(40, 10, 2) == pytest.approx(length(320, 10, 16), rel=1e-3)
    assert [length(320, 10, 2), length(40, 80, 2)] == pytest.approx([length(40, 10, 2) / 2] * 2, rel=1e-3)


def test_naive_bayes_does_not_take_a_rare_ngram_for_a_sign_of_a_small_class_that_lacks_it():
    rng, is_inside = np.random.default_rng(0), np.arange(1000) < 10
    held = rng.random((1000, 2000)) < 0.05
    held[:, :2] = False
    held[:3, 0] = held[-3:, 1] = True
    features = sparse.csr_array(held / np.linalg.norm(held, axis=1, keepdims=True), dtype=np.float32)
    telling, lacking = _freedoms(features, np.where(is_inside, 1.0, -1.0)[:, None])[:2, 0]
    assert telling > 1 > lacking


def test_word_vectors_that_say_nothing_of_the_labels_do_next_to_no_harm():
    rng, task = np.random.default_rng(0), task_of("classification", 2)
    rows = rng.integers(400, size=(3000, 12))
    labels = (rng.normal(size=400)[rows].sum(1) > 0).astype(np.int64)
    learnt, unseen = tokens_of(rows[:1000]), tokens_of(rows[1000:])
    models = (fit_ngrams(learnt, labels[:1000], task, Allowance(), None, each) for each in (meanings(), None))
    shared, plain = ((each.outputs(unseen).argmax(1) == labels[1000:]).mean() for each in models)
    assert shared > plain - 0.015 > 0.7


def test_a_rare_token_leaves_no_trace_through_its_vector():
    def stored(secret):
        rows = [*([row % 20, 20 + row % 7] for row in range(140)), [1, secret], [3, secret]]
        labels, task = np.array([row[0] % 2 for row in rows]), task_of("classification", 2)
        return fit_ngrams(tokens_of(rows), labels, task, Allowance(), None, meanings()).arrays()

    np.testing.assert_equal(stored(201), stored(302))


def test_the_penalty_rises_for_as_long_as_that_has_merit():
    labels, task, tokens = np.arange(60) % 2, task_of("classification", 2), rows_with(np.arange(60) % 2)

    def spread(model):
        return float(np.ptp(model.outputs(tokens)))

    merits = None, spread, lambda model: -spread(model)
    usual, boldest, meekest = (spread(fit_ngrams(tokens, labels, task, Allowance(), merit=each)) for each in merits)
    assert usual == boldest > 2 * meekest


def test_entries_are_stored_in_the_order_of_their_slots():
    slots = classifier(2).slots
    assert (np.diff(slots[slots > 0]) == 1).all()


def test_cross_validation_answers_each_row_with_a_model_that_did_not_learn_from_it():
    labels, folds = np.arange(300) % 3, np.arange(300) // 60
    # The first fold's rows have cues of their own, so only a model that had seen them could tell them apart.
    tokens = rows_with(labels + 3 * (folds == 0))
    folds[-30:] = -1
    words = np.zeros((CUES + 6, 2), np.float32)
    outputs = FoldedNgrams.fit(tokens, labels, task_of("classification", 3), words, folds).outputs(tokens, 3)
    is_right = outputs.argmax(1) == labels
    assert is_right[folds > 0].all() and is_right[folds == 0].mean() < 0.6
    assert not outputs[folds < 0].any()


def test_every_row_is_learnt_from_however_late_it_is():
    labels = np.repeat([0, 1, 2], 300)
    rows = [np.tile(row, 100) for row in rows_with(labels).ids]
    late = fit_ngrams(tokens_of(rows), labels, task_of("classification", 3), Allowance.starting_now(0))
    assert accuracy(late, 3) == 1
