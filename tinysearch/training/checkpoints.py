"""All that a training needs to carry on after its process has died."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from tinysearch.errors import InputError
from tinysearch.training.history import Check
from tinysearch.workdir.tensor_files import load_arrays, save_arrays


@dataclass(frozen=True)
class Position:
    """How far it has come. `seconds` of its `span` are spent; the span is None without a deadline."""

    step: int
    seconds: float
    span: float | None
    checks: tuple[Check, ...]
    check_count: int


class Checkpoint:
    """A file that is rewritten every so many seconds. With no `path`, nothing is kept."""

    def __init__(self, path: Path | None, tensors: Mapping[str, Tensor], every: float) -> None:
        self._path, self._tensors, self._every = path, tensors, every
        self._saved = time.monotonic()

    def restore(self) -> Position | None:
        """Write the saved values into the tensors."""
        if self._path is None or not self._path.exists():
            return None
        cure = "Delete it and repeat the command, which starts that training again."
        arrays, notes = load_arrays(self._path, cure)
        if {name: array.shape for name, array in arrays.items()} != {n: t.shape for n, t in self._tensors.items()}:
            raise InputError(f"{self._path} is the checkpoint of another model. {cure}")
        for name, tensor in self._tensors.items():
            tensor.copy_(torch.from_numpy(arrays[name]))
        return TypeAdapter(Position).validate_python(notes)

    def is_due(self, share: float = 1.0) -> bool:
        return self._path is not None and time.monotonic() - self._saved >= share * self._every

    def save(self, position: Position) -> None:
        assert self._path
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._tensors.items()}
        save_arrays(self._path, arrays, TypeAdapter(Position).dump_python(position, mode="json"))
        self._saved = time.monotonic()
