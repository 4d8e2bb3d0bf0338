"""Reading checkpoints through transformers. No remote code runs."""

import hashlib
import json
import re
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers

from tinysearch.errors import InputError, first_few
from tinysearch.model import repository
from tinysearch.model.adapters import adapter_settings, adapter_tensors, base_of, merging_fault, with_adapter
from tinysearch.model.checkpoint import read_description, task_export
from tinysearch.model.heads import FoundHead, find_head
from tinysearch.model.repository import CONFIG, MODULES, SAFE_LOADING
from tinysearch.model.weight_files import saved_tensors, stray_files
from tinysearch.progress import warn

_CHECKPOINT_STEMS = (
    "adapter",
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
_NOT_OURS = (
    "architectures",
    "id2label",
    "label2id",
    "problem_type",
    "transformers_version",
    "auto_map",
    "dtype",
    "sentence_transformers",
    "sbert_ce_default_activation_function",
)
# Stands in a config for a checkpoint that transformers cannot load.
_OUR_CLASS = "TinysearchEncoder"
# On a machine with CUDA these families fetch a kernel from the Hub, and no option stops them.
_KERNEL_FAMILIES = ("mra", "rwkv", "yoso")


def load_config(name: str) -> Any:
    """Read a model's config, and keep it from making transformers fetch a kernel, which is code, from the Hub."""
    config = _saved_config(name)
    config._attn_implementation = config._experts_implementation = None
    if getattr(config, "quantization_config", None):
        raise InputError(
            f"Model {name!r} is quantised, and transformers may fetch code from the Hub to run it. "
            "Give the model that it was quantised from."
        )
    if config.model_type in _KERNEL_FAMILIES and torch.cuda.is_available():
        raise InputError(
            f"Model {name!r} is a {config.model_type} model, for which transformers fetches code from the Hub if "
            "there is a GPU. Hide the GPU with CUDA_VISIBLE_DEVICES=-1, or give another model."
        )
    return config


def _saved_config(name: str) -> Any:
    """Read the config as saved. It is blank for a sentence-transformers model with no transformer in its top folder."""
    if own := read_description(name):
        return transformers.AutoConfig.for_model(**own.model_settings, architectures=[_OUR_CLASS])
    settings = repository.settings_in(name, CONFIG)
    if not settings and adapter_settings(name) and base_of(name) != name:
        return load_config(base_of(name))
    if settings.get("model_type") in (None, "model2vec") and repository.rare_file(name, MODULES):
        return transformers.PreTrainedConfig()
    repository.required_file(name, CONFIG)
    # AutoTinyBERT's authors save a BERT config with a Q/K/V width, and without a model type.
    if "qkv_size" in settings and "model_type" not in settings:
        return transformers.AutoConfig.for_model("bert", **settings | {"architectures": [_OUR_CLASS]})
    return repository.read(
        name, "config", partial(transformers.AutoConfig.from_pretrained, name, trust_remote_code=False)
    )


def is_transformers_model(name: str) -> bool:
    config = load_config(name)
    return bool(config.model_type and config.architectures != [_OUR_CLASS])


def saved_head(name: str) -> FoundHead:
    files = Path(name).absolute().iterdir() if Path(name).is_dir() else ()
    return _saved_head(name, tuple((path, path.stat().st_mtime_ns) for path in files if path.is_file()))


@lru_cache(maxsize=8)
def _saved_head(name: str, _state_of_files: object) -> FoundHead:
    if task_export(name) or not is_transformers_model(name):
        return FoundHead(None, 0)
    # An adapter's own matrices have no such ending, or are named after its method.
    whole = {key: each for key, each in adapter_tensors(name).items() if key.endswith((".weight", ".bias"))}
    shapes = {key: each.shape for key, each in (saved_tensors(base_of(name)) | whole).items() if "lora_" not in key}
    find = partial(find_head, load_config(name), shapes, adapter_settings(name).get("task_type"))
    return repository.read(name, "weights", lambda **_: find())


def head_config(name: str) -> Any:
    """The config, with as many classes as the head has outputs, and with what simpletransformers keeps elsewhere."""
    config, head = load_config(name), saved_head(name)
    if head.kind and head.outputs != config.num_labels:
        config.num_labels = head.outputs
    if head.kind and config.problem_type is None:
        arguments = repository.settings_in(name, "model_args.json") if Path(name).is_dir() else {}
        is_multilabel = re.search("multi_?label", " ".join(config.architectures or ()), re.IGNORECASE)
        config.problem_type = "multi_label_classification" if is_multilabel else None
        config.problem_type = "regression" if arguments.get("regression") else config.problem_type
        if len(labels := arguments.get("labels_list") or ()) == config.num_labels and not has_named_classes(config):
            config.id2label = dict(enumerate(map(str, labels)))
    return config


def has_named_classes(config: Any) -> bool:
    return any(not label.startswith("LABEL_") for label in class_names(config))


def load_model(name: str, kind: str | None, *, merge: bool = True) -> tuple[Any, set[str]]:
    """The model under a head of this kind, or under none, and the weights that the checkpoint lacks."""
    config, adapted = head_config(name), adapter_tensors(name)
    options = SAFE_LOADING | {"config": config, "output_loading_info": True, "ignore_mismatched_sizes": True}
    auto = getattr(transformers, f"AutoModelFor{kind}" if kind else "AutoModel")
    # With peft installed, transformers would ask the Hub for an adapter even when told to keep to the cache.
    load = partial(
        auto.from_pretrained, name, trust_remote_code=False, adapter_kwargs={"local_files_only": True}, **options
    )
    if adapter_settings(name):
        # Given the folder, transformers would apply the adapter too, but not always its head.
        state = saved_tensors(base_of(name))
        load = partial(auto._model_mapping[type(config)].from_pretrained, None, state_dict=state, **options)
    with torch.random.fork_rng(devices=[]):
        # Weights that the checkpoint lacks are drawn at random, and a run must repeat.
        torch.default_generator.manual_seed(0)
        model, report = repository.read(name, "weights", load)
        if not kind and any(key.startswith(f"{model.base_model_prefix}.") for key in adapted):
            headed, missing = load_model(name, saved_head(name).kind or "SequenceClassification")
            return headed.base_model, {key for key in missing if key.startswith(model.base_model_prefix)}
        model = with_adapter(name, model, merge=merge and not merging_fault(name)) if adapter_settings(name) else model
    missing = set(report["missing_keys"]) | {key for key, *_ in report["mismatched_keys"]}
    return model.eval(), missing - adapted.keys()


def report_unread(name: str) -> None:
    """Name all in a checkpoint that may have shaped its outputs where it was made, and has no say here."""
    cure = "If that changes its outputs, label your rows with it and give those as --data."
    if unused := saved_head(name).unused:
        warn(f"{name} has weights that fit no head of transformers, so they are not used: {first_few(unused)}. {cure}")
    if stray := stray_files(name):
        warn(
            f"{name} has weight files that its library does not load, so they are not used: {first_few(stray)}. {cure}"
        )
    config, kind = load_config(name), saved_head(name).kind
    if kind and (own := [each for each in config.architectures or () if not hasattr(transformers, each)]):
        warn(f"{name} was saved by a class of its own ({own[0]}), and is read as a stock For{kind} model. {cure}")
    if classes := [each for auto, each in (getattr(config, "auto_map", None) or {}).items() if "Model" in auto]:
        warn(
            f"{name} names code of its own in auto_map, which is never run: {first_few(classes)}. "
            f"It is read as a plain {config.model_type} model. {cure}"
        )


def model_settings(config: Any) -> dict[str, Any]:
    """The config, without what describes its head or where it came from."""
    written = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in written.items() if key not in _NOT_OURS and not key.startswith("_")}


def revision(name: str) -> str:
    """Something that changes whenever the checkpoint does: a Hub commit, or a hash of a folder's files."""
    if not Path(name).is_dir():
        return f"{name}@{repository.commit(name)}"
    if export := task_export(name):
        return export.manifest.identity
    digest = hashlib.sha256(b"" if (base := base_of(name)) == name else revision(base).encode())
    # sentence-transformers keeps its modules in numbered folders.
    for path in sorted([*Path(name).iterdir(), *Path(name).glob("[0-9]_*/*")]):
        if path.suffix in _CHECKPOINT_SUFFIXES and path.name.startswith(_CHECKPOINT_STEMS):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def class_names(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label[index]) for index in range(config.num_labels))
