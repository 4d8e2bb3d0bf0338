"""The one encoder class: supernets, subnets and teachers differ only in the size of their tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from tinysearch.architectures import NO_HEAD, WORDS, Architecture, Head, ModelSpec, weight_shapes
from tinysearch.errors import InputError
from tinysearch.model.forward import Forward, Inputs
from tinysearch.tasks import Floats, Indices
from tinysearch.workdir.tensor_files import load_arrays, save_arrays

# A new kernel's logits fall by this much with each step from the centre, so that a wide one is no plain average.
_TAPS_FALL = 0.15


@dataclass(frozen=True)
class Encoder:
    """Weights for `architecture`, and so for every architecture that fits inside it."""

    spec: ModelSpec
    architecture: Architecture
    weights: dict[str, Tensor]

    def forward(self, inputs: Inputs, architecture: Architecture | None = None) -> Tensor:
        """Outputs of the whole model, or of one subnet."""
        architecture = architecture or self.architecture
        return Forward(self.spec, self.slices(architecture))(inputs, architecture)

    def slices(self, architecture: Architecture) -> dict[str, Tensor]:
        """Views of the weights that a subnet uses."""
        shapes = weight_shapes(self.spec, architecture)
        return {name: corner(self.weights[name], shape) for name, shape in shapes.items()}

    def extract(self, architecture: Architecture, *, shares_words: bool = False) -> "Encoder":
        """Copy out a subnet. One that is only to be scored may share the words, which are its largest weight."""
        weights = {
            name: view if shares_words and name == WORDS else view.clone(memory_format=torch.contiguous_format)
            for name, view in self.slices(architecture).items()
        }
        return Encoder(self.spec, architecture, weights)

    def holds(self, architecture: Architecture) -> bool:
        """Whether it has weights for these kinds of mixer."""
        return weight_shapes(self.spec, architecture).keys() <= self.weights.keys()

    def holding(self, architecture: Architecture, seed: int = 0) -> "Encoder":
        """Give this encoder or, if it lacks the architecture's kinds of mixer, that subnet with new ones.

        Attention and formulas lend each other their queries, keys and values. What is new starts at random.
        """
        if self.holds(architecture):
            return self
        new, own = self.randomised(architecture, seed), _by_projection(self.weights)
        for name, weight in _by_projection(new.weights).items():
            if name in own:
                # A wider kernel has more taps than there are to inherit.
                shared = tuple(map(min, weight.shape, own[name].shape))
                corner(weight, shared).copy_(corner(own[name], shared))
        return new

    def under(self, head: Head, weights: dict[str, Tensor]) -> "Encoder":
        """The same body under another head."""
        body = {name: weight for name, weight in self.weights.items() if not name.startswith("head/")}
        return Encoder(replace(self.spec, head=head), self.architecture, body | weights)

    def headless(self) -> "Encoder":
        return self.under(NO_HEAD, {})

    def randomised(self, architecture: Architecture, seed: int) -> "Encoder":
        """Any architecture at all, with new weights as BERT starts them."""
        generator, weights = torch.Generator().manual_seed(seed), {}
        for name, shape in weight_shapes(self.spec, architecture).items():
            if name.endswith("/taps"):
                # Taps are stored from the centre outwards, one from each side in turn.
                weights[name] = -_TAPS_FALL * ((torch.arange(shape[1]) + 1) // 2).repeat(shape[0], 1)
            elif name.endswith(("_bias", "/centre", "_gain")):
                weights[name] = torch.full(shape, float(name.endswith("_gain")))
            else:
                weights[name] = (
                    torch.eye(shape[0]) if name.endswith("_map") else 0.02 * torch.randn(shape, generator=generator)
                )
        return Encoder(self.spec, architecture, weights).to(self.device)

    @property
    def device(self) -> torch.device:
        return self.weights[WORDS].device

    def keeping_outputs(self, outputs: Sequence[int]) -> "Encoder":
        """The same model with these outputs only, in this order."""
        head = {name: self.weights[name][..., list(outputs)] for name in ("head/out", "head/out_bias")}
        spec = replace(self.spec, head=replace(self.spec.head, outputs=len(outputs)))
        return Encoder(spec, self.architecture, self.weights | head)

    def rescaled(self, gain: float, shift: float) -> "Encoder":
        """The same model with `gain` times its outputs, plus `shift`."""
        head = replace(self.spec.head, scale=self.spec.head.scale * gain)
        bias = self.weights["head/out_bias"] + shift / head.scale
        return Encoder(replace(self.spec, head=head), self.architecture, self.weights | {"head/out_bias": bias})

    def keeping_words(self, ids: Indices) -> "Encoder":
        """The same model with a vocabulary of these tokens only, in this order."""
        by_word = (WORDS, "head/out_bias") if self.spec.head.output == "words" else (WORDS,)
        kept = {name: self.weights[name][torch.from_numpy(ids)] for name in by_word}
        return Encoder(self.spec.with_vocabulary(len(ids)), self.architecture, self.weights | kept)

    def to(self, device: torch.device) -> "Encoder":
        return Encoder(self.spec, self.architecture, {name: w.to(device) for name, w in self.weights.items()})

    def arrays(self) -> dict[str, Floats]:
        return {name: weight.cpu().numpy() for name, weight in self.weights.items()}

    def save(self, path: Path) -> None:
        save_arrays(path, self.arrays())

    @classmethod
    def load(cls, path: Path, spec: ModelSpec, architecture: Architecture, cure: str) -> "Encoder":
        weights = {name: torch.from_numpy(array) for name, array in load_arrays(path, cure)[0].items()}
        if {name: tuple(w.shape) for name, w in weights.items()} != weight_shapes(spec, architecture):
            raise InputError(f"{path} does not hold the weights that its record describes. {cure}")
        return cls(spec, architecture, weights)


def _by_projection(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give views of the weights, in which attention's joined projections have the names that a formula's have."""
    views: dict[str, Tensor] = {}
    for name, weight in weights.items():
        block, is_joined, end = name.partition("/qkv")
        if is_joined:
            views |= {f"{block}/{each}{end}": weight[:, at] for at, each in enumerate("QKV")}
        else:
            views[name] = weight
    return views


def corner(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A view of the first units along every axis. Unlike slicing, it refuses to come up short."""
    for axis, size in enumerate(shape):
        tensor = tensor if tensor.shape[axis] == size else tensor.narrow(axis, 0, size)
    return tensor
