"""Sharing a budget among a model's blocks, by the error that each saves for its milliseconds on the device."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tinysearch.architectures import Layer, Precision, Recipe
from tinysearch.study.budget import Budget, PricedSpace

_WIDTHS = 16
_BISECTIONS = 30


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
        counts = np.unique(np.linspace(fewest, len(curve) - 1, _WIDTHS + 1).round().astype(int))
        options[block] = (
            counts / counts[-1],
            np.array(curve)[counts],
            np.array([whole - use(block, n) for n in counts.tolist()]),
        )

    def chosen(price: float) -> tuple[dict[str, float], float]:
        """Each block's share if the whole budget is worth this much error, and the budget that they then use."""
        best = {block: int(np.argmin(harm - price * saved)) for block, (_, harm, saved) in options.items()}
        shares = {block: float(options[block][0][at]) for block, at in best.items()}
        return shares, whole - sum(options[block][2][at] for block, at in best.items())

    scale = max(sum(curve[0] for curve in errors.values()), 1e-30)
    low, high = 1e-9 * scale, 1e6 * scale
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if chosen(middle)[1] <= 1 else (middle, high)
    return Recipe(largest.hidden, priced.space.head_sizes[0], priced.space.depth, factors=chosen(low)[0])


def evened(recipe: Recipe) -> Recipe:
    """Halfway to equal shares. The errors are estimates, which miss how much a refit mends and how harms add up."""
    mean = statistics.fmean(recipe.factors.values())
    return replace(recipe, factors={block: (share + mean) / 2 for block, share in recipe.factors.items()})


def _keeping(layer: Layer, block: str, count: int) -> Layer:
    if block == f"{layer.source}/mixer" and layer.mixer:
        return replace(layer, mixer=replace(layer.mixer, heads=count) if count else None)
    return replace(layer, ffn=count) if block == f"{layer.source}/ffn" else layer
