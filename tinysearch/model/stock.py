"""A subnet as a plain transformers model, which loads where tinysearch is not installed."""

from dataclasses import replace
from typing import Any

import torch
import transformers

from tinysearch.architectures.backbone import Activation
from tinysearch.model.encoder import Encoder
from tinysearch.model.families import FAMILIES
from tinysearch.model.layout import to_state

# tanh is a straight line this near zero, and the other activations are this far above it.
_NEAR_ZERO, _FAR_ABOVE = 2.0**-12, 64.0


def stock_model(subnet: Encoder, settings: dict[str, Any]) -> Any:
    """`settings` is the source's config, with our labels and token ids. An embedder's head is left out."""
    family, spec, shape = FAMILIES[settings["model_type"]], subnet.spec, subnet.architecture
    config = transformers.AutoConfig.for_model(**settings)
    skipped_positions = config.max_position_embeddings - family.describe(config)[0].positions
    assert shape.layers[0].mixer
    sizes = {
        "num_hidden_layers": len(shape.layers),
        "hidden_size": shape.hidden,
        "num_attention_heads": shape.layers[0].mixer.heads,
        "vocab_size": spec.backbone.vocabulary,
        "max_position_embeddings": spec.backbone.positions + skipped_positions,
    }
    config.update(sizes | family.settings(spec, shape))
    if spec.head.output in ("embedding", "hidden"):
        kind = ""
    elif spec.head.pooling == "none":
        kind = "ForQuestionAnswering" if spec.head.output == "span" else "ForTokenClassification"
    else:
        kind, dense = "ForSequenceClassification", family.text_head(config).dense
        assert dense
        subnet = subnet if spec.head.dense else _with_dense(subnet, dense)
    model = getattr(transformers, f"AutoModel{kind}").from_config(config)
    state = to_state(family, subnet, skipped_positions)
    if not kind:
        state = {name.removeprefix(family.prefix): w for name, w in state.items() if name.startswith(family.prefix)}
        # The pooler is never read.
        state |= {name: torch.zeros_like(w) for name, w in model.state_dict().items() if name.startswith("pooler.")}
    model.load_state_dict(state)
    return model.eval()


def _with_dense(subnet: Encoder, activation: Activation) -> Encoder:
    """The same function under the dense layer that the family's classifier has, and our own new heads lack."""
    gain, shift = (_NEAR_ZERO, 0.0) if activation == "tanh" else (1.0, _FAR_ABOVE)
    hidden, out = subnet.architecture.hidden, subnet.weights["head/out"].cpu()
    head = {
        "head/in": gain * torch.eye(hidden),
        "head/in_bias": torch.full((hidden,), shift),
        "head/out": out / gain,
        "head/out_bias": subnet.weights["head/out_bias"].cpu() - shift * out.sum(0),
    }
    spec = replace(subnet.spec, head=replace(subnet.spec.head, dense=activation))
    return Encoder(spec, subnet.architecture, subnet.weights | head)
