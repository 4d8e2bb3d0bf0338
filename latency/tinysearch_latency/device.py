"""A device is a timing worker in its own process, here or on another machine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

from tinysearch_latency.link import DeviceError, Link, UnusableDeviceError
from tinysearch_latency.route import Route, short_name
from tinysearch_latency.values import DeviceInfo, Graph, Serving, Timing

_GPU_BUILD = "replace that build: pip uninstall onnxruntime, then pip install 'onnxruntime-gpu[cuda,cudnn]'"
OLDEST_RUNTIME = (1, 21, 1)
_HERE = Route()


class GraphError(DeviceError):
    """ONNX Runtime refused a graph. The device itself still works."""


class Device:
    """Times graphs at fixed serving settings. Use it as a context manager."""

    def __init__(self, serving: Serving, route: Route = _HERE) -> None:
        self.serving, self.route = serving, route
        self.name = f"{serving.device} via {route}" if str(route) else serving.device
        self._loaded: dict[str, Graph] = {}
        self._reference_len = 0
        self._link = self._connect()
        try:
            self._meet()
        except BaseException:
            self._link.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def time(
        self,
        graph: Graph,
        seconds: float,
        *,
        min_runs: int = 4,
        reference: Graph | None = None,
        seq_len: int | None = None,
        reference_len: int = 128,
    ) -> Timing:
        """Run the graph for about `seconds`, on rows of `seq_len` random token ids, or as many as the device serves.

        A `reference` takes turns with it, on one row of `reference_len` tokens, which exposes the machine's drift.
        """
        if reference:
            if self._reference_len != reference_len:
                self._loaded.pop("reference", None)
            self._reference_len = reference_len
            self._load("reference", reference, batch=1, seq_len=reference_len)
        seq_len, runs = seq_len or self.serving.seq_len, max(min_runs, self.serving.fewest_runs)
        self._load("graph", graph, seq_len=seq_len)
        paired = reference is not None
        reply = self._ask({"do": "time", "seconds": seconds, "min_runs": runs, "paired": paired, "seq_len": seq_len})
        return Timing(tuple(reply["samples"]), tuple(reply["reference_samples"]))

    def outputs(self, graph: Graph, batches: Sequence[Mapping[str, list[Any]]]) -> list[Any]:
        """Give the graph's first output for each batch, as nested lists. A span has starts and ends side by side."""
        self._load("graph", graph)
        return list(self._ask({"do": "run", "batches": batches})["outputs"])

    def operators_left_to_cpu(self, graph: Graph, **shape: int) -> list[str]:
        """The type of each node that the execution provider does not take."""
        request = self._request(graph, do="trace", **shape)
        return list(self._ask(request, graph.model)["operators"])

    def peak_bytes(self) -> int | None:
        """The most memory that the worker has held, with its language and runtime. None if its system does not say."""
        peak: int | None = self._ask({"do": "memory"})["peak_bytes"]
        return peak

    def _connect(self) -> Link:
        return Link(self.route)

    def _meet(self) -> None:
        try:
            greeting = self._link.start()
        except DeviceError as error:
            cure = f"Check that `{' '.join(self.route.command())}` starts Python without asking anything."
            if "No module named" in str(error):
                cure = "Run `pip install numpy onnxruntime` there, or name another Python with --python."
            raise UnusableDeviceError(f"Cannot use {self.name}: {error} {cure}") from error
        version = greeting["onnxruntime"]
        if tuple(map(int, re.findall(r"[0-9]+", version)[:3])) < OLDEST_RUNTIME:
            oldest = ".".join(map(str, OLDEST_RUNTIME))
            raise UnusableDeviceError(f"{self.name} has onnxruntime {version}. Upgrade it to {oldest} or later.")
        self.providers = {short_name(provider): provider for provider in greeting["providers"]}
        if self.serving.device not in self.providers:
            cure = _GPU_BUILD if self.serving.device in ("cuda", "tensorrt") else "install a build with it."
            raise UnusableDeviceError(
                f"onnxruntime {version}{f' at {self.route}' if str(self.route) else ''} has no provider "
                f"{self.serving.device!r}, only {', '.join(self.providers)}. Choose one, or {cure}"
            )
        gpu = greeting["gpu"] if self.serving.device in ("cuda", "tensorrt") else ""
        self.info = DeviceInfo(greeting["processor"], tuple(greeting["features"]), version, gpu)
        self.cores: int = greeting["cores"]

    def _request(self, graph: Graph, **details: object) -> dict[str, Any]:
        described = {"missing": graph.missing, "vocabulary": graph.vocabulary}
        return asdict(self.serving) | described | {"provider": self.providers[self.serving.device]} | details

    def _load(self, slot: str, graph: Graph, **shape: int) -> None:
        """A graph crosses the link once, however often it is then used."""
        if self._loaded.get(slot) is not graph:
            self._loaded.pop(slot, None)
            self._ask(self._request(graph, do="load", slot=slot, **shape), graph.model)
            self._loaded[slot] = graph

    def _ask(self, request: dict[str, Any], payload: bytes = b"") -> dict[str, Any]:
        try:
            reply = self._link.ask(request, payload)
        except DeviceError as error:
            raise DeviceError(
                f"Lost {self.name}: {error} Check its link and its memory, or raise --timeout if it is only slow. "
                "The timings so far are kept, so repeat the command."
            ) from error
        if "unwritable" in reply:
            raise DeviceError(
                f"On {self.name}, the disk is full or cannot be written at {reply['unwritable']}. "
                "Free space there, or set TMPDIR, and repeat the command."
            )
        if "error" in reply:
            raise GraphError(f"ONNX Runtime could not run the graph on {self.name}: {reply['error']}")
        return reply
