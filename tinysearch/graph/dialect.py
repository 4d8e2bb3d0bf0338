"""How a graph is written for the devices that will run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tinysearch_latency import WASM, WASM_SIMD, DeviceInfo, Serving

# On x86 CPUs with none of these, sums of full 8-bit products saturate and outputs go wrong.
# WebAssembly's standard instructions are exact on any CPU.
_EXACT_INT8 = frozenset({"avx512_vnni", "avx_vnni", "amx_int8", "asimd", WASM_SIMD})
CPU_PROVIDERS = ("cpu", WASM)


class Timed(Protocol):
    @property
    def device(self) -> DeviceInfo: ...

    @property
    def serving(self) -> Serving: ...


@dataclass(frozen=True)
class Dialect:
    """A `portable` graph holds only standard operators. `weight_bits` is for int8 matrices; 7 are safe anywhere."""

    portable: bool = False
    weight_bits: int = 7

    @classmethod
    def suiting(cls, devices: Sequence[Timed], *, portable: bool = False) -> "Dialect":
        """Only the CPU provider, native or wasm, is sure to know ONNX Runtime's own operators and use the flags."""
        portable = portable or any(each.serving.device not in CPU_PROVIDERS for each in devices)
        is_exact = all(_EXACT_INT8.intersection(each.device.features) for each in devices)
        return cls(portable, 8 if is_exact and not portable else 7)


SAFE_DIALECT = Dialect()
