"""A Hugging Face checkpoint as our encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from tinysearch.architectures import Head, ModelSpec
from tinysearch.errors import InputError, first_few
from tinysearch.graph.recovery import recover_weights
from tinysearch.model import autotinybert, hub
from tinysearch.model.adapters import merging_fault
from tinysearch.model.checkpoint import CURE, read_description, task_export
from tinysearch.model.encoder import Encoder
from tinysearch.model.families import FAMILIES
from tinysearch.model.families.family import UnsupportedError
from tinysearch.model.layout import from_state
from tinysearch.model.repository import required_file
from tinysearch.model.sentence import Embedder, output_activation, saved_class
from tinysearch.model.setfit import is_setfit
from tinysearch.tasks import TASKS, class_index
from tinysearch.tasks.spec import SavedHead
from tinysearch.workdir import WEIGHTS
from tinysearch.workdir.export_folder import SUBNET, Export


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
    return _family_fault(config) is None


def cutting_fault(name: str) -> str | None:
    """What keeps a model from becoming a supernet, to follow its name in a sentence."""
    return None if task_export(name) else _family_fault(hub.load_config(name)) or merging_fault(name)


def _family_fault(config: Any) -> str | None:
    if not config.model_type:
        return "has no transformer in its top folder"
    if config.model_type not in FAMILIES:
        return f"is a {config.model_type} model"
    if getattr(config, "is_decoder", False):
        return "is a decoder"
    try:
        FAMILIES[config.model_type].describe(config)
        FAMILIES[config.model_type].text_head(config)
    except UnsupportedError as error:
        return str(error)
    return None


def trained_tasks(name: str) -> tuple[str, ...]:
    """The tasks that a checkpoint's own head could serve."""
    if export := task_export(name):
        return (export.manifest.goal.task,)
    head = describe_head(name)
    return tuple(task.name for task in TASKS.values() if task.reads(head))


def can_teach(name: str, task: str) -> bool:
    """A single output under a sigmoid is also the chance of the second of two classes."""
    is_two = TASKS[task].one_class_per_row and not task_export(name) and describe_head(name).is_one_chance
    return is_two or task in trained_tasks(name)


def describe_head(name: str) -> SavedHead:
    """A fault in it is raised only once its outputs are wanted, since a new head may take its place."""
    kind, config = hub.saved_head(name).kind, hub.head_config(name)
    try:
        saver = saved_class(name, expected=kind is None)
        activation = output_activation(name, config) if kind else None
    except InputError:
        return SavedHead(kind, config.num_labels, config.problem_type, embeds=kind is None)
    if saver == "CrossEncoder" and kind is None:
        kind, config.num_labels = "SequenceClassification", 1
        activation = output_activation(name, config)
    if kind is None and saver and is_setfit(name):
        return SavedHead("SequenceClassification", 2, None, False)
    if kind is None:
        return SavedHead(None, 0, None, bool(saver))
    sigmoid, is_one = kind == "SequenceClassification" and activation == "Sigmoid", config.num_labels == 1
    problem_type = config.problem_type or ("multi_label_classification" if sigmoid and not is_one else None)
    return SavedHead(kind, config.num_labels, problem_type, False, is_one_chance=sigmoid and is_one)


def require_readable_head(name: str) -> None:
    saved, config, cure = hub.load_config(name), hub.head_config(name), "Or give labelled rows with --new-head."
    if saved.num_labels != config.num_labels and hub.has_named_classes(saved):
        raise InputError(
            f"The head of {name!r} has {config.num_labels} outputs, but its config names {saved.num_labels} classes "
            f"({first_few(hub.class_names(saved))}). Correct id2label in its config.json. {cure}"
        )
    activation = output_activation(name, config)
    if activation not in ("Identity", "Sigmoid") and not (activation == "Softmax" and config.num_labels > 1):
        raise InputError(
            f"Model {name!r} has the activation_fn {activation}, which an export cannot hold. "
            f"Save it with Identity or Sigmoid, and apply yours to the export's scores. {cure}"
        )


