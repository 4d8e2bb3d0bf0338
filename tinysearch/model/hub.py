"""Reading checkpoints through transformers, with its failures turned into advice. No remote code runs."""

import hashlib
import json
import logging
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)
from transformers.utils.hub import cached_file

from tinysearch.errors import InputError
from tinysearch.model import autotinybert
from tinysearch.model.checkpoint import read_description, task_export

_CHECKPOINT_STEMS = (
    "config",
    "mod",
    "pytorch_model",
    "tokenizer",
    "vocab",
    "merges",
    "added_tokens",
    "sentence",
    "encoder",
    "weights",
)
_CHECKPOINT_SUFFIXES = (".json", ".safetensors", ".bin", ".txt")
_SPECIAL_TOKENS = ("cls_token", "sep_token", "pad_token", "unk_token", "mask_token", "bos_token", "eos_token")
_TOKENIZER_SETTINGS = ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "trim_offsets")
_NOT_OURS = ("architectures", "id2label", "label2id", "problem_type", "transformers_version", "auto_map", "dtype")

HEAD_KINDS = ("SequenceClassification", "TokenClassification", "QuestionAnswering")
# Stands in a config for a checkpoint that transformers cannot load.
_OUR_CLASS = "TinysearchEncoder"

T = TypeVar("T")


def _read(name: str, part: str, load: Callable[..., T]) -> T:
    """From the cache if it is there, so that no network is needed and a run's model never changes under it."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        if not Path(name).is_dir():
            with suppress(OSError):
                return load(local_files_only=True)
        return load(local_files_only=False)
    except InputError:
        raise
    except Exception as error:  # the loaders raise everything from ImportError to classes of their own
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise InputError(f"Cannot load the {part} of model {name!r}. {_cure(name, error)} ({cause})") from error


def _cure(name: str, error: BaseException) -> str:
    causes = [error]
    while (earlier := causes[-1].__cause__ or causes[-1].__context__) and earlier not in causes:
        causes.append(earlier)

    def is_any(*kinds: type[BaseException]) -> bool:
        return any(isinstance(each, kinds) for each in causes)

    if is_any(ImportError):
        return "It needs a package that is not installed."
    if Path(name).is_dir():
        return "The folder needs the config, weights and tokenizer that `save_pretrained` writes, undamaged."
    if is_any(GatedRepoError):
        return "It is gated: accept its terms on huggingface.co, then run `hf auth login`."
    if is_any(RepositoryNotFoundError, HFValidationError):
        return "There is no such model or folder: check the spelling. For a private model, run `hf auth login`."
    if is_any(LocalEntryNotFoundError, OfflineModeIsEnabled):
        return "It is not cached, and the Hub cannot be reached. Connect, or check the spelling if it is a folder."
    return f"Its download is broken or incomplete. Run `hf download {shlex.quote(name)} --force-download`."


def load_config(name: str) -> Any:
    if own := read_description(name):
        return transformers.AutoConfig.for_model(**own.model_settings, architectures=[_OUR_CLASS])
    if theirs := autotinybert.read_settings(_config_file(name)):
        return transformers.AutoConfig.for_model("bert", **theirs | {"architectures": [_OUR_CLASS]})
    return _read(name, "config", partial(transformers.AutoConfig.from_pretrained, name, trust_remote_code=False))


def is_transformers_model(name: str) -> bool:
    return bool(load_config(name).architectures != [_OUR_CLASS])


def head_kind(config: Any) -> str | None:
    """Which of transformers' heads the checkpoint was saved with. One that does not say may be a classifier."""
    names = config.architectures or [HEAD_KINDS[0]]
    return next((kind for kind in HEAD_KINDS if all(name.endswith(f"For{kind}") for name in names)), None)


def load_model(name: str, kind: str | None) -> tuple[Any, set[str]]:
    """The model under a head of this kind, or under none, and the weights that the checkpoint lacks."""
    auto = getattr(transformers, f"AutoModelFor{kind}" if kind else "AutoModel")
    options = {"trust_remote_code": False, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with torch.random.fork_rng(devices=[]):
        # Weights that the checkpoint lacks are drawn at random, and a run must repeat.
        torch.default_generator.manual_seed(0)
        model, report = _read(name, "weights", partial(auto.from_pretrained, name, dtype=torch.float32, **options))
    return model.eval(), set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}


def required_file(name: str, file: str) -> Path:
    found = _read(name, file.removesuffix(".json"), partial(cached_file, name, file))
    if not found:
        raise InputError(f"Model {name!r} has no {file}. The folder needs the files that `save_pretrained` writes.")
    return Path(found)


def optional_file(name: str, file: str) -> Path | None:
    """The cache also remembers that a file does not exist, so the Hub is asked once."""

    def find(local_files_only: bool) -> str | None:
        if local_files_only and (cached := try_to_load_from_cache(name, file)) is not None:
            return cached if isinstance(cached, str) else None
        lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
        return cached_file(name, file, **lenient)

    found = _read(name, file, find)
    return Path(found) if found else None


def _config_file(name: str) -> Path:
    return required_file(name, "config.json")


def load_tokenizer(name: str) -> Any:
    config = load_config(name)

    def load(local_files_only: bool) -> Any:
        options = {"config": config, "trust_remote_code": False, "local_files_only": local_files_only}
        loaded: Any = transformers.AutoTokenizer.from_pretrained(name, **options)
        # Given no tokenizer files, transformers builds one that knows only the special tokens.
        if loaded.is_fast and len(loaded) > len(loaded.all_special_tokens):
            return loaded
        fault = f"Model {name!r} has no usable tokenizer. Save its tokenizer.json beside the weights."
        raise OSError(fault) if local_files_only else InputError(fault)

    return _read(name, "tokenizer", load)


def tokenizer_settings(tokenizer: Any) -> dict[str, Any]:
    """For `tokenizer_config.json`. transformers rebuilds part of a tokenizer from its class and these."""
    stated = {key: value for key, value in tokenizer.init_kwargs.items() if key in _TOKENIZER_SETTINGS}
    special = {role: str(token) for role in _SPECIAL_TOKENS if (token := getattr(tokenizer, role))}
    return stated | special | {"tokenizer_class": type(tokenizer).__name__}


def model_settings(config: Any) -> dict[str, Any]:
    """The config, without what describes its head or where it came from."""
    written = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in written.items() if key not in _NOT_OURS and not key.startswith("_")}


def revision(name: str) -> str:
    """Something that changes whenever the checkpoint does: a Hub commit, or a hash of a folder's files."""
    if not Path(name).is_dir():
        return f"{name}@{_config_file(name).parent.name}"
    if export := task_export(name):
        return export.manifest.identity
    digest = hashlib.sha256()
    # sentence-transformers keeps its modules in numbered folders.
    for path in sorted([*Path(name).iterdir(), *Path(name).glob("[0-9]_*/*")]):
        if path.suffix in _CHECKPOINT_SUFFIXES and path.name.startswith(_CHECKPOINT_STEMS):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def public_name(name: str) -> str:
    """A model's name without the folders above it, which an export should not give away."""
    return Path(name).name if Path(name).is_dir() else name


def class_names(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label[index]) for index in range(config.num_labels))
