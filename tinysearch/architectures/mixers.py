"""The kinds of mixer, the block that carries information between tokens. Other code asks them, and tests no class."""

import random
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from tinysearch.architectures.backbone import Backbone
from tinysearch.architectures.formula import STANDARD, Formula, parse_formula
from tinysearch.architectures.mutation import random_formula
from tinysearch.errors import InputError
from tinysearch_latency import Terms

Shapes: TypeAlias = dict[str, tuple[int, ...]]

KERNELS = (3, 5, 7, 9, 15, 31, 65)
# The kernels for attention's products, which are always in fp32.
_HEAD_COLUMNS = 16
# The operations of a formula that cost much more for each element than a plain pass does.
_ELEMENTWISE = {"softmax": "softmax", "logsigmoid": "logsigmoid", "euclidean": "roots"}


@dataclass(frozen=True)
class Mixer:
    """A new kind takes three classes, and tests/architectures/test_mixer_contract.py then holds it to their contract.

    1. Here, in `EVOLVED_MIXERS`: a frozen dataclass with one more field, its setting. It gives the class variables,
       `projections`, `weight_shapes` and `__str__`, and adds to `work`. A setting that is no number from `choices`
       needs `read_setting` and `sample` too.
    2. In model/mixers.py, in `TORCH_MIXERS`: a `TorchMixer`, for what it computes.
    3. In graph/mixers.py, in `ONNX_MIXERS`: an `OnnxMixer`, for the same function as ONNX nodes.
    """

    heads: int
    head_size: int

    # In charts and cost terms, and the key to its torch and ONNX classes.
    name: ClassVar[str]
    # The name of its setting, as a field and in JSON, and the values that probes and evolution choose from.
    key: ClassVar[str]
    choices: ClassVar[tuple[int, ...]] = ()
    # Whether it is the attention of pretrained models. Any other kind counts as evolved.
    is_standard: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.choices and (value := getattr(self, self.key)) not in self.choices:
            raise InputError(f"A {self.name}'s {self.key} is one of {', '.join(map(str, self.choices))}, not {value}.")

    @classmethod
    def read_setting(cls, value: object, place: str) -> object:
        """From its JSON. An error names the layer by its `place`."""
        return read_count(value, f"{place}.{cls.key}")

    @classmethod
    def sample(cls, rng: random.Random, turn: int) -> object:
        """The setting of this kind's probe number `turn`."""
        return cls.choices[-1 - turn % len(cls.choices)]

    def as_kind(self, kind: type["Mixer"], *setting: object) -> "Mixer":
        """Another kind of mixer, of the same size."""
        return kind(self.heads, self.head_size, *setting)

    @property
    def width(self) -> int:
        """The width of each projection, which need not be the hidden width."""
        return self.heads * self.head_size

    @property
    def projections(self) -> int:
        """How many matrices of that width lead in."""
        return 3

    @property
    def as_formula(self) -> Formula | None:
        return STANDARD if self.is_standard else None

    @property
    def reach(self) -> int | None:
        """How many tokens the first token's output depends on, if not on all."""
        return None

    def weight_shapes(self, backbone: Backbone, hidden: int) -> Shapes:
        """Heads come first. The hidden width comes last, except in `taps` and names that end in `_bias` or `_map`."""
        raise NotImplementedError

    def work(self, backbone: Backbone, source: int, hidden: int, batch: int, length: int, first_only: bool) -> Terms:
        """Its cost terms; these are the projections'. If `first_only`, only the first token's output is read."""
        stream, units = batch * length * hidden, batch * length * self.width
        products = units * hidden * (self.projections + (not first_only))
        return defaultdict(float, blocks=1, stream=stream, units=units * self.projections, products=products)

    def to_json(self) -> dict[str, Any]:
        return {name: str(value) if isinstance(value, Formula) else value for name, value in vars(self).items()}

    def __str__(self) -> str:
        return f"{self.heads}x{self.head_size}"

    def _projection_shapes(self, names: Iterable[str], hidden: int, *stacked: int) -> Shapes:
        """Those that lead in, with their biases, and the one that leads out."""
        units = (self.heads, *stacked, self.head_size)
        shapes = {name + end: units if end else (*units, hidden) for name in names for end in ("", "_bias")}
        return shapes | {"out": (self.heads, self.head_size, hidden)}

    def _distance_shapes(self, backbone: Backbone) -> Shapes:
        return {"distance_bias": (self.heads, max(backbone.distance_buckets) + 1)} if backbone.distance_buckets else {}


