"""A smaller WordPiece vocabulary. Words that lose their tokens are spelt with shorter ones."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tinysearch.errors import InputError
from tinysearch.readers.batches import Indices
from tinysearch.readers.tokens import tokenize

# Latin letters, digits and signs stay, whether the training rows use them or not.
_LAST_LATIN_CHARACTER = "\u024f"


def trim_vocabulary(tokenizer: Tokenizer, texts: Sequence[tuple[str, ...]], size: int) -> tuple[Tokenizer, Indices]:
    """A tokenizer of at most `size` tokens, and the old id of each.

    Kept first are the special tokens and the alphabet, then the tokens that `texts` use most,
    then those that come first in the vocabulary, which lists common ones before rare ones.
    """
    written = json.loads(tokenizer.to_str())
    if written["model"]["type"] != "WordPiece":
        raise InputError(f"--vocab-size cannot trim a {written['model']['type']} tokenizer. Leave it out.")
    ids: dict[str, int] = tokenizer.get_vocab()
    uses = np.bincount(np.concatenate(tokenize(tokenizer, texts).ids), minlength=max(ids.values()) + 1)
    letters = {token: token.removeprefix(written["model"]["continuing_subword_prefix"]) for token in ids}
    alphabet = {letter for token, index in ids.items() if uses[index] for letter in letters[token]}
    required = {token["content"] for token in written["added_tokens"]} | {written["model"]["unk_token"]}
    required |= {
        token
        for token, text in letters.items()
        if len(text) == 1 and (text in alphabet or text <= _LAST_LATIN_CHARACTER)
    }
    if size < len(required):
        raise InputError(f"--vocab-size {size} leaves no room for this text's alphabet. Give {len(required)} or more.")

    def rank(token: str) -> tuple[bool, int, bool, int]:
        is_foreign = token.startswith("[unused") or not alphabet.issuperset(letters[token])
        return token not in required, -int(uses[ids[token]]), is_foreign, ids[token]

    kept = sorted(sorted(ids, key=rank)[:size], key=ids.__getitem__)
    new_ids = {token: index for index, token in enumerate(kept)}
    written["model"]["vocab"] = new_ids
    for token in written["added_tokens"]:
        token["id"] = new_ids[token["content"]]
    _renumber(written["post_processor"], new_ids)
    return Tokenizer.from_str(json.dumps(written)), np.array([ids[token] for token in kept], dtype=np.int64)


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
