"""The export folder: its manifest, and writing it without harm to what is there."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.architectures import ModelSpec, Precision
from tinysearch.dataset.columns import Columns
from tinysearch.dataset.lots import KeptApart
from tinysearch.errors import InputError
from tinysearch.progress import say
from tinysearch.results import Arch, Baseline, Coverage, Latency, RequestLatency
from tinysearch.runtime.folder import CURE, TOKENIZER, Folder, require_manifest
from tinysearch.runtime.folder import MANIFEST as MANIFEST
from tinysearch.runtime.folder import MODEL as MODEL
from tinysearch.tasks import TaskSpec
from tinysearch.tokenization import cutting_at, read_tokenizer
from tinysearch.workdir import atomic, fingerprint, read_record, record_text, tidy, write_record
from tinysearch.workdir.ownership import changed_files, digest, manifest_digest, set_aside
from tinysearch_latency import DeviceInfo, Serving

CARD = "README.md"
SUBNET = "subnet.safetensors"
PACKAGE, PAGE = "tinysearch_runtime", "index.html"
REQUIREMENTS, SERVER_REQUIREMENTS = "requirements.txt", "requirements-server.txt"
_OUR_REQUIREMENTS = "requirements-model.txt"
BATCH_NOTE = "In int8, a row's score depends on the other rows in its batch, since they are rounded together."
# Where transformers.js and sentence-transformers look for the graph.
_LINKED_MODEL = "onnx/model.onnx"
_ALWAYS = (
    MODEL,
    _LINKED_MODEL,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "config.json",
    CARD,
)
_OWN_NAME = re.compile(
    r"(hf/)?(onnx/|\d_(Pooling|Dense)/)?\w+\.(json|onnx|safetensors|md)"
    r"|index\.html|requirements(-server|-model)?\.txt|web/\w[\w.-]*|tinysearch_runtime/(server/)?\w+\.py"
    r"|licences/\w[\w.-]*"
)
# A manifest that is cut short still starts like this. In a --config file, "format" is no number.
_MANIFEST_START = re.compile(rb'\s*\{\s*"format":\s*\d')


@dataclass(frozen=True)
class Manifest:
    """The content of `tinysearch.json`. `identity` fingerprints the model, its tokenizer and its goal.

    `lengths` holds each percentile of the rows' lengths. `device`, `serving` and `percentiles_ms` describe the first
    of `devices`, for which the export is set up.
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
    # The SHA-256 of each file as it was written.
    digests: dict[str, str] = field(default_factory=dict)
    # Of each word embedding's numbers. None where they are stored as the layers are.
    word_bits: int | None = None
    requests: RequestLatency | None = None
    teacher_requests: RequestLatency | None = None
    kept_apart: KeptApart = field(default_factory=KeptApart)
    # Whether the graph adds a linear model on n-grams to the encoder's outputs.
    ngrams: bool = False
    # In a cascade, the share of validation rows for which the costly stage runs.
    deferred: float | None = None
    # That stage, if it is the whole model.
    second_stage: Arch | None = None
    coverage: tuple[Coverage, ...] = ()

    @property
    def FORMAT(self) -> int:
        """A reader of format 1 would label the texts that are to be rejected, and leave out a sigmoid.

        One of format 2 would read only one of a document's fields, and not hand over what --min-precision does.
        """
        if self.columns.fields or self.goal.min_precision:
            return 3
        return 1 if self.goal.reject_below is None and not self.goal.sigmoid else 2

    @property
    def best_arch(self) -> Arch:
        """The encoder that serves as --model or --teacher. Of a cascade's two, it is the one that knows more."""
        return self.second_stage or self.arch

    def for_serving(self, folder: Path) -> Folder:
        return Folder.of(folder, json.loads(record_text(self)))


def identity_of(model: bytes, tokenizer: Tokenizer, goal: TaskSpec) -> str:
    return fingerprint(digest(model), tokenizer.to_str(), goal.key_inputs)


def holds_export(folder: Path) -> bool:
    """Say whether tinysearch wrote the manifest here, since a file of the user's may have its name."""
    with suppress(OSError, InputError):
        return bool(_MANIFEST_START.match((folder / MANIFEST).read_bytes()) or Export(folder).manifest)
    return False


