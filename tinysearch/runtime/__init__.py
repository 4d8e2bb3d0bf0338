"""Runs a tinysearch export with numpy, onnxruntime and tokenizers alone.

Each export holds a copy of this package as `tinysearch_runtime`, so its imports are relative.
"""

from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    from os import PathLike

    from .model import Model

__all__ = ["InputError", "load"]


def load(folder: "str | PathLike[str]", *, device: str = "cpu") -> "Model":
    """An export, ready to `predict`. `device` is an execution provider's short name, such as cuda."""
    # Imported late, since all of tinysearch takes its errors from this package.
    from .folder import Folder
    from .model import Model

    return Model.of(Folder.open(folder), device)
