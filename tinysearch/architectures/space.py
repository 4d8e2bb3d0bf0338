"""The architectures that fit inside a supernet, and a compact way to describe them.

A recipe fixes an architecture's proportions, and one number then sets its size. So any recipe
can be grown until it just fills a budget, and no trial is spent on a shape that cannot win.
"""

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

from tinysearch.architectures.architecture import Architecture, Layer
from tinysearch.architectures.backbone import ModelSpec
from tinysearch.architectures.mixers import Attention, Mixer
from tinysearch.architectures.stock import head_fault, stock_mixers
from tinysearch.errors import InputError

Keep: TypeAlias = Literal["first", "spread"]

KEEPS: tuple[Keep, ...] = ("first", "spread")
ATTENTION_RATIOS = (0.3, 4.0)
TILTS = (-1.0, 1.0)
LAST_LAYER_RATIOS = (0.5, 8.0)

_HIDDEN_FRACTIONS = (1, 3 / 4, 1 / 2, 1 / 3, 1 / 4, 1 / 6)
_HEAD_FRACTIONS = (1, 3 / 4, 1 / 2, 1 / 4)
_VECTOR = 16
_SIZES = (1e-4, 32.0)
_BISECTIONS = 14
# Subnets drawn for training run from this fraction of the supernet's width to all of it.
_SMALLEST_DRAWN = 1 / 40
_NARROW_CHANCE = 0.15


@dataclass(frozen=True)
class Recipe:
    """Proportions. The `depth` layers kept are the last, and the first or evenly spread ones below it.

    At size s, an FFN keeps s of its units and an attention block `attention_ratio` times that.
    `tilt` favours upper layers (or lower, if negative). `factors` scales single blocks, named
    as in "2/mixer" and "2/ffn"; 0 removes one. It never grows beyond `most_size`, and reads at most `length` tokens.
    """

    hidden: int
    head_size: int
    depth: int
    keep: Keep = "first"
    attention_ratio: float = 1.0
    tilt: float = 0.0
    last_layer_ratio: float = 1.0
    factors: Mapping[str, float] = field(default_factory=dict)
    most_size: float = _SIZES[1]
    length: int | None = None


