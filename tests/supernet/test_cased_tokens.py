"""A tagger whose start reads only lower case gets tokens with capitals, where those help."""

import json
import random
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers

import tinysearch
from support import FILLER, UNUSED, random_encoder, save_checkpoint
from tinysearch.architectures import WORDS, Architecture, Backbone, ModelSpec
from tinysearch.model.pretrained import load_pretrained
from tinysearch.model.tokenizer import backend_of, load_tokenizer
from tinysearch.supernet.cased_tokens import add_cased_tokens
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir

QUICK = {"arch": "3-32-64-4-32", "augment": False, "precision": "fp32", "learning_rate": 3e-3}


def write_tagged(spelling):
    """Any word is a name one time in four, and only its spelling can show that."""
    rng, lines = random.Random(0), []
    for _ in range(400):
        words = [(word, rng.random() < 0.25) for word in rng.choices(FILLER[2:], k=7)]
        tokens = [spelling(word) if is_name else word for word, is_name in words]
        lines.append(json.dumps({"tokens": tokens, "tags": ["B-NAME" if is_name else "O" for _, is_name in words]}))
    (path := Path("tagged.jsonl")).write_text("\n".join(lines))
    return path


def test_capitals_split_a_text_as_before_and_add_one_mark():
    folder = str(save_checkpoint(Path("model"), "bert", randomise=True))
    old, before = load_pretrained(folder).encoder, backend_of(load_tokenizer(folder))
    new, after = add_cased_tokens(old, before)
    assert after.get_added_tokens_decoder() == before.get_added_tokens_decoder()
    assert after.get_vocab_size() == new.spec.backbone.vocabulary == len(new.weights[WORDS])
    plain = f"the film stóry musics {UNUSED[0]} [MASK] ."
    assert after.encode(plain).ids == before.encode(plain).ids
    for text in "The Film Stóry", "THE FILM STÓRY MUSICS":
        ours, theirs = after.encode(text, add_special_tokens=False), before.encode(text, add_special_tokens=False)
        marks = new.weights[WORDS][ours.ids] - old.weights[WORDS][theirs.ids]
        assert ours.offsets == theirs.offsets and marks[0].norm() > 0.1
        torch.testing.assert_close(marks[1:3], marks[:2])


def test_capitals_belong_to_their_own_letters():
    vocabulary = {token: at for at, token in enumerate(["[UNK]", "\u00df", "\ufb01", "ss", "fi"])}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    old = random_encoder(ModelSpec(Backbone(5, 16)), Architecture.uniform(1, 16, 16, 1, 16), 0)
    new, after = add_cased_tokens(old, tokenizer)
    marks = new.weights[WORDS][[after.token_to_id(each) for each in ("SS", "FI")]] - old.weights[WORDS][3:]
    torch.testing.assert_close(*marks)


def test_a_tagger_learns_from_capitals(plain_bert):
    result = tinysearch.run(model=plain_bert, data=write_tagged(str.capitalize), steps=150, format="onnx,hf", **QUICK)
    assert result.score > 0.95
    text = f"the Film was {UNUSED[0]} and so Quite"
    (found,) = tinysearch.load(result.path).predict([text])
    assert [each.text for each in found.spans] == ["Film", "Quite"]
    assert "Film" in transformers.AutoTokenizer.from_pretrained(result.path).tokenize(text)


@pytest.mark.parametrize(("spelling", "limits"), [(str.lower, {}), (str.capitalize, {"vocab_size": 150})])
def test_the_vocabulary_stays_without_capitals_or_room(plain_bert, spelling, limits):
    tinysearch.run(model=plain_bert, data=write_tagged(spelling), steps=1, **QUICK, **limits)
    assert not Supernet.required(Workdir(Path("tinysearch-run"))).student.is_recased
