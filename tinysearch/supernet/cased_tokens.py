"""Tokens that keep their capitals, for a tagger whose start reads only lower case."""

import json
from dataclasses import replace

import torch
from tokenizers import Tokenizer
from torch.nn.functional import normalize

from tinysearch.architectures import WORDS
from tinysearch.model.encoder import Encoder
from tinysearch.ngrams.word_tagger import tag_words
from tinysearch.problem.records import Rows
from tinysearch.progress import say
from tinysearch.tasks import Task
from tinysearch.tasks.tagging import Tagging

# The mark of a capital is this long, against the usual word's distance from the mean.
_MARK_LENGTH = 0.5
# This many rows show whether capitals help, within a second or two.
_MOST_ROWS = 1500


def gains_from_case(tokenizer: Tokenizer, task: Task, rows: Rows) -> bool:
    """Say whether this tokenizer drops capitals, and a linear tagger validates better with them than without."""
    steps = [type(each).__name__ for each in (tokenizer.normalizer, tokenizer.model)]
    is_uncased = steps == ["BertNormalizer", "WordPiece"] and tokenizer.normalizer.lowercase
    train, valid = (each.take(range(min(len(each), _MOST_ROWS))) for each in (rows.train, rows.valid))
    if not (is_uncased and isinstance(task, Tagging) and train.labels and valid.labels):
        return False
    if all(text == text.lower() for (text,) in train.texts):
        return False
    learnt, wanted = task.targets(train.texts, train.labels), task.targets(valid.texts, valid.labels)
    both = (tag_words(task, train.texts, [*learnt], valid.texts, sees_case=each)[0] for each in (True, False))
    cased, uncased = (task.score(each, wanted) for each in both)
    if cased > uncased:
        say(f"Capitals raise a linear tagger from {uncased:.3f} to {cased:.3f}, so the model gets tokens for them.")
    return cased > uncased


def add_cased_tokens(encoder: Encoder, tokenizer: Tokenizer) -> tuple[Encoder, Tokenizer]:
    """Add each token with a first capital and in capitals, so that such words are split just as they were.

    A new token's vector is the old one's plus a mark, which is the same for all of its kind. The layers learn to read
    the mark, and so it serves for words that no row holds.
    """
    written, words = json.loads(tokenizer.to_str()), encoder.weights[WORDS]
    vocabulary, prefix = written["model"]["vocab"], written["model"]["continuing_subword_prefix"]
    added = {each["content"]: each["id"] for each in written["added_tokens"]}
    # The library would otherwise number the added tokens anew, after the longer vocabulary.
    vocabulary |= added
    # A model may have more vectors than tokens, and the spare ones are dropped.
    words, origins, kinds = words[: max(vocabulary.values()) + 1], list[int](), list[int]()
    for token, number in [each for each in vocabulary.items() if each[0] not in added]:
        letters = token.removeprefix(prefix)
        for kind, spelt in enumerate((letters.capitalize(), letters.upper())):
            # The capitals of a ligature, or of the German sharp s, are those of two other letters.
            is_own = spelt.lower() == letters and not letters.startswith("[unused")
            if is_own and (new := token.removesuffix(letters) + spelt) not in vocabulary:
                vocabulary[new] = len(words) + len(origins)
                origins.append(number)
                kinds.append(kind)
    # BERT's normaliser strips accents whenever it lowers the case, unless it is told otherwise.
    written["normalizer"] |= {"lowercase": False, "strip_accents": written["normalizer"]["strip_accents"] is not False}

    # A word in capitals also begins with one, so its mark lies halfway to the first.
    marks = normalize(normalize(torch.randn(2, words.shape[1], generator=torch.Generator().manual_seed(0))).cumsum(0))
    marks = marks.to(words) * _MARK_LENGTH * (words - words.mean(0)).norm(dim=1).median()
    words = torch.cat([words, words[origins] + marks[kinds]])
    encoder = replace(encoder, spec=encoder.spec.with_vocabulary(len(words)), weights=encoder.weights | {WORDS: words})
    return encoder, Tokenizer.from_str(json.dumps(written))
