"""ModernBERT: norms before blocks, rotary positions, gated FFNs, and windows in most layers."""

from typing import Any

from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec
from tinysearch.model.families.family import Family, UnsupportedError, read_activation, read_architecture

_LOCAL, _GLOBAL = "sliding_attention", "full_attention"


def _describe(config: Any) -> tuple[Backbone, Architecture]:
    rotations = [config.rope_parameters[kind] for kind in config.layer_types]
    if scaled := [each["rope_type"] for each in rotations if each["rope_type"] != "default"]:
        raise UnsupportedError(f"has scaled rotary positions ({scaled[0]})")
    backbone = Backbone(
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        segments=0,
        activation=read_activation(config.hidden_activation),
        norm_epsilon=config.norm_eps,
        source_head_size=config.hidden_size // config.num_attention_heads,
        pre_norm=True,
        gated=True,
        rotary_bases=tuple(float(each["rope_theta"]) for each in rotations),
        windows=tuple(config.local_attention // 2 if kind == _LOCAL else 0 for kind in config.layer_types),
    )
    return backbone, read_architecture(config, config.intermediate_size)


def _settings(spec: ModelSpec, shape: Architecture) -> dict[str, Any]:
    """The checkpoints have no biases, but ours learn some."""
    return dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), True) | {
        "intermediate_size": shape.layers[0].ffn,
        "layer_types": [_LOCAL if spec.backbone.window(layer.source) else _GLOBAL for layer in shape.layers],
        "classifier_pooling": "mean" if spec.head.pooling == "mean" else "cls",
    }


def _text_head(config: Any) -> Head:
    dense = read_activation(config.classifier_activation)
    return Head(config.num_labels, "mean" if config.classifier_pooling == "mean" else "first", dense, normed=True)


FAMILY = Family(
    describe=_describe,
    settings=_settings,
    text_head=_text_head,
    prefix="model.",
    embedding_tables={"words": "embeddings.tok_embeddings"},
    embedding_norm="embeddings.norm",
    layer="layers.{}.",
    query_key_value=("attn.Wqkv",),
    attention_out="attn.Wo",
    attention_norm="attn_norm",
    ffn_in="mlp.Wi",
    ffn_out="mlp.Wo",
    ffn_norm="mlp_norm",
    final_norm="final_norm",
    head_dense="head.dense",
    head_norm="head.norm",
    head_out="classifier",
    span_out="classifier",
)
