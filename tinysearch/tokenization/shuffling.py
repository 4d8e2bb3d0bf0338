"""Batches for training."""

from collections.abc import Iterator

import numpy as np

from tinysearch.runtime.batches import Batch, Tokens, group_by_length


def shuffled_batches(tokens: Tokens, token_budget: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Endless epochs of batches, regrouped and shuffled each time."""
    while True:
        groups = group_by_length(rng.permutation(len(tokens)), tokens.lengths, token_budget)
        for index in rng.permutation(len(groups)):
            yield tokens.batch(groups[index])
