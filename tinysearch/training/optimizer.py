"""Adam that touches only the weights that a step used.

A subnet is a small corner of the supernet. Updating everything would cost more than the
step itself, and would push idle weights along stale momentum.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam

_BETAS = (0.9, 0.98)
_CLIP_NORM = 1.0


class SliceAdam:
    """Moments for whole weights, of which each step updates a leading corner."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        rate_factors: Mapping[str, float],
        decay: float = 0.0,
        learnt_rows: Mapping[str, Tensor] | None = None,
    ) -> None:
        """The `decay` is AdamW's, and spares biases and norms. In a table, only the `learnt_rows` have a gradient."""
        self._rate_factors, self._decay, self._learnt_rows = rate_factors, decay, learnt_rows or {}
        self._state = {name: (w, torch.zeros_like(w), torch.zeros_like(w)) for name, w in weights.items()}
        self._steps = {name: torch.zeros((), device=weight.device) for name, weight in weights.items()}

    def trains(self, name: str) -> bool:
        return name in self._state

    def tensors(self) -> dict[str, Tensor]:
        """The weights and all that it knows of them. Writing into these restores it."""
        parts = {name: (*state, self._steps[name]) for name, state in self._state.items()}
        roles = ("weight", "mean", "square", "steps")
        return {f"{role}/{name}": part for name, each in parts.items() for role, part in zip(roles, each, strict=True)}

    def step(self, gradients: Mapping[str, Tensor], rate: float, rows: Mapping[str, Tensor] | None = None) -> bool:
        """Apply clipped gradients, or return False and change nothing if they are not finite.

        A table named in `rows` has a gradient for those rows only.
        """
        norm = torch.nn.utils.get_total_norm(list(gradients.values()))
        if not norm.isfinite():
            return False
        shrink = (norm / _CLIP_NORM).clamp_min(1.0)
        for name, gradient in gradients.items():
            place: tuple[Tensor | slice, ...] = tuple(slice(size) for size in gradient.shape)
            place = (rows[name], *place[1:]) if rows and name in rows else place
            if name in self._learnt_rows:
                gradient = gradient * self._learnt_rows[name][place[0], None]
            self._update(name, place, (gradient / shrink).contiguous(), rate * self._rate_factors.get(name, 1.0))
        return True

    def _update(self, name: str, place: tuple[Tensor | slice, ...], gradient: Tensor, rate: float) -> None:
        # The fused kernel needs dense tensors. An FFN's corner at full hidden width already is one.
        weight, mean, square = dense = [tensor[place].contiguous() for tensor in self._state[name]]
        if self._decay and not name.endswith(("_bias", "_gain", "_map")):
            weight.mul_(1 - rate * self._decay)
        adam(
            [weight], [gradient], [mean], [square], [], [self._steps[name]], fused=True, lr=rate,
            beta1=_BETAS[0], beta2=_BETAS[1], eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip
        for tensor, updated in zip(self._state[name], dense, strict=True):
            if updated.data_ptr() != tensor.data_ptr():
                tensor[place] = updated
