"""Offsets from spelling alone, against those that tokenizers 0.x gives."""

import pytest

from tinysearch.runtime.offsets import Aligner
from tokenizer_kinds import KINDS, awkward_texts, trained, visible


@pytest.mark.parametrize("kind", KINDS)
def test_they_are_the_librarys_own(kind):
    aligner = Aligner.of((tokenizer := trained(kind)).to_str())
    for text in awkward_texts(kind):
        encoding = tokenizer.encode(text)
        found = aligner.offsets(text, list(map(tokenizer.id_to_token, encoding.ids)))
        assert visible(text, found) == visible(text, encoding.offsets), (text, encoding.tokens)
