"""Reading checkpoints through transformers, with its failures turned into advice. No remote code runs."""

import hashlib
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

_CHECKPOINT_STEMS = ("config", "model", "pytorch_model", "tokenizer", "vocab", "merges", "added_tokens")
_CHECKPOINT_SUFFIXES = (".json", ".safetensors", ".bin", ".txt")
_SPECIAL_TOKENS = ("cls_token", "sep_token", "pad_token", "unk_token", "mask_token")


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


def load_classifier(name: str) -> tuple[Any, set[str]]:
    """The model as a sequence classifier, and the weights that the checkpoint lacks."""
    with _reading(name, "weights"):
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True
        )
    return model.eval(), set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}


def load_tokenizer(name: str) -> Any:
    with _reading(name, "tokenizer"):
        loaded: Any = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Given no tokenizer files, transformers builds one that knows only the special tokens.
    if not loaded.is_fast or len(loaded) <= len(loaded.all_special_tokens):
        raise InputError(f"Model {name!r} has no usable tokenizer. Save its tokenizer.json beside the weights.")
    return loaded


def special_tokens(tokenizer: Any) -> dict[str, str]:
    return {role: str(token) for role in _SPECIAL_TOKENS if (token := getattr(tokenizer, role))}


def classifies_texts(config: Any) -> bool:
    """A token classifier's head has the same name and shape, but was never trained on whole texts."""
    return all(kind.endswith("ForSequenceClassification") for kind in config.architectures or [])


def revision(name: str) -> str:
    """Something that changes whenever the checkpoint does: a Hub commit, or a hash of a folder's files."""
    if not Path(name).is_dir():
        with _reading(name, "config"):
            return f"{name}@{Path(cached_file(name, 'config.json') or '').parent.name}"
    digest = hashlib.sha256()
    for path in sorted(Path(name).iterdir()):
        if path.suffix in _CHECKPOINT_SUFFIXES and path.name.startswith(_CHECKPOINT_STEMS):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def public_name(name: str) -> str:
    """A model's name without the folders above it, which an export should not give away."""
    return Path(name).name if Path(name).is_dir() else name


def class_names(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label[index]) for index in range(config.num_labels))
