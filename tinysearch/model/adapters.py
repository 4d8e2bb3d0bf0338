"""LoRA and peft's other adapters, beside their base weights or apart from them."""

import re
import warnings
from pathlib import Path
from typing import Any

from torch import Tensor

from tinysearch.errors import InputError
from tinysearch.model import repository
from tinysearch.model.weight_files import saved_tensors, weight_files

_WRAPPING = re.compile(r"^base_model\.(model\.)?|(?<=\.)(base_layer|modules_to_save(\.default)?)\.")


def adapter_settings(name: str) -> dict[str, Any]:
    """Empty if the model has no adapter."""
    settings: dict[str, Any] = repository.rare_settings(name, repository.ADAPTER)
    if not settings and Path(name).is_dir() and (files := weight_files(name, "adapter")):
        raise InputError(
            f"Model {name!r} has {files[0].name} but no {repository.ADAPTER}. Save the adapter again, or remove it."
        )
    return settings


def base_of(name: str) -> str:
    """The model whose weights an adapter changes. That is the model itself, unless it holds only the adapter."""
    if not (settings := adapter_settings(name)) or weight_files(name):
        return name
    base = settings.get("base_model_name_or_path") or ""
    folders = [each for each in (Path(base), Path(name, "..", base)) if each.is_dir() and weight_files(str(each))]
    try:
        if base and (folders or (not Path(base).is_dir() and repository.commit(base))):
            return str(folders[0].resolve()) if folders else base
    except InputError as error:
        raise InputError(
            f"{name!r} is an adapter for another model, which {repository.ADAPTER} names. {error}"
        ) from error
    raise InputError(
        f"{name!r} is an adapter, and its base model ({base!r}) has no weights. "
        f"Correct base_model_name_or_path in its {repository.ADAPTER}."
    )


def adapter_tensors(name: str) -> dict[str, Tensor]:
    """Under the names that the base model has for their modules."""
    saved = saved_tensors(name, "adapter") if adapter_settings(name) else {}
    return {_WRAPPING.sub("", key): tensor for key, tensor in saved.items()}


def merging_fault(name: str) -> str | None:
    kind = adapter_settings(name).get("peft_type", "LORA")
    return None if kind == "LORA" else f"has an adapter of the kind {kind}"


def with_adapter(name: str, model: Any, *, merge: bool) -> Any:
    """peft skips weights whose names it does not find, so they are counted here."""
    if (peft := repository.library("peft")) is None:
        raise InputError(f"Model {name!r} has an adapter, which needs peft. {repository.installing('peft')}")
    saved = adapter_tensors(name)
    if not saved:
        raise InputError(f"Model {name!r} has {repository.ADAPTER} but no adapter_model.safetensors. Save it again.")
    words = next(key for key, module in model.named_modules() if module is model.get_input_embeddings())
    if (table := saved.get(f"{words}.weight")) is not None:
        model.resize_token_embeddings(len(table), mean_resizing=False)
    is_bare = any(key.startswith(f"{child}.") for key in saved for child, _ in model.base_model.named_children())

    def load(**options: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            whole = peft.PeftModel.from_pretrained(
                model.base_model if is_bare else model, name, torch_device="cpu", **options
            )
            state = peft.get_peft_model_state_dict(whole, save_embedding_layers=table is not None)
        if lost := sorted(saved.keys() - {_WRAPPING.sub("", key) for key in state}):
            raise InputError(
                f"The adapter of {name!r} has weights that its base model has no place for, such as {lost[0]}. "
                "Merge it with peft's merge_and_unload, and give the folder that you save."
            )
        whole = whole.merge_and_unload() if merge else whole
        return model if is_bare else whole

    return repository.read(name, "adapter", load)
