"""A model's files: in a folder, or at one commit on the Hub. The libraries' failures are turned into advice."""

import importlib
import json
import logging
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)

from tinysearch.errors import InputError
from tinysearch.progress import warn

CONFIG, MODULES, ADAPTER = "config.json", "modules.json", "adapter_config.json"
# The options for every `from_pretrained`. A checkpoint's own settings could otherwise unpickle objects, or name a
# kernel that transformers would fetch from the Hub and import. None leaves transformers to use what it has built in.
SAFE_LOADING: dict[str, Any] = {
    "dtype": torch.float32,
    "weights_only": True,
    "use_kernels": False,
    **dict.fromkeys(
        ("attn_implementation", "experts_implementation", "kernel_config", "quantization_config", "gguf_file")
    ),
}

T = TypeVar("T")

# Models for which the Hub has failed once, so that it is not waited for again.
_unanswered: set[str] = set()


class UnknownFileError(InputError):
    """Neither the cache nor the Hub says whether a file exists."""


def read(name: str, part: str, load: Callable[..., T]) -> T:
    """From the cache if it is there. `load` takes `local_files_only` and `revision`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for library in ("huggingface_hub", "sentence_transformers"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        if Path(name).is_dir():
            return load(local_files_only=False, revision=None)
        with suppress(OSError):
            return load(local_files_only=True, revision=commit(name))
        return load(local_files_only=False, revision=commit(name))
    except InputError:
        raise
    except Exception as error:  # the loaders raise everything from ImportError to classes of their own
        raise _failure(name, part, error) from error


@cache
def commit(name: str) -> str:
    """The cached one if there is one, so that no network is needed. Every file of a run then comes from it."""
    try:
        for file in (CONFIG, MODULES, ADAPTER):
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, file), str):
                return Path(cached).parent.name
        for file in (CONFIG, MODULES, ADAPTER):
            if found := _download(name, file, None):
                return found.parent.name
    except Exception as error:  # those of the HTTP client come through too
        raise _failure(name, "config", error) from error
    raise InputError(f"Model {name!r} has no {CONFIG}, or there is no such model or folder: check the spelling.")


def optional_file(name: str, file: str) -> Path | None:
    """None only if it is known not to exist. The cache remembers that too, so the Hub is asked once."""
    if Path(name).is_dir():
        return path if (path := Path(name, file)).is_file() else None
    if (cached := huggingface_hub.try_to_load_from_cache(name, file, revision=commit(name))) is not None:
        return Path(cached) if isinstance(cached, str) else None
    if file not in _listed(name, [file]):
        return None
    try:
        return _download(name, file, commit(name))
    except Exception as error:  # those of the HTTP client come through too
        cure = _cure(name, error) if isinstance(error, GatedRepoError) else "Connect once, or give it as a folder."
        raise UnknownFileError(
            f"Model {name!r} may have a {file}, which would change its outputs. That file is not cached, and the Hub "
            f"does not give it ({_cause(error)}). {cure}"
        ) from error


def rare_file(name: str, file: str) -> Path | None:
    """One that few models have. A cache that transformers filled says nothing of it, and must still work offline."""
    if name in _unanswered:
        cached = huggingface_hub.try_to_load_from_cache(name, file, revision=commit(name))
        return Path(cached) if isinstance(cached, str) else None
    try:
        return optional_file(name, file)
    except UnknownFileError:
        _unanswered.add(name)
        warn(f"The Hub does not answer, so {name} is taken to have no adapter or other part that is not cached.")
        return None


def required_file(name: str, file: str) -> Path:
    if found := optional_file(name, file):
        return found
    raise InputError(f"Model {name!r} has no {file}. The folder needs the files that `save_pretrained` writes.")


def settings_in(name: str, file: str, find: Callable[[str, str], Path | None] = optional_file) -> Any:
    """A JSON file's content, or an empty dict if there is none."""
    path = find(name, file)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise InputError(f"{file} of model {name!r} is not valid JSON ({error}). Save the model again.") from error


rare_settings = partial(settings_in, find=rare_file)


def library(package: str) -> Any:
    """An extra's module, or None if it is not installed."""
    module = package.replace("-", "_")
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if error.name == module:
            return None
        raise InputError(f"{package} is installed, but does not load ({error}). {installing(package)}") from error


def installing(package: str) -> str:
    return f"Install it with: pip install 'tinysearch-nas[{package}]'"


def public_name(name: str) -> str:
    """A model's name without the folders above it, which an export should not give away."""
    return Path(name).name if Path(name).is_dir() else name


def _download(name: str, file: str, revision: str | None) -> Path | None:
    """None if the server says that there is no such file."""
    try:
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        # A mirror says so with a bare 404, which huggingface_hub takes for an outage, and does not remember.
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) != 404:
            raise
    if revision:
        mark = Path(
            huggingface_hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", ".no_exist", revision, file
        )
        with suppress(OSError):
            if mark.resolve().is_relative_to(Path(huggingface_hub.constants.HF_HUB_CACHE).resolve()):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
    return None


def _listed(name: str, otherwise: list[str]) -> list[str]:
    """Later versions of huggingface_hub keep the list of files of a model that was downloaded whole."""
    with suppress(Exception):  # earlier ones have neither the function nor its error
        return [each.path for each in huggingface_hub.get_cached_repo_tree(name, revision=commit(name))]
    return otherwise


def _failure(name: str, part: str, error: Exception) -> InputError:
    return InputError(f"Cannot load the {part} of model {name!r}. {_cure(name, error)} ({_cause(error)})")


def _cause(error: Exception) -> str:
    return str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__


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
