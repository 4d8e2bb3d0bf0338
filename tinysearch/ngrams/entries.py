"""Choose the n-grams that get an entry in the model, and give each a slot and a strength."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinysearch.graph.ngrams import CHECK_MODULUS, PAIR_STRIDE, Ngrams, distinct, keys_of, slot_count
from tinysearch.runtime.batches import Tokens
from tinysearch.tasks import Indices
from tinysearch.tokenization.frequency import FEWEST_ROWS

# The strength of a pair, against that of a token which is as rare.
_PAIR_STRENGTH = 0.6
# Beside its weights, an entry has a check, a strength and at least two slots of four bytes.
ENTRY_BYTES = 10


class Entries(NamedTuple):
    """A model without weights, each entry's key, and whether enough rows hold that for it to be learnt."""

    model: Ngrams
    keys: Indices
    is_common: NDArray[np.bool_]


def _common_keys(tokens: Tokens) -> tuple[Indices, Indices]:
    """Return the keys that obey the rule of three rows, commonest first, and how many distinct rows hold each.

    The texts of a pair are counted apart, since one query or paragraph may stand in many pairs.
    """
    found = []
    for side in (0, 1):
        parts = (ids[at:] if side else ids[:at] for ids, at in zip(tokens.ids, tokens.second_starts, strict=True))
        texts = {distinct(part).tobytes(): part for part in parts if len(part)}
        keys = np.concatenate([np.zeros(0, np.int64), *(distinct(keys_of(text)) for text in texts.values())])
        keys.sort()
        later = keys[FEWEST_ROWS - 1 :]
        found.append(np.unique(later[later == keys[: len(later)]], return_counts=True))
    keys, counts = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.argsort(-counts, kind="stable")
    return keys[order], counts[order] + FEWEST_ROWS - 1


def choose_entries(tokens: Tokens, rank: int, outputs: int, room: int, vocabulary: int, spare: int) -> Entries | None:
    """Give entries to as many of the commonest n-grams as fit in `room` bytes, then to the vocabulary's other tokens.

    Those have what is left of it, and `spare` bytes more.
    """
    keys, counts = (each[: max(room // (rank + ENTRY_BYTES) - 1, 0)] for each in _common_keys(tokens))
    if not (common := len(keys)):
        return None
    room += spare
    others = np.delete(np.arange(vocabulary), keys[keys < vocabulary])[: room // (rank + ENTRY_BYTES) - 1 - common]
    keys, counts = np.concatenate([keys, others]), np.pad(counts, (0, len(others)), constant_values=FEWEST_ROWS - 1)
    # Room that is left buys up to sixteen slots for a common n-gram, so that fewer collide.
    most = min(16 * common + 2 * len(others), (room - (len(keys) + 1) * (rank + 2)) // 4)
    slots = np.zeros(slot_count(most), np.int32)
    # The commonest key of a slot takes it. Entries are stored in the order of their slots.
    _, kept = np.unique(keys % len(slots), return_index=True)
    keys, counts = keys[kept], counts[kept]
    slots[keys % len(slots)] = np.arange(len(keys)) + 1
    strengths = (1 + np.log((len(tokens) + 1) / (counts + 1))) * np.where(keys < PAIR_STRIDE, 1, _PAIR_STRENGTH)
    model = Ngrams(
        slots,
        np.pad(keys % CHECK_MODULUS, (1, 0)).astype(np.uint8),
        np.pad(np.rint(strengths / strengths.max() * 255), (1, 0)).astype(np.uint8),
        np.zeros((len(keys) + 1, rank), np.int8),
        np.zeros((rank, outputs), np.float32),
        np.zeros(outputs, np.float32),
    )
    return Entries(model, np.pad(keys, (1, 0), constant_values=PAIR_STRIDE), np.pad(kept < common, (1, 0)))
