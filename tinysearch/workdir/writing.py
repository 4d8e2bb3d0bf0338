"""Writing files and folders so that none is ever half there."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SCRATCH = ".tinysearch-scratch"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name for a file or folder, which replaces `path` only if the block succeeds."""
    # A folder of its own also catches whatever a library writes beside its target.
    scratch = _scratch_for(path)
    scratch.mkdir(parents=True)
    try:
        yield scratch / "new"
        if path.is_dir():
            path.rename(scratch / "old")
        (scratch / "new").replace(path)
    finally:
        _clear(scratch)


def discard(folder: Path) -> None:
    """It is moved aside first, so that it is never found half deleted."""
    if folder.exists():
        shutil.rmtree(folder.rename(_scratch_for(folder)))


def tidy(folder: Path, pattern: str = "**/") -> None:
    """Clear away what killed commands left half written. Nothing else may be writing here."""
    for scratch in list(folder.glob(f"{pattern}.*.????????{_SCRATCH}")):
        _clear(scratch)


def _scratch_for(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}{_SCRATCH}")


def _clear(scratch: Path) -> None:
    """A folder that was set aside for a replacement that never came is put back."""
    path = scratch.with_name(scratch.name[1:].rsplit(".", 2)[0])
    if (scratch / "old").exists() and not path.exists():
        (scratch / "old").rename(path)
    shutil.rmtree(scratch, ignore_errors=True)
