"""A Hugging Face checkpoint as our encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from tinysearch.architectures import Head, ModelSpec
from tinysearch.errors import InputError
from tinysearch.graph.recovery import recover_weights
from tinysearch.model import autotinybert, hub
from tinysearch.model.checkpoint import CURE, read_description, task_export
from tinysearch.model.encoder import Encoder
from tinysearch.model.families import FAMILIES
from tinysearch.model.layout import from_state
from tinysearch.model.sentence import Embedder, is_embedder
from tinysearch.serving.folder import SUBNET, Export
from tinysearch.tasks import TASKS, class_index
from tinysearch.tasks.spec import SavedHead
from tinysearch.workdir import WEIGHTS


@dataclass(frozen=True)
class Pretrained:
    """A loaded checkpoint. `classes` is None if it has no trained head."""

    encoder: Encoder
    classes: tuple[str, ...] | None
    is_supernet: bool = False

    def with_new_head(self, head: Head, centre: float = 0.0) -> Encoder:
        """The encoder under an untrained linear head, whose outputs start at `centre`."""
        old, hidden, kept = self.encoder.spec.head, self.encoder.architecture.hidden, {}
        if old.normed and old.output != "words" and head.output != "embedding":
            # This family pretrains the first part of its head.
            head = replace(head, dense=old.dense, normed=True)
            kept = {name: weight for name, weight in self.encoder.weights.items() if name.startswith("head/")}
        # A vector of zeros has no direction to learn from.
        out = torch.eye(hidden, head.outputs) if head.output == "embedding" else torch.zeros(hidden, head.outputs)
        bias = torch.full((head.outputs,), centre / head.scale)
        return self.encoder.under(head, kept | {"head/out": out, "head/out_bias": bias})

    def with_classes(self, classes: Sequence[str]) -> Encoder:
        """Under its own head, with these outputs. A class that is new to it starts as its others' mean."""
        old, places = self.encoder, torch.from_numpy(class_index(self.classes or (), classes))
        head = {
            name: torch.cat([weight, weight.mean(-1, keepdim=True)], -1)[..., places] * old.spec.head.scale
            for name, weight in old.weights.items()
            if name.startswith("head/out")
        }
        spec = replace(old.spec, head=replace(old.spec.head, outputs=len(classes), scale=1.0))
        return Encoder(spec, old.architecture, old.weights | head) if classes else old

    def as_embedder(self, embedder: Embedder) -> Encoder:
        return self.encoder.under(*embedder.as_head(self.encoder.architecture.hidden))


def can_be_cut(config: Any) -> bool:
    return config.model_type in FAMILIES and not getattr(config, "is_decoder", False)


def trained_tasks(name: str) -> tuple[str, ...]:
    """The tasks that a checkpoint's own head could serve. No weights are read."""
    if export := task_export(name):
        return (export.manifest.goal.task,)
    config = hub.load_config(name)
    kind = None if not config.architectures and is_embedder(name) else hub.head_kind(config)
    head = SavedHead(kind, config.num_labels, config.problem_type, embeds=False)
    is_read = any(task.reads(head) for task in TASKS.values())
    head = head if is_read else head._replace(embeds=is_embedder(name))
    return tuple(task.name for task in TASKS.values() if task.reads(head))


def load_pretrained(name: str) -> Pretrained:
    """Load a model of a supported family from the Hub or a folder."""
    if own := read_description(name):
        return Pretrained(Encoder.load(Path(name) / WEIGHTS, own.spec, own.arch, CURE), None, own.is_supernet)
    if export := task_export(name):
        return Pretrained(_exported_encoder(export), export.manifest.goal.classes)
    config = hub.load_config(name)
    if hasattr(config, "qkv_size"):
        return Pretrained(autotinybert.load_encoder(config, hub.required_file(name, "pytorch_model.bin")), None)
    if not can_be_cut(config):
        what = "a decoder" if config.model_type in FAMILIES else f"a {config.model_type} model"
        raise InputError(
            f"Model {name!r} is {what}. Only a fine-tuned one can be used, as a teacher; the encoders that can be "
            f"trained and cut are of type {', '.join(FAMILIES)}. Try --model sentence-transformers/all-MiniLM-L6-v2."
        )
    family, kind = FAMILIES[config.model_type], hub.head_kind(config)
    backbone, architecture = family.describe(config)
    model, missing = hub.load_model(name, kind or "SequenceClassification")
    if lacking := sorted(key for key in missing if key.startswith(family.prefix) and family.head_dense not in key):
        raise InputError(f"Model {name!r} lacks {len(lacking)} weights, such as {lacking[0]}. Use a whole checkpoint.")
    spec = ModelSpec(backbone, family.head(config, kind or "SequenceClassification"))
    encoder = from_state(family, spec, architecture, model.state_dict())
    return Pretrained(encoder, hub.class_names(config) if kind and not missing else None)


def _exported_encoder(export: Export) -> Encoder:
    spec, shape, cure = export.manifest.spec, export.manifest.arch, "Export it again with --format onnx,hf --overwrite."
    if SUBNET in export.manifest.files:
        return Encoder.load(export.folder / SUBNET, spec, shape, cure)
    if shape.is_evolved:
        raise InputError(f"The weights of evolved layers cannot be read back from {export.folder}. {cure}")
    try:
        weights = recover_weights(export.model, spec, shape)
    except ValueError as error:
        raise InputError(f"The graph in {export.folder} is not the one that was exported. {cure}") from error
    return Encoder(spec, shape, {name: torch.from_numpy(each) for name, each in weights.items()})


def under_word_head(name: str, encoder: Encoder) -> tuple[Encoder, bool]:
    """The model's encoder under a head that predicts tokens, and whether that head was pretrained."""
    if encoder.spec.head.output == "words":
        return encoder, True
    backbone, hidden = encoder.spec.backbone, encoder.architecture.hidden
    head, width = Head(0, "none", backbone.activation, normed=True, output="words"), backbone.embedding_width or hidden
    names = ("head/in", "head/in_bias", "head/norm_gain", "head/norm_bias", "head/out_bias")
    weights = [
        torch.eye(width, hidden),
        torch.zeros(width),
        torch.ones(width),
        torch.zeros(width),
        torch.zeros(backbone.vocabulary),
    ]
    is_pretrained = False
    if hub.is_transformers_model(name):
        model, missing = hub.load_model(name, "MaskedLM")
        # Every family's head is a dense layer, a norm and the decoder, whatever it calls them.
        known = {model.get_output_embeddings(), *model.base_model.modules()}
        dense, norm = (
            next(each for each in model.modules() if isinstance(each, kind) and each not in known)
            for kind in (torch.nn.Linear, torch.nn.LayerNorm)
        )
        if is_pretrained := not missing:
            found = (dense.weight, dense.bias, norm.weight, norm.bias, model.get_output_embeddings().bias)
            weights = [new if each is None else each.detach().clone() for each, new in zip(found, weights, strict=True)]
    return encoder.under(head, dict(zip(names, weights, strict=True))), is_pretrained
