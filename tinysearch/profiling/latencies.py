"""Saying whether a latency was measured or only predicted, and how to confirm a prediction."""

import shlex
from collections.abc import Iterable, Sequence

from tinysearch.results import Latency, RequestLatency
from tinysearch.units import format_ms


def describe_latency(latency: Latency) -> str:
    if latency.measured_ms is not None:
        graph = f"{format_ms(latency.measured_ms)} ({latency.serving})"
    else:
        margin = f", with {latency.margin:.0%} kept for error" if latency.budget_ms else ""
        graph = f"predicted, not measured: {format_ms(latency.predicted_ms or 0)}{margin} ({latency.serving})"
    if latency.request_ms is None:
        return graph
    return f"{format_ms(latency.request_ms)} for {latency.request}; the graph alone, {graph}"


def confirming_commands(model: Sequence[object], devices: Iterable[Latency]) -> tuple[str, ...]:
    """One for each absent device. `model` is the arguments that name the model to `bench`."""
    return tuple(_command(model, each) for each in devices if each.measured_ms is None)


def _command(model: Sequence[object], latency: Latency) -> str:
    serving, request, budget_ms = latency.serving, latency.request, latency.budget_ms
    # `bench` times the graph alone.
    if budget_ms and request:
        budget_ms = round((budget_ms - request.outside_ms) / (request.runs * request.deferred or 1), 3)
    words = (
        *("tinysearch", "bench", *model),
        *("--device", "ssh://USER@HOST" + ("" if serving.device == "cpu" else f"/{serving.device}")),
        *("--threads", serving.threads, "--batch", serving.batch, "--seq-len", serving.seq_len),
        *("--percentile", f"{serving.percentile:g}"),
        *(("--latency", f"{budget_ms:g}ms") if budget_ms else ()),
    )
    return shlex.join(map(str, words))


def describe_requests(timed: RequestLatency) -> str:
    mean = f"mean {format_ms(timed.mean_ms)}, " if timed.mean_ms else ""
    return (
        f"{mean}median {format_ms(timed.median_ms)}, 95th percentile {format_ms(timed.p95_ms)}, "
        f"{timed.texts_per_core_second:,.{0 if timed.texts_per_core_second >= 10 else 1}f} texts a second per core "
        f"({timed.rows:,} test texts, one at a time, on the CPU that made the export)"
    )
