"""A smaller vocabulary. Words that lose their tokens are spelt with shorter ones."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tinysearch.errors import InputError
from tinysearch.tasks import Indices
from tinysearch.tokenization.frequency import FEWEST_ROWS, texts_holding

# Latin letters, digits and signs stay, whether the training rows use them or not.
_LAST_LATIN_CHARACTER = "\u024f"
_WORD_START, _BYTE_SPACE = "\u2581", "\u0120"
_ALIKE = 0.7
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


def trim_vocabulary(tokenizer: Tokenizer, texts: Sequence[tuple[str, ...]], size: int) -> tuple[Tokenizer, Indices]:
    """Make a tokenizer of at most `size` tokens that suits these texts, and give the old id of each token."""
    return keep_tokens(tokenizer, texts_holding(tokenizer, texts), size)


def keep_tokens(tokenizer: Tokenizer, uses: Indices, size: int) -> tuple[Tokenizer, Indices]:
    """Trim a vocabulary by each token's `uses`.

    Kept first are the special tokens and the used tokens' alphabet, then the most used tokens,
    then those that come first in the vocabulary, which lists common ones before rare ones.
    """
    written = json.loads(tokenizer.to_str())
    model, ids = written["model"], tokenizer.get_vocab()
    if model["type"] not in ("WordPiece", "Unigram", "BPE") or model.get("end_of_word_suffix"):
        raise InputError(f"--vocab-size cannot trim this {model['type']} tokenizer. Leave it out.")
    prefix = model.get("continuing_subword_prefix") or ""
    letters = {token: token.removeprefix(prefix) for token in ids}
    alphabet = {letter for token, index in ids.items() if uses[index] for letter in letters[token]} | {_WORD_START}
    unknown = model["vocab"][model["unk_id"] or 0][0] if model["type"] == "Unigram" else model["unk_token"]
    required = {token["content"] for token in written["added_tokens"]} | ({unknown} & ids.keys())
    required |= {
        token
        for token, text in letters.items()
        if (len(text) == 1 and (text in alphabet or text <= _LAST_LATIN_CHARACTER)) or _BYTE.fullmatch(text)
    }
    if size < len(required):
        raise InputError(f"--vocab-size {size} leaves no room for this text's alphabet. Give {len(required)} or more.")

    def rank(token: str) -> tuple[int, bool, int]:
        is_foreign = token.startswith("[unused") or not alphabet.issuperset(letters[token])
        return -int(uses[ids[token]]), is_foreign, ids[token]

    # A merged token can be reached only through its halves.
    merges = {(first, second): first + second.removeprefix(prefix) for first, second in model.get("merges", ())}
    halves = {whole: pair for pair, whole in reversed(merges.items())}
    chosen = set(required)

    def with_halves(token: str) -> set[str]:
        return set() if token in chosen else {token}.union(*map(with_halves, halves.get(token, ())))

    for token in sorted(ids, key=rank):
        if len(chosen) < size and len(chosen) + len(needed := with_halves(token)) <= size:
            chosen |= needed
    kept = sorted(chosen, key=ids.__getitem__)
    new_ids = {token: index for index, token in enumerate(kept)}
    if model["type"] == "Unigram":
        model |= {"vocab": [entry for entry in model["vocab"] if entry[0] in chosen], "unk_id": new_ids[unknown]}
    else:
        model["vocab"] = new_ids
    if merges:
        model["merges"] = [pair for pair, whole in merges.items() if chosen.issuperset((*pair, whole))]
    for token in written["added_tokens"]:
        token["id"] = new_ids[token["content"]]
    _renumber(written["post_processor"], new_ids)
    return Tokenizer.from_str(json.dumps(written)), np.array([ids[token] for token in kept], dtype=np.int64)


def words_like(tokenizer: Tokenizer, texts: Sequence[tuple[str, ...]], count: int) -> list[str]:
    """The vocabulary's commonest whole words that are spelt like those of these texts, and so of their language."""
    tokens = sorted((ids := tokenizer.get_vocab()), key=ids.__getitem__)
    starts = [token[1:] for token in tokens if token.startswith((_WORD_START, _BYTE_SPACE))]
    words = starts if len(starts) > len(tokens) / 10 else tokens
    rows = {frozenset(each for text in row for word in text.split() for each in _trigrams(word)) for row in texts}
    known = {each for each, count in Counter(itertools.chain(*rows)).items() if count >= FEWEST_ROWS}
    alike = (
        word
        for word in words
        if len(word) > 2 and word.isalpha() and len(_trigrams(word) & known) >= _ALIKE * len(_trigrams(word))
    )
    return list(itertools.islice(alike, count))


def _trigrams(word: str) -> set[str]:
    padded = f" {word.casefold()} "
    return {padded[start : start + 3] for start in range(len(padded) - 2)}


def _renumber(processor: dict[str, Any] | None, ids: dict[str, int]) -> None:
    """A post-processor holds its own copy of the special tokens' ids."""
    if processor is None:
        return
    for special in processor.get("special_tokens", {}).values():
        special["ids"] = [ids[token] for token in special["tokens"]]
    for role in processor.keys() & {"cls", "sep"}:
        processor[role][1] = ids[processor[role][0]]
    for inner in processor.get("processors", ()):
        _renumber(inner, ids)
