"""What it takes to map a family of Hugging Face checkpoints onto the encoder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tinysearch.architectures import Architecture, Backbone, Head, ModelSpec
from tinysearch.architectures.backbone import Activation

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}


class UnsupportedError(Exception):
    """A config asks for what the encoder cannot compute. The message follows the model's name in a sentence."""


@dataclass(frozen=True)
class Family:
    """How to read and write a config, and the names of the modules. All but the head's follow the `prefix`."""

    describe: Callable[[Any], tuple[Backbone, Architecture]]
    # What a subnet changes in the config, besides its depth, hidden width, heads and vocabulary.
    settings: Callable[[ModelSpec, Architecture], dict[str, Any]]
    text_head: Callable[[Any], Head]
    prefix: str
    embedding_tables: Mapping[str, str]
    embedding_norm: str
    layer: str
    # Three modules, or one that holds all three.
    query_key_value: tuple[str, ...]
    attention_out: str
    attention_norm: str
    # In a gated FFN, its second half is the gate.
    ffn_in: str
    ffn_out: str
    ffn_norm: str
    head_dense: str
    head_out: str
    span_out: str = "qa_outputs"
    # A family with this norm has the same dense layer in the heads that read every token.
    head_norm: str = ""
    final_norm: str = ""
    embedding_projection: str = ""
    distance_table: str = ""

    def head(self, config: Any, kind: str) -> Head:
        """The head of the family's model of this kind."""
        head = self.text_head(config)
        if kind == "SequenceClassification":
            return head
        output: Any = "span" if kind == "QuestionAnswering" else "logits"
        return Head(config.num_labels, "none", head.dense if head.normed else None, head.normed, output)


def read_activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise UnsupportedError(f"has the activation {name!r}")
    return _ACTIVATIONS[name]


def read_architecture(config: Any, ffn: int) -> Architecture:
    hidden = config.hidden_size
    return Architecture.uniform(config.num_hidden_layers, hidden, ffn, config.num_attention_heads, hidden)
