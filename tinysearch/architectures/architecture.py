"""The shape of an encoder, as an immutable value, and its two written forms."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinysearch.architectures.mixers import EVOLVED_MIXERS, Attention, Mixer, read_count
from tinysearch.errors import InputError

ArchitectureJson: TypeAlias = str | dict[str, Any]

MAX_LAYERS = 256
LEAST_LENGTH = 4
_SHORT_FORM = re.compile(r"-".join([r"([0-9]{1,6})"] * 5))
_LAYER_KEYS = ("source", "heads", "head_size", "ffn")


@dataclass(frozen=True)
class Layer:
    """One layer, cut from the supernet's layer `source`. It may lack its mixer or its FFN (0)."""

    source: int
    mixer: Mixer | None
    ffn: int

    def to_json(self) -> dict[str, Any]:
        return {"source": self.source, **(self.mixer or Attention(0, 0)).to_json(), "ffn": self.ffn}


@dataclass(frozen=True)
class Architecture:
    """A hidden width and a stack of layers. With none, a head reads the pooled embeddings.

    With a `length`, it reads only that many tokens of a longer text: the first ones, and the special one at the end.
    """

    hidden: int
    layers: tuple[Layer, ...]
    length: int | None = None

    def __post_init__(self) -> None:
        if self.hidden < 1:
            raise InputError(f"An architecture's hidden width must be 1 or more, not {self.hidden}.")
        if self.length is not None and self.length < LEAST_LENGTH:
            raise InputError(f"An architecture's length must be {LEAST_LENGTH} tokens or more, not {self.length}.")
        if self.layers and not any(layer.mixer for layer in self.layers):
            raise InputError("An architecture needs at least one layer with attention heads.")
        sources = [layer.source for layer in self.layers]
        if sources != sorted(set(sources)):
            raise InputError(f"An architecture's layer sources must rise with no repeats, not {sources}.")

    @classmethod
    def uniform(cls, layers: int, hidden: int, ffn: int, heads: int, qkv: int) -> "Architecture":
        """The first `layers` layers, all alike."""
        if not 1 <= layers <= MAX_LAYERS:
            raise InputError(f"An architecture has 1 to {MAX_LAYERS} layers, not {layers}.")
        if heads < 1 or qkv < 1 or qkv % heads:
            raise InputError(f"The Q/K/V width ({qkv}) must be a positive multiple of the heads ({heads}).")
        mixer = Attention(heads, qkv // heads)
        return cls(hidden, tuple(Layer(source, mixer, ffn) for source in range(layers)))

    @classmethod
    def from_json(cls, value: object) -> "Architecture":
        """Read `layers-hidden-ffn-heads-qkv`, or an object with `hidden`, `layers` and perhaps `length`."""
        if isinstance(value, str) and (match := _SHORT_FORM.fullmatch(value.strip())):
            return cls.uniform(*map(int, match.groups()))
        if isinstance(value, dict) and {*value} - {"length"} == {"hidden", "layers"} and type(value["layers"]) is list:
            layers = tuple(_read_layer(layer, f"layers[{index}]") for index, layer in enumerate(value["layers"]))
            length = read_count(value["length"], "length") if "length" in value else None
            return cls(read_count(value["hidden"], "hidden"), layers, length)
        raise InputError(
            f"{str(value)[:80]!r} is not an architecture. Write layers-hidden-ffn-heads-qkv, such as "
            '4-384-1024-6-384, or {"hidden": 384, "layers": [{"source": 0, "heads": 6, "head_size": 64, '
            '"ffn": 1024}]}.'
        )

    @classmethod
    def from_written(cls, text: str) -> "Architecture":
        return cls.from_json(json.loads(text) if text.startswith("{") else text)

    def to_json(self) -> ArchitectureJson:
        """The short form where it says everything, otherwise an object."""
        first = self.layers[0] if self.layers else Layer(0, None, 0)
        alike = tuple(Layer(source, first.mixer, first.ffn) for source in range(len(self.layers)))
        if first.mixer and first.mixer.is_standard and self.layers == alike and not self.length:
            return f"{len(alike)}-{self.hidden}-{first.ffn}-{first.mixer.heads}-{first.mixer.width}"
        written = {"hidden": self.hidden, "layers": [layer.to_json() for layer in self.layers]}
        return written | {"length": self.length} if self.length else written

    def __str__(self) -> str:
        """For people: each layer as source:heads x head size/FFN."""
        if isinstance(written := self.to_json(), str):
            return written
        if self == NO_ENCODER:
            return "no encoder"
        layers = (f"{layer.source}:{layer.mixer or '-'}/{layer.ffn or '-'}" for layer in self.layers)
        reading = f", {self.length} tokens" if self.length else ""
        return f"{self.hidden} wide, {' '.join(layers) or 'no layers'}{reading}"

    @property
    def written(self) -> str:
        """As `--arch` takes it."""
        form = self.to_json()
        return form if isinstance(form, str) else json.dumps(form, separators=(",", ":"))

    @property
    def key(self) -> str:
        """A short name that is safe in a path."""
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()[:12]

    @property
    def matrix_weights(self) -> int:
        """The weights in the layers' matrices."""
        mixing = sum((each.mixer.projections + 1) * each.mixer.width for each in self.layers if each.mixer)
        return self.hidden * (mixing + 2 * sum(layer.ffn for layer in self.layers))

    @property
    def is_evolved(self) -> bool:
        return any(layer.mixer and not layer.mixer.is_standard for layer in self.layers)

    @property
    def mixes_locally(self) -> bool:
        """Whether some mixer, such as a convolution, shows a token only its neighbours."""
        return any(layer.mixer and layer.mixer.reach for layer in self.layers)

    @property
    def last_mixing_layer(self) -> Layer:
        """After this layer's mixer, no token affects another."""
        return next(layer for layer in reversed(self.layers) if layer.mixer)


# The shape that stands for a model of n-grams alone.
NO_ENCODER = Architecture(1, ())


def _read_layer(value: object, place: str) -> Layer:
    kinds = {kind.key: kind for kind in EVOLVED_MIXERS}
    if not isinstance(value, dict) or value.keys() ^ _LAYER_KEYS not in (set(), *({key} for key in kinds)):
        raise InputError(
            f"In the architecture, {place} must hold exactly {', '.join(_LAYER_KEYS)}, "
            f"and at most one of {' and '.join(kinds)}."
        )
    source, heads, head_size, ffn = (read_count(value[key], f"{place}.{key}") for key in _LAYER_KEYS)
    if heads and not head_size:
        raise InputError(f"In the architecture, {place} has heads, so its head_size cannot be 0.")
    if not (key := next((key for key in kinds if key in value), None)):
        return Layer(source, Attention(heads, head_size) if heads else None, ffn)
    if not heads:
        raise InputError(f"In the architecture, {place} has a {' or a '.join(kinds)}, so it needs heads.")
    return Layer(
        source, Attention(heads, head_size).as_kind(kinds[key], kinds[key].read_setting(value[key], place)), ffn
    )
