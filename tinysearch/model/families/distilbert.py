"""DistilBERT: BERT without segment embeddings, and with a ReLU in its classifier."""

from typing import Any

from tinysearch.architecture import Architecture
from tinysearch.backbone import Backbone
from tinysearch.model.families.family import Family, read_activation


def _describe(config: Any) -> tuple[Backbone, Architecture]:
    backbone = Backbone(
        vocabulary=config.vocab_size,
        positions=config.max_position_embeddings,
        segments=0,
        activation=read_activation(config.activation),
        source_head_size=config.dim // config.n_heads,
    )
    return backbone, Architecture.uniform(config.n_layers, config.dim, config.hidden_dim, config.n_heads, config.dim)


FAMILY = Family(
    describe=_describe,
    embedding_tables={
        "words": "distilbert.embeddings.word_embeddings",
        "positions": "distilbert.embeddings.position_embeddings",
    },
    embedding_norm="distilbert.embeddings.LayerNorm",
    layer="distilbert.transformer.layer.{}.",
    query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    attention_out="attention.out_lin",
    attention_norm="sa_layer_norm",
    ffn_in="ffn.lin1",
    ffn_out="ffn.lin2",
    ffn_norm="output_layer_norm",
    head_dense="pre_classifier",
    head_activation="relu",
    head_out="classifier",
)
