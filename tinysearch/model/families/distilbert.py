"""DistilBERT: BERT without segment embeddings, and with a ReLU in its classifier."""

from typing import Any

from tinysearch.architectures import Architecture, Backbone, Head
from tinysearch.model.families.family import Family, read_activation, read_architecture


def _describe(config: Any) -> tuple[Backbone, Architecture]:
    backbone = Backbone(
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        segments=0,
        activation=read_activation(config.activation),
        source_head_size=config.dim // config.n_heads,
    )
    return backbone, read_architecture(config, config.hidden_dim)


FAMILY = Family(
    describe=_describe,
    settings=lambda _, shape: {"hidden_dim": shape.layers[0].ffn, "sinusoidal_pos_embds": False},
    text_head=lambda config: Head(config.num_labels, "first", "relu"),
    prefix="distilbert.",
    embedding_tables={"words": "embeddings.word_embeddings", "positions": "embeddings.position_embeddings"},
    embedding_norm="embeddings.LayerNorm",
    layer="transformer.layer.{}.",
    query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    attention_out="attention.out_lin",
    attention_norm="sa_layer_norm",
    ffn_in="ffn.lin1",
    ffn_out="ffn.lin2",
    ffn_norm="output_layer_norm",
    head_dense="pre_classifier",
    head_out="classifier",
)
