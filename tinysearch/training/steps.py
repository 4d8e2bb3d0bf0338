"""One optimiser step over a batch's chunks, each with a subnet of its own."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from torch import Tensor

from tinysearch.architectures import WORDS, Architecture, weight_shapes
from tinysearch.architectures.mixers import Shapes
from tinysearch.model.encoder import Encoder, corner
from tinysearch.model.forward import Forward, Inputs, Weights
from tinysearch.tokenization import Batch
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.optimizer import SliceAdam

Part: TypeAlias = tuple[Batch, Architecture]
Loss: TypeAlias = Callable[[Weights], Tensor]


class Objective(NamedTuple):
    """The model's inputs, and the loss of a pass over them."""

    inputs: dict[str, Tensor]
    loss: Callable[[Forward, Inputs], Tensor]
    seed: int = 0


class HasObjective(Protocol):
    @property
    def accelerator(self) -> Accelerator: ...

    def objective(self, encoder: Encoder, architecture: Architecture, batch: Batch) -> Objective: ...


@dataclass(frozen=True)
class Stepper:
    trainer: HasObjective
    encoder: Encoder
    optimizer: SliceAdam

    def step(self, parts: Sequence[Part], rate: float) -> bool:
        """Average the parts' gradients and apply them. False, with nothing changed, if they are not finite."""
        # Gradients are taken at the slices, so none is ever as large as the supernet.
        views = {name: corner(self.encoder.weights[name], shape) for name, shape in self.reach(parts).items()}
        objectives, rows = [self.objective(part) for part in parts], {}
        if WORDS in views and len(parts) == 1 and self.encoder.spec.head.output != "words":
            inputs = objectives[0].inputs
            rows[WORDS], inputs["input_ids"] = inputs["input_ids"].unique(return_inverse=True)
            views[WORDS] = views[WORDS][rows[WORDS]]
        leaves = {name: view.detach().requires_grad_() for name, view in views.items()}
        for (_, architecture), objective in zip(parts, objectives, strict=True):
            (self.loss(architecture, objective, leaves) / len(parts)).backward()
        gradients = {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
        return self.optimizer.step(gradients, rate, rows)

    def reach(self, parts: Sequence[Part]) -> Shapes:
        """The corner of each trained weight that holds all these subnets."""
        shapes: Shapes = {}
        for _, architecture in parts:
            for name, shape in weight_shapes(self.encoder.spec, architecture).items():
                if self.optimizer.trains(name):
                    shapes[name] = tuple(map(max, shape, shapes.get(name, shape)))
        return shapes

    def objective(self, part: Part) -> Objective:
        # The seed comes from the batch, so that neither a restart nor the number of ranks changes it.
        seed = zlib.crc32(part[0].inputs["input_ids"].tobytes())
        return self.trainer.objective(self.encoder, part[1], part[0])._replace(seed=seed)

    def loss(self, architecture: Architecture, objective: Objective, trained: Mapping[str, Tensor]) -> Tensor:
        whole = {**self.encoder.weights, **trained}
        shapes = weight_shapes(self.encoder.spec, architecture)
        shapes[WORDS] = (len(whole[WORDS]), shapes[WORDS][1])
        weights = {name: corner(whole[name], shape) for name, shape in shapes.items()}
        with self.trainer.accelerator.autocast():
            return objective.loss(Forward(self.encoder.spec, weights, noise_seed=objective.seed), objective.inputs)


def in_chunks(batch: Batch, count: int) -> list[Batch]:
    """With fewer rows than chunks, rows repeat."""
    cuts = (slice(index % len(batch.rows), None, count) for index in range(count))
    return [Batch(batch.rows[cut], {name: values[cut] for name, values in batch.inputs.items()}) for cut in cuts]
