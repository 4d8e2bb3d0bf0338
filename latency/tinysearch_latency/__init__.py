"""Times ONNX graphs on a device, and fits costs to named features. It knows nothing of encoders."""

from tinysearch_latency.device import Device, DeviceError
from tinysearch_latency.predictor import Predictor, Accuracy, cross_validate
from tinysearch_latency.table import Entry, LookupTable, Terms
from tinysearch_latency.values import PROBE_VOCABULARY, DeviceInfo, Graph, MissingWeight, Serving, Timing

__all__ = [
    "PROBE_VOCABULARY",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "Entry",
    "Graph",
    "LookupTable",
    "MissingWeight",
    "Predictor",
    "Accuracy",
    "Serving",
    "Terms",
    "Timing",
    "cross_validate",
]
