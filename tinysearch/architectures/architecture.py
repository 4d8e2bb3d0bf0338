"""The shape of an encoder, as an immutable value, and its two written forms."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from tinysearch.architectures.formula import Formula, parse_formula
from tinysearch.errors import InputError

ArchitectureJson: TypeAlias = str | dict[str, Any]

MAX_LAYERS = 256
KERNELS = (3, 5, 7, 9, 15, 31, 65)
_SHORT_FORM = re.compile(r"-".join([r"([0-9]{1,6})"] * 5))
_LAYER_KEYS = ("source", "heads", "head_size", "ffn")


@dataclass(frozen=True)
class Mixer:
    """The block that carries information between tokens."""

    heads: int
    head_size: int

    @property
    def width(self) -> int:
        """The width of each projection, which need not be the hidden width."""
        return self.heads * self.head_size

    @property
    def projections(self) -> int:
        """How many matrices of that width lead in."""
        return 3

    def to_json(self) -> dict[str, Any]:
        return {"heads": self.heads, "head_size": self.head_size}

    def __str__(self) -> str:
        return f"{self.heads}x{self.head_size}"


@dataclass(frozen=True)
class Attention(Mixer):
    """Softmax attention."""


@dataclass(frozen=True)
class GraphAttention(Mixer):
    """Each head computes a formula of its own projections."""

    formula: Formula

    @property
    def projections(self) -> int:
        return len(self.formula.inputs)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"formula": str(self.formula)}

    def __str__(self) -> str:
        return f"{super().__str__()}[{self.formula}]"


@dataclass(frozen=True)
class Convolution(Mixer):
    """Lightweight convolution (Wu et al. 2019) after a GLU. A head's units share one kernel."""

    kernel: int

    def __post_init__(self) -> None:
        if self.kernel not in KERNELS:
            raise InputError(f"A convolution's kernel is one of {', '.join(map(str, KERNELS))}, not {self.kernel}.")

    @property
    def projections(self) -> int:
        return 2

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"kernel": self.kernel}

    def __str__(self) -> str:
        return f"{super().__str__()}[conv {self.kernel}]"


@dataclass(frozen=True)
class Layer:
    """One layer, cut from the supernet's layer `source`. It may lack its mixer or its FFN (0)."""

    source: int
    mixer: Mixer | None
    ffn: int

    def to_json(self) -> dict[str, Any]:
        return {"source": self.source, **(self.mixer or Mixer(0, 0)).to_json(), "ffn": self.ffn}


@dataclass(frozen=True)
class Architecture:
    """A hidden width and a stack of layers."""

    hidden: int
    layers: tuple[Layer, ...]

    def __post_init__(self) -> None:
        if self.hidden < 1:
            raise InputError(f"An architecture's hidden width must be 1 or more, not {self.hidden}.")
        if not any(layer.mixer for layer in self.layers):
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
        """Read `layers-hidden-ffn-heads-qkv`, or an object with `hidden` and `layers`."""
        if isinstance(value, str) and (match := _SHORT_FORM.fullmatch(value.strip())):
            return cls.uniform(*map(int, match.groups()))
        if isinstance(value, dict) and set(value) == {"hidden", "layers"} and isinstance(value["layers"], list):
            layers = tuple(_read_layer(layer, index) for index, layer in enumerate(value["layers"]))
            return cls(_read_count(value["hidden"], "hidden"), layers)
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
        first = self.layers[0]
        alike = tuple(Layer(source, first.mixer, first.ffn) for source in range(len(self.layers)))
        if isinstance(first.mixer, Attention) and self.layers == alike:
            return f"{len(alike)}-{self.hidden}-{first.ffn}-{first.mixer.heads}-{first.mixer.width}"
        return {"hidden": self.hidden, "layers": [layer.to_json() for layer in self.layers]}

    def __str__(self) -> str:
        """For people: each layer as source:heads x head size/FFN."""
        if isinstance(written := self.to_json(), str):
            return written
        layers = (f"{layer.source}:{layer.mixer or '-'}/{layer.ffn or '-'}" for layer in self.layers)
        return f"{self.hidden} wide, " + " ".join(layers)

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
        return any(isinstance(layer.mixer, GraphAttention | Convolution) for layer in self.layers)

    @property
    def last_mixing_layer(self) -> Layer:
        """After this layer's mixer, no token affects another."""
        return next(layer for layer in reversed(self.layers) if layer.mixer)


def _read_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 10**6:
        raise InputError(f"In the architecture, {name} must be a whole number below a million, not {value!r}.")
    return value


def _read_layer(value: object, index: int) -> Layer:
    if not isinstance(value, dict) or value.keys() ^ _LAYER_KEYS not in (set(), {"formula"}, {"kernel"}):
        raise InputError(
            f"In the architecture, layers[{index}] must hold exactly {', '.join(_LAYER_KEYS)}, "
            "and at most one of formula and kernel."
        )
    source, heads, head_size, ffn = (_read_count(value[key], f"layers[{index}].{key}") for key in _LAYER_KEYS)
    if heads and not head_size:
        raise InputError(f"In the architecture, layers[{index}] has heads, so its head_size cannot be 0.")
    if len(value) == len(_LAYER_KEYS):
        return Layer(source, Attention(heads, head_size) if heads else None, ffn)
    if not heads:
        raise InputError(f"In the architecture, layers[{index}] has a formula or a kernel, so it needs heads.")
    if "kernel" in value:
        return Layer(
            source, Convolution(heads, head_size, _read_count(value["kernel"], f"layers[{index}].kernel")), ffn
        )
    try:
        return Layer(source, GraphAttention(heads, head_size, parse_formula(value["formula"])), ffn)
    except InputError as error:
        raise InputError(f"In the architecture, layers[{index}]: {error}") from None
