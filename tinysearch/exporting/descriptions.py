"""The small files from which other libraries learn how to run an export."""

from typing import Any

from tokenizers import Tokenizer

from tinysearch.tasks import task_for
from tinysearch.tokenization import cutting_at
from tinysearch.workdir.export_folder import Manifest
from tinysearch.workdir.records import as_json

_TOKEN_IDS = ("pad", "bos", "eos", "cls", "sep")
_POOLING_FLAGS = {"first": "cls_token", "mean": "mean_tokens", "max": "max_tokens"}


def tokenizer_files(manifest: Manifest, tokenizer: Tokenizer, settings: dict[str, Any]) -> dict[str, bytes]:
    padded, pad_token = cutting_at(tokenizer, manifest.max_length), settings.get("pad_token", "[PAD]")
    padded.enable_padding(pad_id=tokenizer.token_to_id(pad_token) or 0, pad_token=pad_token)
    limits = {"model_max_length": manifest.max_length, "model_input_names": manifest.spec.input_names}
    return {
        "tokenizer.json": f"{padded.to_str()}\n".encode(),
        "tokenizer_config.json": as_json(settings | limits),
        "special_tokens_map.json": as_json({key: value for key, value in settings.items() if key.endswith("_token")}),
    }


def head_settings(manifest: Manifest, tokenizer: Tokenizer, tokenizer_settings: dict[str, Any]) -> dict[str, Any]:
    """What any `config.json` says of the outputs and the special tokens."""
    head, problem_type = manifest.spec.head, None if manifest.goal.is_general else task_for(manifest.goal).problem_type
    tokens = {role: tokenizer_settings.get(f"{role}_token") for role in _TOKEN_IDS}
    settings: dict[str, Any] = {
        f"{role}_token_id": token and tokenizer.token_to_id(token) for role, token in tokens.items()
    }
    if head.output == "logits":
        names = manifest.goal.classes or ("score",)
        settings |= {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}
    if problem_type == "regression":
        # Without this, CrossEncoder would always put the scores through a sigmoid.
        activation = "activation.Sigmoid" if manifest.goal.sigmoid else "linear.Identity"
        settings["sentence_transformers"] = {"activation_fn": f"torch.nn.modules.{activation}"}
        # The one type for which the pipelines of both Python and JavaScript apply it.
        problem_type = "multi_label_classification" if manifest.goal.sigmoid else problem_type
    return settings | ({"problem_type": problem_type} if problem_type else {})


def graph_config(manifest: Manifest, model_type: str) -> dict[str, Any]:
    """For loaders of `model.onnx`. An embedder's width is that of its vectors."""
    head, backbone = manifest.spec.head, manifest.spec.backbone
    return {
        "model_type": model_type,
        "vocab_size": backbone.vocabulary,
        "max_position_embeddings": max(backbone.positions, manifest.max_length),
        **({"hidden_size": head.outputs, "num_attention_heads": 1} if head.output == "embedding" else {}),
    }


def embedder_files(
    manifest: Manifest, width: int, pooling: str, encoder: str = "", dense: tuple[str, ...] = ()
) -> dict[str, bytes]:
    """sentence-transformers' modules, over token vectors of this width. `encoder` and `dense` are folders."""
    modules = [(encoder, "Transformer"), ("1_Pooling", "Pooling"), *((folder, "Dense") for folder in dense)]
    modules += [(f"{len(modules)}_Normalize", "Normalize")] * manifest.spec.head.unit_length
    kept = manifest.goal.embedder_settings
    default = kept.get("prompts", {}).get(kept.get("default_prompt_name"))
    # A prefix that only stands for the default prompt was no prompt for that role in the teacher.
    prefixes = {} if set(manifest.goal.prefixes.values()) == {default} else manifest.goal.prefixes
    prompts = kept.get("prompts", {}) | prefixes | ({"document": prefixes["passage"]} if "passage" in prefixes else {})
    settings = {"prompts": prompts, "similarity_fn_name": "cosine"} | kept | {"prompts": prompts}
    if settings.get("default_prompt_name") not in prompts:
        settings.pop("default_prompt_name", None)
    flags = {f"pooling_mode_{flag}": name == pooling for name, flag in _POOLING_FLAGS.items()}
    return {
        "modules.json": as_json(
            [
                {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
                for index, (path, kind) in enumerate(modules)
            ]
        ),
        "1_Pooling/config.json": as_json({"word_embedding_dimension": width} | flags),
        "sentence_bert_config.json": as_json({"max_seq_length": manifest.max_length, "do_lower_case": False}),
        "config_sentence_transformers.json": as_json(settings),
    }
