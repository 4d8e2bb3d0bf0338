"""Probes, prices, devices and the timed shape."""
