"""A character that the tokenizer cannot read gets a token and a vector, if three training rows hold it."""

import random
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import tinysearch
from support import FILLER, VOCABULARY, make_rows, make_tokenizer, save_checkpoint, write_csv
from tinysearch.architectures import WORDS
from tinysearch.model.pretrained import load_pretrained
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.supernet.new_tokens import add_unknown_characters
from tinysearch.tokenization import trim_vocabulary
from tinysearch.tokenization.unknown import frequent_unknowns
from tokenizer_kinds import KINDS, long_rows, trained

TONES = list("🏻🏼🏽🏾🏿")
QUICK = {"arch": "1-32-64-4-32", "augment": False, "precision": "fp32"}


def thrice(characters):
    return [(f"{word} {characters}",) for word in ("was", "film", "so")]


def thumbs(count, seed):
    """Only an emoji that touches a word shows the label."""
    rng = random.Random(seed)
    return [(" ".join(rng.choices(FILLER, k=5)) + "👎👍"[at % 2], str(at % 2)) for at in range(count)]


def added_to(folder):
    added = Tokenizer.from_file(f"{folder}/tokenizer.json").get_added_tokens_decoder().values()
    return {each.content for each in added if not each.special}


@pytest.fixture
def encoder(plain_bert):
    return load_pretrained(str(plain_bert)).encoder


@pytest.mark.parametrize(
    ("texts", "found"),
    [
        (thrice("語"), ["語"]),
        (thrice("👍"), ["👍", *TONES]),
        (thrice("é\u00a0\u200d ~"), []),
        ([*thrice("語語語")[:2], ("the",)] * 3, []),
        ([("the film 語",), ("The film語",), ("film  the 語",)], []),
        ([("語", text) for (text,) in thrice("東")], ["東"]),
        ([], []),
    ],
)
def test_three_distinct_rows_must_hold_a_character(texts, found):
    assert frequent_unknowns(make_tokenizer().backend_tokenizer, texts) == found


@pytest.mark.parametrize("kind", KINDS)
def test_words_beside_an_emoji_stay_whole(kind, encoder):
    tokenizer = trained(kind)
    size, plain = tokenizer.get_vocab_size(), tokenizer.encode("the film").ids
    encoder = encoder.keeping_words(torch.zeros(size, dtype=torch.int64).numpy())
    grown, added = add_unknown_characters(encoder, tokenizer, thrice("👍🤯"))
    if kind == "bytes":
        assert (grown is encoder, added) == (True, [])
        return
    assert grown.spec.backbone.vocabulary == len(grown.weights[WORDS]) == size + len(added)
    trimmed, kept = trim_vocabulary(tokenizer, thrice("👍🤯"), tokenizer.get_vocab_size() - 1)
    for text in ("the👍film", "the👍👍🏽film", "the 👍\ufe0f\u200d🤯film"):
        ids = tokenizer.encode(text).ids
        assert [each for each in ids if each < size] == plain
        assert kept[trimmed.encode(text).ids].tolist() == ids
    splitter, rows = SplitterV0(tokenizer), [row for row in long_rows(0) if len(row) == 1]
    assert splitter._is_bert == (kind != "unigram")
    assert [splitter.tokens([row]).ids[0].tolist() for row in rows] == [tokenizer.encode(*row).ids for row in rows]


def test_a_sign_that_only_starts_words_keeps_its_vector_and_such_a_letter_is_left(encoder):
    tokens = ["[UNK]", "the", "film", "§", "→", "ж", "жук"]
    tokenizer = Tokenizer(models.WordPiece({token: at for at, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    grown, added = add_unknown_characters(encoder, tokenizer, thrice("the→ ж §"))
    assert (added, tokenizer.encode("the→жук").tokens) == (["→"], ["the", "→", "жук"])
    assert torch.equal(grown.weights[WORDS], encoder.weights[WORDS])


def test_vectors_are_usual_in_length_distinct_and_the_same_in_every_job(encoder):
    def vectors(characters):
        tokenizer = make_tokenizer().backend_tokenizer
        words = add_unknown_characters(encoder, tokenizer, thrice(characters))[0].weights[WORDS]
        assert torch.equal(words[: len(VOCABULARY)], encoder.weights[WORDS])
        return words[[tokenizer.token_to_id(each) for each in characters]]

    # The last has no Unicode name.
    new = vectors("👍👎\U0001fbff")
    assert torch.allclose(new.norm(dim=1), encoder.weights[WORDS].norm(dim=1).median(), rtol=0.2)
    assert torch.cosine_similarity(new[0], new[1], dim=0) < 0.75
    assert torch.allclose(vectors("👎")[0], new[1])


def test_spare_vectors_are_used_first():
    encoder = load_pretrained(str(save_checkpoint(Path("model"), "bert", head=False, vocab_size=400))).encoder
    grown, _ = add_unknown_characters(encoder, make_tokenizer().backend_tokenizer, thrice("語"))
    assert (grown.weights[WORDS] != encoder.weights[WORDS]).any(1).nonzero().tolist() == [[len(VOCABULARY)]]


@pytest.mark.parametrize("vocab_size", [None, 90])
def test_an_export_reads_emoji_and_learns_more_of_them_later(plain_bert, vocab_size, capsys):
    parts = {
        name: thumbs(count, name) + [(f"{name} {text}", "1") for (text,) in thrice("🦖")[:rare]]
        for name, count, rare in (("data", 200, 2), ("valid", 40, 3), ("test", 40, 3))
    }
    files = {name: write_csv(Path(f"{name}.csv"), rows) for name, rows in parts.items()}
    options = QUICK | {"pooling": "first", "learning_rate": 3e-3, "format": "hf"}
    tinysearch.run(model=plain_bert, steps=80, vocab_size=vocab_size, out="out", **files, **options)
    said = capsys.readouterr().err
    assert "Added 7 tokens for characters that the model could not read: '👍', '👎'" in said
    assert "learn little" not in said
    assert added_to("out") == {*TONES, "👍", "👎"}
    texts = ["so this film was very👎", "so this film was very👍"]
    assert [each.label for each in tinysearch.load("out").predict(texts)] == ["0", "1"]
    assert [each["label"] for each in transformers.pipeline("text-classification", "out")(texts)] == ["0", "1"]

    files["data"] = write_csv(Path("more.csv"), thumbs(200, 3) + [(text, "1") for (text,) in thrice("🎉")])
    tinysearch.run(model="out", workdir="later", steps=2, out="next", **files, **QUICK)
    assert added_to("next") == {*TONES, "👍", "👎", "🎉"}
    assert [each.label for each in tinysearch.load("next").predict(texts)] == ["0", "1"]


def test_a_finished_teacher_keeps_its_vocabulary(tuned_distilbert):
    data = write_csv(Path("data.csv"), [(f"{text} 👍", label) for text, label in make_rows(100, 0)])
    tinysearch.run(model=tuned_distilbert, data=data, steps=2, out="out", **QUICK)
    assert not added_to("out")


def test_another_start_reads_them_too(plain_bert):
    other = save_checkpoint(Path("other"), "distilbert", head=False)
    data, limits = write_csv(Path("data.csv"), thumbs(200, 0)), {"latency": "50ms", "trials": 2, "probes": 12}
    tinysearch.run(model=plain_bert, data=data, students=str(other), steps=4, augment=False, out="out", **limits)
    assert [added_to(each) for each in Path("tinysearch-run/students").iterdir()] == [{*TONES, "👍", "👎"}] * 2
