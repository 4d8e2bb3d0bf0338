"""AutoTinyBERT's two spaces: the first layers, all alike, with each size on a grid."""

import random
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tinysearch.architectures.architecture import Architecture, Layer
from tinysearch.architectures.backbone import ModelSpec
from tinysearch.architectures.mixers import Attention
from tinysearch.architectures.space import Recipe, Space

PAPER_SPACES = ("mlm", "kd")
PAPER_STRATEGIES = ("evolution", "fast")
PAPER_DEPTH = 8

_STEP, _LEAST_WIDTH = 4, 128
# BERT-base's least widths as shares of its own, for models that are too small for the paper's figures.
_LEAST_HIDDEN, _LEAST_FFN, _LEAST_HEAD = 1 / 6, 1 / 24, 15 / 64
_RECIPE_WIDTHS = 12


class Point(NamedTuple):
    layers: int
    hidden: int
    ffn: int
    qkv: int


@dataclass(frozen=True, kw_only=True)
class Grid(Space):
    hiddens: Sequence[int]
    ffns: Sequence[int]
    mixers: Sequence[Attention]

    @classmethod
    def paper(cls, name: str, spec: ModelSpec, largest: Architecture, *, keeps_last: bool = False) -> "Grid":
        """mlm keeps some whole heads. kd keeps part of every head, so that each has a teacher's scores to match."""
        whole = Space(spec, largest)
        whole.require_alike_layers(name)
        heads, size = whole.attention.heads, whole.attention.head_size
        sizes = [size] if spec.backbone.rotary_bases else range(max(1, round(_LEAST_HEAD * size)), size + 1)
        mixers = (
            [Attention(heads, each) for each in sizes]
            if name == "kd"
            else [Attention(each + 1, size) for each in range(heads)]
        )
        hiddens, ffns = _axis(largest.hidden, _LEAST_HIDDEN), _axis(largest.layers[0].ffn, _LEAST_FFN)
        return cls(spec, largest, hiddens=hiddens, ffns=ffns, mixers=mixers, keeps_last=keeps_last)

    @cached_property
    def axes(self) -> tuple[Sequence[int], ...]:
        """The values of each of a point's fields, rising."""
        return range(1, self.depth + 1), self.hiddens, self.ffns, [mixer.width for mixer in self.mixers]

    @property
    def is_uniform(self) -> bool:
        return True

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys([*self.hiddens[:: -max(1, len(self.hiddens) // _RECIPE_WIDTHS)], self.hiddens[0]]))

    @property
    def head_sizes(self) -> tuple[int, ...]:
        return (self.mixers[-1].head_size,)

    def shape(self, point: Point) -> Architecture:
        sources = [layer.source for layer in self.largest.layers]
        sources = [*sources[: point.layers - 1], sources[-1 if self.keeps_last else point.layers - 1]]
        mixer = self.mixers[self.axes[3].index(point.qkv)]
        return Architecture(point.hidden, tuple(Layer(source, mixer, point.ffn) for source in sources))

    def recipe(self, point: Point) -> Recipe:
        """One that grows to this very point and no further."""
        size = point.ffn / self.ffns[-1]
        ratio = point.qkv / self.mixers[-1].width / size
        return Recipe(point.hidden, self.head_sizes[0], point.layers, attention_ratio=ratio, most_size=size)

    def build(self, recipe: Recipe, size: float) -> Architecture:
        wanted = (
            recipe.depth,
            recipe.hidden,
            size * self.ffns[-1],
            size * recipe.attention_ratio * self.mixers[-1].width,
        )
        return self.shape(Point(*map(_nearest, self.axes, wanted)))

    def draw(self, rng: random.Random) -> Architecture:
        return self.shape(Point(*map(rng.choice, self.axes)))


def space_named(name: str, spec: ModelSpec, largest: Architecture, *, trained_in: str | None = None) -> Space:
    """Its shapes keep the layers that the supernet was trained to keep."""
    keeps_last = (trained_in or name) not in PAPER_SPACES
    if name in PAPER_SPACES:
        return Grid.paper(name, spec, largest, keeps_last=keeps_last)
    return Space(spec, largest, name == "stock", keeps_last)


def _axis(full: int, least_share: float) -> range:
    least = min(_LEAST_WIDTH, max(_STEP, round(full * least_share)), full)
    return range(least + (full - least) % _STEP, full + 1, _STEP)


def _nearest(axis: Sequence[int], wanted: float) -> int:
    above = bisect_left(axis, wanted)
    return min(axis[max(above - 1, 0) : above + 1], key=lambda each: abs(each - wanted))
