"""The timing worker: a standalone script that needs only numpy and onnxruntime.

It greets, then answers requests. A request is one line of JSON on stdin, followed by `bytes` bytes of ONNX model.
A reply is one marked line of JSON on stdout. While it works, it sends empty replies to show that it lives.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

# onnxruntime reports to Microsoft unless this is set before it is imported. The device's own value stands.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimd", "asimddp", "i8mm")
_CPU = "CPUExecutionProvider"
_NVIDIA = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_TYPES = {"tensor(int64)": "int64", "tensor(int32)": "int32", "tensor(bool)": "bool", "tensor(float)": "float32"}
_ROUNDS = 4
_REFERENCE_SHARE = 0.2
# A run this long fills the caches itself, so none is spent on that.
_LONG_RUN_MS = 40.0
_BEAT_SECONDS = 0.5


class _Replies:
    def __init__(self) -> None:
        # Providers print to stdout, so ours moves aside and theirs joins stderr.
        self._stream = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        self._last = 0.0

    def send(self, reply: dict[str, Any]) -> None:
        print("@tinysearch", json.dumps(reply), file=self._stream, flush=True)
        self._last = time.perf_counter()

    def beat(self) -> None:
        if time.perf_counter() - self._last > _BEAT_SECONDS:
            self.send({})


class _Loaded:
    """A session with its inputs. A `trace` is a path for the record of which provider ran each node."""

    def __init__(self, model: str, request: dict[str, Any], replies: _Replies, trace: str = "") -> None:
        rng, provider = np.random.default_rng(0), request["provider"]
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = request["threads"]
        options.enable_profiling, options.profile_file_prefix = bool(trace), trace
        # Two sessions take turns, so an idle one must not keep its threads spinning.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The session reads these arrays without owning them.
        self._weights = [_invent(dtype, shape, rng) for _, dtype, shape in request["missing"]]
        if self._weights:
            options.add_external_initializers([name for name, _, _ in request["missing"]], self._weights)
        if provider in _NVIDIA:
            # CUDA and cuDNN that came from pip are not on the library path.
            onnxruntime.preload_dlls()
        self.session = onnxruntime.InferenceSession(model, options, [(provider, _provider_options(request))])
        self.session.disable_fallback()
        if provider not in self.session.get_providers():
            raise RuntimeError(f"{provider} did not start, so the CPU would stand in. Are its libraries installed?")
        self._request, self._replies, self._seq_len = request, replies, 0
        self.feed(request["seq_len"])

    def feed(self, seq_len: int) -> None:
        """Make inputs of this length, unless it has them, and run once on them."""
        if seq_len == self._seq_len:
            return
        rng, shape = np.random.default_rng(0), (self._request["batch"], seq_len)
        self._seq_len = 0
        self._inputs = {
            value.name: _input(value.name, shape, self._request["vocabulary"], rng).astype(_TYPES[value.type])
            for value in self.session.get_inputs()
        }
        self._run()
        self._seq_len = seq_len

    def _run(self) -> float:
        self._replies.beat()
        start = time.perf_counter()
        self.session.run(None, self._inputs)
        self._last_ms = (time.perf_counter() - start) * 1000
        return self._last_ms

    def burst(self, seconds: float, min_runs: int) -> list[float]:
        """Runs back to back, after one that only refills the caches."""
        if self._last_ms < _LONG_RUN_MS:
            self._run()
        samples: list[float] = []
        end = time.perf_counter() + seconds
        while len(samples) < min_runs or time.perf_counter() < end:
            samples.append(self._run())
        return samples

    def output(self, batch: dict[str, Any]) -> Any:
        self._replies.beat()
        outputs = self.session.run(None, {name: np.array(batch[name], np.int64) for name in self._inputs})
        is_span = self.session.get_outputs()[-1].name == "end_logits"
        return (np.stack(outputs, -1) if is_span else outputs[0]).tolist()


def _provider_options(request: dict[str, Any]) -> dict[str, str]:
    """Some providers keep a pool of threads of their own. Core ML's older format lacks most of our operators."""
    threads = str(request["threads"])
    return {
        "CoreMLExecutionProvider": {"ModelFormat": "MLProgram"},
        "OpenVINOExecutionProvider": {"num_of_threads": threads},
        "XnnpackExecutionProvider": {"intra_op_num_threads": threads},
    }.get(request["provider"], {})


def _input(name: str, shape: tuple[int, int], vocabulary: int, rng: np.random.Generator) -> Any:
    name = name.lower()
    if "mask" in name:
        return np.ones(shape)
    if "type" in name or "segment" in name:
        return np.zeros(shape)
    return np.tile(np.arange(shape[1]), (shape[0], 1)) if "position" in name else rng.integers(vocabulary, size=shape)