def existing_manifest(folder: Path, *, overwrite: bool) -> Manifest | None:
    """The export that writing here would replace, unless that is allowed. Other people's files are never replaced."""
    if blocker := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"Cannot export to {folder}: {blocker} is a file. Give another --out.")
    if not os.access(nearest := next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
        raise InputError(f"Cannot export to {folder}: {nearest} is not writable. Give another --out.")
    if holds_export(folder):
        if overwrite:
            return None
        export = Export(folder)
        if changed := [name for name in export.changed if name != CARD]:
            raise InputError(
                f"{folder} has {', '.join(changed)}, changed since the export. Give another --out, or --overwrite, "
                "which keeps a copy of each."
            )
        return export.manifest
    _require_none_of(folder, (*_ALWAYS, MANIFEST))
    return None


def different_export(folder: Path) -> InputError:
    return InputError(f"{folder} holds a different export. Give --overwrite to replace it, or another --out.")


def remove_export(folder: Path) -> None:
    """Delete an export's own files, if there is one here, and nothing else."""
    set_aside(folder, _maybe_edited(folder, {}))
    _remove(folder, _own_files(folder))


def write_export(folder: Path, manifest: Manifest, files: Mapping[str, bytes], *, overwrite: bool = False) -> None:
    """Without `overwrite` it is the same model again, so a card that was edited stays in place."""
    old, edited = _own_files(folder), _maybe_edited(folder, files)
    if REQUIREMENTS in files and REQUIREMENTS not in old and os.path.lexists(folder / REQUIREMENTS):
        say(f"{folder / REQUIREMENTS} is yours, so the export's are in {_OUR_REQUIREMENTS}.")
        files = _with_requirements_apart(files)
    names = (*files, _LINKED_MODEL, MANIFEST)
    digests = {name: digest(content) for name, content in files.items()}
    digests[_LINKED_MODEL] = digests[MODEL]
    if CARD in edited and not overwrite:
        say(f"{folder / CARD} may hold edits, so it is left as it is. --overwrite writes a new one.")
        files, edited = {**files, CARD: (folder / CARD).read_bytes()}, [name for name in edited if name != CARD]
        digests[CARD] = Export(folder).manifest.digests.get(CARD, digests[CARD])
    require_free(folder, names)
    set_aside(folder, edited)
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
        digests[MANIFEST] = manifest_digest(record_text(manifest := replace(manifest, files=names)))
        write_record(staged[MANIFEST], replace(manifest, digests=digests))
    _remove(folder, [name for name in old if name not in names])


def _with_requirements_apart(files: Mapping[str, bytes]) -> dict[str, bytes]:
    old, new = (f"-r {each}".encode() for each in (REQUIREMENTS, _OUR_REQUIREMENTS))
    renamed = {_OUR_REQUIREMENTS if name == REQUIREMENTS else name: content for name, content in files.items()}
    return renamed | {name: files[name].replace(old, new) for name in (CARD, SERVER_REQUIREMENTS)}


def require_free(folder: Path, names: Sequence[str]) -> None:
    """Refuse if someone else's file has one of these names."""
    own = _own_files(folder)
    _require_none_of(folder, [name for name in names if name not in own])


def _own_files(folder: Path) -> Sequence[str]:
    if not holds_export(folder):
        return ()
    try:
        # An export may come from anyone, so its list is not trusted to stay inside the folder.
        return [name for name in Export(folder).manifest.files if _OWN_NAME.fullmatch(name)]
    except InputError:
        return (*_ALWAYS, MANIFEST)


def _maybe_edited(folder: Path, new: Mapping[str, bytes]) -> list[str]:
    """With no digests to go by, that is each small text file which would not stay the same."""
    unknown = [name for name in _own_files(folder) if name.endswith((".md", ".json")) and "tokenizer.json" not in name]
    export = Export(folder)
    with suppress(InputError):
        if export.manifest.digests:
            return export.changed
        unknown = [name for name in unknown if name != MANIFEST]
        if not _matches_identity(export):
            unknown += [MODEL, "tokenizer.json"]
    return changed_files(folder, {name: digest(new.get(name, b"")) for name in unknown})


def _matches_identity(export: "Export") -> bool:
    """The identity vouches for the two large files."""
    with suppress(InputError):
        return identity_of(export.model, export.tokenizer, export.manifest.goal) == export.manifest.identity
    return False


def _require_none_of(folder: Path, names: Sequence[str]) -> None:
    if clashes := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} holds {', '.join(clashes)}, which no export wrote. Move them, or give another --out."
        )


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
        return read_record(require_manifest(self.folder), Manifest, CURE)

    @property
    def for_serving(self) -> Folder:
        return self.manifest.for_serving(self.folder)

    @property
    def changed(self) -> list[str]:
        known = {name: each for name, each in self.manifest.digests.items() if _OWN_NAME.fullmatch(name)}
        own = manifest_digest((self.folder / MANIFEST).read_bytes())
        is_edited = known.pop(MANIFEST, own) != own
        return changed_files(self.folder, known) + [MANIFEST] * is_edited

    @property
    def faults(self) -> list[str]:
        """A file that is missing, or changed where a person would not edit it. Each comes with its cure."""
        missing = [name for name in _own_files(self.folder) if name != CARD and not (self.folder / name).is_file()]
        damaged = [name for name in self.changed if not _is_sound_text(self.folder / name)]
        return [f"{self.folder / name} is missing or damaged. {CURE}" for name in missing + damaged]

    @property
    def model(self) -> bytes:
        return self.for_serving.read_model()

    @property
    def tokenizer(self) -> Tokenizer:
        tokenizer = read_tokenizer(path := self.folder / TOKENIZER, CURE)
        self.for_serving.check_tokenizer(path.read_bytes())
        return cutting_at(tokenizer, self.manifest.max_length)


def _is_sound_text(path: Path) -> bool:
    with suppress(ValueError):
        return path.suffix == ".md" or (path.suffix == ".json" and json.loads(path.read_bytes()) is not None)
    return False
