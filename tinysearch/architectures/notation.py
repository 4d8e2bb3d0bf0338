"""Architectures as people give them: written out, in a file, by a preset's name, or as AutoTinyBERT's dictionaries."""

import ast
import json
import os
import re
import warnings
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from tinysearch.architectures.architecture import MAX_LAYERS, Architecture
from tinysearch.errors import InputError

PRESETS = resources.files("tinysearch_presets")

_DEPTH, _HIDDEN = "sample_layer_num", "sample_hidden_size"
_BY_LAYER = ("sample_intermediate_sizes", "sample_num_attention_heads", "sample_qkv_sizes")
_AT_WIDTH = re.compile(r"(autobert-zero)(?:-([0-9]{1,5}))?")
_MOST_CHARACTERS = 200_000


def read_architecture(value: object) -> Architecture:
    if isinstance(value, Architecture):
        return value
    written = _read_text(str(value).strip()) if isinstance(value, str | os.PathLike) else value
    if isinstance(written, dict):
        # A saved `search --json` result or an export's tinysearch.json will do.
        written = _from_authors(written) if _DEPTH in written else written.get("arch", written)
    return Architecture.from_json(written)


def as_authors_write(architecture: Architecture) -> dict[str, Any] | None:
    """None if their notation cannot say it: it holds only the first layers, each with attention and an FFN."""
    sizes = [
        (layer.ffn, layer.mixer.heads, layer.mixer.width)
        for place, layer in enumerate(architecture.layers)
        if layer.mixer and layer.mixer.is_standard and layer.ffn and layer.source == place
    ]
    if not sizes or len(sizes) < len(architecture.layers):
        return None
    lists = dict(zip(_BY_LAYER, map(list, zip(*sizes, strict=True)), strict=True))
    return {_DEPTH: len(sizes), _HIDDEN: architecture.hidden, **lists}


def _read_text(text: str) -> object:
    presets = yaml.safe_load((PRESETS / "architectures.yaml").read_text(encoding="utf-8"))
    if match := _AT_WIDTH.fullmatch(text.lower()):
        return _at_width(presets[match[1]], int(match[2] or 768))
    if text.lower() in presets:
        return presets[text.lower()]
    try:
        if os.path.isfile(text):  # noqa: PTH113 - Path.is_file raises on a long JSON string
            text = Path(text).read_text(encoding="utf-8-sig").strip()
        if text.startswith("{") and "'sample_" in text and len(text) < _MOST_CHARACTERS:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text)
        return json.loads(text) if text.startswith(("{", '"')) else text
    except (OSError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"Cannot read the architecture as JSON, or as a dictionary of numbers: {error}.") from error


def _at_width(mixers: list[dict[str, Any]], hidden: int) -> dict[str, Any]:
    """BERT's proportions: heads of about 64 units that fill the width, and an FFN four times as wide."""
    heads = min(
        (each for each in range(1, hidden + 1) if hidden % each == 0),
        key=lambda each: abs(hidden / each - 64),
        default=1,
    )
    sizes = {"heads": heads, "head_size": hidden // heads, "ffn": 4 * hidden}
    return {"hidden": hidden, "layers": [{"source": source, **sizes, **mixer} for source, mixer in enumerate(mixers)]}


def _from_authors(written: dict[Any, Any]) -> dict[str, Any]:
    depth, lists = written[_DEPTH], [written.get(key) for key in _BY_LAYER]
    if type(depth) is not int or not 1 <= depth <= MAX_LAYERS:
        raise InputError(f"In the architecture, {_DEPTH} must be from 1 to {MAX_LAYERS}, not {depth!r:.40}.")
    for key, sizes in zip(_BY_LAYER, lists, strict=True):
        if not isinstance(sizes, list | tuple) or [type(n) for n in sizes] != [int] * depth or min(sizes) < 1:
            raise InputError(f"In the architecture, {key} must list {depth} whole numbers above 0, not {sizes!r:.80}.")
    layers = []
    for source, (ffn, heads, qkv) in enumerate(zip(*(written[key] for key in _BY_LAYER), strict=True)):
        if qkv % heads:
            raise InputError(f"In layer {source}, the Q/K/V width ({qkv}) must be a multiple of the heads ({heads}).")
        layers.append({"source": source, "heads": heads, "head_size": qkv // heads, "ffn": ffn})
    return {"hidden": written.get(_HIDDEN), "layers": layers}
