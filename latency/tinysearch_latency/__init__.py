"""Times ONNX graphs on a device, and fits costs to named features. It knows nothing of encoders."""

from tinysearch_latency.device import Device, GraphError
from tinysearch_latency.link import DeviceError, UnusableDeviceError
from tinysearch_latency.predictor import FitErrors, Predictor, cross_validate, doubts
from tinysearch_latency.route import Route, parse_device
from tinysearch_latency.table import Entry, LookupTable, Terms
from tinysearch_latency.values import WASM, WASM_SIMD, DeviceInfo, Graph, MissingWeight, Serving, Timing
from tinysearch_latency.wasm import WasmDevice, WebRuntime

__all__ = [
    "WASM", "WASM_SIMD", "Device", "DeviceError", "DeviceInfo", "Entry", "FitErrors", "Graph", "GraphError",
    "LookupTable", "MissingWeight", "Predictor", "Route", "Serving", "Terms", "Timing", "UnusableDeviceError",
    "WasmDevice", "WebRuntime", "cross_validate", "doubts", "parse_device",
]  # fmt: skip
