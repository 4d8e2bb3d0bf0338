"""Whether a device really runs a graph, and gives the outputs that it gives here."""

import numpy as np

from tinysearch.errors import InputError
from tinysearch.profiling.profiler import Profiler
from tinysearch.runtime.session import Runner
from tinysearch.tokenization import Tokens
from tinysearch_latency import Device, Graph

CHECKED_ROWS = 16
# Rounding differs between int8 kernels by a small share of the outputs' spread. Saturation does far more.
_SHARE_OF_SPREAD, _LEAST_TOLERANCE = 0.05, 1e-3


def require_on_provider(graph: Graph, profiler: Profiler) -> None:
    if refusal := profiler.refusal(graph):
        raise InputError(f"{refusal} Time it on cpu, or export it again for this device.")


def disagreement(graph: Graph, tokens: Tokens, device: Device) -> str | None:
    """How the device's outputs for the leading rows differ from this machine's, or None if they agree."""
    size = device.serving.batch
    rows = np.arange(min(max(CHECKED_ROWS, size), len(tokens)))
    batches = [tokens.batch(rows[start : start + size]) for start in range(0, len(rows), size)]
    runner = Runner(graph.model)
    sent = [{name: values.tolist() for name, values in batch.inputs.items()} for batch in batches]
    theirs = [np.array(each) for each in device.outputs(graph, sent)]
    here = np.concatenate([runner.run(batch) for batch in batches], axis=None)
    difference = np.abs(np.concatenate(theirs, axis=None) - here).mean()
    if difference <= _SHARE_OF_SPREAD * here.std() + _LEAST_TOLERANCE:
        return None
    return f"On {device.name}, the outputs are off by {difference:.2g} on average, against a spread of {here.std():.2g}"


def random_rows(vocabulary: int, length: int) -> Tokens:
    ids = np.random.default_rng(0).integers(vocabulary, size=(CHECKED_ROWS, length), dtype=np.int32)
    return Tokens(list(ids), np.full(CHECKED_ROWS, length))
