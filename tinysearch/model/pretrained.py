"""A Hugging Face checkpoint as our encoder."""

from dataclasses import dataclass, replace

import torch
from tokenizers import Tokenizer

from tinysearch.backbone import Head, ModelSpec, Pooling
from tinysearch.errors import InputError
from tinysearch.model import hub
from tinysearch.model.encoder import Encoder
from tinysearch.model.families import FAMILIES


@dataclass(frozen=True)
class Pretrained:
    """A loaded checkpoint. `classes` is None if it has no trained classification head."""

    encoder: Encoder
    tokenizer: Tokenizer
    special_tokens: dict[str, str]
    classes: tuple[str, ...] | None
    model_type: str

    def with_new_head(self, outputs: int, pooling: Pooling) -> Encoder:
        """The encoder under an untrained linear head."""
        weights = {name: w for name, w in self.encoder.weights.items() if not name.startswith("head/")}
        weights["head/out"] = torch.zeros(self.encoder.architecture.hidden, outputs)
        weights["head/out_bias"] = torch.zeros(outputs)
        spec = replace(self.encoder.spec, head=Head(outputs, pooling, dense=None))
        return Encoder(spec, self.encoder.architecture, weights)


def load_pretrained(name: str) -> Pretrained:
    """Load a model of a supported family from the Hub or a folder."""
    config = hub.load_config(name)
    family = FAMILIES.get(config.model_type)
    if family is None or getattr(config, "is_decoder", False):
        kind = "a decoder" if family else f"a {config.model_type} model"
        raise InputError(
            f"Model {name!r} is {kind}; --model takes encoders of type {' or '.join(FAMILIES)}. If it is "
            "fine-tuned for your labels, give it as --teacher, with --model sentence-transformers/all-MiniLM-L6-v2."
        )
    backbone, architecture = family.describe(config)
    loaded = hub.load_tokenizer(name)
    tokenizer, special_tokens = loaded.backend_tokenizer, hub.special_tokens(loaded)
    if tokenizer.get_vocab_size() > backbone.vocabulary:
        raise InputError(
            f"The tokenizer of {name!r} has {tokenizer.get_vocab_size()} tokens, but the model has embeddings "
            f"for {backbone.vocabulary}. Save the tokenizer that it was trained with beside it."
        )
    model, missing = hub.load_classifier(name)
    if lacking := sorted(key for key in missing if not key.startswith((family.head_dense, family.head_out))):
        raise InputError(f"Model {name!r} lacks {len(lacking)} weights, such as {lacking[0]}. Use a whole checkpoint.")
    spec = ModelSpec(backbone, Head(config.num_labels, "first", family.head_activation))
    encoder = Encoder(spec, architecture, family.convert(model.state_dict(), architecture))
    classes = hub.class_names(config) if hub.classifies_texts(config) and not missing else None
    return Pretrained(encoder, tokenizer, special_tokens, classes, config.model_type)