@dataclass(frozen=True)
class Space:
    """Everything that can be cut from `largest`, or if `stock`, only what plain transformers can load."""

    spec: ModelSpec
    largest: Architecture
    stock: bool = False
    # Otherwise a subnet is the first layers, as in the paper.
    keeps_last: bool = True

    def __post_init__(self) -> None:
        if self.stock and (fault := head_fault(self.spec)):
            raise InputError(f"--space stock has no shape for this model: {fault}. Train it with --pooling first.")
        if self.stock:
            self.require_alike_layers("stock")

    @property
    def is_uniform(self) -> bool:
        """Whether the layers of each shape are all alike."""
        return self.stock

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        sizes = _fractions_of(self.largest.hidden, _HIDDEN_FRACTIONS, 2 * _VECTOR)
        if not self.stock:
            return sizes
        possible = [hidden for hidden in range(self.largest.hidden, 0, -1) if self._stock_mixers(hidden)]
        return tuple(dict.fromkeys(min(possible, key=lambda hidden: abs(hidden - size)) for size in sizes))

    @property
    def head_sizes(self) -> tuple[int, ...]:
        fractions = (1,) if self.spec.backbone.rotary_bases else _HEAD_FRACTIONS
        return _fractions_of(self.attention.head_size, fractions, _VECTOR // 2)

    @property
    def depth(self) -> int:
        return len(self.largest.layers)

    @property
    def usual_recipe(self) -> Recipe:
        """Deep and thin at full hidden width, which keeps the most of a pretrained model."""
        head_size = min(self.head_sizes, key=lambda size: abs(size - 2 * _VECTOR))
        # Under a head that reads the first token, the last layer runs for that token only.
        last_layer_ratio = 3 if self.spec.head.pooling == "first" else 1
        return Recipe(self.largest.hidden, head_size, self.depth, last_layer_ratio=last_layer_ratio)

    @property
    def smallest(self) -> Architecture:
        return self.build(Recipe(self.hidden_sizes[-1], self.head_sizes[-1], depth=1), 0.0)

    @property
    def attention(self) -> Attention:
        """As many heads, and as large, as any layer has."""
        mixers = [layer.mixer for layer in self.largest.layers if layer.mixer]
        return Attention(max(each.heads for each in mixers), max(each.head_size for each in mixers))

    def require_alike_layers(self, name: str) -> None:
        if {(layer.mixer, layer.ffn) for layer in self.largest.layers} != {
            (self.attention, self.largest.layers[0].ffn or None)
        }:
            raise InputError(
                f"The {name} space needs whole layers that are all alike, not {self.largest}. Give --space full."
            )

    def check(self, architecture: Architecture) -> None:
        """Refuse an architecture that does not fit, naming each field and its allowed values."""
        limits, by_source = [("hidden", architecture.hidden, 1, self.largest.hidden)], self._by_source
        for layer in architecture.layers:
            full = by_source.get(layer.source, self.largest.layers[-1])
            limits.append(("ffn", layer.ffn, 0, full.ffn))
            if layer.mixer and full.mixer:
                least = full.mixer.head_size if self.spec.backbone.rotary_bases else 1
                limits.append(("heads", layer.mixer.heads, 1, full.mixer.heads))
                limits.append(("head size (qkv / heads)", layer.mixer.head_size, least, full.mixer.head_size))
            elif layer.mixer:
                limits.append((f"heads in layer {layer.source}", layer.mixer.heads, 0, 0))
        faults = {
            name: f"{name} is {value}, allowed {f'{low} to {high}' if low < high else f'only {high}'}"
            for name, value, low, high in limits
            if not low <= value <= high
        }
        if not architecture.layers and self.spec.head.pooling not in ("mean", "max"):
            faults["layers"] = "with no layers, its head must read the mean of the tokens (--pooling mean)"
        elif (needed := max((layer.source + 1 for layer in architecture.layers), default=0)) > max(by_source) + 1:
            faults["layers"] = f"it needs {needed} layers, allowed 1 to {max(by_source) + 1}"
        elif absent := [layer.source for layer in architecture.layers if layer.source not in by_source]:
            faults["layers"] = f"it needs the source layer {absent[0]}, allowed {', '.join(map(str, by_source))}"
        if faults:
            raise InputError(
                f"The architecture {architecture} is outside this supernet ({self.largest}): "
                f"{'; '.join(faults.values())}. Choose a shape within those limits, or start from --init random."
            )

    def build(self, recipe: Recipe, size: float) -> Architecture:
        """The recipe's architecture at one size. No width shrinks as the size grows."""
        if self.stock:
            return self._build_stock(recipe, size)
        sources, layers = self._sources(recipe), []
        for place, source in enumerate(sources):
            is_last = source == sources[-1]
            scale = size * math.exp(recipe.tilt * (2 * (place + 0.5) / len(sources) - 1))
            scale *= recipe.last_layer_ratio if is_last else 1
            mixer_share = scale * recipe.attention_ratio * recipe.factors.get(f"{source}/mixer", 1)
            full = self._by_source[source]
            required = full is self.largest.last_mixing_layer if self.keeps_last else is_last
            mixer = _cut(full.mixer, mixer_share, recipe.head_size, required=required) if full.mixer else None
            ffn = _on_grid(full.ffn * scale * recipe.factors.get(f"{source}/ffn", 1), full.ffn, 2 * _VECTOR)
            if mixer or ffn:
                layers.append(Layer(source, mixer, ffn))
        return Architecture(recipe.hidden, tuple(layers), recipe.length)

    def recipe_of(self, architecture: Architecture) -> Recipe:
        """Give the proportions of a shape, for making a smaller one like it."""
        factors = {f"{source}/{block}": 0.0 for source in self._by_source for block in ("mixer", "ffn")}
        for layer in architecture.layers:
            full = self._by_source[layer.source]
            factors[f"{layer.source}/ffn"] = layer.ffn / (full.ffn or 1)
            factors[f"{layer.source}/mixer"] = layer.mixer.width / full.mixer.width if layer.mixer and full.mixer else 0
        head_size = min((each.mixer.head_size for each in architecture.layers if each.mixer), default=1)
        hidden, length = architecture.hidden, architecture.length
        return Recipe(hidden, head_size, self.depth, factors=factors, most_size=1.0, length=length)

    def grow(self, recipe: Recipe, fits: Callable[[Architecture], bool]) -> Architecture:
        """The recipe's largest architecture that fits, or its smallest if none does."""
        low, high = _SIZES[0], recipe.most_size
        if fits(whole := self.build(recipe, high)):
            return whole
        for _ in range(_BISECTIONS):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if fits(self.build(recipe, middle)) else (low, middle)
        return self.build(recipe, low)

    def draw(self, rng: random.Random) -> Architecture:
        """A subnet to train. Small ones come up most: they have the most to learn, and cost the least."""
        size = _SMALLEST_DRAWN / (1 - rng.random() * (1 - math.sqrt(_SMALLEST_DRAWN))) ** 2
        usual = self.usual_recipe
        recipe = Recipe(
            hidden=rng.choice(self.hidden_sizes) if self.stock or rng.random() < _NARROW_CHANCE else usual.hidden,
            head_size=rng.choice((usual.head_size, *self.head_sizes)),
            depth=rng.choice((self.depth, rng.randint(min(2, self.depth), self.depth))),
            keep=rng.choice(KEEPS),
            attention_ratio=log_uniform(rng, 0.5, 2.5),
            tilt=rng.uniform(*TILTS) / 2,
            last_layer_ratio=log_uniform(rng, 1.0, 2 * usual.last_layer_ratio),
        )
        return self.build(recipe, size * self.depth / recipe.depth * usual.hidden / recipe.hidden)

    def _build_stock(self, recipe: Recipe, size: float) -> Architecture:
        """The hidden width fixes the attention, so only the FFN grows."""
        mixer = min(self._stock_mixers(recipe.hidden), key=lambda each: abs(each.head_size - recipe.head_size))
        full = self.largest.layers[0].ffn
        ffn = _on_grid(max(full * size, min(2 * _VECTOR, full / 4), 1), full, 2 * _VECTOR)
        sources = (
            [self.largest.layers[0].source]
            if self.spec.backbone.pre_norm and recipe.depth == 1
            else self._sources(recipe)
        )
        return Architecture(recipe.hidden, tuple(Layer(source, mixer, ffn) for source in sources))

    def _stock_mixers(self, hidden: int) -> list[Attention]:
        return stock_mixers(self.spec.backbone, self.attention, hidden)

    @cached_property
    def _by_source(self) -> dict[int, Layer]:
        return {layer.source: layer for layer in self.largest.layers}

    def _sources(self, recipe: Recipe) -> list[int]:
        if not self.keeps_last:
            return [layer.source for layer in self.largest.layers[: recipe.depth]]
        below, last = recipe.depth - 1, self.depth - 1
        places = [*(place if recipe.keep == "first" else place * last // below for place in range(below)), last]
        return sorted({self.largest.last_mixing_layer.source, *(self.largest.layers[at].source for at in places)})


def _cut(full: Mixer, share: float, head_size: int, *, required: bool) -> Mixer | None:
    """Heads of the size asked for, which widen only once all of them are in use."""
    width, head_size = share * full.width, min(head_size, full.head_size)
    heads = min(max(round(width / head_size), int(required)), full.heads)
    head_size = max(head_size, _on_grid(width / full.heads, full.head_size, _VECTOR // 2))
    return replace(full, heads=heads, head_size=head_size) if heads else None


def log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _on_grid(width: float, full: int, step: int) -> int:
    """The nearest multiple of `step`, up to `full`. Narrow models get a finer grid."""
    step = max(1, min(step, full // 4))
    return full if width >= full else min(round(width / step) * step, full)


def _fractions_of(full: int, fractions: tuple[float, ...], step: int) -> tuple[int, ...]:
    return tuple(sorted({_on_grid(full * fraction, full, step) for fraction in fractions} - {0}, reverse=True))
