"""A checkpoint's tokenizer as transformers sets it up, and the settings from which transformers rebuilds ours."""

import json
import tempfile
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from tinysearch.errors import InputError
from tinysearch.model import hub, repository
from tinysearch.model.adapters import base_of
from tinysearch.tokenization import cutting_at

_SPECIAL_TOKENS = ("cls_token", "sep_token", "pad_token", "unk_token", "mask_token", "bos_token", "eos_token")
_SETTINGS = ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space", "trim_offsets")
# It takes tokenizer.json as it is, under this name in transformers 4 and 5.
_PLAIN_CLASS = "PreTrainedTokenizerFast"
_STEPS = ("normalizer", "pre_tokenizer", "model")
_PROBE = ("Héllo, WORLD 你好 ", " it's  two\nlines")


def load_tokenizer(name: str) -> Any:
    config, base = hub.load_config(name), base_of(name)
    if base != name and not any(repository.optional_file(name, f"tokenizer{end}.json") for end in ("", "_config")):
        return load_tokenizer(base)

    # A cache may hold tokenizer.json alone, and transformers would then guess the settings from the model's family.
    repository.rare_file(name, "tokenizer_config.json")

    def load(local_files_only: bool, revision: str | None) -> Any:
        options = {"config": config, "trust_remote_code": False, "local_files_only": local_files_only}
        loaded: Any = transformers.AutoTokenizer.from_pretrained(name, revision=revision, **options)
        # Given no tokenizer files, transformers builds one that knows only the special tokens.
        if loaded.is_fast and len(loaded) > len(loaded.all_special_tokens):
            return loaded
        fault = f"Model {name!r} has no usable tokenizer. Save its tokenizer.json beside the weights."
        raise OSError(fault) if local_files_only else InputError(fault)

    return repository.read(name, "tokenizer", load)


def backend_of(tokenizer: Any) -> Tokenizer:
    """A copy that cuts the same end off a long text. `cutting_at` then says where."""
    copy = cutting_at(tokenizer.backend_tokenizer, None)
    copy.enable_truncation(2**31, direction=tokenizer.truncation_side)
    return copy


def tokenizer_settings(tokenizer: Any) -> dict[str, Any]:
    """For `tokenizer_config.json`. transformers rebuilds part of a tokenizer from its class and these."""
    stated = {key: value for key, value in tokenizer.init_kwargs.items() if key in _SETTINGS}
    special = {role: str(token) for role in _SPECIAL_TOKENS if (token := getattr(tokenizer, role))}
    return stated | special | {"tokenizer_class": type(tokenizer).__name__}


def settings_that_rebuild(tokenizer: Tokenizer, settings: dict[str, Any], model_type: str) -> dict[str, Any]:
    """The family's own class stays only if it gives this very tokenizer. transformers.js needs it for segment ids."""
    if tokenizer.truncation and tokenizer.truncation["direction"] == "left":
        settings = settings | {"truncation_side": "left"}
    if settings["tokenizer_class"] != "TokenizersBackend" and _rebuilds(tokenizer, settings, model_type):
        return settings
    return settings | {"tokenizer_class": _PLAIN_CLASS}


def _rebuilds(tokenizer: Tokenizer, settings: dict[str, Any], model_type: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="tinysearch-") as folder:
        tokenizer.save(str(Path(folder, "tokenizer.json")))
        Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
        rebuilt: Any = transformers.AutoTokenizer.from_pretrained(
            folder, config=transformers.AutoConfig.for_model(model_type), trust_remote_code=False
        )
    ours, theirs = (json.loads(each.to_str()) for each in (tokenizer, rebuilt.backend_tokenizer))
    whole = cutting_at(tokenizer, None)
    return (
        all(ours[step] == theirs[step] for step in _STEPS)
        and whole.encode(*_PROBE).ids == rebuilt(*_PROBE)["input_ids"]
    )
