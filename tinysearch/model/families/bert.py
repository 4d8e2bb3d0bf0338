"""BERT, and the many small models that share its layout, such as MiniLM."""

from typing import Any

from tinysearch.architecture import Architecture
from tinysearch.backbone import Backbone
from tinysearch.errors import InputError
from tinysearch.model.families.family import Family, read_activation


def _describe(config: Any) -> tuple[Backbone, Architecture]:
    if (positions := getattr(config, "position_embedding_type", "absolute")) != "absolute":
        raise InputError(f"The model's positions are {positions!r}. Use a BERT with absolute positions.")
    hidden, heads = config.hidden_size, config.num_attention_heads
    backbone = Backbone(
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        segments=config.type_vocab_size,
        activation=read_activation(config.hidden_act),
        norm_epsilon=config.layer_norm_eps,
        source_head_size=hidden // heads,
    )
    return backbone, Architecture.uniform(config.num_hidden_layers, hidden, config.intermediate_size, heads, hidden)


FAMILY = Family(
    describe=_describe,
    embedding_tables={
        "words": "bert.embeddings.word_embeddings",
        "positions": "bert.embeddings.position_embeddings",
        "segments": "bert.embeddings.token_type_embeddings",
    },
    embedding_norm="bert.embeddings.LayerNorm",
    layer="bert.encoder.layer.{}.",
    query_key_value=("attention.self.query", "attention.self.key", "attention.self.value"),
    attention_out="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    ffn_in="intermediate.dense",
    ffn_out="output.dense",
    ffn_norm="output.LayerNorm",
    head_dense="bert.pooler.dense",
    head_activation="tanh",
    head_out="classifier",
)
