"""Running a graph in this process, for scores and predictions."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime

from .arrays import Floats, Indices, Outputs, ragged
from .batches import Batch, Tokens, group_by_length
from .errors import InputError

_CHUNK_BATCHES = 256
_TOKENS = 256
# Threads that run a quicker graph spend more time in passing Python's lock than they save.
_SHARED_SECONDS = 0.0003
# The ONNX model c = MatMulInteger(uint8 a, int8 b), since the runtime has no library to write one.
_PRODUCT = bytes.fromhex(
    "08083a3e0a180a01610a0162120163220d4d61744d756c496e74656765721201675a090a016112040a0208025a090a016212"
    "040a02080362090a016312040a02080642040a001011"
)


class Progress(Protocol):
    def update(self, fraction: float) -> None: ...


class Runner:
    """An ONNX Runtime session. If it `flushes`, subnormal numbers, which padding makes and are slow, count as 0.

    Batches are shared among the `cores`, or all that there are.
    """

    def __init__(
        self,
        model: bytes,
        threads: int = 1,
        device: str = "cpu",
        *,
        weight_bits: int | None = 8,
        flushes: bool = False,
        cores: int | None = None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Small batches share cores better than they split across them, and no pool is left spinning beside torch.
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # It keeps 8-bit weights exact, but makes int8 half as slow again even on a CPU that has no need of it.
        is_needed = device == "cpu" and weight_bits == 8 and saturates(flushes)
        options.add_session_config_entry("session.x64quantprecision", str(int(is_needed)))
        options.add_session_config_entry("session.set_denormal_as_zero", str(int(flushes)))
        self.threads, self._batch_seconds = threads, float("inf")
        self._runs_at_once = max(1, (cores or usable_cores()) // threads) if device == "cpu" else 1
        self._session = _session(model, options, device)
        self._input_names = [value.name for value in self._session.get_inputs()]
        names = [value.name for value in self._session.get_outputs()]
        self._output_names = names if names[0] == "start_logits" else names[:1]

    def run(self, batch: Batch) -> Floats:
        """As the torch model gives them: a span's starts and ends are side by side."""
        return self._run(batch.inputs)

    def run_all(self, tokens: Tokens, batch_size: int, progress: Progress | None = None) -> Outputs:
        """Outputs for every row, at the serving batch size: in int8 a row's neighbours affect it a little."""
        if len(tokens) == 1:
            outputs = self._run(tokens.alone(0))
            return outputs if outputs.ndim == 2 else ragged([outputs[0]])
        rows = np.arange(len(tokens))
        return self._outputs(tokens, [rows[at : at + batch_size] for at in range(0, len(rows), batch_size)], progress)

    def run_by_length(self, tokens: Tokens) -> Outputs:
        """Outputs for every row, in the batches that run fastest."""
        return self._outputs(tokens, group_by_length(np.arange(len(tokens)), tokens.lengths, _TOKENS), None)

    def _run(self, inputs: dict[str, Indices]) -> Floats:
        outputs: list[Floats] = self._session.run(
            self._output_names, {name: inputs[name] for name in self._input_names}
        )
        return np.stack(outputs, axis=-1) if len(outputs) > 1 else outputs[0]

    def _outputs(self, tokens: Tokens, groups: list[Indices], progress: Progress | None) -> Outputs:
        """Each thread takes the next batch as it comes free, since a task for each would cost as much as a row."""
        outputs = np.empty(len(tokens), object)

        def work(batches: Iterator[Indices]) -> None:
            for rows in batches:
                for row, values in zip(rows.tolist(), self.run(tokens.batch(rows)), strict=True):
                    outputs[row] = values if values.ndim == 1 else values[: len(tokens.ids[row])]

        with ThreadPoolExecutor(self._runs_at_once) as pool:
            for start in range(0, len(groups), _CHUNK_BATCHES):
                batches = iter(chunk := groups[start : start + _CHUNK_BATCHES])
                count = min(self._runs_at_once, len(chunk)) if self._batch_seconds > _SHARED_SECONDS else 1
                helpers = [pool.submit(work, batches) for _ in range(count - 1)]
                started = time.thread_time()
                work(batches)
                self._batch_seconds = count * (time.thread_time() - started) / len(chunk)
                for helper in helpers:
                    helper.result()
                if progress:
                    progress.update((start + len(chunk)) / len(groups))
        return np.array(outputs.tolist()) if outputs[0].ndim == 1 else outputs


def _session(model: bytes, options: onnxruntime.SessionOptions, device: str) -> onnxruntime.InferenceSession:
    known = {each.lower().removesuffix("executionprovider"): each for each in onnxruntime.get_available_providers()}
    if device not in known:
        raise InputError(f"This onnxruntime has no {device!r}. Use {', '.join(known)}, or install a build with it.")
    if device in ("cuda", "tensorrt"):
        # CUDA and cuDNN that came from pip are not on the library path.
        onnxruntime.preload_dlls()
    # Core ML's older format lacks most of our operators.
    settings = {"ModelFormat": "MLProgram"} if device == "coreml" else {}
    session = onnxruntime.InferenceSession(model, options, [(known[device], settings)])
    if known[device] not in session.get_providers():
        raise InputError(f"{known[device]} did not start. Install its libraries, or use the device cpu.")
    return session


@cache
def saturates(flushes: bool = False) -> bool:
    """Whether sums of full 8-bit products overflow here, as they do on x86 CPUs without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # A process's first session decides this for its thread.
    options.add_session_config_entry("session.set_denormal_as_zero", str(int(flushes)))
    session = onnxruntime.InferenceSession(_PRODUCT, options, ["CPUExecutionProvider"])
    (product,) = session.run(None, {"a": np.full((32, 32), 255, np.uint8), "b": np.full((32, 32), 127, np.int8)})
    return bool((product != 32 * 255 * 127).any())


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """As in the timing worker, which must stand alone too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(each) for file in files for each in (cgroup / file).read_text().split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    return cores
