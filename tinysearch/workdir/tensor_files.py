"""Arrays in safetensors files, with a format version and a checksum, so that no damage goes unnoticed."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tinysearch.errors import InputError
from tinysearch.workdir.records import require_known_format
from tinysearch.workdir.writing import atomic

_KEY = "tinysearch"


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], notes: Mapping[str, Any] | None = None) -> None:
    dense = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    header = {"format": 1, "checksum": _checksum(dense), "notes": notes or {}}
    with atomic(path) as staging:
        try:
            save_file(dense, staging, {_KEY: json.dumps(header)})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def load_arrays(path: Path, cure: str) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """The arrays and the notes. A file from another writer has no checksum."""
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            header = json.loads((file.metadata() or {}).get(_KEY, "{}"))
        require_known_format(path, header.get("format", 1))
        if header and header["checksum"] != _checksum(arrays):
            raise ValueError("its checksum is wrong")
        return arrays, header.get("notes", {})
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {cure}") from error


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).data, zlib.crc32(name.encode(), total))
    return total
