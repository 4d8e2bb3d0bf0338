"""Where training runs, and in which number format."""

import ctypes
import os
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from tinysearch.architectures import Architecture
from tinysearch.config.ranks import world_size
from tinysearch.config.sizes import BATCH_TOKENS, GROWTH
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.model.forward import Forward
from tinysearch.tasks import Floats, Outputs
from tinysearch.tokenization import Batch, Tokens, in_row_order
from tinysearch_latency.worker import usable_cores

# Casts and copies eat a small gain, and narrow models are all overhead.
_LEAST_BF16_GAIN = 1.3
_LEAST_BF16_WIDTH = 192
_TIMING_SECONDS = 0.5
_MALLOC_TRIM_THRESHOLD, _MALLOC_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Accelerator:
    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, name: str, hidden: int) -> "Accelerator":
        """The device named, or the best one present, with bf16 if that measures faster at this width."""
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
        if world_size() > 1 and name == "mps":
            raise InputError(
                "torchrun cannot share gradients between mps devices. Run without it, or give --accelerator cpu."
            )
        present["mps"] &= world_size() == 1
        available = [kind for kind, is_present in present.items() if is_present]
        if name != "auto" and name not in available:
            raise InputError(
                f"--accelerator {name} is not available to torch {torch.__version__}. "
                f"Use {' or '.join(available)}, or install a build of torch that supports it."
            )
        device = torch.device(available[0] if name == "auto" else name)
        _tune_memory()
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        # It makes a plan for each new shape, which takes longer than our batches do.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return cls(device, hidden >= _LEAST_BF16_WIDTH and _bf16_gain(device) >= _LEAST_BF16_GAIN)

    @property
    def multiply_adds_a_second(self) -> float:
        """In a large matrix product."""
        return _product_speeds(self.device)[self.bf16]

    def __str__(self) -> str:
        return f"{self.device.type} in {'bf16' if self.bf16 else 'fp32'}"

    @property
    def token_budget(self) -> int:
        return BATCH_TOKENS if self.device.type == "cpu" else GROWTH * BATCH_TOKENS

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def inputs(self, batch: Batch) -> dict[str, Tensor]:
        return {name: torch.from_numpy(values).to(self.device) for name, values in batch.inputs.items()}

    def outputs(self, encoder: Encoder, architecture: Architecture, tokens: Tokens) -> Outputs:
        """A subnet's outputs for every row."""
        weights = encoder.slices(architecture)
        if self.bf16:
            # Autocast would repeat these casts for every batch.
            weights |= {
                name: w.bfloat16()
                for name, w in weights.items()
                if name.endswith(("/qkv", "/glu", "/in", "/gate", "/out"))
            }
        forward = Forward(encoder.spec, weights)

        def parts() -> Iterator[tuple[Batch, Floats]]:
            for batch in tokens.batches(self.token_budget):
                yield batch, forward(self.inputs(batch), architecture).cpu().numpy()

        with torch.inference_mode(), self.autocast():
            return in_row_order(parts())


def _bf16_gain(device: torch.device) -> float:
    fp32, bf16 = _product_speeds(device)
    return bf16 / fp32


@cache
def _product_speeds(device: torch.device) -> tuple[float, float]:
    """In fp32 and bf16. Some CPUs run bf16 dozens of times slower, with no warning, so it has to be timed."""
    size = 512 if device.type == "cpu" else 2048

    def seconds(matrix: Tensor) -> float:
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        return time.perf_counter() - start

    try:
        pair = [torch.ones(size, size, dtype=dtype, device=device) for dtype in (torch.float32, torch.bfloat16)]
        # The two take turns and their best runs count, so that a busy moment cannot decide for a whole run.
        times, end = [[seconds(matrix) for matrix in pair]], time.perf_counter() + _TIMING_SECONDS
        while len(times) < 3 or time.perf_counter() < end:
            times.append([seconds(matrix) for matrix in pair])
        fp32, bf16 = map(min, zip(*times, strict=True))
        return size**3 / fp32, size**3 / bf16
    except (RuntimeError, TypeError):
        return size**3 / min(seconds(torch.ones(size, size, device=device)) for _ in range(3)), 0.0


def return_freed_memory() -> None:
    """One step's freed tensors seldom fit the next's, so without this their peaks would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _tune_memory() -> None:
    # oneDNN keeps a thousand compiled shapes, a gigabyte of them, and ours seldom repeat.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")
    # By default glibc hands each large tensor back to the system, and every step faults the pages in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MALLOC_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_MALLOC_TRIM_THRESHOLD, 2**29)
