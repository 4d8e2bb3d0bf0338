"""Offsets from spelling alone, against those that tokenizers 0.x gives."""

import random

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from tinysearch.runtime.offsets import Aligner

KNOWN = [
    "the",
    "film",
    "Naïve",
    "café",
    "STRASSE",
    "Straße",
    "ΟΔΟΣ",
    "don't",
    "U.S.",
    "(12.5%)",
    "दिल्ली",
    "서울",
    "東京",
]
# No vocabulary has all of these characters.
STRANGE = ["x🤯y", "𐌰𐌱", "the𐌰.", "İx", "ﬁlm", "½", "語", "<unk>", "[UNK]", "##the", "Ġa"]
SPACES = [" ", " ", " ", "  ", "\n", "\t", "\u00a0", "\u3000", ", "]


def trained(kind):
    options = {"vocab_size": 300, "special_tokens": ["<unk>"], "show_progress": False}
    if kind in ("cased", "uncased"):
        tokenizer, trainer = Tokenizer(models.WordPiece(unk_token="<unk>")), trainers.WordPieceTrainer(**options)
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=kind == "uncased")
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    elif kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        tokenizer, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer(unk_token="<unk>", **options)
        tokenizer.normalizer = normalizers.NFKC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
    tokenizer.train_from_iterator([" ".join(KNOWN)] * 5, trainer)
    return tokenizer


def visible(text, offsets):
    return [(end - len(shown), end) if (shown := text[start:end].lstrip()) else None for start, end in offsets]


@pytest.mark.parametrize("kind", ["cased", "uncased", "bytes", "unigram"])
def test_they_are_the_librarys_own(kind):
    tokenizer, rng = trained(kind), random.Random(kind)
    aligner = Aligner.of(tokenizer.to_str())
    for _ in range(300):
        text = "".join(rng.choice(KNOWN + STRANGE) + rng.choice(SPACES) for _ in range(rng.randrange(6)))
        encoding = tokenizer.encode(text := text[rng.randrange(3) :])
        found = aligner.offsets(text, list(map(tokenizer.id_to_token, encoding.ids)))
        assert visible(text, found) == visible(text, encoding.offsets), (text, encoding.tokens)
