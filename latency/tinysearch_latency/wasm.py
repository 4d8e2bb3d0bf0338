"""A device that runs graphs as a web page does: in onnxruntime-web, under Node's WebAssembly engine."""

from pathlib import Path
from typing import NamedTuple

from tinysearch_latency.device import Device, GraphError
from tinysearch_latency.link import DeviceError, Link, UnusableDeviceError
from tinysearch_latency.route import Route
from tinysearch_latency.values import WASM, WASM_SIMD, DeviceInfo, Graph, Serving

_MOST_CHARACTERS = 400
_CURE = 'Install Node.js 20 or later there, or end --via with its path, as in --via "/opt/node/bin/node".'


class WebRuntime(NamedTuple):
    """onnxruntime-web's files, on this machine."""

    library: Path
    glue: Path
    wasm: Path


class WasmDevice(Device):
    """The runtime is sent over the link, so the device needs only Node."""

    def __init__(self, serving: Serving, route: Route, runtime: WebRuntime) -> None:
        self._runtime = runtime
        super().__init__(serving, route)

    def operators_left_to_cpu(self, graph: Graph, **shape: int) -> list[str]:
        """There is no other provider to leave them to."""
        return []

    def _connect(self) -> Link:
        try:
            return Link(self.route, self.route.node_command())
        except UnusableDeviceError as error:
            if self.route.host or self.route.via:
                raise
            raise UnusableDeviceError(f"Cannot use {self.name}: {error} Install Node.js 20 or later.") from error

    def _meet(self) -> None:
        try:
            greeting = self._link.start_in_node()
        except DeviceError as error:
            raise UnusableDeviceError(f"Cannot use {self.name}: {error} {_CURE}") from error
        major = int(greeting["node"].partition(".")[0])
        files = [path.read_bytes() for path in self._runtime]
        request = {"do": "start", "sizes": list(map(len, files)), "threads": self.serving.threads}
        try:
            version = self._ask(request, b"".join(files))["onnxruntime"]
        except GraphError as error:
            raise UnusableDeviceError(
                f"{str(error)[:_MOST_CHARACTERS].rstrip('.')}. Lower --threads, or delete {self._runtime.wasm.parent}, "
                "whose files may be damaged."
            ) from error
        self.providers = {WASM: WASM}
        # Each Node has its own compiler of WebAssembly, so timings do not carry over to another.
        self.info = DeviceInfo(greeting["processor"], (WASM_SIMD, f"Node {major}"), version)
        self.cores = greeting["cores"]
