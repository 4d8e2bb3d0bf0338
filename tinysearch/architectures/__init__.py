"""Immutable shapes, and the spaces that they are drawn from."""

from tinysearch.architectures.architecture import Architecture, Layer
from tinysearch.architectures.backbone import NO_HEAD, Backbone, Head, ModelSpec, Pooling, Precision
from tinysearch.architectures.formula import Formula, parse_formula
from tinysearch.architectures.mixers import Attention, Convolution, GraphAttention, Mixer
from tinysearch.architectures.space import Recipe, Space
from tinysearch.architectures.weights import WORDS, weight_shapes

__all__ = [
    "NO_HEAD", "WORDS", "Architecture", "Attention", "Backbone", "Convolution", "Formula", "GraphAttention", "Head",
    "Layer", "Mixer", "ModelSpec", "Pooling", "Precision", "Recipe", "Space", "parse_formula", "weight_shapes",
]  # fmt: skip