@dataclass(frozen=True)
class Attention(Mixer):
    """Softmax attention."""

    name, is_standard = "attention", True

    def weight_shapes(self, backbone: Backbone, hidden: int) -> Shapes:
        return self._projection_shapes(["qkv"], hidden, 3) | self._distance_shapes(backbone)

    def work(self, backbone: Backbone, source: int, hidden: int, batch: int, length: int, first_only: bool) -> Terms:
        stream, units, scores = (batch * length * each for each in (hidden, self.width, self.heads * length))
        work: Terms
        if first_only:
            work = {"blocks": 1, "attention": hidden * self.width, "reads": stream, "scores": stream * self.heads}
            return work | ({"products": units * hidden, "units": units} if backbone.rotary_bases else {})
        work = {"blocks": 1, "stream": stream, "units": units, "products": units * hidden, "scores": scores}
        work["score_products"] = scores * (self.head_size + -self.head_size % _HEAD_COLUMNS)
        return work | ({"windowed_scores": scores} if backbone.window(source) else {})


@dataclass(frozen=True)
class GraphAttention(Mixer):
    """Each head computes a formula of its own projections."""

    formula: Formula

    name = key = "formula"

    @classmethod
    def read_setting(cls, value: object, place: str) -> Formula:
        try:
            return parse_formula(value)
        except InputError as error:
            raise InputError(f"In the architecture, {place}: {error}") from None

    @classmethod
    def sample(cls, rng: random.Random, turn: int) -> Formula:
        return random_formula(rng)

    @property
    def projections(self) -> int:
        return len(self.formula.inputs)

    @property
    def as_formula(self) -> Formula:
        return self.formula

    def weight_shapes(self, backbone: Backbone, hidden: int) -> Shapes:
        return self._projection_shapes(self.formula.inputs, hidden) | self._distance_shapes(backbone)

    def work(self, backbone: Backbone, source: int, hidden: int, batch: int, length: int, first_only: bool) -> Terms:
        work = super().work(backbone, source, hidden, batch, length, first_only)
        sizes = {"n": length, "d": self.head_size}
        for node in self.formula.nodes:
            elements = batch * self.heads * sizes[node.shape[0]] * sizes[node.shape[1]]
            if node.op in ("matmul", "cosine", "euclidean"):
                work["head_products"] += elements * sizes[node.operands[0].shape[1]]
            if node.operands:
                work[_ELEMENTWISE.get(node.op, "elements")] += elements
        return work

    def __str__(self) -> str:
        return f"{super().__str__()}[{self.formula}]"


@dataclass(frozen=True)
class Convolution(Mixer):
    """Lightweight convolution (Wu et al. 2019) after a GLU. A head's units share one kernel."""

    kernel: int

    name, key, choices, projections = "convolution", "kernel", KERNELS, 2

    @property
    def reach(self) -> int:
        return self.kernel // 2 + 1

    @property
    def tap_places(self) -> list[int]:
        """Where each tap is stored, from left to right. The centre is first, so a corner holds the central taps."""
        return [2 * abs(offset) - (offset < 0) for offset in range(1 - self.reach, self.reach)]

    def weight_shapes(self, backbone: Backbone, hidden: int) -> Shapes:
        taps = {"taps": (self.heads, self.kernel), f"taps{self.kernel}_map": (self.kernel, self.kernel)}
        return self._projection_shapes(["glu"], hidden, 2) | taps

    def work(self, backbone: Backbone, source: int, hidden: int, batch: int, length: int, first_only: bool) -> Terms:
        # Channels that do not fill the vector unit take a slower kernel.
        taps = {"odd_taps" if self.width % 4 else "taps": batch * length * self.width * self.kernel}
        return super().work(backbone, source, hidden, batch, length, first_only) | taps

    def __str__(self) -> str:
        return f"{super().__str__()}[conv {self.kernel}]"


# Probes and evolution draw from these, so a change here changes what a seed gives.
EVOLVED_MIXERS: tuple[type[Mixer], ...] = (GraphAttention, Convolution)
MIXERS: tuple[type[Mixer], ...] = (Attention, *EVOLVED_MIXERS)


def read_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 <= value < 10**6:
        raise InputError(f"In the architecture, {name} must be a whole number below a million, not {value!r}.")
    return value
