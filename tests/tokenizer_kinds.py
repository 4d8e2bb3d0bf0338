"""Small real tokenizers of each kind, and awkward texts for them."""

import random

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

KINDS = ["cased", "uncased", "bytes", "unigram"]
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
STRANGE = ["x🤯y", "👍", "𐌰𐌱", "the𐌰.", "İx", "ﬁlm", "½", "語", "<unk>", "[UNK]", "##the", "Ġa"]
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


def awkward_texts(seed):
    rng = random.Random(seed)
    each = (
        "".join(rng.choice(KNOWN + STRANGE) + rng.choice(SPACES) for _ in range(rng.randrange(6))) for _ in range(300)
    )
    return [text[rng.randrange(3) :] for text in each]


def visible(text, offsets):
    return [(end - len(shown), end) if (shown := text[start:end].lstrip()) else None for start, end in offsets]
