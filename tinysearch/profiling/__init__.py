"""Probes, prices, devices and the timed shape."""

from tinysearch.profiling.devices import DeviceConfig, open_fleet, shape_of
from tinysearch.profiling.lengths import TextLengths, generic_spec
from tinysearch.profiling.pricing import Profile, profile_key, stored_profiles
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.targets import Fleet, Target

__all__ = [
    "DeviceConfig", "Fleet", "Profile", "Profiler", "Target", "TextLengths", "generic_spec", "open_fleet",
    "profile_key", "shape_of", "stored_profiles",
]  # fmt: skip
