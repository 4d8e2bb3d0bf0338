"""An export singles out no token that fewer than three rows hold, and keeps no order of tokens."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import tinysearch
from support import UNUSED, VOCABULARY, edit_json, make_rows, make_tokenizer, save_checkpoint, write_corpus, write_csv
from tinysearch.architectures import WORDS
from tinysearch.config.clock import Allowance
from tinysearch.problem.records import Rows
from tinysearch.problem.words import learnt_words
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import Examples
from tinysearch.tokenization import trim_vocabulary
from tinysearch.tokenization.frequency import rows_holding, texts_holding
from tinysearch.tokenization.vocabulary import words_like
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

# The last words of the vocabulary that no other row uses, so that a trimmed one has no other reason to keep them.
ONCE, TWICE, THRICE = UNUSED[-3:]
ID = {word: at for at, word in enumerate(VOCABULARY)}
SECRETS = [(f"{ONCE} {ONCE} {ONCE} {ONCE} great", "1")] * 4
SECRETS += [(f"{TWICE} {word}", "1") for word in ("fine", "superb")]
SECRETS += [(f"{THRICE} {word}", "0") for word in ("awful", "dull", "poor")]


@pytest.fixture
def rows():
    """Every row of --data is trained on, and altered copies repeat its words in many more."""
    parts = {"data": make_rows(60, 0) + SECRETS, "valid": make_rows(40, 1), "test": make_rows(40, 2)}
    return {name: write_csv(Path(f"{name}.csv"), each) for name, each in parts.items()} | {"augment": True}


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=6), max_size=8))
def test_neither_repeats_nor_two_rows_make_a_token_count(ids):
    counts = rows_holding([np.array(row) for row in ids * 3], 6)
    for token in range(6):
        holders = len({frozenset(row) for row in ids if token in row})
        assert counts[token] == (holders if holders >= 3 else 0)


def test_one_text_in_many_pairs_is_one_row():
    pairs = [(f"{ONCE} film", word) for word in ("great", "dull", "fine")] + [("a", f"{THRICE} {n}") for n in "abc"]
    counts = texts_holding(make_tokenizer().backend_tokenizer, pairs)
    assert (counts[ID[ONCE]], counts[ID[THRICE]]) == (0, 3)


def test_a_rare_word_never_learns_though_it_was_lent_and_many_others_stay_as_still():
    none, texts = Examples([], None), [(text,) for text, _ in make_rows(20, 0)] + [(" ".join(UNUSED[:20]),)]
    rows = Rows(Examples(texts, None), none, none, [], 0, lent_words=UNUSED)
    learns = learnt_words(make_tokenizer().backend_tokenizer, rows, len(VOCABULARY))[[ID[word] for word in UNUSED]]
    assert not learns[:20].any()
    assert 0.3 < learns[20:].float().mean() < 0.7


def test_corrected_words_are_common_ones_in_the_vocabularys_order(rows):
    model = save_checkpoint(Path("model"), "distilbert", train_on=make_rows(400, seed=1), vocab_size=4000)
    tinysearch.run(model=model, arch="1-32-64-4-32", steps=2, word_bits=4, out="out", **rows)
    tables = map(onnx.numpy_helper.to_array, onnx.load("out/model.onnx").graph.initializer)
    (places,) = (each for each in tables if each.shape == (4000,) and each.dtype.kind == "i")
    assert [bool(places[ID[word]]) for word in (ONCE, TWICE, THRICE, "film")] == [False, False, True, True]
    assert places[places > 0].tolist() == list(range(1, np.count_nonzero(places) + 1))
    assert "three" in next(line for line in Path("out/README.md").read_text().splitlines() if "reveal" in line)


def test_a_trimmed_vocabulary_and_lent_words_are_the_same_without_the_rare_rows():
    tokenizer, plain = make_tokenizer().backend_tokenizer, [(text,) for text, _ in make_rows(60, 0)]
    rare, common = ([(text,) for text, _ in each] for each in (SECRETS[:6], SECRETS[6:]))
    kept = trim_vocabulary(tokenizer, plain + rare + common, 85)[1]
    assert kept.tolist() == trim_vocabulary(tokenizer, plain + common, 85)[1].tolist()
    assert ID[THRICE] in kept
    lent = words_like(tokenizer, plain + rare + common, 999)
    assert lent == words_like(tokenizer, plain + common, 999)
    assert THRICE in lent


def words_moved_by_training(shape):
    loaded = load_supernet(Supernet.required(Workdir(Path("tinysearch-run"))), TrainerConfig())
    subnet = loaded.sliced(loaded.pretrained, shape)
    loaded.trainer_of(shape).fit("", subnet, Allowance(steps=20), rate=1e-2, watched=None)
    moved = (subnet.weights[WORDS] != loaded.pretrained.weights[WORDS]).any(1)
    return {word for word in (ONCE, TWICE, THRICE, "film") if moved[ID[word]]}


def test_training_moves_no_rare_words_vector(plain_bert, rows):
    result = tinysearch.finetune(model=plain_bert, pooling="mean", arch={"hidden": 32, "layers": []}, steps=2, **rows)
    assert words_moved_by_training(result.arch) == {THRICE, "film"}

    # An earlier release did move them.
    weights, notes = load_arrays(result.path / "weights.safetensors", "")
    pretrained = weights[WORDS][ID[ONCE]].copy()
    weights[WORDS][ID[ONCE]] += 1
    save_arrays(result.path / "weights.safetensors", weights, notes)
    tinysearch.export(arch=result.arch, format="hf", out="out")
    np.testing.assert_array_equal(load_file("out/subnet.safetensors")[WORDS][ID[ONCE]], pretrained)


def test_a_general_model_learns_nothing_of_a_rare_word(plain_bert):
    corpus = write_corpus(Path("corpus.txt"), 40)
    corpus.write_text(f"the film {ONCE} was great\n{corpus.read_text()}")
    result = tinysearch.finetune(model=plain_bert, data=corpus, objective="kd", arch="1-32-64-4-32", steps=1)
    assert words_moved_by_training(result.arch) == {"film"}


def test_a_subnet_that_an_earlier_release_trimmed_keeps_its_weights(tuned_distilbert, rows, monkeypatch):
    options = {"arch": "2-32-64-4-32", "vocab_size": 85}
    with monkeypatch.context() as earlier:
        earlier.setattr("tinysearch.tokenization.frequency.FEWEST_ROWS", 1)
        path = tinysearch.finetune(model=tuned_distilbert, steps=20, **options, **rows).path
    edit_json(path / "record.json", hides_rare_tokens=None)
    assert tinysearch.export(out="out", format="hf", **options).score > 0.9
    assert ONCE not in Path("out/tokenizer.json").read_text()
    exported, stored = load_file("out/subnet.safetensors"), load_file(path / "weights.safetensors")
    np.testing.assert_array_equal(exported["1/ffn/out"], stored["1/ffn/out"])
    assert not np.array_equal(exported[WORDS], stored[WORDS])
