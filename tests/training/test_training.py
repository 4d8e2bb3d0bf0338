"""Batches, the optimiser, the loop, and the rows that a teacher labels."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import TWO_CLASSES, make_rows, make_tokenizer, random_encoder, random_tokens
from tinysearch import Architecture, InputError
from tinysearch.architectures import WORDS, Backbone, Head, ModelSpec
from tinysearch.config.clock import Allowance
from tinysearch.dataset.augment import augment
from tinysearch.problem.loading import load_trained
from tinysearch.runtime.batches import group_by_length
from tinysearch.tasks import NO_TARGET, Examples, Fit, TaskConfig, TaskSpec, task_for
from tinysearch.tasks.class_matching import match_classes
from tinysearch.tokenization import Encoded, cutting_at, encode, tokenize, trim_vocabulary
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.objectives import LabelledRows
from tinysearch.training.optimizer import SliceAdam
from tinysearch.training.task_trainer import TaskTrainer

LARGEST = Architecture.uniform(2, 16, 16, 2, 16)


@pytest.fixture
def encoder():
    return random_encoder(ModelSpec(Backbone(5, 8, source_head_size=8), Head(2)), LARGEST, 0)


def make_trainer(*, bf16=False, flip_validation=False):
    tokens = random_tokens([3] * 200, 5, 0)
    targets = np.array([row[1] % 2 for row in tokens.ids], dtype=np.int64)
    labelled = LabelledRows(Encoded.whole(TWO_CLASSES, tokens), targets, np.full((200, 2), np.nan, np.float32))
    validation = replace(labelled, targets=1 - targets) if flip_validation else labelled
    return TaskTrainer(
        accelerator=Accelerator(torch.device("cpu"), bf16),
        training=labelled,
        validation=validation,
        config=TrainerConfig(token_budget=96),
    )


@given(st.lists(st.integers(1, 50), max_size=60), st.integers(1, 200))
def test_batches_hold_every_row_once_within_the_budget(lengths, budget):
    lengths = np.array(lengths, dtype=np.int64)
    groups = group_by_length(np.arange(len(lengths)), lengths, budget)
    assert sorted(row for group in groups for row in group) == list(range(len(lengths)))
    assert all(len(group) == 1 or len(group) * lengths[group].max() <= budget for group in groups)


@pytest.mark.parametrize(
    ("length", "stated", "rows"), [(8, None, 128), (128, None, 16), (512, None, 8), (128, 256, 2), (128, 8192, 64)]
)
def test_long_rows_get_larger_batches_unless_a_size_is_stated(length, stated, rows):
    tokens = random_tokens([length] * 256, 5, 0)
    labelled = LabelledRows(Encoded.whole(TWO_CLASSES, tokens), np.zeros(256, np.int64), np.zeros((256, 2), np.float32))
    trainer = replace(make_trainer(), training=labelled, config=TrainerConfig(token_budget=stated))
    assert len(next(trainer.batches(0)).rows) == rows


def test_a_checkpoint_is_judged_on_enough_rows_though_they_are_long():
    encoder = random_encoder(ModelSpec(Backbone(5, 300, source_head_size=8), Head(2)), LARGEST, 0)
    tokens, targets = random_tokens([240] * 200, 5, 0), np.arange(200) // 100
    rows = LabelledRows(Encoded.whole(TWO_CLASSES, tokens), targets, np.full((200, 2), np.nan, np.float32))
    trainer = replace(make_trainer(), validation=rows)
    assert trainer.check(encoder, [LARGEST]).loss == pytest.approx(trainer.assess(encoder, LARGEST).loss)


def test_pairs_are_tokenised_as_transformers_does_and_cut_rows_are_counted():
    pairs = [("a film", "so dull"), ("the plot was", "very very very fine"), ("a a a", "so so")]
    tokens = encode(cutting_at(make_tokenizer().backend_tokenizer, 8), TWO_CLASSES, pairs, counts_cut=True).windows
    expected = make_tokenizer()(*map(list, zip(*pairs, strict=True)), padding=True, truncation=True, max_length=8)
    assert {name: values.tolist() for name, values in tokens.batch(np.arange(3)).inputs.items()} == dict(expected)
    assert tokens.rows_cut == 1


def test_slice_adam_is_torchs_adam_on_the_corner_and_leaves_the_rest():
    torch.manual_seed(0)
    weight = torch.randn(6, 5)
    before, corner = weight.clone(), weight[:3, :2].clone().requires_grad_()
    ours, theirs = SliceAdam({"w": weight}, {}), torch.optim.Adam([corner], 0.01, betas=(0.9, 0.98))
    for scale in (0.1, 5.0, 0.2):
        corner.grad = scale * torch.randn(3, 2)
        assert ours.step({"w": corner.grad.clone()}, 0.01)
        torch.nn.utils.clip_grad_norm_([corner], 1.0)
        theirs.step()
    assert not ours.step({"w": torch.full((3, 2), torch.nan)}, 0.01)
    before[:3, :2] = corner.detach()
    torch.testing.assert_close(weight, before)


def test_only_the_words_in_a_batch_are_trained_and_only_if_asked(encoder):
    before, trainer = encoder.weights[WORDS].clone(), make_trainer()
    trainer.fit("", encoder, Allowance(steps=10), rate=1e-2)
    assert torch.equal(encoder.weights[WORDS], before)
    replace(trainer, word_rate=1.0).fit("", encoder, Allowance(steps=30), rate=1e-2)
    assert (encoder.weights[WORDS] != before).any(1).tolist() == [False, True, True, True, True]


def test_the_teacher_runs_in_int8_only_if_its_answers_hold(tuned_distilbert):
    trained = load_trained(str(tuned_distilbert), "classification", 40, Accelerator(torch.device("cpu"), bf16=False))
    teacher = trained.teacher(TWO_CLASSES, Fit())
    texts = [(text,) for text, _ in make_rows(300, 3)]
    exact = teacher.answer(texts)
    assert 0 < np.abs(teacher.quickened(texts, exact).answer(texts) - exact).max() < 0.2
    assert teacher.quickened(texts, exact / 4) is teacher


@pytest.mark.parametrize("bf16", [False, True])
def test_training_a_subnet_teaches_it_and_touches_nothing_outside_it(encoder, bf16):
    subnet, before = Architecture.uniform(1, 12, 8, 1, 8), encoder.extract(LARGEST).weights
    trainer = make_trainer(bf16=bf16)
    history = trainer.fit("", encoder, Allowance(steps=120), rate=2e-2, draw=lambda _: subnet, watched=[subnet])
    assert history.checks[0].score < 0.7 < history.best.score
    assert torch.equal(encoder.weights["1/ffn/in"], before["1/ffn/in"])
    assert torch.equal(encoder.weights["0/ffn/in"][8:], before["0/ffn/in"][8:])


def test_the_best_checkpoint_is_kept_when_training_makes_things_worse(encoder):
    trainer = make_trainer(flip_validation=True)
    history = trainer.fit("", encoder, Allowance(steps=100), rate=2e-2)
    assert history.checks[-1].score < history.best.score
    assert trainer.check(encoder, [LARGEST], history.best.step) == history.best


def test_a_loss_that_is_not_finite_stops_with_good_weights(encoder, capsys):
    history = make_trainer().fit("", encoder, Allowance(steps=50), rate=1e30)
    assert history.steps < 50
    assert "no longer finite" in capsys.readouterr().err
    assert all(weight.abs().max() < 10 for weight in encoder.weights.values())


def test_rows_learn_from_the_teacher_the_label_or_both():
    taught = np.array([[np.nan, np.nan], [2, 0], [2, 0]], dtype=np.float32)
    labelled = LabelledRows(
        Encoded.whole(TWO_CLASSES, random_tokens([2] * 3, 5, 0)), np.array([1, NO_TARGET, 1]), taught
    )
    label_only, teacher_only, both = (
        float(labelled.loss(torch.tensor([[2.0, 0.0]]), np.array([row]))) for row in range(3)
    )
    assert label_only == pytest.approx(np.log(1 + np.e**2))
    assert teacher_only == pytest.approx(0, abs=1e-6)
    assert 0 < both < label_only


def test_augmented_rows_are_new_seeded_and_keep_one_text_of_a_pair():
    pairs = [(text, f"other {text}") for text, _ in make_rows(50, 0)]
    rows = augment(pairs, 200, seed=1)
    assert rows == augment(pairs, 200, seed=1)
    assert len(set(rows) - set(pairs)) == len(rows) > 150
    firsts, seconds = map(set, zip(*pairs, strict=True))
    assert all(a and b and (a in firsts or b in seconds) for a, b in rows)


def test_a_trimmed_vocabulary_keeps_seen_words_whole_and_spells_the_rest():
    full = make_tokenizer().backend_tokenizer
    texts = [(text,) for text, _ in make_rows(100, 0)]
    trimmed, kept = trim_vocabulary(full, texts, 80)
    for before, after in zip(tokenize(full, texts).ids, tokenize(trimmed, texts).ids, strict=True):
        assert kept[after].tolist() == before.tolist()
    assert trimmed.encode("jzx").tokens == ["[CLS]", "j", "##z", "##x", "[SEP]"]


@pytest.mark.parametrize(
    ("labels", "classes", "answers", "expected"),
    [
        (["0", "1"], ["NEGATIVE", "POSITIVE"], [0, 1], [0, 1]),
        (["1", "2", "3"], ["LABEL_0", "LABEL_1", "LABEL_2"], [0, 1, 2], [0, 1, 2]),
        (["neg", "pos"], ["POSITIVE", "NEGATIVE"], [1, 0], [1, 0]),
        (["Entailment", "neutral"], ["contradiction", "NEUTRAL", "ENTAILMENT"], [2, 1], [2, 1]),
        (["0", "1"], ["NEGATIVE", "POSITIVE"], [1, 0], None),
        (["0", "1"], ["NEGATIVE", "POSITIVE"], [1, 1], None),
        (["0", "1", "2"], ["a", "b", "c"], [0, 2, 1], None),
        (["ham", "spam"], ["LABEL_0", "LABEL_1"], [0, 1], None),
    ],
)
def test_classes_match_by_name_or_by_a_guess_that_the_model_confirms(labels, classes, answers, expected):
    truth = np.array(random.Random(0).choices(range(len(labels)), k=90))

    def evidence(_negative):
        return truth, np.eye(len(classes), dtype=np.float32)[np.array(answers)[truth]]

    if expected is None:
        with pytest.raises(InputError, match="--label-map"):
            match_classes(labels, classes, None, evidence)
    else:
        assert match_classes(labels, classes, None, evidence) == expected


@pytest.mark.parametrize("classes", [2, 5, 77])
def test_a_match_that_fits_at_chance_is_never_advised(classes):
    rng, rows = np.random.default_rng(0), max(128, 4 * classes)
    sample = rng.integers(classes, size=rows), rng.normal(size=(rows, classes)).astype(np.float32)
    labels, names = ([f"{start}{each:02}" for each in range(classes)] for start in "ab")
    with pytest.raises(InputError, match="better than chance") as refusal:
        match_classes(labels, names, None, lambda _: sample)
    assert "a00=" not in str(refusal.value)


@pytest.mark.parametrize("classes", [("SAFE", "ALARM"), ("ALARM", "SAFE")])
def test_labels_are_matched_on_all_of_a_long_text(classes):
    class SeesFire:
        def __init__(self):
            self.classes, self.has_sigmoid = classes, False

        def outputs(self, task, fit, texts):
            def row(text):
                windows = np.float32(
                    [[9 * ((name == "ALARM") == (word == "fire")) for name in classes] for word in text.split()]
                )
                return windows[task.salience(windows)[:, 0].argmax() if task.spec.windows else 0]

            return np.array([row(text) for (text,) in texts])

    known = Examples([("calm calm" + " fire" * (at % 2),) for at in range(60)], [str(at % 2) for at in range(60)])
    task = task_for(TaskSpec("classification", "accuracy", ("0", "1"), windows=True))
    if classes[0] == "SAFE":
        assert task.fit_teacher(SeesFire(), known, TaskConfig(), must=True).kept == (0, 1)
    else:
        with pytest.raises(InputError, match=r"0=SAFE,1=ALARM \(the best fit: 100%"):
            task.fit_teacher(SeesFire(), known, TaskConfig(), must=True)
