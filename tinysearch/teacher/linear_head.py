"""A head's last matrix, solved on fixed vectors."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from tinysearch.model.encoder import Encoder
from tinysearch.model.rounding import with_rounding_noise

# From strong to weak, so that each fit starts near its answer. They are for each row, on features of unit length.
PENALTIES = (3.0, 0.5, 0.1, 0.02)


@dataclass(frozen=True)
class LinearHead:
    matrix: Tensor
    bias: Tensor
    scale: float

    @classmethod
    def of(cls, encoder: Encoder) -> "LinearHead":
        matrix, bias = (encoder.weights[name].cpu().clone() for name in ("head/out", "head/out_bias"))
        return cls(matrix, bias, encoder.spec.head.scale)

    def __call__(self, vectors: Tensor) -> Tensor:
        return (vectors @ self.matrix + self.bias) * self.scale

    def times(self, gain: float) -> "LinearHead":
        return LinearHead(self.matrix * gain, self.bias * gain, self.scale)

    def write_to(self, encoder: Encoder) -> None:
        encoder.weights["head/out"].copy_(self.matrix)
        encoder.weights["head/out_bias"].copy_(self.bias)

    def fits(
        self, vectors: Tensor, loss: Callable[[Tensor], Tensor], penalties: Iterable[float], iterations: int = 40
    ) -> Iterator["LinearHead"]:
        """Yield the head of least loss under each penalty, which is on moving away from this one."""
        vectors = with_rounding_noise(vectors, seed=0)
        mean, spread = vectors.mean(0), vectors.var(0, correction=0).sum().sqrt().clamp_min(1e-6)
        given, before = (vectors - mean) / spread, self(vectors)
        change, shift = (torch.zeros_like(each, requires_grad=True) for each in (self.matrix, self.bias))
        for penalty in penalties:

            def total(penalty: float = penalty) -> Tensor:
                change.grad = shift.grad = None
                value = loss(before + (given @ change + shift) * self.scale)
                (value := value + penalty * change.square().sum() / (2 * len(given))).backward()
                return value.detach()

            torch.optim.LBFGS([change, shift], max_iter=iterations, line_search_fn="strong_wolfe").step(total)
            moved = change.detach() / spread
            yield LinearHead(self.matrix + moved, self.bias + shift.detach() - mean @ moved, self.scale)
