"""The splitter gives what the library gives for a whole text, from as little of the text as it can."""

import random

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, processors, trainers

from tinysearch.runtime.entities import EntityDecoder
from tinysearch.runtime.spec import TaskSpec
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.runtime.windows import encode
from tokenizer_kinds import KINDS, KNOWN, long_rows, trained, with_specials


def without_words():
    """Like Llama's tokenizer, it marks the start of every text and merges across spaces."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trainer = trainers.BpeTrainer(vocab_size=120, special_tokens=["<unk>"], max_token_length=6, show_progress=False)
    tokenizer.train_from_iterator([" ".join(KNOWN)] * 5, trainer)
    return tokenizer


def assert_as_the_library(tokenizer, rows):
    splitter, whole = SplitterV0(tokenizer), Tokenizer.from_str(tokenizer.to_str())
    whole.no_truncation()
    wanted = [(each.ids, [*each.type_ids, 1].index(1)) for each in (tokenizer.encode(*row) for row in rows)]
    cut = [int(len(whole.encode(*row)) > splitter.limit) for row in rows]
    alone, together = [splitter.tokens([row]) for row in rows], splitter.tokens(rows)
    assert [(each.ids[0].tolist(), each.second_starts[0]) for each in alone] == wanted
    assert [(ids.tolist(), second) for ids, second in zip(together.ids, together.second_starts, strict=True)] == wanted
    assert ([each.rows_cut for each in alone], together.rows_cut) == (cut, sum(cut))


@pytest.mark.parametrize("limit", [24, 101])
@pytest.mark.parametrize("end", ["right", "left"])
@pytest.mark.parametrize("kind", [*KINDS, "without words"])
def test_rows_are_cut_as_the_library_cuts_them(kind, end, limit):
    tokenizer = with_specials(trained(kind) if kind in KINDS else without_words())
    tokenizer.enable_truncation(limit, direction=end)
    assert_as_the_library(tokenizer, long_rows(limit))


@pytest.mark.parametrize("added", [AddedToken("the film", normalized=True), AddedToken("film", normalized=False)])
def test_added_tokens_and_other_templates_are_kept(added):
    tokenizer = trained("uncased")
    tokenizer.add_tokens([added])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 901), ("<s>", 900))
    tokenizer.enable_truncation(20)
    assert_as_the_library(tokenizer, [("The film, THE FILM, the filmfilm " * 9,), ("FILMé" + " the" * 9, "the film")])


def test_remembered_words_give_the_librarys_ids():
    pieces = ["<unk>", "▁", *"abc", "▁a", "▁b", "▁ab", "▁abc", "bc"]
    # "▁abc" is in the vocabulary, but is less likely than its parts.
    scores = {"▁abc": -30.0, "▁ab": -2.0}
    tokenizer = trained("unigram")
    tokenizer.model = models.Unigram([(each, scores.get(each, -5.0)) for each in pieces], 0)
    splitter, rng = SplitterV0(tokenizer), random.Random(0)
    parts = ["a", "b", "ab", "abc", "z", "\uff41", "<unk>", *"    \n\t\u00a0\x85\u200b\x1c\x1f▁"]
    for text in ("".join(rng.choices(parts, k=6)) for _ in range(1000)):
        assert splitter.tokens([(text,)]).ids[0].tolist() == tokenizer.encode(text).ids
    assert splitter._whole_words.keys() == {"a", "b", "ab"}


@pytest.mark.parametrize("end", ["right", "left"])
@pytest.mark.parametrize("kind", KINDS)
def test_little_more_is_tokenised_than_is_read(kind, end, monkeypatch):
    (tokenizer := trained(kind)).enable_truncation(1000, direction=end)
    splitter, counts = SplitterV0(tokenizer), []
    tokenise = splitter._ids
    monkeypatch.setattr(splitter, "_ids", lambda texts: (counts.extend(map(len, ids := tokenise(texts))), ids)[1])
    assert splitter.tokens([(" ".join(random.Random(0).choices(KNOWN[:5], k=50_000)),)]).rows_cut == 1
    assert sum(counts) < 1250


@pytest.mark.parametrize("kind", KINDS)
def test_windows_hold_every_token_at_its_place(kind):
    text = " ".join(random.Random(0).choices(KNOWN, k=300))
    whole = (tokenizer := with_specials(trained(kind))).encode(text, add_special_tokens=False)
    wanted = [
        (token, end) for token, (start, end) in zip(whole.ids, whole.offsets, strict=True) if text[start:end].strip()
    ]
    tokenizer.enable_truncation(20)
    encoded = encode(SplitterV0(tokenizer), EntityDecoder(TaskSpec("tagging", "", windows=True)), [("the", text)])
    seen = {
        (number, ids[place], end)
        for ids, spans in zip(encoded.windows.ids, encoded.spans, strict=True)
        for place, _, end, number in spans[1:]
    }
    assert [each[1:] for each in sorted(seen)] == wanted
    assert set(encoded.windows.lengths) == {20}


@pytest.mark.parametrize("kind", KINDS)
def test_plain_text_has_the_librarys_offsets(kind):
    tokenizer, rng = with_specials(trained(kind)), random.Random(0)
    pieces = [*KNOWN, *(each.upper() for each in KNOWN), *"  .,'#-_~7\t\0", "##", "zq" * 60, "[SEP]"]
    for text in ("".join(rng.choices([each for each in pieces if each.isascii()], k=8)) for _ in range(300)):
        (((ids,), offsets),) = SplitterV0(tokenizer).uncut([(text,)], with_offsets=True)
        wanted = tokenizer.encode(text, add_special_tokens=False)
        assert (ids, offsets) == (wanted.ids, wanted.offsets)
