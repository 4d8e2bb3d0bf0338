"""Runs a tinysearch export with numpy, onnxruntime and tokenizers alone.

Each export holds a copy of this package as `tinysearch_runtime`, so its imports are relative.
"""

import os
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    from .model import Model

__all__ = ["InputError", "load"]

# onnxruntime reports to Microsoft unless this is set before it is imported. A user's own value stands.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load(folder: str | os.PathLike[str], *, device: str = "cpu") -> "Model":
    """An export, ready to `predict`. `device` is an execution provider's short name, such as cuda."""
    # Imported late, since all of tinysearch takes its errors from this package.
    from .folder import Folder
    from .model import Model

    return Model.of(Folder.open(folder), device)
