"""The export folder: its manifest, and writing it without harm to what is there."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.architectures import ModelSpec, Precision
from tinysearch.dataset.columns import Columns
from tinysearch.errors import InputError
from tinysearch.results import Arch, Baseline, Latency
from tinysearch.tasks import TaskSpec
from tinysearch.tokenization import cutting_at, read_tokenizer
from tinysearch.workdir import atomic, read_record, tidy, write_record
from tinysearch_latency import DeviceInfo, Serving

MODEL = "model.onnx"
MANIFEST = "tinysearch.json"
SUBNET = "subnet.safetensors"
# Where transformers.js and sentence-transformers look for the graph.
_LINKED_MODEL = "onnx/model.onnx"
_ALWAYS = (
    MODEL,
    _LINKED_MODEL,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "config.json",
    "README.md",
)
_OWN_NAME = re.compile(r"(hf/)?(onnx/|\d_(Pooling|Dense)/)?\w+\.(json|onnx|safetensors|md)")
_CURE = "Write it again with `tinysearch export --overwrite`."


@dataclass(frozen=True)
class Manifest:
    """`tinysearch.json`. `identity` fingerprints the model, its tokenizer and its goal.

    `lengths` holds each percentile of the rows' lengths. The fields from `device` to `measured_ms` repeat the first
    of `devices`.
    """

    identity: str
    supernet: str
    base_model: str
    arch: Arch
    precision: Precision
    spec: ModelSpec
    goal: TaskSpec
    columns: Columns
    max_length: int
    lengths: tuple[int, ...]
    portable: bool
    weight_bits: int | None
    devices: tuple[Latency, ...]
    device: DeviceInfo
    serving: Serving
    budget_ms: float | None
    predicted_ms: float | None
    measured_ms: float | None
    percentiles_ms: dict[str, float]
    size_bytes: int
    metric: str
    score: float
    teacher_score: float
    rows: int
    versions: dict[str, str]
    seed: int
    rates: dict[str, float]
    files: tuple[str, ...] = ()
    # That of `base_model`, where it is known.
    licence: str | None = None
    teacher_model: str | None = None
    # What calibration divided the logits by. The graph holds it.
    temperature: float | None = None
    calibration_error: float | None = None
    interval: tuple[float, float] | None = None
    baselines: tuple[Baseline, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def FORMAT(self) -> int:
        """A reader of format 1 would label the texts that are to be rejected, and leave out a sigmoid."""
        return 1 if self.goal.reject_below is None and not self.goal.sigmoid else 2


def existing_manifest(folder: Path, *, overwrite: bool) -> Manifest | None:
    """The export that writing here would replace, unless that is allowed. Other people's files are never replaced."""
    if blocker := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"Cannot export to {folder}: {blocker} is a file. Give another --out.")
    if not os.access(nearest := next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
        raise InputError(f"Cannot export to {folder}: {nearest} is not writable. Give another --out.")
    if (folder / MANIFEST).exists():
        return None if overwrite else Export(folder).manifest
    _require_none_of(folder, _ALWAYS)
    return None


def different_export(folder: Path) -> InputError:
    return InputError(f"{folder} holds a different export. Give --overwrite to replace it, or another --out.")


def remove_export(folder: Path) -> None:
    """Delete an export's own files, if there is one here, and nothing else."""
    _remove(folder, _own_files(folder))


def write_export(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> None:
    names, old = (*files, _LINKED_MODEL, MANIFEST), _own_files(folder)
    _require_none_of(folder, [name for name in names if name not in old])
    for inner in {Path(name).parent for name in names}:
        tidy(folder / inner, "")
    # Every file is written in full before any is renamed, so a full disk leaves the old export whole.
    with ExitStack() as renames:
        staged = {name: renames.enter_context(atomic(folder / name)) for name in names}
        for name, content in files.items():
            staged[name].write_bytes(content)
        try:
            staged[_LINKED_MODEL].hardlink_to(staged[MODEL])
        except OSError:
            staged[_LINKED_MODEL].write_bytes(files[MODEL])
        write_record(staged[MANIFEST], replace(manifest, files=names))
    _remove(folder, [name for name in old if name not in names])


def _own_files(folder: Path) -> Sequence[str]:
    if not (folder / MANIFEST).exists():
        return ()
    try:
        # An export may come from anyone, so its list is not trusted to stay inside the folder.
        return [name for name in Export(folder).manifest.files if _OWN_NAME.fullmatch(name)]
    except InputError:
        return (*_ALWAYS, MANIFEST)


def _require_none_of(folder: Path, names: Sequence[str]) -> None:
    if clashes := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} holds {', '.join(clashes)}, which no export wrote. Give another --out.")


def _remove(folder: Path, names: Sequence[str]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
        for inner in Path(name).parents[:-1]:
            with suppress(OSError):
                (folder / inner).rmdir()


@dataclass(frozen=True)
class Export:
    """An export folder, opened for use."""

    folder: Path

    @cached_property
    def manifest(self) -> Manifest:
        if not (self.folder / MANIFEST).is_file():
            raise InputError(
                f"{self.folder} is not an export: it has no {MANIFEST}. Give a folder that `tinysearch export` wrote."
            )
        return read_record(self.folder / MANIFEST, Manifest, _CURE)

    @property
    def model(self) -> bytes:
        path, size = self.folder / MODEL, self.manifest.size_bytes
        if not path.is_file() or path.stat().st_size != size:
            raise InputError(f"{path} is missing, or is not the {size:,}-byte file that was exported. {_CURE}")
        return path.read_bytes()

    @property
    def tokenizer(self) -> Tokenizer:
        return cutting_at(read_tokenizer(self.folder / "tokenizer.json", _CURE), self.manifest.max_length)
