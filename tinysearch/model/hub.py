"""Reading checkpoints through transformers, with its failures turned into advice. No remote code runs."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from transformers.utils.hub import cached_file

from tinysearch.errors import InputError

_CHECKPOINT_STEMS = ("config", "mod", "pytorch_model", "tokenizer", "vocab", "merges", "added_tokens", "sentence")
_CHECKPOINT_SUFFIXES = (".json", ".safetensors", ".bin", ".txt")
_SPECIAL_TOKENS = ("cls_token", "sep_token", "pad_token", "unk_token", "mask_token", "bos_token", "eos_token")
_TOKENIZER_SETTINGS = ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "trim_offsets")
_NOT_OURS = ("architectures", "id2label", "label2id", "problem_type", "transformers_version", "auto_map", "dtype")

HEAD_KINDS = ("SequenceClassification", "TokenClassification", "QuestionAnswering")


@contextmanager
def _reading(name: str, part: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:  # the loaders raise everything from ImportError to classes of their own
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        if isinstance(error.__cause__, GatedRepoError):
            cure = "It is gated: accept its terms on huggingface.co, then run `hf auth login`."
        elif isinstance(error, ImportError):
            cure = "It needs a package that is not installed."
        elif Path(name).is_dir():
            cure = "The folder needs the config, weights and tokenizer that `save_pretrained` writes."
        else:
            cure = "Give a model's name on huggingface.co or the path of its folder; check the spelling."
        raise InputError(f"Cannot load the {part} of model {name!r}. {cure} ({cause})") from error


def load_config(name: str) -> Any:
    with _reading(name, "config"):
        return transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)


def head_kind(config: Any) -> str | None:
    """Which of transformers' heads the checkpoint was saved with. One that does not say may be a classifier."""
    names = config.architectures or [HEAD_KINDS[0]]
    return next((kind for kind in HEAD_KINDS if all(name.endswith(f"For{kind}") for name in names)), None)


def load_model(name: str, kind: str | None) -> tuple[Any, set[str]]:
    """The model under a head of this kind, or under none, and the weights that the checkpoint lacks."""
    with _reading(name, "weights"):
        model, report = getattr(transformers, f"AutoModelFor{kind}" if kind else "AutoModel").from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True
        )
    return model.eval(), set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}


def optional_file(name: str, file: str) -> Path | None:
    with _reading(name, file):
        found = cached_file(
            name, file, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
        )
    return Path(found) if found else None


def load_tokenizer(name: str) -> Any:
    with _reading(name, "tokenizer"):
        loaded: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Given no tokenizer files, transformers builds one that knows only the special tokens.
    if not loaded.is_fast or len(loaded) <= len(loaded.all_special_tokens):
        raise InputError(f"Model {name!r} has no usable tokenizer. Save its tokenizer.json beside the weights.")
    return loaded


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
        with _reading(name, "config"):
            return f"{name}@{Path(cached_file(name, 'config.json') or '').parent.name}"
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
