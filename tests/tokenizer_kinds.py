"""Small real tokenizers of each kind, and awkward texts for them."""

import random

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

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


def with_specials(tokenizer):
    tokenizer.add_special_tokens(["[CLS]", "[SEP]"])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(name, tokenizer.token_to_id(name)) for name in ("[CLS]", "[SEP]")],
    )
    return tokenizer


def long_rows(seed):
    """Single texts and pairs, from empty to long: awkward, mostly ASCII, without spaces, and mostly spaces."""
    rng = random.Random(seed)
    plain = ["the", "The", "film", "FILMthe", "don't", "(12.5%)", "t" * 120] * 5 + ["café", "the\x00film", "\x0b"]
    styles = [(KNOWN + STRANGE + ["[SEP]"], SPACES), (plain, SPACES[:6]), (KNOWN, [""]), (KNOWN, [" ", " " * 70])]
    texts = [
        "".join(rng.choice(words) + rng.choice(spaces) for _ in range(count))
        for words, spaces in styles
        for count in (0, 3, 12, 30, 60, 200)
    ]
    # The library takes very long to cut a pair of long texts.
    pairs = [tuple(text[:300] for text in rng.choices(texts, k=2)) for _ in range(20)]
    return [(text,) for text in texts] + pairs
