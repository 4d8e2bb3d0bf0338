"""The tensors in a checkpoint's files, before any model is built from them. Nothing but tensors is unpickled."""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from tinysearch.model import repository

_STEMS = {
    "model": ("model.safetensors", "pytorch_model.bin"),
    "adapter": ("adapter_model.safetensors", "adapter_model.bin"),
}
_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".pkl", ".ckpt", ".joblib")
# Those that are read, and a trainer's state or another runtime's copy, which no output depends on.
_ACCOUNTED_FOR = re.compile(
    r"(pytorch_|adapter_)?model(-\d+-of-\d+)?|model_head|subnet|weights"
    r"|(training|model)_args|optimizer|scheduler|scaler|rng_state(_\d+)?|random_states_\d+|openvino_.*"
)


def weight_files(name: str, part: str = "model") -> list[Path]:
    """Of the `model` or its `adapter`, in transformers' order of preference."""
    unknown = None
    for file in _STEMS[part]:
        for each in (file, f"{file}.index.json"):
            try:
                path = repository.optional_file(name, each)
            except repository.UnknownFileError as error:
                path, unknown = None, unknown or error
            if path and each == file:
                return [path]
            if path:
                shards = repository.settings_in(name, each).get("weight_map", {}).values()
                return [repository.required_file(name, shard) for shard in sorted(set(shards))]
    if unknown:
        raise unknown
    return []


def saved_tensors(name: str, part: str = "model") -> dict[str, Tensor]:
    """They are mapped and not read, where the format allows."""

    def load(**_: object) -> dict[str, Tensor]:
        files = weight_files(name, part)
        states = (
            load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            for path in files
        )
        return {key: tensor for state in states for key, tensor in state.items()}

    return repository.read(name, "weights", load)


def stray_files(name: str) -> list[str]:
    """A folder's weight files and further adapters that its library does not load either."""
    if not (folder := Path(name)).is_dir():
        return []
    files = [each for each in folder.iterdir() if each.suffix in _SUFFIXES and not _ACCOUNTED_FOR.fullmatch(each.stem)]
    files += [each for each in folder.glob("*model.*") if each.suffix in _SUFFIXES[2:] and each not in files]
    files += [each.parent for each in folder.glob(f"*/{repository.ADAPTER}") if "checkpoint" not in each.parent.name]
    return sorted(each.name for each in files)
