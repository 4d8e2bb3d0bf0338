"""Weights from a Hugging Face state dict into our names and layout, and back."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from tinysearch.architectures import Architecture, ModelSpec, weight_shapes
from tinysearch.model.encoder import Encoder
from tinysearch.model.families.family import Family

_POSITIONS = "embeddings/positions"


def from_state(family: Family, spec: ModelSpec, shape: Architecture, state: Mapping[str, Tensor]) -> Encoder:
    """Biases that the checkpoint does without start at zero."""
    shapes, weights = weight_shapes(spec, shape), dict[str, Tensor]()
    for ours, theirs in _links(family, spec, shape):
        if ours[0] not in shapes or (theirs[0].endswith(".bias") and theirs[0] not in state):
            continue
        for name, part in zip(ours, torch.cat([state[each] for each in theirs]).chunk(len(ours)), strict=True):
            size = shapes[name]
            if name.endswith(("/out", "/distance_bias")):
                part = part.T
            elif name.endswith(("/qkv", "/qkv_bias")):
                part = part.unflatten(0, (3, size[0], size[2])).transpose(0, 1)
            elif name == _POSITIONS:
                part = part[-size[0] :]
            if part.shape[-1] != size[-1]:
                raise RuntimeError(f"{theirs[0]} has the shape {tuple(state[theirs[0]].shape)}")
            weights[name] = part.reshape(size).detach().float().contiguous()
    return Encoder(
        spec, shape, {name: weights[name] if name in weights else torch.zeros(size) for name, size in shapes.items()}
    )


def to_state(family: Family, encoder: Encoder, skipped_positions: int) -> dict[str, Tensor]:
    """For a stock shape: whole layers, all alike."""
    weights = _as_stock_computes(encoder)
    state: dict[str, Tensor] = {}
    for ours, theirs in _links(family, encoder.spec, encoder.architecture):
        if ours[0] not in weights:
            continue
        whole = torch.cat([weights[name] for name in ours])
        if ours[0].endswith(("/out", "/distance_bias")):
            whole = whole.flatten(0, -2).T
        elif ours[0].endswith(("/qkv", "/qkv_bias")):
            whole = whole.transpose(0, 1).flatten(0, 2)
        elif ours[0] == _POSITIONS:
            whole = torch.cat([whole.new_zeros(skipped_positions, whole.shape[1]), whole])
        state |= dict(zip(theirs, whole.chunk(len(theirs)), strict=True))
    return state


def _as_stock_computes(encoder: Encoder) -> dict[str, Tensor]:
    """The same function without centres or a scale, and with scores divided by the root of their own head size."""
    weights, spec = {name: weight.cpu().clone() for name, weight in encoder.weights.items()}, encoder.spec
    for layer in encoder.architecture.layers:
        assert layer.mixer
        mixer, ffn = f"{layer.source}/mixer", f"{layer.source}/ffn"
        weights[f"{ffn}/out_bias"] -= weights[f"{ffn}/centre"] @ weights[f"{ffn}/out"]
        size = layer.mixer.head_size
        for name in ("qkv", "qkv_bias"):
            weights[f"{mixer}/{name}"][:, 0] *= size**0.5 * spec.backbone.score_scale(size)
        if spec.backbone.distance_buckets:
            # Training leaves these biases alone, so sorting by them gives every layer one order of heads again.
            biases = weights[f"{mixer}/distance_bias"].tolist()
            order = sorted(range(len(biases)), key=biases.__getitem__)
            for name in ("qkv", "qkv_bias", "out", "distance_bias"):
                weights[f"{mixer}/{name}"] = weights[f"{mixer}/{name}"][order]
    return weights | {name: weights[name] * spec.head.scale for name in weights.keys() & {"head/out", "head/out_bias"}}


def _links(family: Family, spec: ModelSpec, shape: Architecture) -> Iterator[tuple[list[str], list[str]]]:
    """Our weights and theirs that hold the same numbers, each side joined along its first axis."""

    def linear(ours: list[str], *modules: str) -> Iterator[tuple[list[str], list[str]]]:
        yield ours, [f"{module}.weight" for module in modules]
        yield [f"{name}_bias" for name in ours], [f"{module}.bias" for module in modules]

    def norm(block: str, module: str) -> Iterator[tuple[list[str], list[str]]]:
        yield [f"{block}/norm_gain"], [f"{module}.weight"]
        yield [f"{block}/norm_bias"], [f"{module}.bias"]

    base = family.prefix
    for name, table in family.embedding_tables.items():
        yield [f"embeddings/{name}"], [f"{base}{table}.weight"]
    yield from norm("embeddings", base + family.embedding_norm)
    yield from linear(["embeddings/out"], base + family.embedding_projection)
    for place, layer in enumerate(shape.layers):
        at, mixer, ffn = base + family.layer.format(place), f"{layer.source}/mixer", f"{layer.source}/ffn"
        yield [f"{mixer}/distance_bias"], [f"{base}{family.distance_table}.weight"]
        yield from linear([f"{mixer}/qkv"], *(at + name for name in family.query_key_value))
        yield from linear([f"{mixer}/out"], at + family.attention_out)
        yield from norm(mixer, at + family.attention_norm)
        yield from linear([f"{ffn}/in", *[f"{ffn}/gate"] * spec.backbone.gated], at + family.ffn_in)
        yield from linear([f"{ffn}/out"], at + family.ffn_out)
        yield from norm(ffn, at + family.ffn_norm)
    yield from norm("final", base + family.final_norm)
    yield from linear(["head/in"], family.head_dense)
    yield from norm("head", family.head_norm)
    token_out = family.span_out if spec.head.output == "span" else "classifier"
    yield from linear(["head/out"], token_out if spec.head.pooling == "none" else family.head_out)
