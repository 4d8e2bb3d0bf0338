"""The timing worker: a standalone script that needs only numpy and onnxruntime.

A request is one line of JSON on stdin, followed by `bytes` bytes of ONNX model.
The reply is one line of JSON on stdout.
"""

from __future__ import annotations

import json
import platform
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm")
_WARM_UP_RUNS = 2
_ROUNDS = 4
_REFERENCE_SHARE = 0.2


class _Loaded:
    """A session with its inputs."""

    def __init__(self, model: bytes, request: dict[str, Any]) -> None:
        rng = np.random.default_rng(0)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = request["threads"]
        # Two sessions take turns, so an idle one must not keep its threads spinning.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The session reads these arrays without owning them.
        self._weights = [_invent(dtype, shape, rng) for _, dtype, shape in request["missing"]]
        if self._weights:
            options.add_external_initializers([name for name, _, _ in request["missing"]], self._weights)
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        shape = (request["batch"], request["seq_len"])
        inputs = {
            "input_ids": rng.integers(request["vocabulary"], size=shape, dtype=np.int64),
            "attention_mask": np.ones(shape, dtype=np.int64),
            "token_type_ids": np.zeros(shape, dtype=np.int64),
        }
        self._inputs = {value.name: inputs[value.name] for value in self._session.get_inputs()}
        for _ in range(_WARM_UP_RUNS):
            self._run()

    def _run(self) -> float:
        start = time.perf_counter()
        self._session.run(None, self._inputs)
        return (time.perf_counter() - start) * 1000

    def burst(self, seconds: float, min_runs: int) -> list[float]:
        """Runs back to back, after one that only refills the caches."""
        self._run()
        samples: list[float] = []
        end = time.perf_counter() + seconds
        while len(samples) < min_runs or time.perf_counter() < end:
            samples.append(self._run())
        return samples


def _invent(dtype: str, shape: list[int], rng: np.random.Generator) -> Any:
    levels = np.resize(rng.integers(-63, 64, size=65537, dtype=np.int8), shape)
    return onnxruntime.OrtValue.ortvalue_from_numpy(levels if dtype == "int8" else levels.astype(dtype) / 2000)


def _describe() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(errors="replace").splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = (fields.get("flags") or fields.get("Features", "")).split()
    return {
        "processor": fields.get("model name") or platform.processor() or platform.machine(),
        "features": [feature for feature in _FEATURES if feature in flags],
        "onnxruntime": onnxruntime.__version__,
    }


def _time(graph: _Loaded, reference: _Loaded | None, seconds: float, min_runs: int) -> dict[str, Any]:
    samples, reference_samples = [], []
    for _ in range(_ROUNDS):
        samples += graph.burst(seconds / _ROUNDS, -(-min_runs // _ROUNDS))
        if reference:
            reference_samples += reference.burst(seconds / _ROUNDS * _REFERENCE_SHARE, 2)
    return {"samples": samples, "reference_samples": reference_samples}


def main() -> None:
    reference = None
    for line in iter(sys.stdin.buffer.readline, b""):
        request = json.loads(line)
        model = sys.stdin.buffer.read(request["bytes"])
        try:
            if request["do"] == "describe":
                reply = _describe()
            elif request["do"] == "set_reference":
                reference, reply = _Loaded(model, request), {}
            else:
                reply = _time(_Loaded(model, request), reference, request["seconds"], request["min_runs"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
