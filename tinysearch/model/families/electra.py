"""ELECTRA: BERT whose embeddings may be narrower than its layers, with a GELU in its classifier."""

from dataclasses import replace
from typing import Any

from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec
from tinysearch.model.families import bert


def _describe(config: Any) -> tuple[Backbone, Architecture]:
    backbone, architecture = bert.describe(config)
    width = config.embedding_size if config.embedding_size != config.hidden_size else None
    return replace(backbone, embedding_width=width), architecture


def _settings(spec: ModelSpec, shape: Architecture) -> dict[str, Any]:
    return bert.FAMILY.settings(spec, shape) | {"embedding_size": spec.backbone.embedding_width or shape.hidden}


FAMILY = replace(
    bert.FAMILY,
    describe=_describe,
    settings=_settings,
    text_head=lambda config: Head(config.num_labels, "first", "gelu"),
    prefix="electra.",
    embedding_projection="embeddings_project",
    head_dense="classifier.dense",
    head_out="classifier.out_proj",
)
