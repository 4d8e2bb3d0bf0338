"""Times ONNX graphs on a device, and fits costs to named features. It knows nothing of encoders."""

from tinysearch_latency.device import Device, DeviceError
from tinysearch_latency.predictor import FitErrors, Predictor, cross_validate
from tinysearch_latency.table import Entry, LookupTable, Terms
from tinysearch_latency.values import DeviceInfo, Graph, MissingWeight, Serving, Timing

__all__ = [
    "Device",
    "DeviceError",
    "DeviceInfo",
    "Entry",
    "FitErrors",
    "Graph",
    "LookupTable",
    "MissingWeight",
    "Predictor",
    "Serving",
    "Terms",
    "Timing",
    "cross_validate",
]
