"""MPNet: RoBERTa's layout, with a bias on each head's scores that depends on distance.

All layers share one table of those biases. Ours each get a copy, which follows that layer's order of heads.
"""

from dataclasses import replace
from typing import Any

from tinysearch.architectures import Architecture, Backbone
from tinysearch.model.families import bert, roberta

# transformers fixes all of these, whatever the config says.
_SKIPPED_POSITIONS = 2
_EXACT, _BUCKETS_EACH_WAY, _REACH = 8, 16, 128


def _bucket(distance: int) -> int:
    """Near distances have a bucket each. Beyond those, the next begins whenever the square doubles."""
    span = abs(distance)
    coarse = _EXACT - 1 + (span**2 // _EXACT**2).bit_length()
    return (span if span < _EXACT else min(coarse, _BUCKETS_EACH_WAY - 1)) + _BUCKETS_EACH_WAY * (distance > 0)


def _describe(config: Any) -> tuple[Backbone, Architecture]:
    backbone, architecture = bert.describe(config)
    buckets = tuple(map(_bucket, range(-_REACH, _REACH + 1)))
    positions = backbone.positions - _SKIPPED_POSITIONS
    return replace(backbone, positions=positions, segments=0, distance_buckets=buckets), architecture


FAMILY = replace(
    roberta.FAMILY,
    describe=_describe,
    prefix="mpnet.",
    embedding_tables={"words": "embeddings.word_embeddings", "positions": "embeddings.position_embeddings"},
    query_key_value=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
    attention_out="attention.attn.o",
    attention_norm="attention.LayerNorm",
    distance_table="encoder.relative_attention_bias",
)
