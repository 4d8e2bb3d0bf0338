"""The data files that the current supernet was made from, and whether they have changed since."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tinysearch.errors import InputError
from tinysearch.workdir.paths import Workdir, fingerprint
from tinysearch.workdir.records import read_record, write_record

_FILE = "data-files.json"


@dataclass(frozen=True)
class _DataFiles:
    """For each path: its sizes and times, which are quick to compare, and its content."""

    supernet: str
    files: dict[str, tuple[str, str]]


def note_data_files(workdir: Workdir, supernet: str, paths: Iterable[Path | None]) -> None:
    files = {str(path): (_stamp(path), _content(path)) for path in paths if path and (path.is_file() or path.is_dir())}
    write_record(workdir.root / _FILE, _DataFiles(supernet, files))


def changed_data(workdir: Workdir) -> str | None:
    """Name a file that has changed, with the cure. One that is gone is no matter, since the workdir holds its rows."""
    with suppress(InputError, OSError):
        noted = read_record(workdir.root / _FILE, _DataFiles, "")
        for name, (stamp, content) in noted.files.items() if noted.supernet == workdir.current_supernet else ():
            if (path := Path(name)).exists() and _stamp(path) != stamp and _content(path) != content:
                return (
                    f"{path} has changed since training, and the model knows only its old rows. "
                    "Run `tinysearch train` again, or move the file away to go on with the old rows."
                )
    return None


def _files(path: Path) -> list[Path]:
    return sorted(each for each in path.rglob("[!.]*") if each.is_file()) if path.is_dir() else [path]


def _stamp(path: Path) -> str:
    return fingerprint([(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in _files(path)])


def _content(path: Path) -> str:
    digest = hashlib.sha256()
    for each in _files(path):
        with suppress(OSError), each.open("rb") as file:
            digest.update(bytes(each) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
