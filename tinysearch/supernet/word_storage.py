"""How few bits a subnet's word embeddings can be stored in."""

from dataclasses import replace

import numpy as np
import torch

from tinysearch.architectures import WORDS, Precision
from tinysearch.graph.builder import MAX_FILE_BYTES, estimate_file_bytes, planned_word_bits
from tinysearch.graph.words import WORD_BITS, WordStorage
from tinysearch.model.encoder import Encoder
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.tasks import Outputs
from tinysearch.tokenization import tokenize

_COUNTED_ROWS = 20_000
# Only a size limit gives fewer.
_FEWEST_UNASKED = 2
# Signs and function words, which any text has.
_ALWAYS_KNOWN = 64
_MOST_SHIFT, _MOST_DROP = 0.02, 0.003
# A large model is judged on fewer tokens.
_JUDGING_WORK, _FEWEST_TOKENS, _MOST_TOKENS = 6e10, 1500, 8000


def stored_in(loaded: LoadedSupernet, bits: int | None) -> WordStorage:
    if not (WordStorage(bits).is_packed and isinstance(loaded, TaskSupernet)):
        return WordStorage(bits)
    texts = loaded.validation.task.training_texts(loaded.rows.real_texts[:_COUNTED_ROWS])
    uses = np.bincount(np.concatenate(tokenize(loaded.tokenizer, texts).ids))
    return WordStorage(bits, np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)])


def bits_that_fit(subnet: Encoder, precision: Precision, max_bytes: int | None) -> int | None:
    """The most, or else the fewest. None for a table that is too small to matter."""
    shape = subnet.spec, subnet.architecture
    fitting = (
        bits for bits in WORD_BITS if estimate_file_bytes(*shape, precision, bits) <= (max_bytes or MAX_FILE_BYTES)
    )
    return planned_word_bits(*shape, max_bytes) and next(fitting, WORD_BITS[-1])


def rounded_to_fit(loaded: LoadedSupernet, subnet: Encoder, precision: Precision, max_bytes: int | None) -> Encoder:
    """With the words as a size limit will leave them, so that training makes up for it."""
    storage = stored_in(loaded, bits_that_fit(loaded.judge.shipped(subnet), precision, max_bytes))
    return _rounded(subnet, storage) if storage.is_packed else subnet


def smallest_harmless(loaded: LoadedSupernet, subnet: Encoder, most_bits: int | None) -> WordStorage:
    """Validation rows are mostly of known words, so they are judged as if nearly all their words were new."""
    fewer = [bits for bits in WORD_BITS if _FEWEST_UNASKED <= bits < (most_bits or 0)]
    if not (fewer and isinstance(loaded, TaskSupernet)):
        return stored_in(loaded, most_bits)
    tokens = np.clip(_JUDGING_WORK / max(subnet.architecture.matrix_weights, 1), _FEWEST_TOKENS, _MOST_TOKENS)
    rows, counted = loaded.validation.leading(int(tokens)), stored_in(loaded, fewer[0])

    def outputs(encoder: Encoder) -> Outputs:
        return rows.encoded.gather(loaded.accelerator.outputs(encoder, encoder.architecture, rows.tokens))

    exact = outputs(subnet)
    least_score = rows.task.score(exact, rows.targets) - max(_MOST_DROP, 1.001 / len(rows))
    for bits in reversed(fewer):
        found = outputs(_rounded(subnet, WordStorage(bits, counted.common[:_ALWAYS_KNOWN])))
        if rows.task.shift(found, exact) <= _MOST_SHIFT and rows.task.score(found, rows.targets) >= least_score:
            return replace(counted, bits=bits)
    return replace(counted, bits=most_bits)


def _rounded(subnet: Encoder, storage: WordStorage) -> Encoder:
    words = torch.from_numpy(storage.rounded(subnet.weights[WORDS].cpu().numpy())).to(subnet.device)
    return replace(subnet, weights=subnet.weights | {WORDS: words})
