"""The parts from which tasks build their losses. They are handed torch, so that serving never imports it."""

from types import ModuleType
from typing import Any, TypeAlias

from tinysearch.runtime.arrays import NO_TARGET

Tensor: TypeAlias = Any
TEMPERATURE = 2.0
# The true label's weight on a row that the teacher has answered too.
_LABEL_WEIGHT = 0.2


def blend(torch: ModuleType, taught: Tensor, soft: Tensor, hard: Tensor, label_weight: float = _LABEL_WEIGHT) -> Tensor:
    """Distillation where the teacher has answered, and the true label where there is one."""
    return torch.where(taught[:, 0].isfinite(), soft + label_weight * hard, hard).mean()


def cross_entropy(torch: ModuleType, logits: Tensor, targets: Tensor, taught: Tensor) -> Tensor:
    hard = torch.nn.functional.cross_entropy(logits, targets, ignore_index=NO_TARGET, reduction="none")
    if not taught[:, 0].isfinite().any():
        return hard.mean()
    soft_targets = (taught.nan_to_num(0.0) / TEMPERATURE).softmax(-1)
    divergence = torch.nn.functional.kl_div((logits / TEMPERATURE).log_softmax(-1), soft_targets, reduction="none").sum(
        -1
    )
    return blend(torch, taught, divergence * TEMPERATURE**2, hard)


def surprise(torch: ModuleType, logits: Tensor, chances: Tensor) -> Tensor:
    """Binary cross-entropy, summed over each row. A chance of NaN adds nothing."""
    each = torch.nn.functional.binary_cross_entropy_with_logits(logits, chances.nan_to_num(0.0), reduction="none")
    return (each * chances.isfinite()).sum(-1)


def squares(outputs: Tensor, wanted: Tensor, unit: float) -> Tensor:
    return ((outputs[:, 0] - wanted.nan_to_num(0.0)) / unit).square() * wanted.isfinite()
