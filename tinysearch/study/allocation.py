"""Sharing a budget among a model's blocks, by the error that each saves for its milliseconds on the device."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinysearch.architectures import Layer, Precision, Recipe
from tinysearch.study.budget import Budget, PricedSpace

_WIDTHS = 16


class _Width(NamedTuple):
    """A share of a block's heads or units, the error that it leaves, and the share of the budget that it saves."""

    share: float
    error: float
    saved: float


def allocate(
    priced: PricedSpace, errors: Mapping[str, Sequence[float]], budget: Budget, precision: Precision
) -> Recipe:
    """Proportions at full depth and width. `errors` has each block's, for each number of its heads or units."""
    largest = replace(priced.space.largest, length=budget.lengths[0])

    def use(block: str, count: int) -> float:
        layers = (_keeping(each, block, count) for each in largest.layers)
        return priced.use(replace(largest, layers=tuple(layers)), precision, budget)

    whole, options = priced.use(largest, precision, budget), {}
    for block, curve in errors.items():
        fewest = int(block == f"{largest.last_mixing_layer.source}/mixer")
        counts = np.unique(np.linspace(fewest, len(curve) - 1, _WIDTHS + 1).round().astype(int)).tolist()
        options[block] = [_Width(count / counts[-1], curve[count], whole - use(block, count)) for count in counts]

    # The cut that does the least harm for its saving is made again and again, until one more would fit the budget.
    kept = {block: widths[-1] for block, widths in options.items()}
    while cuts := [
        ((width.error - now.error) / (width.saved - now.saved), block, width)
        for block, now in kept.items()
        for width in options[block]
        if width.saved > now.saved
    ]:
        _, block, width = min(cuts)
        if whole - sum(each.saved for each in (kept | {block: width}).values()) <= 1:
            break
        kept[block] = width
    shares = {block: width.share for block, width in kept.items()}
    return Recipe(largest.hidden, priced.space.head_sizes[0], priced.space.depth, factors=shares)


def evened(recipe: Recipe) -> Recipe:
    """Halfway to equal shares. The errors are estimates, which miss how much a refit mends and how harms add up."""
    mean = statistics.fmean(recipe.factors.values())
    return replace(recipe, factors={block: (share + mean) / 2 for block, share in recipe.factors.items()})


def _keeping(layer: Layer, block: str, count: int) -> Layer:
    if block == f"{layer.source}/mixer" and layer.mixer:
        return replace(layer, mixer=replace(layer.mixer, heads=count) if count else None)
    return replace(layer, ffn=count) if block == f"{layer.source}/ffn" else layer
