"""RoBERTa and XLM-R: BERT whose positions start after the padding id."""

from dataclasses import replace
from typing import Any

from tinysearch.architectures import Architecture, Backbone
from tinysearch.model.families import bert


def _describe(config: Any) -> tuple[Backbone, Architecture]:
    backbone, architecture = bert.describe(config)
    return replace(backbone, positions=backbone.positions - config.pad_token_id - 1), architecture


FAMILY = replace(
    bert.FAMILY, describe=_describe, prefix="roberta.", head_dense="classifier.dense", head_out="classifier.out_proj"
)
