"""One graph's measured and predicted latency on each device."""

from collections.abc import Sequence
from dataclasses import replace

from tinysearch.architectures import Architecture, ModelSpec, Precision
from tinysearch.architectures.notation import as_authors_write
from tinysearch.errors import BudgetError, InputError
from tinysearch.profiling.agreement import require_on_provider
from tinysearch.profiling.targets import Fleet
from tinysearch.results import BenchResult, first_of_several
from tinysearch.units import format_ms
from tinysearch_latency import Graph, Timing

TIMING_SECONDS = 2.0


def percentiles(timing: Timing) -> dict[str, float]:
    return {f"p{percent}": timing.percentile(percent) for percent in (50, 90, 95, 99)}


def time_graph(
    fleet: Fleet, budgets_ms: Sequence[float | None], graph: Graph, precision: Precision | None, parameters: int
) -> list[BenchResult]:
    results = []
    for target, budget_ms in zip(fleet, budgets_ms, strict=True):
        table = target.profile.table
        result = BenchResult(target.name, table.device, target.serving, precision, parameters, budget_ms)
        if target.profiler:
            timing = target.profiler.device.time(graph, TIMING_SECONDS, min_runs=20)
            # A probe has a token vocabulary, so its memory would mislead.
            peak_bytes = None if graph.missing else target.profiler.device.peak_bytes()
            require_on_provider(graph, target.profiler)
            measured_ms = target.profiler.ms(timing)
            result = replace(result, measured_ms=measured_ms, percentiles_ms=percentiles(timing), peak_bytes=peak_bytes)
            if budget_ms and measured_ms > budget_ms:
                raise BudgetError(
                    f"The model measures {format_ms(measured_ms)} on {target.name} ({target.serving}), over the budget "
                    f"of {format_ms(budget_ms)}. Search again with that device present."
                )
        elif budget_ms:
            raise InputError(f"--latency is checked by measuring, and {target.name} is absent. Give its --device.")
        results.append(result)
    return results


def with_predictions(results: list[BenchResult], fleet: Fleet, spec: ModelSpec, shape: Architecture) -> BenchResult:
    predicted = []
    for result, target in zip(results, fleet, strict=True):
        assert result.precision
        if target.profiler is None:
            target.require_prices(spec, shape, result.precision)
        is_priced = target.profile.prices(spec, shape, result.precision)
        predicted_ms = target.profile.look_up(spec, shape, result.precision) if is_priced else None
        predicted.append(replace(result, arch=shape, authors_arch=as_authors_write(shape), predicted_ms=predicted_ms))
    return first_of_several(predicted)
