"""Metrics, thresholds and windows, against values worked out by other means."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score, roc_curve
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from support import FILLER, TWO_CLASSES, make_rows, make_tokenizer
from tinysearch.runtime.entities import entities
from tinysearch.tasks import TaskSpec, ragged, task_for
from tinysearch.tasks.classification import negative_class
from tinysearch.tasks.embedding import recall_at_10
from tinysearch.tokenization import cutting_at, encode, trim_vocabulary

TOKENIZER = make_tokenizer().backend_tokenizer
QA = task_for(TaskSpec("qa", "f1", windows=True, abstains=True))


def trained_tokenizer(kind):
    """Byte-level BPE, as RoBERTa has, or Unigram, as XLM-R has."""
    special = {"special_tokens": ["<s>", "</s>", "<unk>"], "vocab_size": 400, "show_progress": False}
    if kind == "bpe":
        tokenizer, trainer = (
            Tokenizer(models.BPE()),
            trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **special),
        )
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
    else:
        tokenizer, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer(unk_token="<unk>", **special)
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.train_from_iterator([text for text, _ in make_rows(200, 0)], trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    return tokenizer


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_any_vocabulary_can_be_trimmed_and_still_spells_every_text(kind):
    tokenizer, used, unused = trained_tokenizer(kind), "the film was great", "a lovely boring story"
    size = tokenizer.get_vocab_size() - 12
    trimmed, kept = trim_vocabulary(tokenizer, [(f"{used} {end}",) for end in "abc"], size)
    assert trimmed.get_vocab_size() == len(kept) <= size
    assert kept[trimmed.encode(used).ids].tolist() == tokenizer.encode(used).ids
    assert trimmed.decode(trimmed.encode(unused).ids) == unused


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-a I-a O B-b B-b", [("a", 0, 1), ("b", 3, 3), ("b", 4, 4)]),
        ("I-a I-a I-b B-b", [("a", 0, 1), ("b", 2, 2), ("b", 3, 3)]),
        ("S-a B-a E-a I-a U-b L-b", [("a", 0, 0), ("a", 1, 2), ("a", 3, 3), ("b", 4, 4), ("b", 5, 5)]),
        ("O PER PER LOC", [("PER", 1, 2), ("LOC", 3, 3)]),
    ],
)
def test_entities_in_each_scheme(tags, expected):
    assert list(entities(tags.split())) == expected


def test_an_entity_counts_only_if_it_is_whole_and_unknown_kinds_are_missed():
    task = task_for(TaskSpec("tagging", "entity_f1", ("B-a", "I-a", "O"), windows=True))
    targets = task.targets([("w w w w w",)], [json.dumps(["B-a", "I-a", "O", "B-a", "B-new"])])
    lines = np.array(
        [[0, 0, 0, 0, 0], *([2 * at, 2 * at + 1, *np.eye(3)[tag]] for at, tag in enumerate([0, 2, 2, 0, 2]))]
    )
    assert task.score(ragged([lines]), targets) == pytest.approx(2 * 1 / (2 + 3))


def test_the_pieces_of_a_word_make_one_span_whatever_the_scheme():
    task, text = task_for(TaskSpec("tagging", "entity_f1", ("S-a", "O"), windows=True)), "U.S. or X Y"
    tagged = [(0, 1, 0), (1, 2, 0), (2, 3, 0), (3, 4, 0), (5, 7, 1), (8, 9, 0), (10, 11, 0)]
    lines = np.array([[0] * 4, *([start, end, *np.eye(2)[tag]] for start, end, tag in tagged)])
    assert [span.text for span in task.decode([(text,)], ragged([lines]))[0].spans] == ["U.S.", "X", "Y"]


@pytest.mark.parametrize(
    "classes", ["not_equivalent equivalent", "unacceptable acceptable", "safe unsafe other", "LEGIT INJECTION"]
)
def test_the_negative_class_goes_by_its_name_before_its_count(classes):
    names = classes.split()[::-1]
    assert names[negative_class(names, Counter(names[:1]), None)] == classes.split()[0]


def test_answers_are_scored_as_squad_scores_them():
    context = "The big Cat, sat"
    spans = [(0, 0), (0, 3), (4, 7), (8, 11), (11, 12), (13, 16)]

    def pointing(first, last):
        return np.array([[*span, 9 * (at == first), 9 * (at == last)] for at, span in enumerate(spans)], np.float32)

    def score(first, last, answers, metric="f1"):
        task = replace(QA, spec=replace(QA.spec, metric=metric))
        return task.score(ragged([pointing(first, last)]), task.targets([("?", context)], [json.dumps(answers)]))

    assert score(1, 4, [[4, 11]], "exact_match") == 1
    assert score(3, 5, [[0, 7], [8, 11]]) == pytest.approx(2 / 3)
    assert (score(0, 0, []), score(0, 0, [[4, 7]]), score(2, 2, [])) == (1, 0, 0)


def test_ndcg_matches_scikit_learn_and_a_constant_gains_nothing_from_the_files_order():
    rng, task = np.random.default_rng(0), task_for(TaskSpec("ranking", "ndcg@10"))
    gains, scores = rng.integers(4, size=(5, 15)), rng.normal(size=(5, 15))
    targets = task.targets([(str(query), "") for _ in range(15) for query in range(5)], list(map(str, gains.T.ravel())))
    assert task.score(scores.T.reshape(-1, 1), targets) == pytest.approx(ndcg_score(gains, scores, k=10))
    assert task.score(np.zeros((12, 1)), task.targets([("q", "")] * 12, ["1", *"0" * 11])) == 0


def test_recall_counts_the_ten_nearest():
    passages = np.array([[np.cos(angle), np.sin(angle)] for angle in np.linspace(0, 3, 20)])
    assert recall_at_10(passages[[0, 0]], passages, [9, 10]) == 0.5


def test_labels_that_a_multilabel_model_lacks_count_as_missed():
    task = task_for(TaskSpec("multilabel", "micro_f1", ("a", "b")))
    targets = task.targets([("",)] * 2, ['["a", "c"]', "[]"])
    assert task.score(np.array([[1.0, -1], [-1, -1]]), targets) == pytest.approx(2 / 3)


@given(st.integers(0, 999), st.sampled_from([0.0, 0.01, 0.1, 0.5]), st.booleans())
def test_a_threshold_keeps_to_its_limit_at_the_least_cost(seed, share, is_recall):
    rng = np.random.default_rng(seed)
    targets = np.arange(200) % 2
    outputs = np.column_stack([np.zeros(200), rng.normal(targets, 1)]).astype(np.float32)
    limits = {"max_fpr": None, "min_recall": 1 - share} if is_recall else {"max_fpr": share, "min_recall": None}
    rates = TWO_CLASSES.fitted(outputs, targets, **limits).rates(outputs, targets)
    false, true, _ = roc_curve(targets, outputs[:, 1], drop_intermediate=False)
    if is_recall:
        assert rates["recall"] >= 1 - share
        assert rates["false_positive_rate"] == false[true >= 1 - share].min()
    else:
        assert rates["false_positive_rate"] <= share
        assert rates["recall"] == true[false <= share].max()


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 5000)
    targets = (rng.random(5000) < 1 / (1 + np.exp(-odds))).astype(int)
    fitted = TWO_CLASSES.fitted(np.column_stack([0 * odds, 3 * odds]), targets, max_fpr=0.1, min_recall=None)
    assert fitted.temperature == pytest.approx(3, rel=0.1)


@given(st.lists(st.sampled_from([*FILLER, "unheard", ","]), max_size=60), st.integers(0, 20), st.integers(8, 30))
def test_windows_fit_and_give_every_token_its_own_outputs_once(words, asked, limit):
    row = (" ".join(["so"] * asked), " ".join(words))
    encoded = encode(cutting_at(TOKENIZER, limit), QA, [("a", "film"), row]).take(np.array([1]))
    whole = cutting_at(TOKENIZER, None).encode(row[1], add_special_tokens=False)

    [lines] = encoded.gather(ragged(np.column_stack([ids, ids]) for ids in encoded.windows.ids))

    assert encoded.windows.lengths.max() <= limit
    assert lines[1:, :3].tolist() == [[*span, token] for span, token in zip(whole.offsets, whole.ids, strict=True)]


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_a_teachers_answer_reaches_a_student_with_another_tokenizer_in_the_window_that_holds_it(kind):
    context = "the plot was so " * 5 + "very lovely music"
    theirs = encode(cutting_at(trained_tokenizer(kind), 200), QA, [("a", context)])
    [taught] = theirs.gather(ragged(np.zeros((length, 2)) for length in theirs.windows.lengths))
    start, end = context.index("very"), context.index(" music")
    taught[:, 2:] = 50 * (taught[:, :2] == [start, end])
    [target] = QA.targets([("a", context)], [json.dumps([[start, end]])])

    first, *_, last = (each[:, 1:3] for each in encode(cutting_at(TOKENIZER, 12), QA, [("a", context)]).spans)

    wanted, logits = QA.align(last, target, taught, 2.0)
    assert (last[wanted[0], 0], last[wanted[1], 1]) == (start, end)
    assert logits.argmax(0).tolist() == wanted.tolist()
    wanted, logits = QA.align(first, target, taught, 2.0)
    assert logits.argmax(0).tolist() == wanted.tolist() == [0, 0]


@pytest.mark.parametrize("tag", ["B-a", "S-a", "I-a"])
@pytest.mark.parametrize(
    "pieces",
    [
        ["私は", "大阪", "に行く"],
        ["ฉันไป", "เชียงใหม่", "เมื่อวาน"],
        ["go ", "مِصْر", " now"],
        ["ខ្ញុំទៅ", "ភ្នំពេញ", "ថ្ងៃនេះ"],
        ["to ", "दिल्ली", "!"],
        ["at ", "𠮷野家", "で"],
    ],
)
def test_an_entity_of_one_token_stays_whole_in_any_script(pieces, tag):
    task, ends = task_for(TaskSpec("tagging", "entity_f1", (tag, "O"), windows=True)), np.cumsum([*map(len, pieces)])
    each = zip([0, *ends], ends, (1, 0, 1), strict=False)
    outputs = ragged([np.array([[0] * 4, *([start, end, *np.eye(2)[at]] for start, end, at in each)])])
    texts = [("".join(pieces),)]
    assert [span.text for span in task.decode(texts, outputs)[0].spans] == [pieces[1]]
    assert len(task.findings(outputs, task.imitating(texts, outputs))[0]) == 1
