"""Times ONNX graphs on a device, and fits costs to named features. It knows nothing of encoders."""

from tinysearch_latency.device import Device, DeviceError
from tinysearch_latency.predictor import Accuracy, Predictor, cross_validate
from tinysearch_latency.table import Entry, LookupTable, Terms
from tinysearch_latency.values import DeviceInfo, Graph, MissingWeight, Serving, Timing

__all__ = [
    "Accuracy",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "Entry",
    "Graph",
    "LookupTable",
    "MissingWeight",
    "Predictor",
    "Serving",
    "Terms",
    "Timing",
    "cross_validate",
]
