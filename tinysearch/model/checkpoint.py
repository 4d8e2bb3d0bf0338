"""Our own folders that work as --model: general checkpoints, and exports."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinysearch.architectures import ModelSpec
from tinysearch.results import Arch
from tinysearch.workdir import read_record
from tinysearch.workdir.export_folder import Export, holds_export

DESCRIPTION = "encoder.json"
CURE = "Make it again with the `train`, `finetune` or `export` command that wrote it."


@dataclass(frozen=True)
class Description:
    """Of the weights beside it. `model_settings` is the config of the model that it descends from."""

    spec: ModelSpec
    arch: Arch
    model_settings: dict[str, Any]
    # Its subnets were trained as they lie, so sorting would undo that.
    is_supernet: bool
    # Whether the top layer of each of its subnets is cut from its last.
    ends_in_last_layer: bool = False
    licence: str | None = None


def read_description(name: str) -> Description | None:
    path = Path(name) / DESCRIPTION
    return read_record(path, Description, CURE) if Path(name).is_dir() and path.exists() else None


def task_export(name: str) -> Export | None:
    """A general model's export is a checkpoint instead."""
    folder = Path(name)
    is_export = folder.is_dir() and holds_export(folder) and not (folder / DESCRIPTION).exists()
    return Export(folder) if is_export else None
