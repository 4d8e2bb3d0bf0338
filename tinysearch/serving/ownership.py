"""Which files in an export's folder are as tinysearch wrote them, and keeping those that are not."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from tinysearch.progress import warn


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def changed_files(folder: Path, digests: Mapping[str, str]) -> list[str]:
    return [
        name
        for name, known in digests.items()
        if (folder / name).is_file() and digest((folder / name).read_bytes()) != known
    ]


def set_aside(folder: Path, names: Iterable[str]) -> None:
    """Each is copied, so that the old export stays whole until the new one replaces it."""
    for name in names:
        content, places = (folder / name).read_bytes(), (folder / f"{name}.edited{each or ''}" for each in count())
        place = next(
            each for each in places if not os.path.lexists(each) or (each.is_file() and each.read_bytes() == content)
        )
        if not place.exists():
            place.write_bytes(content)
        warn(f"{folder / name} may hold edits, so it is kept as {place.name}.")
