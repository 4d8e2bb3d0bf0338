"""What serving reads from an export's folder. It is data only: no code there is run."""

import hashlib
import json
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from .errors import InputError
from .formats import FORMAT_VERSION
from .spec import Cutoff, TaskSpec
from .tokenizer import Splitter, splitter_of

MODEL = "model.onnx"
TOKENIZER = "tokenizer.json"
MANIFEST = "tinysearch.json"
CURE = "Write it again with `tinysearch export --overwrite`."


@dataclass(frozen=True)
class Folder:
    path: Path
    identity: str
    goal: TaskSpec
    text_columns: tuple[str, ...]
    max_length: int
    threads: int
    batch: int
    precision: str
    weight_bits: int | None
    pooling: str
    size_bytes: int
    digests: dict[str, str]
    version: str
    # The columns that are joined into its one text, if there are several.
    text_fields: tuple[str, ...] = ()

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> "Folder":
        path = require_manifest(Path(folder).expanduser())
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer tinysearch. Use the runtime that came with it.")
            return cls.of(path.parent, manifest)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is missing or damaged. {CURE}") from error

    @classmethod
    def of(cls, path: Path, manifest: dict[str, Any]) -> "Folder":
        goal = {each.name: manifest["goal"][each.name] for each in fields(TaskSpec) if each.name in manifest["goal"]}
        cutoff = goal["cutoff"] and Cutoff(goal["cutoff"]["temperature"], tuple(goal["cutoff"]["thresholds"]))
        goal["classes"], goal["cutoff"] = tuple(goal["classes"]), cutoff
        return cls(
            path,
            manifest["identity"],
            TaskSpec(**goal),
            tuple(manifest["columns"]["text"]),
            manifest["max_length"],
            manifest["serving"]["threads"],
            manifest["serving"]["batch"],
            manifest["precision"],
            manifest["weight_bits"],
            manifest["spec"]["head"]["pooling"],
            manifest["size_bytes"],
            manifest.get("digests", {}),
            manifest["versions"].get("tinysearch-nas", ""),
            tuple(manifest["columns"].get("fields", ())),
        )

    def read_model(self) -> bytes:
        path, size = self.path / MODEL, self.size_bytes
        content = path.read_bytes() if path.is_file() else b""
        if len(content) != size or self._has_changed(MODEL, content):
            raise InputError(f"{path} is missing, or is not the {size:,}-byte file that was exported. {CURE}")
        return content

    def read_splitter(self) -> Splitter:
        path = self.path / TOKENIZER
        try:
            splitter = splitter_of((content := path.read_bytes()).decode(), self.max_length)
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(f"{path} is missing or damaged. {CURE}") from error
        self.check_tokenizer(content)
        return splitter

    def check_tokenizer(self, content: bytes) -> None:
        # Git on Windows changes the ends of lines, which changes no token.
        if self._has_changed(TOKENIZER, content.replace(b"\r\n", b"\n")):
            raise InputError(f"{self.path / TOKENIZER} is not the file that was exported. {CURE}")

    def _has_changed(self, name: str, content: bytes) -> bool:
        return name in self.digests and self.digests[name] != hashlib.sha256(content).hexdigest()


def require_manifest(folder: Path) -> Path:
    if not (path := folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is not an export: it has no {MANIFEST}. Give a folder that `tinysearch export` wrote."
        )
    return path
