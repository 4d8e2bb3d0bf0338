"""Tokens and word vectors for the characters that a model cannot read, and that its rows often hold."""

import unicodedata
from dataclasses import replace

import torch
from tokenizers import AddedToken, Tokenizer
from torch import Tensor
from torch.nn.functional import normalize

from tinysearch.architectures import WORDS
from tinysearch.errors import counted, first_few
from tinysearch.model.encoder import Encoder
from tinysearch.progress import say
from tinysearch.table import SAMPLE_ROWS
from tinysearch.tasks import Texts
from tinysearch.tokenization.unknown import frequent_unknowns


def add_unknown_characters(encoder: Encoder, tokenizer: Tokenizer, texts: Texts) -> tuple[Encoder, list[str]]:
    """Give the encoder with their vectors, and the characters. The tokenizer is changed in place, as a copy is slow."""
    if not (characters := frequent_unknowns(tokenizer, texts)):
        return encoder, []
    old, new = encoder.weights[WORDS], [each for each in characters if tokenizer.token_to_id(each) is None]
    # They are matched before a text is normalised or split, so they leave the words beside them whole.
    tokenizer.add_tokens([AddedToken(each, normalized=False) for each in characters])
    ids = [tokenizer.token_to_id(each) or 0 for each in new]
    # Some models have more vectors than tokens, and the spare ones are used first.
    words = torch.cat([old, old.new_zeros(max([len(old) - 1, *ids]) + 1 - len(old), old.shape[1])])
    if new:
        words[ids] = _first_vectors(new, tokenizer, old)
    shown = first_few(
        [each if unicodedata.category(each)[0] in "LNPS" else f"U+{ord(each):04X}" for each in characters]
    )
    say(f"Added {counted(len(characters), 'token')} for characters that the model could not read: {shown}.")
    spec = encoder.spec.with_vocabulary(len(words))
    return replace(encoder, spec=spec, weights=encoder.weights | {WORDS: words}), characters


def _first_vectors(characters: list[str], tokenizer: Tokenizer, words: Tensor) -> Tensor:
    """Each is as long as a usual word's, and is in equal parts its Unicode name and a direction of its own.

    Training leaves them as they are. The name gives a meaning, but THUMBS UP SIGN and THUMBS DOWN SIGN are so alike
    that with names alone, the layers are slow to tell them apart.
    """
    sample = words[:: max(len(words) // SAMPLE_ROWS, 1)]
    centre, names = sample.mean(0), [unicodedata.name(each, "").lower() for each in characters]
    spelt = tokenizer.encode_batch(names, add_special_tokens=False)
    meanings = torch.stack([(words[name.ids] - centre).sum(0) for name in spelt])
    generators = (torch.Generator().manual_seed(ord(each)) for each in characters)
    own = torch.stack([torch.randn(len(centre), generator=each) for each in generators]).to(words)
    length: Tensor = (sample - centre).norm(dim=1).median()
    return centre + length * normalize(normalize(meanings) + normalize(own))
