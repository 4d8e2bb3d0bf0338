"""Every file of an export: the graph with what describes it, and as `--format` asks, a page and the weights."""

import json
from collections.abc import Collection

import numpy as np
import torch
from safetensors.torch import save

from tinysearch.architectures.stock import stock_fault
from tinysearch.errors import TinysearchError
from tinysearch.exporting.descriptions import embedder_files, graph_config, head_settings, tokenizer_files
from tinysearch.exporting.runtime import runtime_files
from tinysearch.exporting.web import web_files
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.model.stock import stock_model
from tinysearch.model.tokenizer import settings_that_rebuild
from tinysearch.problem.loading import LIBRARY_TOLERANCE
from tinysearch.progress import say
from tinysearch.study.shippable import Shippable
from tinysearch.supernet.checkpoints import checkpoint_files, licence_files
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.workdir import WEIGHTS
from tinysearch.workdir.export_folder import MODEL, SUBNET, Manifest
from tinysearch.workdir.records import as_json

_ACTIVATIONS = {"head/in": "torch.nn.modules.activation.Tanh", "head/out": "torch.nn.modules.linear.Identity"}


def export_files(
    winner: Shippable, manifest: Manifest, model: bytes, card: str, formats: Collection[str]
) -> dict[str, bytes]:
    loaded, subnet, tokenizer = winner.loaded, winner.subnet, winner.tokenizer
    student, head = loaded.supernet.student, manifest.spec.head
    rebuilding = settings_that_rebuild(tokenizer, student.tokenizer_settings, student.model_settings["model_type"])
    described = tokenizer_files(manifest, tokenizer, rebuilding)
    settings = head_settings(manifest, tokenizer, student.tokenizer_settings)
    config = graph_config(manifest, student.model_settings["model_type"]) | settings
    files = {MODEL: model, **described, "config.json": as_json(config), "README.md": card.encode()}
    files |= runtime_files(manifest) | licence_files(student)
    files |= embedder_files(manifest, head.outputs, "mean") if head.output == "embedding" else {}
    if manifest.goal.is_general:
        files = checkpoint_files(student, tokenizer, subnet) | files | {WEIGHTS: _saved(subnet.weights)}
    if "web" in formats and isinstance(loaded, TaskSupernet):
        files |= web_files(manifest, files, tokenizer, loaded.rows.valid.texts)
    if "hf" not in formats:
        return files
    subnet = loaded.judge.shipped(subnet).to(torch.device("cpu"))
    files |= {} if manifest.goal.is_general else {SUBNET: _saved(subnet.weights)}
    if fault := stock_fault(subnet.spec, loaded.supernet.space.attention, subnet.architecture):
        loader = "--model DIR" if manifest.goal.is_general else '`tinysearch.load(DIR, backend="torch")`'
        say(
            f"transformers cannot load this shape, since {fault}. {loader} loads its weights; for one that "
            "transformers loads, search with --space stock."
        )
        return files
    stock = _stock_files(loaded, subnet, student.model_settings | settings)
    if head.output != "embedding":
        return files | stock
    # These weights reach the teacher's space only through the dense layers, so they are kept from a bare AutoModel.
    stock |= described | {"sentence_bert_config.json": files["sentence_bert_config.json"]}
    return files | {f"hf/{name}": content for name, content in stock.items()} | _dense_files(manifest, subnet)


def _stock_files(loaded: LoadedSupernet, subnet: Encoder, settings: dict[str, object]) -> dict[str, bytes]:
    model, tokens, head = stock_model(subnet, settings), loaded.judge.validation_tokens, subnet.spec.head
    inputs = {name: torch.from_numpy(ids) for name, ids in tokens.batch(np.arange(1)).inputs.items()}
    with torch.inference_mode():
        result, expected = model(**{name: inputs[name] for name in subnet.spec.input_names}), subnet.forward(inputs)
        actual = torch.stack(result[:2], -1) if head.output == "span" else result[0]
        if head.output == "embedding":
            actual = Forward(subnet.spec, subnet.weights).conclude(actual, inputs["attention_mask"].bool())
    if not torch.allclose(actual, expected, rtol=LIBRARY_TOLERANCE, atol=LIBRARY_TOLERANCE * abs(head.scale)):
        raise TinysearchError(
            f"As a transformers model it differs by {(actual - expected).abs().max():.2g}, so nothing was exported. "
            "Export with --format onnx, and please report this."
        )
    config = json.loads(model.config.to_json_string()) | {"architectures": [type(model).__name__]}
    return {"model.safetensors": _saved(model.state_dict()), "config.json": as_json(config)}


def _dense_files(manifest: Manifest, subnet: Encoder) -> dict[str, bytes]:
    files, names = {}, [name for name in _ACTIVATIONS if name in subnet.weights]
    folders = tuple(f"{2 + index}_Dense" for index in range(len(names)))
    for name, folder in zip(names, folders, strict=True):
        matrix = subnet.weights[name].T if name == "head/out" else subnet.weights[name]
        sizes = {"in_features": matrix.shape[1], "out_features": matrix.shape[0], "bias": True}
        files[f"{folder}/config.json"] = as_json(sizes | {"activation_function": _ACTIVATIONS[name]})
        files[f"{folder}/model.safetensors"] = _saved(
            {"linear.weight": matrix, "linear.bias": subnet.weights[f"{name}_bias"]}
        )
    return files | embedder_files(manifest, subnet.architecture.hidden, subnet.spec.head.pooling, "hf", folders)


def _saved(weights: dict[str, torch.Tensor]) -> bytes:
    return save({name: weight.cpu().contiguous() for name, weight in weights.items()}, metadata={"format": "pt"})
