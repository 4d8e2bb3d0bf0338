"""The npm packages behind `--device wasm` and `--format web`, kept in the user's cache folder."""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tinysearch.errors import InputError
from tinysearch.progress import say
from tinysearch_latency import WebRuntime

_MOST_SECONDS = 900
_LAST_WORDS = 300


@dataclass(frozen=True)
class Package:
    """One release, and the few of its files that are used."""

    name: str
    version: str
    files: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


RUNTIME = Package(
    "onnxruntime-web",
    "1.31.1",
    ("dist/ort.wasm.min.mjs", "dist/ort-wasm-simd-threaded.mjs", "dist/ort-wasm-simd-threaded.wasm"),
)
TOKENIZERS = Package("@huggingface/tokenizers", "0.2.0", ("dist/tokenizers.min.mjs", "LICENSE"))


def web_runtime(needed_by: str) -> WebRuntime:
    return WebRuntime(*installed(RUNTIME, needed_by))


def installed(package: Package, needed_by: str) -> list[Path]:
    """The package's files, which npm fetches the first time. `needed_by` is the flag to name in messages."""
    folder = _cache_folder() / "npm" / str(package).lstrip("@").replace("/", "-")
    paths = [folder / Path(name).name for name in package.files]
    if all(path.is_file() for path in paths):
        return paths
    npm = shutil.which("npm")
    if npm is None:
        raise InputError(
            f"{needed_by} needs {package}, and npm is not on the PATH to fetch it. "
            "Install Node.js 20 or later, which comes with npm."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not all(path.is_file() for path in paths):
                say(f"{needed_by} needs {package}. Installing it with npm, once, into {folder}.")
                _install(npm, package, paths)
    except OSError as error:
        raise InputError(
            f"Cannot install {package} into {folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder with room."
        ) from error
    return paths


def _install(npm: str, package: Package, paths: list[Path]) -> None:
    """The files are moved into place whole, and the rest, which is ten times as large, is dropped."""
    cure = "Check the network and `npm config get registry`, and repeat the command."
    with tempfile.TemporaryDirectory(dir=paths[0].parent) as staging:
        command = [npm, "install", "--prefix", staging, "--ignore-scripts", "--no-audit", "--no-fund", str(package)]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError(f"npm did not install {package} in {_MOST_SECONDS // 60} minutes. {cure}") from None
        sources = [Path(staging, "node_modules", package.name, name) for name in package.files]
        if done.returncode or not all(source.is_file() for source in sources):
            words = " ".join(done.stderr.decode(errors="replace").replace("npm error", "").split())[:_LAST_WORDS]
            raise InputError(f'npm could not install {package}: "{words}". {cure}')
        for source, path in zip(sources, paths, strict=True):
            source.replace(path)


def _cache_folder() -> Path:
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}.get(sys.platform) or "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).expanduser().absolute() / "tinysearch"
