"""What sentence-transformers stacks on an encoder, read from its files. A setting that is not known is a fault."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from tinysearch.architectures import Head, Pooling
from tinysearch.errors import InputError
from tinysearch.model import repository
from tinysearch.model.repository import MODULES, rare_settings, settings_in

SETTINGS = "config_sentence_transformers.json"
_ENCODER_SETTINGS = "sentence_bert_config.json"
_OLDER_NAMES = [
    f"sentence_{each}_config.json" for each in ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_POOLINGS: dict[str, Pooling] = {"cls": "first", "mean": "mean", "max": "max"}
_PROMPT_NAMES = {"query": ("query",), "passage": ("passage", "document", "corpus")}
_VECTOR = ("sentence_embedding",)
# Each setting that is honoured or changes no output, with the values for which that holds. Empty means any.
_KNOWN: dict[str, Mapping[str, tuple[object, ...]]] = {
    "model": dict.fromkeys(("__version__", "model_type", "prompts", "default_prompt_name", "similarity_fn_name"), ())
    | dict.fromkeys(("activation_fn", "keep_in_fp32_modules", "requirements"), ()),
    "Transformer": dict.fromkeys(("max_seq_length", "do_lower_case", "unpad_inputs"), ())
    | {
        "transformer_task": ("feature-extraction", "sequence-classification"),
        "module_output_name": ("token_embeddings", "scores"),
        "modality_config": tuple(
            {"text": {"method": "forward", "method_output_name": each}} for each in ("last_hidden_state", "logits")
        ),
    },
    "Pooling": dict.fromkeys(("word_embedding_dimension", "embedding_dimension"), ())
    | dict.fromkeys(("pooling_mode_cls_token", "pooling_mode_mean_tokens", "pooling_mode_max_tokens"), ())
    | {"pooling_mode": tuple(_POOLINGS), "include_prompt": ()},
    "Dense": dict.fromkeys(("in_features", "out_features", "bias", "activation_function"), ())
    | {"module_input_name": _VECTOR, "module_output_name": _VECTOR},
    "Normalize": {"module_input_name": _VECTOR, "module_output_name": _VECTOR},
    "Dropout": {"dropout": ()},
}


@dataclass(frozen=True)
class Embedder:
    """How a model makes one vector of a text. The defaults serve for a model that does not say.

    With `faults`, the rest does not describe it in full, and only its own library can run it.
    """

    pooling: Pooling = "mean"
    unit_length: bool = False
    max_length: int | None = None
    lower_case: bool = False
    prefixes: dict[str, str] = field(default_factory=dict)
    # A dense layer after the pooling: its matrix, its bias, and whether a tanh follows.
    dense: tuple[Tensor, Tensor, bool] | None = None
    # What its library's users see beside the vectors: other prompts, the default one, and the similarity.
    settings: dict[str, Any] = field(default_factory=dict)
    faults: tuple[str, ...] = ()

    def as_head(self, hidden: int) -> tuple[Head, dict[str, Tensor]]:
        matrix, bias, squashed = self.dense or (torch.eye(hidden), torch.zeros(hidden), False)
        size = len(bias)
        head = Head(size, self.pooling, "tanh" if squashed else None, output="embedding", unit_length=self.unit_length)
        if not squashed:
            return head, {"head/out": matrix.T.contiguous(), "head/out_bias": bias}
        return head, {
            "head/in": torch.cat([matrix, torch.zeros(hidden - size, hidden)]),
            "head/in_bias": torch.cat([bias, torch.zeros(hidden - size)]),
            "head/out": torch.eye(hidden, size),
            "head/out_bias": torch.zeros(size),
        }

    def with_fault(self, *faults: str) -> "Embedder":
        return replace(self, faults=(*self.faults, *faults))


def modules_of(name: str, *, expected: bool = True) -> list[tuple[str, str]]:
    """Each one's kind and folder."""
    listed = (settings_in if expected else rare_settings)(name, MODULES)
    try:
        modules = [(str(each["type"]), str(each["path"])) for each in listed]
    except (KeyError, TypeError) as error:
        raise InputError(f"{MODULES} of model {name!r} is not a list of modules. Save the model again.") from error
    if foreign := [kind for kind, _ in modules if not kind.startswith("sentence_transformers.")]:
        raise InputError(
            f"Model {name!r} has a module with code of its own ({foreign[0]}), and remote code is never run. "
            "Use another model."
        )
    return [(kind.rpartition(".")[2], folder) for kind, folder in modules]


def saved_class(name: str, *, expected: bool = True) -> str | None:
    """The class of sentence-transformers that saved the model, if any did."""
    modules = modules_of(name, expected=expected)
    settings = settings_in(name, SETTINGS) if modules or Path(name).is_dir() else {}
    kind: str | None = settings.get("model_type") or ("SentenceTransformer" if modules else None)
    if kind not in (None, "SentenceTransformer", "CrossEncoder"):
        raise InputError(f"Model {name!r} is a {kind}, which gives no single dense vector or score. Use another model.")
    return kind


def is_embedder(name: str) -> bool:
    return saved_class(name) == "SentenceTransformer"