def _invent(dtype: str, shape: list[int], rng: np.random.Generator) -> Any:
    levels = rng.integers(-63, 64, size=65537, dtype=np.int8)
    return onnxruntime.OrtValue.ortvalue_from_numpy(
        np.resize(levels if dtype == "int8" else levels.astype(dtype) / 2000, shape)
    )


def _fields(path: str) -> dict[str, str]:
    with contextlib.suppress(OSError):
        lines = Path(path).read_text(errors="replace").splitlines()
        return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {}


def _first_line_of(*command: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=10).partition("\n")[0]
    return ""


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Within this process's affinity, and a container's quota in either version of cgroups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(each) for file in files for each in (cgroup / file).read_text().split())
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    return cores


def _describe() -> dict[str, Any]:
    cpu, providers = _fields("/proc/cpuinfo"), onnxruntime.get_available_providers()
    flags = (cpu.get("flags") or cpu.get("Features", "")).split()
    flags += ["asimd"] * (platform.machine().lower() == "arm64")
    name = cpu.get("Model") or cpu.get("model name") or cpu.get("Hardware")
    if platform.system() == "Darwin":
        name = _first_line_of("sysctl", "-n", "machdep.cpu.brand_string")
    has_gpu = "CUDAExecutionProvider" in providers
    return {
        "processor": name or platform.processor() or platform.machine(),
        "features": [feature for feature in _FEATURES if feature in flags],
        "cores": usable_cores(),
        "gpu": _first_line_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") if has_gpu else "",
        "onnxruntime": onnxruntime.__version__,
        "providers": providers,
    }


def _time(graph: _Loaded, reference: _Loaded | None, seconds: float, min_runs: int) -> dict[str, Any]:
    samples, reference_samples, rounds = [], [], min(_ROUNDS, min_runs)
    for _ in range(rounds):
        samples += graph.burst(seconds / rounds, -(-min_runs // rounds))
        if reference:
            reference_samples += reference.burst(seconds / rounds * _REFERENCE_SHARE, 2)
    return {"samples": samples, "reference_samples": reference_samples}


def _answer(request: dict[str, Any], model: Path, slots: dict[str, _Loaded], replies: _Replies) -> dict[str, Any]:
    if request["do"] == "load":
        slots.pop(request["slot"], None)
        slots[request["slot"]] = _Loaded(str(model), request, replies)
        return {"loaded": True}
    if request["do"] == "trace":
        traced = _Loaded(str(model), request, replies, trace=str(model.with_name("trace")))
        nodes = [event.get("args", {}) for event in json.loads(Path(traced.session.end_profiling()).read_bytes())]
        return {"operators": [node["op_name"] for node in nodes if node.get("provider") == _CPU]}
    if request["do"] == "run":
        return {"outputs": [slots["graph"].output(batch) for batch in request["batches"]]}
    if request["do"] == "memory":
        kilobytes = _fields("/proc/self/status").get("VmHWM")
        return {"peak_bytes": int(kilobytes.split()[0]) * 1024 if kilobytes else None}
    slots["graph"].feed(request["seq_len"])
    reference = slots["reference"] if request["paired"] else None
    return _time(slots["graph"], reference, request["seconds"], request["min_runs"])


def _receive(size: int, path: Path, replies: _Replies) -> str:
    """Into a file, as a server would load it, so that peak memory holds no copy of ours. Gives any fault in writing."""
    fault = ""
    while size:
        chunk = sys.stdin.buffer.read(min(size, 2**18))
        if not chunk:
            raise EOFError("The link closed.")
        size -= len(chunk)
        try:
            with path.open("ab") as file:
                file.write(chunk)
        except OSError as error:
            fault = f"{path.parent.parent} ({error.strerror})"
        replies.beat()
    return fault


def _end_with_link(folder: Path) -> None:
    """Even within a long run, once nobody is left to read the answer."""
    watching = select.poll()
    watching.register(sys.stdin.fileno(), select.POLLHUP)
    watching.poll()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main() -> None:
    replies = _Replies()
    slots: dict[str, _Loaded] = {}
    folder = Path(tempfile.gettempdir(), f"tinysearch-{os.urandom(8).hex()}")
    if hasattr(select, "poll"):
        threading.Thread(target=_end_with_link, args=(folder,), daemon=True).start()
    replies.send(_describe())
    for line in iter(sys.stdin.buffer.readline, b""):
        request = json.loads(line)
        with contextlib.suppress(OSError):
            folder.mkdir(0o700)
        try:
            fault = _receive(request["bytes"], folder / "model.onnx", replies)
            reply = {"unwritable": fault} if fault else _answer(request, folder / "model.onnx", slots, replies)
        except Exception as error:  # onnxruntime's errors share no narrower base
            reply = {"error": str(error)}
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        replies.send(reply)


if __name__ == "__main__":
    main()
