"""The export folder: writing it, and serving from it with onnxruntime and tokenizers alone."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokenizers import Tokenizer

from tinysearch.backbone import ModelSpec, Precision
from tinysearch.errors import InputError
from tinysearch.graph.runtime import Runner
from tinysearch.progress import Progress
from tinysearch.readers.batches import Floats
from tinysearch.readers.columns import Columns
from tinysearch.readers.tokens import cutting_at, read_tokenizer, tokenize
from tinysearch.results import Arch, Latency
from tinysearch.workdir import atomic, read_record, write_record
from tinysearch_latency import DeviceInfo, Serving

MODEL = "model.onnx"
MANIFEST = "tinysearch.json"
_FILES = (MODEL, "tokenizer.json", "tokenizer_config.json", "config.json", "README.md")
_CURE = "Write it again with `tinysearch export --overwrite`."


@dataclass(frozen=True)
class Manifest:
    """`tinysearch.json`. `identity` fingerprints the model, its tokenizer and its labels.

    `lengths` holds each percentile of the rows' lengths. The fields from `device` to `measured_ms` repeat the first
    of `devices`.
    """

    identity: str
    supernet: str
    base_model: str
    arch: Arch
    precision: Precision
    spec: ModelSpec
    task: str
    classes: tuple[str, ...]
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


def existing_manifest(folder: Path, *, overwrite: bool) -> Manifest | None:
    """The export that writing here would replace, unless that is allowed. Other people's files are never replaced."""
    if blocker := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise InputError(f"Cannot export to {folder}: {blocker} is a file. Give another --out.")
    if not os.access(nearest := next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
        raise InputError(f"Cannot export to {folder}: {nearest} is not writable. Give another --out.")
    if (folder / MANIFEST).exists():
        return None if overwrite else Export(folder).manifest
    if clashes := [name for name in _FILES if (folder / name).exists()]:
        raise InputError(f"{folder} is not an export, yet holds {', '.join(clashes)}. Give another --out.")
    return None


def different_export(folder: Path) -> InputError:
    return InputError(f"{folder} holds a different export. Give --overwrite to replace it, or another --out.")


def remove_export(folder: Path) -> None:
    """Delete an export's own files, if there is one here, and nothing else."""
    if (folder / MANIFEST).exists():
        for name in (*_FILES, MANIFEST):
            (folder / name).unlink(missing_ok=True)


def write_export(
    folder: Path,
    manifest: Manifest,
    model: bytes,
    tokenizer: Tokenizer,
    special_tokens: dict[str, str],
    model_type: str,
    card: str,
) -> None:
    padded, pad_token = cutting_at(tokenizer, manifest.max_length), special_tokens.get("pad_token", "[PAD]")
    padded.enable_padding(pad_id=tokenizer.token_to_id(pad_token) or 0, pad_token=pad_token)
    tokenizer_config = special_tokens | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": manifest.max_length,
        "model_input_names": manifest.spec.input_names,
    }
    config = {
        "model_type": model_type,
        "problem_type": "single_label_classification",
        "id2label": dict(enumerate(manifest.classes)),
        "label2id": {label: index for index, label in enumerate(manifest.classes)},
        "vocab_size": manifest.spec.backbone.vocabulary,
        "max_position_embeddings": manifest.spec.backbone.positions,
    }
    texts = padded.to_str(), json.dumps(tokenizer_config, indent=2), json.dumps(config, indent=2), card
    # Every file is written in full before any is renamed, so a full disk leaves the old export whole.
    with ExitStack() as renames:
        for name, content in zip(_FILES, (model, *(f"{text.rstrip()}\n".encode() for text in texts)), strict=True):
            renames.enter_context(atomic(folder / name)).write_bytes(content)
        write_record(renames.enter_context(atomic(folder / MANIFEST)), manifest)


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

    @cached_property
    def model(self) -> bytes:
        path, size = self.folder / MODEL, self.manifest.size_bytes
        if not path.is_file() or path.stat().st_size != size:
            raise InputError(f"{path} is missing, or is not the {size:,}-byte file that was exported. {_CURE}")
        return path.read_bytes()

    def outputs(self, texts: Sequence[tuple[str, ...]]) -> tuple[Floats, int]:
        """The model's outputs for each row, and how many rows were cut."""
        tokenizer = cutting_at(read_tokenizer(self.folder / "tokenizer.json", _CURE), self.manifest.max_length)
        tokens = tokenize(tokenizer, texts)
        with Progress("Predicting") as progress:
            return Runner(self.model).run_all(tokens, self.manifest.serving.batch, progress), tokens.rows_cut
