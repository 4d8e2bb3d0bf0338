"""What is timed, where and how, and what comes back."""

import statistics
from dataclasses import dataclass
from typing import NamedTuple

# The device that is onnxruntime-web, and the feature that it reports.
WASM, WASM_SIMD = "wasm", "wasm_simd"


@dataclass(frozen=True)
class Serving:
    """The settings that a latency holds for. `device` is an execution provider's short name, or wasm."""

    device: str = "cpu"
    threads: int = 1
    batch: int = 1
    seq_len: int = 128
    percentile: float = 50.0

    def __post_init__(self) -> None:
        if min(self.threads, self.batch, self.seq_len) < 1 or not 0 < self.percentile <= 100:
            raise ValueError(f"{self!r} cannot be timed.")

    @property
    def fewest_runs(self) -> int:
        """A high percentile means little until a few runs lie beyond it."""
        return 2 if self.percentile <= 50 else round(200 / max(100 - self.percentile, 1))

    def __str__(self) -> str:
        return self.with_length_as(f"{self.seq_len} tokens")

    def with_length_as(self, length: str) -> str:
        """Describe these settings, with these words in place of their length."""
        statistic = "median" if self.percentile == 50 else f"p{self.percentile:g}"
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{self.device}, batch {self.batch}, {length}, {threads}, {statistic}"


@dataclass(frozen=True)
class DeviceInfo:
    """What the timings were taken on. They do not carry over to anything else."""

    processor: str
    features: tuple[str, ...]
    onnxruntime: str
    gpu: str = ""

    def __str__(self) -> str:
        features = f" ({', '.join(self.features)})" if self.features else ""
        return f"{self.gpu + ' with ' if self.gpu else ''}{self.processor}{features}, onnxruntime {self.onnxruntime}"


class MissingWeight(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Graph:
    """A serialised ONNX model, how many token ids it takes, and the weights left for the worker to invent."""

    model: bytes
    vocabulary: int
    missing: tuple[MissingWeight, ...] = ()


@dataclass(frozen=True)
class Timing:
    """Each run of a graph, and of the reference graph that took turns with it, in milliseconds."""

    samples: tuple[float, ...]
    reference_samples: tuple[float, ...] = ()

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(self.samples + other.samples, self.reference_samples + other.reference_samples)

    def percentile(self, percent: float) -> float:
        ordered = sorted(self.samples)
        below, between = divmod((len(ordered) - 1) * percent / 100, 1)
        low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
        return low + (high - low) * between

    @property
    def reference_ms(self) -> float:
        return statistics.median(self.reference_samples)