def read_embedder(name: str) -> Embedder:
    modules, saver = modules_of(name), saved_class(name)
    overall = settings_in(name, SETTINGS) if saver else {}
    prompts = {key: text for key, text in (overall.get("prompts") or {}).items() if text}
    default = prompts.get(overall.get("default_prompt_name") or "")
    prefixes = {role: prompts[key] for role, keys in _PROMPT_NAMES.items() for key in keys if key in prompts}
    prefixes = prefixes or (dict.fromkeys(_PROMPT_NAMES, default) if default else {})
    # The E5 models need these, but only their cards say so.
    if not prefixes and "e5" in Path(name).name.lower().split("-") and "instruct" not in name:
        prefixes = {"query": "query: ", "passage": "passage: "}
    others = {key: text for key, text in prompts.items() if key not in ("query", "passage", "document")}
    kept = {"prompts": others, "default_prompt_name": default and overall["default_prompt_name"]}
    kept |= {"similarity_fn_name": (similarity := overall.get("similarity_fn_name")) != "cosine" and similarity}
    embedder = Embedder(prefixes=prefixes, settings={key: value for key, value in kept.items() if value})
    embedder = embedder.with_fault(*_unknown("model", overall))
    for place, (kind, folder) in enumerate(modules):
        embedder = _with_module(embedder, name, kind, folder, is_first=not place)
    if saver == "CrossEncoder":
        return embedder.with_fault(
            *["a default prompt"] * bool(default), *(f"a {kind} module" for kind, _ in modules[1:])
        )
    poolings = sum(kind == "Pooling" for kind, _ in modules)
    return embedder.with_fault(f"{poolings} Pooling modules") if modules and poolings != 1 else embedder


def _with_module(embedder: Embedder, name: str, kind: str, folder: str, *, is_first: bool) -> Embedder:
    if kind not in _KNOWN or (kind == "Transformer") != is_first or (is_first and folder):
        return embedder.with_fault(f"a {kind} module at {folder!r}")
    if kind == "Transformer":
        older = (settings_in(name, each) for each in (_ENCODER_SETTINGS, *_OLDER_NAMES * Path(name).is_dir()))
        settings: dict[str, Any] = next(filter(None, older), {})
    else:
        # The Hub's older models have no folder for a module without weights.
        is_asked = kind in ("Pooling", "Dense") or Path(name).is_dir()
        settings = settings_in(name, f"{folder}/config.json") if is_asked else {}
    embedder = embedder.with_fault(*_unknown(kind, settings))
    match kind:
        case "Transformer":
            return replace(
                embedder, max_length=settings.get("max_seq_length"), lower_case=bool(settings.get("do_lower_case"))
            )
        case "Pooling":
            return _with_pooling(embedder, settings)
        case "Dense":
            return _with_dense(embedder, repository.optional_file(name, f"{folder}/model.safetensors"), settings)
    return replace(embedder, unit_length=embedder.unit_length or kind == "Normalize")


def _unknown(kind: str, settings: Mapping[str, object]) -> Iterator[str]:
    for key, value in settings.items():
        allowed = _KNOWN[kind].get(key)
        if value and (allowed is None or (allowed and value not in allowed)):
            yield f"the setting {key}={value!r:.60}"


def _with_pooling(embedder: Embedder, settings: Mapping[str, Any]) -> Embedder:
    flagged = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True and "_mode_" in key]
    mode = str(settings.get("pooling_mode") or "+".join(flagged).removesuffix("_tokens").removesuffix("_token"))
    if not settings.get("include_prompt", True):
        embedder = embedder.with_fault("the setting include_prompt=False")
    if mode in _POOLINGS:
        return replace(embedder, pooling=_POOLINGS[mode])
    return embedder if embedder.faults else embedder.with_fault(f"the pooling {mode or settings!r}")


def _with_dense(embedder: Embedder, path: Path | None, settings: Mapping[str, Any]) -> Embedder:
    activation = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if embedder.dense or embedder.unit_length:
        return embedder.with_fault("a Dense module after another, or after Normalize")
    if activation not in ("Tanh", "Identity") or path is None:
        return embedder.with_fault(f"a Dense module with {activation if path else 'no safetensors file'}")
    weights = load_file(path)
    matrix = weights["linear.weight"].float()
    if activation == "Tanh" and matrix.shape[0] > matrix.shape[1]:
        return embedder.with_fault("a Dense module that widens its vectors")
    return replace(
        embedder, dense=(matrix, weights.get("linear.bias", torch.zeros(len(matrix))).float(), activation == "Tanh")
    )


def output_activation(name: str, config: Any) -> str:
    """What a classifier's outputs go through. Where nothing is stated, one output gets a sigmoid in both libraries."""
    in_config = (getattr(config, "sentence_transformers", None) or {}).get("activation_fn")
    stated = settings_in(name, SETTINGS).get("activation_fn") if saved_class(name, expected=False) else None
    stated = stated or in_config or getattr(config, "sbert_ce_default_activation_function", None)
    if not stated:
        return "Sigmoid" if config.num_labels == 1 and config.problem_type != "regression" else "Identity"
    return str(stated).rpartition(".")[2]
