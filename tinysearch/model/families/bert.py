"""BERT, and the many small models that share its layout, such as MiniLM."""

from typing import Any

from tinysearch.architectures import Architecture, Backbone, Head
from tinysearch.model.families.family import Family, UnsupportedError, read_activation, read_architecture


def describe(config: Any) -> tuple[Backbone, Architecture]:
    if (positions := getattr(config, "position_embedding_type", "absolute")) != "absolute":
        raise UnsupportedError(f"has {positions!r} positions")
    backbone = Backbone(
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        segments=getattr(config, "type_vocab_size", 0),
        activation=read_activation(config.hidden_act),
        norm_epsilon=config.layer_norm_eps,
        source_head_size=config.hidden_size // config.num_attention_heads,
    )
    return backbone, read_architecture(config, config.intermediate_size)


FAMILY = Family(
    describe=describe,
    settings=lambda _, shape: {"intermediate_size": shape.layers[0].ffn},
    text_head=lambda config: Head(config.num_labels, "first", "tanh"),
    prefix="bert.",
    embedding_tables={
        "words": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "segments": "embeddings.token_type_embeddings",
    },
    embedding_norm="embeddings.LayerNorm",
    layer="encoder.layer.{}.",
    query_key_value=("attention.self.query", "attention.self.key", "attention.self.value"),
    attention_out="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    ffn_in="intermediate.dense",
    ffn_out="output.dense",
    ffn_norm="output.LayerNorm",
    head_dense="bert.pooler.dense",
    head_out="classifier",
)
