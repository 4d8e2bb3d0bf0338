"""Which of transformers' heads a checkpoint holds. Its weights decide, and its class name only breaks ties."""

import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers

HEAD_KINDS = ("SequenceClassification", "TokenClassification", "QuestionAnswering")
_PEFT_KINDS = dict(zip(("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS"), HEAD_KINDS, strict=True))
# No real layer has this width, so it marks the axis of the outputs.
_MARK = 7919
_PRETRAINING = re.compile(
    r"(^|\.)(lm_head|vocab_\w+|(lm|mask|discriminator|generator)_predictions|generator_lm_head|predictions|lm_loss"
    r"|seq_relationship|sop_classifier|position_ids|token_type_ids|inv_freq|masked_bias|attn\.bias)(\.|$)"
    r"|^(decoder\.(weight|bias)|head\.(dense|norm)\.|pooler\.|final_logits_bias)"
)


@dataclass(frozen=True)
class FoundHead:
    """`kind` is None for no head. `unused` are the saved weights that have no place in that model."""

    kind: str | None
    outputs: int
    unused: tuple[str, ...] = ()


def find_head(config: Any, shapes: Mapping[str, torch.Size], peft_task: str | None = None) -> FoundHead:
    names = [*(config.architectures or ()), _PEFT_KINDS.get(peft_task or "", "")]
    has_tags = any(str(label).startswith(("B-", "I-")) or label == "O" for label in config.id2label.values())
    named = [kind for name in reversed(names) for kind in HEAD_KINDS if kind in name]
    saved = {
        re.sub(r"(?<=Norm\.)(gamma|beta)$", lambda old: {"gamma": "weight", "beta": "bias"}[old[0]], key): shape
        for key, shape in shapes.items()
    }
    found = []
    # A tagger's one linear layer could as well be someone's own classifier, so its weights alone are no proof.
    for kind in dict.fromkeys([*named, *[HEAD_KINDS[1]] * has_tags, HEAD_KINDS[0], HEAD_KINDS[2]]):
        if (model := _skeleton(config, f"AutoModelFor{kind}")) is None:
            continue
        wanted, prefix = {key: each.shape for key, each in model.state_dict().items()}, f"{model.base_model_prefix}."
        head = {key: shape for key, shape in wanted.items() if not key.startswith(prefix) and "embed_tokens" not in key}
        if not head or head.keys() - saved.keys():
            continue
        outputs = next((saved[key][0] for key, shape in head.items() if shape[:1] == (_MARK,)), config.num_labels)
        is_sized = all(saved[key] == shape or shape[:1] == (_MARK,) for key, shape in head.items())
        pooler = [key for key in wanted if "pooler" in key and key.startswith(prefix)]
        if not is_sized or any(key not in saved and key.removeprefix(prefix) not in saved for key in pooler):
            continue
        found.append(FoundHead(kind, outputs, _unused(saved, wanted, prefix)))
        if kind in named:
            # A class of someone's own may pass through those other weights on its way to the head.
            is_stock = any(hasattr(transformers, name) for name in names) or peft_task
            return found[-1] if is_stock or not found[-1].unused else _headless(config, saved)
    return next((each for each in found if not each.unused), None) or _headless(config, saved)


def _headless(config: Any, saved: Collection[str]) -> FoundHead:
    model = _skeleton(config, "AutoModel")
    return FoundHead(None, 0, _unused(saved, model.state_dict(), f"{model.base_model_prefix}.") if model else ())


def _unused(saved: Collection[str], wanted: Collection[str], prefix: str) -> tuple[str, ...]:
    """transformers renames some weights as it loads them, so only whole modules that it lacks are counted."""
    modules = {key.removeprefix(prefix).partition(".")[0] for key in wanted}
    return tuple(
        key
        for key in sorted(saved)
        if not (key.startswith(prefix) or key.partition(".")[0] in modules or _PRETRAINING.search(key))
    )


def _skeleton(config: Any, auto: str) -> Any:
    """The model with no weights, or None if the family has no such class."""
    marked = copy.deepcopy(config)
    marked.num_labels = 2 if auto.endswith("QuestionAnswering") else _MARK
    if type(config) not in getattr(transformers, auto)._model_mapping:
        return None
    with torch.device("meta"):
        return getattr(transformers, auto).from_config(marked, trust_remote_code=False)
