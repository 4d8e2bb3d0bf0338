"""The noise that int8 adds to a model's activations, for solves and training to allow for."""

import torch
from torch import Tensor

_LEVELS = 255


def rounding_noise(activations: Tensor) -> Tensor:
    """Estimate the deviation that int8 adds to each unit of each vector, with shape (..., 1).

    It follows a vector's range, not how much vectors differ, so it can drown a small difference between large vectors.
    One rounding adds under a third of a step. A whole step stands for those of the layers below as well.
    """
    low, high = activations.aminmax(dim=-1, keepdim=True)
    return (high - low) / _LEVELS


def with_rounding_noise(activations: Tensor, seed: int) -> Tensor:
    """Add such noise, so that what is fitted to these activations leans on no difference smaller than it."""
    noise = torch.randn(activations.shape, generator=torch.Generator().manual_seed(seed)).to(activations)
    return activations + noise * rounding_noise(activations.detach())
