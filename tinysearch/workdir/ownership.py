"""Which files in an export's folder are as tinysearch wrote them, and keeping those that are not."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from tinysearch.progress import warn


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def manifest_digest(content: bytes | str) -> str:
    """Of all that it holds but the digests, of which this is one."""
    return digest(json.dumps(json.loads(content) | {"digests": None}, sort_keys=True).encode())


def changed_files(folder: Path, digests: Mapping[str, str]) -> list[str]:
    present = (name for name in digests if (folder / name).is_file())
    return [name for name in present if digest((folder / name).read_bytes()) != digests[name]]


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
