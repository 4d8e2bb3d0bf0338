"""Training under torchrun.

Rank 0 runs the command: it alone reads the data, keeps the clock, validates and writes. It sends the others each
model that it trains and each step's batch, so they need no shared disk. DistributedDataParallel averages the gradients.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from tinysearch.config.ranks import own_rank, world_size
from tinysearch.errors import TinysearchError
from tinysearch.model.encoder import corner
from tinysearch.progress import warn
from tinysearch.training.steps import Loss, Part, Stepper

# The other ranks wait through whatever rank 0 does alone, such as a search.
_PATIENCE = timedelta(days=30)

T = TypeVar("T")


def on_all_ranks(work: Callable[[], T]) -> T:
    """Rank 0 does the work and the others help it to train. All get its result, or its error."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    _group("gloo")
    if own_rank():
        result: T = _follow()
        return result
    try:
        result = work()
    except TinysearchError as error:
        if not isinstance(error, _LostRankError):
            _share(("failed", error))
        raise
    _share(("done", result))
    return result


def lead(stepper: Stepper) -> "Replica":
    """Give every rank a copy of the model, the optimiser and the rows."""
    torch.save(stepper, packed := io.BytesIO())
    _share(("begin", (packed.getvalue(), stepper.encoder.device.type)))
    return Replica(stepper)


class Replica:
    """One rank's copy of a model in training."""

    def __init__(self, stepper: Stepper) -> None:
        weights = {name: each for name, each in stepper.encoder.weights.items() if stepper.optimizer.trains(name)}
        self._stepper, self._module = stepper, _Weights(weights)
        group = _group(_backend(stepper.encoder.device))
        self._parallel = DistributedDataParallel(self._module, process_group=group, find_unused_parameters=True)

    def step(self, parts: Sequence[Part], rate: float) -> bool:
        stepper, own = self._stepper, parts[own_rank() :: world_size()]
        if not own_rank():
            _share(("step", (parts, rate)))
        self._module.zero_grad()
        for index, part in enumerate(own, 1):
            with nullcontext() if index == len(own) else self._parallel.no_sync(), _linked():
                (self._parallel(partial(stepper.loss, part[1], stepper.objective(part))) / len(own)).backward()
        whole = {name: weight.grad for name, weight in self._module.weights.items() if weight.grad is not None}
        gradients = {name: corner(whole[name], shape) for name, shape in stepper.reach(parts).items() if name in whole}
        return stepper.optimizer.step(gradients, rate)


def _backend(device: torch.device) -> str:
    if device.type != "cuda":
        return "gloo"
    gpus = [""] * world_size()
    distributed.all_gather_object(gpus, str(torch.cuda.get_device_properties(device).uuid), _group("gloo"))
    return backend_for(gpus)


def backend_for(gpus: Sequence[str]) -> str:
    """From each rank's GPU. NCCL fails or hangs if two have the same."""
    if len(set(gpus)) == len(gpus):
        return "nccl"
    if not own_rank():
        warn("Some ranks share a GPU, which is slow. Give torchrun one process for each GPU with --nproc-per-node gpu.")
    return "gloo"


class _Weights(nn.Module):
    """The encoder's own tensors, as the parameters that DistributedDataParallel looks for."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterDict({name: nn.Parameter(weight) for name, weight in weights.items()})

    def forward(self, loss: Loss) -> Tensor:
        return loss(dict(self.weights))


class _LostRankError(TinysearchError):
    pass


def _follow() -> Any:
    replica = None
    while True:
        match _share(None):
            case "begin", (packed, device):
                replica = Replica(torch.load(io.BytesIO(packed), map_location=device, weights_only=False))
            case "step", (parts, rate) if replica:
                replica.step(parts, rate)
            case "failed", error:
                raise error
            case _, result:
                return result


def _share(order: object) -> Any:
    """From rank 0 to all."""
    orders = [order]
    with _linked():
        distributed.broadcast_object_list(orders, src=0, group=_group("gloo"))
    return orders[0]


@cache
def _group(backend: str) -> Any:
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    return distributed.new_group(backend=backend, timeout=_PATIENCE)


@contextmanager
def _linked() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not any(word in str(error).lower() for word in ("gloo", "nccl")):
            raise
        raise _LostRankError(
            "Another rank was lost. Repeat the command to carry on from the last checkpoint."
        ) from error
