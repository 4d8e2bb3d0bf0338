"""How few bits a subnet's word embeddings can be stored in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from tinysearch.architectures import WORDS, Precision
from tinysearch.config.sizes import TRIAL_TOKENS
from tinysearch.graph.builder import MAX_FILE_BYTES, estimate_file_bytes, planned_word_bits
from tinysearch.graph.words import WORD_BITS, WordStorage
from tinysearch.model.encoder import Encoder
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.table import SAMPLE_ROWS
from tinysearch.tasks import Outputs

# Fewer can pass validation and still harm the words that it lacks, so only a size limit gives them.
_FEWEST_UNASKED = 3
# Signs and function words, which any text has.
_ALWAYS_KNOWN = 64
_MOST_SHIFT, _MOST_DROP = 0.02, 0.003
# A large model is judged on fewer tokens than a trial.
_JUDGING_WORK, _FEWEST_TOKENS = 6e10, 1500


def stored_in(loaded: LoadedSupernet, bits: int | None) -> WordStorage:
    if not (WordStorage(bits).is_packed and isinstance(loaded, TaskSupernet)):
        return WordStorage(bits)
    return WordStorage(bits, loaded.common_tokens)


def bits_that_fit(subnet: Encoder, precision: Precision, max_bytes: int | None) -> int | None:
    """The most, or else the fewest. None for a table that is too small to matter."""
    shape = subnet.spec, subnet.architecture
    fitting = (
        bits for bits in WORD_BITS if estimate_file_bytes(*shape, precision, bits) <= (max_bytes or MAX_FILE_BYTES)
    )
    return planned_word_bits(*shape, max_bytes) and next(fitting, WORD_BITS[-1])


@contextmanager
def rounded_to_fit(
    loaded: LoadedSupernet, subnet: Encoder, precision: Precision, max_bytes: int | None
) -> Iterator[None]:
    """Meanwhile the words are as a size limit will leave them, so that training makes up for it.

    Afterwards they are exact again, with whatever they have learnt, so the subnet still suits any other limit.
    """
    storage = stored_in(loaded, bits_that_fit(loaded.judge.shipped(subnet), precision, max_bytes))
    words = subnet.weights[WORDS]
    if not storage.is_packed:
        yield
        return
    words += (error := _rounded(subnet, storage).weights[WORDS] - words)
    yield
    words -= error


def smallest_harmless(loaded: LoadedSupernet, subnet: Encoder, most_bits: int | None) -> WordStorage:
    """Validation rows are mostly of known words, so they are judged as if nearly all their words were new."""
    fewer = [bits for bits in WORD_BITS if _FEWEST_UNASKED <= bits < (most_bits or 0)]
    # An embedder's vectors are put to uses, and to texts, of which its validation rows say little.
    if not (fewer and isinstance(loaded, TaskSupernet)) or subnet.spec.head.output == "embedding":
        return stored_in(loaded, most_bits)
    tokens = np.clip(_JUDGING_WORK / max(subnet.architecture.matrix_weights, 1), _FEWEST_TOKENS, TRIAL_TOKENS)
    counted, size = stored_in(loaded, fewer[0]), subnet.spec.backbone.vocabulary
    # Rounding a large vocabulary takes seconds, so a sample stands in for the words that these rows lack.
    sample = np.concatenate([counted.common[:_ALWAYS_KNOWN], np.arange(0, size, max(size // SAMPLE_ROWS, 1))])
    rows, used = loaded.validation.leading(int(tokens)).renumbered(sample)
    subnet, known = subnet.keeping_words(used), used.searchsorted(counted.common[:_ALWAYS_KNOWN])

    def outputs(encoder: Encoder) -> Outputs:
        return rows.encoded.gather(loaded.accelerator.outputs(encoder, encoder.architecture, rows.tokens))

    exact = outputs(subnet)
    least_score = rows.task.score(exact, rows.targets) - max(_MOST_DROP, 1.001 / len(rows))
    for bits in reversed(fewer):
        found = outputs(_rounded(subnet, WordStorage(bits, known)))
        if rows.task.shift(found, exact) <= _MOST_SHIFT and rows.task.score(found, rows.targets) >= least_score:
            return replace(counted, bits=bits)
    return replace(counted, bits=most_bits)


def _rounded(subnet: Encoder, storage: WordStorage) -> Encoder:
    words = torch.from_numpy(storage.rounded(subnet.weights[WORDS].cpu().numpy())).to(subnet.device)
    return replace(subnet, weights=subnet.weights | {WORDS: words})