def load_pretrained(name: str) -> Pretrained:
    """Load a model of a supported family from the Hub or a folder."""
    if own := read_description(name):
        return Pretrained(Encoder.load(Path(name) / WEIGHTS, own.spec, own.arch, CURE), None, own.is_supernet)
    if export := task_export(name):
        encoder = _exported_encoder(export)
        # The length was for the export's own budget.
        whole = replace(encoder, architecture=replace(encoder.architecture, length=None))
        return Pretrained(whole, export.manifest.goal.classes)
    if hasattr(config := hub.load_config(name), "qkv_size"):
        return Pretrained(autotinybert.load_encoder(config, required_file(name, "pytorch_model.bin")), None)
    if fault := cutting_fault(name):
        raise InputError(
            f"Model {name!r} {fault}. Only a fine-tuned one can be used, as a teacher; the encoders that can be "
            f"trained and cut are of type {', '.join(FAMILIES)}. Try --model sentence-transformers/all-MiniLM-L6-v2."
        )
    config, family, kind = hub.head_config(name), FAMILIES[config.model_type], hub.saved_head(name).kind
    backbone, architecture = family.describe(config)
    model, missing = hub.load_model(name, kind or "SequenceClassification")
    if lacking := sorted(key for key in missing if key.startswith(family.prefix) and family.head_dense not in key):
        raise InputError(f"Model {name!r} lacks {len(lacking)} weights, such as {lacking[0]}. Use a whole checkpoint.")
    spec = ModelSpec(backbone, family.head(config, kind or "SequenceClassification"))
    spec = spec.with_vocabulary(model.get_input_embeddings().num_embeddings)
    encoder = from_state(family, spec, architecture, model.state_dict())
    return Pretrained(encoder, hub.class_names(config) if kind and not missing else None)


def _exported_encoder(export: Export) -> Encoder:
    spec, shape = export.manifest.spec, export.manifest.best_arch
    cure = "Export it again with --format onnx,hf --overwrite."
    if SUBNET in export.manifest.files:
        return Encoder.load(export.folder / SUBNET, spec, shape, cure)
    if shape.is_evolved:
        raise InputError(f"The weights of evolved layers cannot be read back from {export.folder}. {cure}")
    try:
        weights = recover_weights(export.model, spec, shape, is_second=bool(export.manifest.second_stage))
    except ValueError as error:
        raise InputError(f"The graph in {export.folder} is not the one that was exported. {cure}") from error
    return Encoder(spec, shape, {name: torch.from_numpy(each) for name, each in weights.items()})


def under_word_head(name: str, encoder: Encoder) -> tuple[Encoder, bool]:
    """The model's encoder under a head that predicts tokens, and whether that head was pretrained."""
    if encoder.spec.head.output == "words":
        return encoder, True
    backbone, hidden = encoder.spec.backbone, encoder.architecture.hidden
    head, width = Head(0, "none", backbone.activation, normed=True, output="words"), backbone.embedding_width or hidden
    weights = {
        "head/in": torch.eye(width, hidden),
        "head/in_bias": torch.zeros(width),
        "head/norm_gain": torch.ones(width),
        "head/norm_bias": torch.zeros(width),
        "head/out_bias": torch.zeros(backbone.vocabulary),
    }
    if not hub.is_transformers_model(name):
        return encoder.under(head, weights), False
    model, missing = hub.load_model(name, "MaskedLM")
    if not missing:
        # Every family's head is a dense layer, a norm and the decoder, whatever it calls them.
        known = {model.get_output_embeddings(), *model.base_model.modules()}
        dense, norm = (
            next(each for each in model.modules() if isinstance(each, kind) and each not in known)
            for kind in (torch.nn.Linear, torch.nn.LayerNorm)
        )
        found = (dense.weight, dense.bias, norm.weight, norm.bias, model.get_output_embeddings().bias)
        weights |= {key: each.detach().clone() for key, each in zip(weights, found, strict=True) if each is not None}
    return encoder.under(head, weights), not missing
