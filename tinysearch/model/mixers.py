"""What the evolved mixers compute from their projections. `graph/mixers.py` mirrors it.

Shapes: B rows, N tokens, H heads, S units in a head.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.architectures import Formula
from tinysearch.architectures.formula import EPSILON
from tinysearch.architectures.weights import tap_places


def apply_formula(
    formula: Formula, inputs: Mapping[str, Tensor], mask: Tensor, offsets: Tensor, scale: float
) -> Tensor:
    """On inputs of (B, H, N, S). `offsets` are what attention adds to its scores, for padding and distance."""
    real = mask[:, None, None]

    def apply(node: Formula, operands: list[Tensor]) -> Tensor:
        match node.op, operands:
            case "neg", [value]:
                return -value
            case "transpose", [value]:
                return value.mT
            case "scale", [value]:
                return value * scale
            case "softmax", [value] if node.shape == "nn":
                return (value + offsets).softmax(-1)
            case "softmax", [value]:
                return (value.masked_fill(~real, -torch.inf) if node.shape[1] == "n" else value).softmax(-1)
            case "logsigmoid", [value]:
                return functional.logsigmoid(value)
            case "softsign", [value]:
                return functional.softsign(value)
            case "add", [left, right]:
                return left + right
            case "matmul", [left, right]:
                return (left * real if node.sums_padding else left) @ right
            case "cosine", [left, right]:
                return (left / (_squares(left) + EPSILON).sqrt()) @ (right / (_squares(right) + EPSILON).sqrt()).mT
            case "euclidean", [left, right]:
                return ((_squares(left) + _squares(right).mT - 2 * left @ right.mT).relu() + EPSILON).sqrt()
        return inputs[node.op]

    return formula.evaluate(apply)


def convolve(units: Tensor, taps: Tensor, mask: Tensor) -> Tensor:
    """(B, N, H, S) under each head's kernel, which is the softmax of its `taps`."""
    kernel, size = taps.shape[1], units.shape[-1]
    weights = taps.softmax(-1)[:, tap_places(kernel)].repeat_interleave(size, 0)[:, None]
    channels = (units.flatten(2) * mask[..., None]).mT
    return functional.conv1d(channels, weights, padding=kernel // 2, groups=len(weights)).mT.reshape(units.shape)


def _squares(rows: Tensor) -> Tensor:
    return rows.square().sum(-1, keepdim=True)
