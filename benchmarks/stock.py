"""A model exported the usual way: transformers, torch.onnx.export, then ONNX Runtime's optimiser and quantiser."""

import logging
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

# This turns off onnxruntime's telemetry, which has to come before its import.
import tinysearch  # noqa: F401

# isort: split
import torch
import transformers
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from torch import Tensor

from tinysearch.architectures import Architecture, ModelSpec, Precision, weight_shapes
from tinysearch.model.encoder import Encoder
from tinysearch.model.families.bert import FAMILY
from tinysearch.model.forward import ACTIVATIONS
from tinysearch.model.layout import to_state
from tinysearch_latency import Device, Graph


class StockClassifier(torch.nn.Module):
    """transformers' BertModel with an encoder's weights, under the same head. Its layers must be whole."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        backbone, layer = encoder.spec.backbone, encoder.architecture.layers[0]
        assert layer.mixer
        config = transformers.BertConfig(
            vocab_size=backbone.vocabulary,
            hidden_size=encoder.architecture.hidden,
            num_hidden_layers=len(encoder.architecture.layers),
            num_attention_heads=layer.mixer.heads,
            intermediate_size=layer.ffn,
            max_position_embeddings=backbone.positions,
            type_vocab_size=max(backbone.segments, 1),
        )
        config._attn_implementation = "eager"
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        self.load_state_dict(_state_dict(encoder))
        self.head, self.weights = encoder.spec.head, encoder.weights

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        hidden: Tensor = self.bert(input_ids, attention_mask, token_type_ids).last_hidden_state
        mask = attention_mask[..., None].float()
        pooled = hidden[:, 0] if self.head.pooling == "first" else (hidden * mask).sum(1) / mask.sum(1)
        if self.head.dense:
            pooled = ACTIVATIONS[self.head.dense](pooled @ self.weights["head/in"].T + self.weights["head/in_bias"])
        return pooled @ self.weights["head/out"] + self.weights["head/out_bias"]


def _state_dict(encoder: Encoder) -> dict[str, Tensor]:
    weights = {"embeddings/segments": torch.zeros(1, encoder.architecture.hidden)} | encoder.weights
    state = to_state(FAMILY, replace(encoder, weights=weights), skipped_positions=0)
    return {name: w for name, w in state.items() if name.startswith(("bert.embeddings", "bert.encoder"))}


def export_stock(encoder: Encoder, precisions: tuple[Precision, ...], device: Device) -> dict[Precision, Graph]:
    """For each precision, the faster of the file with and without the transformer optimiser's fusions."""
    names, vocabulary = encoder.spec.input_names, encoder.spec.backbone.vocabulary
    mixer = encoder.architecture.layers[0].mixer
    assert mixer
    example = torch.tensor([[1, 1, 1], [1, 1, 0]])
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plain, fused = Path(folder, "plain.onnx"), Path(folder, "fused.onnx")
        torch.onnx.export(
            StockClassifier(encoder).eval(),
            tuple(example.clone() for _ in names),
            plain,
            input_names=list(names),
            output_names=["logits"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in names} | {"logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
        optimize_model(str(plain), "bert", mixer.heads, encoder.architecture.hidden).save_model_to_file(str(fused))

        def graph(path: Path, precision: Precision) -> Graph:
            if precision == "int8":
                options = {"DefaultTensorType": TensorProto.FLOAT}
                quantize_dynamic(path, path := path.with_suffix(".int8"), per_channel=True, extra_options=options)
            return Graph(path.read_bytes(), vocabulary)

        return {
            precision: min(
                (graph(path, precision) for path in (plain, fused)),
                key=lambda each: device.time(each, 0.7).percentile(25),
            )
            for precision in precisions
        }


def untrained(architecture: Architecture) -> Encoder:
    """A BERT of this shape with random weights, for timing."""
    shapes = weight_shapes(ModelSpec(), architecture)
    weights = {name: 0.02 * torch.randn(shape) + name.endswith("gain") for name, shape in shapes.items()}
    return Encoder(ModelSpec(), architecture, weights)
