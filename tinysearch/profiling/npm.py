"""The npm packages behind `--device wasm` and `--format web`, kept in the user's cache folder."""

import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from tinysearch.errors import InputError
from tinysearch.progress import say
from tinysearch.workdir.paths import cache_folder
from tinysearch_latency import WebRuntime

_MOST_SECONDS = 900
_LAST_WORDS = 300


@dataclass(frozen=True)
class Package:
    """One release, and the SHA-256 of each of the few files that are used."""

    name: str
    version: str
    files: dict[str, str] = field(hash=False)

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"


RUNTIME = Package(
    "onnxruntime-web",
    "1.31.1",
    {
        "dist/ort.wasm.min.mjs": "c21d9c326d453a4a61398270c804d5979e118540597cb0c07f7b3d64e6098234",
        "dist/ort-wasm-simd-threaded.mjs": "30ed0b5cd1182ede931fea448afb567d4dc705ec957af09f108a2be5f770dac3",
        "dist/ort-wasm-simd-threaded.wasm": "4b884c203b0fa48d057be3332c65513ff85aa3c5bddd6946acc0fab7ecda001d",
    },
)
TOKENIZERS = Package(
    "@huggingface/tokenizers",
    "0.2.0",
    {
        "dist/tokenizers.min.mjs": "258e46332101335ce8d95aed7745b19ac3b46d37f3e159a89cf894c2ea9b1d3a",
        "LICENSE": "c71d239df91726fc519c6eb72d318ec65820627232b2f796219e87dcf35d0ab4",
    },
)


def web_runtime(needed_by: str) -> WebRuntime:
    return WebRuntime(*installed(RUNTIME, needed_by))


def installed(package: Package, needed_by: str) -> list[Path]:
    """Return the package's files, fetched if they are absent or changed. `needed_by` is the flag for messages."""
    folder = cache_folder() / "npm" / str(package).lstrip("@").replace("/", "-")
    paths = [folder / Path(name).name for name in package.files]
    if _are_intact(package, paths):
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
            if not _are_intact(package, paths):
                say(f"{needed_by} needs {package}. Installing it with npm, once, into {folder}.")
                _install(npm, package, paths)
    except OSError as error:
        raise InputError(
            f"Cannot install {package} into {folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder with room."
        ) from error
    return paths


def _are_intact(package: Package, paths: list[Path]) -> bool:
    return all(
        path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == digest
        for path, digest in zip(paths, package.files.values(), strict=True)
    )


def _install(npm: str, package: Package, paths: list[Path]) -> None:
    """Fetch the package's archive, and keep the files that are used if they are the published ones."""
    cure = "Check the network and `npm config get registry`, and repeat the command."
    with tempfile.TemporaryDirectory(dir=paths[0].parent) as staging:
        # `npm install --prefix` would not read the global npmrc, and so would bypass a company's mirror.
        command = [npm, "pack", "--ignore-scripts", "--pack-destination", staging, str(package)]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError(f"npm did not install {package} in {_MOST_SECONDS // 60} minutes. {cure}") from None
        if done.returncode or not (archives := list(Path(staging).glob("*.tgz"))):
            words = " ".join(done.stderr.decode(errors="replace").replace("npm error", "").split())[:_LAST_WORDS]
            raise InputError(f'npm could not install {package}: "{words}". {cure}')
        sources = {f"package/{name}": Path(staging, Path(name).name) for name in package.files}
        with tarfile.open(archives[0]) as archive:
            for member in archive:
                if member.name in sources and (file := archive.extractfile(member)):
                    sources[member.name].write_bytes(file.read())
        if not _are_intact(package, list(sources.values())):
            raise InputError(
                f"The {package} that npm fetched is not the one that was published, so it is not used. "
                "Check that `npm config get registry` names a registry that you trust."
            )
        for source, path in zip(sources.values(), paths, strict=True):
            source.replace(path)
