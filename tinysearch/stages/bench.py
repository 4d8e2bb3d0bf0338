"""`tinysearch bench`: predicted and measured latency of an export, a bare architecture or anyone's ONNX encoder."""

from dataclasses import replace
from pathlib import Path

from tinysearch.architectures import Architecture, Backbone, ModelSpec, Precision
from tinysearch.architectures.notation import as_authors_write
from tinysearch.architectures.weights import count_parameters
from tinysearch.config.settings import Settings
from tinysearch.errors import BudgetError, InputError, flag
from tinysearch.graph.builder import build_probe, require_fits_in_a_file
from tinysearch.graph.foreign import read_foreign
from tinysearch.profiling.agreement import disagreement, random_rows, require_on_provider
from tinysearch.profiling.devices import open_fleet, shape_of
from tinysearch.profiling.lengths import TextLengths, generic_spec
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say, warn
from tinysearch.results import BenchResult, first_of_several
from tinysearch.serving.folder import MANIFEST, Export
from tinysearch.stages.budgets import read_budgets
from tinysearch.supernet.records import Supernet
from tinysearch.units import format_ms
from tinysearch.workdir import Workdir
from tinysearch_latency import Graph, GraphError, Timing

TIMING_SECONDS = 2.0


def bench_path(path: Path, settings: Settings) -> BenchResult:
    return _bench_export(path, settings) if (path / MANIFEST).exists() else _bench_foreign(path, settings)


def bench_architecture(architecture: Architecture, settings: Settings) -> BenchResult:
    """As a model of the workdir's family, or as a BERT if there is no supernet. In fp32 unless told."""
    supernet = Supernet.current(Workdir(settings.workdir))
    with open_fleet(settings, supernet.teacher.served if supernet else TextLengths()) as fleet:
        spec = supernet.teacher.spec if supernet else generic_spec(max(t.serving.seq_len for t in fleet))
        precision = fleet.precisions[0]
        require_fits_in_a_file(spec, architecture, precision)
        graph = build_probe(spec, architecture, precision, fleet.dialect)
        # A bare shape is counted with BERT's embeddings, so that it compares with published ones.
        results = _bench(fleet, settings, graph, precision, count_parameters(Backbone(), architecture))
        return _with_predictions(results, fleet, spec, architecture)


def percentiles(timing: Timing) -> dict[str, float]:
    return {f"p{percent}": timing.percentile(percent) for percent in (50, 90, 95, 99)}


def _bench_export(folder: Path, settings: Settings) -> BenchResult:
    """At the settings that it was exported for, apart from any that are given. It never says where to connect."""
    export = Export(folder)
    manifest, spec = export.manifest, export.manifest.spec
    settings = _in_precision(settings, manifest.precision, folder).defaulting_to(shape_of(manifest.serving))
    with open_fleet(settings, TextLengths(spec.backbone.positions, manifest.lengths)) as fleet:
        for target in fleet:
            device, provider = target.profile.table.device, target.serving.device
            if not any((each.device, each.serving.device) == (device, provider) for each in manifest.devices):
                made_for = " and ".join(f"{each.serving.device} on {each.device}" for each in manifest.devices)
                say(f"{folder} was made for {made_for}. This is {provider} on {device}.")
        graph = Graph(export.model, spec.backbone.vocabulary)
        results = _bench(fleet, settings, graph, manifest.precision, count_parameters(spec.backbone, manifest.arch))
        rows = random_rows(graph.vocabulary, min(manifest.max_length, fleet.first.serving.seq_len))
        for target in fleet:
            if target.profiler and (fault := disagreement(graph, rows, target.profiler.device)):
                warn(f"{fault}. Export it again with this --device.")
        return _with_predictions(results, fleet, spec, manifest.arch)


def _bench_foreign(path: Path, settings: Settings) -> BenchResult:
    model = read_foreign(path)
    if settings.profile:
        raise InputError(f"A profile cannot price {path}, which is not an export. Give --device to time it.")
    for name, size in model.fixed.items():
        if settings.states(name) and getattr(settings, name) != size:
            raise InputError(f"{path} takes only {flag(name)} {size}. Give that, or leave it out.")
    with open_fleet(_in_precision(settings, model.precision, path).defaulting_to(model.fixed), TextLengths()) as fleet:
        try:
            return first_of_several(_bench(fleet, settings, model.graph, model.precision, model.parameters))
        except GraphError as error:
            raise InputError(f"{error} If it cannot read that many tokens, lower --seq-len.") from error


def _in_precision(settings: Settings, precision: Precision | None, path: Path) -> Settings:
    if settings.precision not in ("auto", precision):
        raise InputError(f"{path} is not in {settings.precision}. Leave out --precision, or export it in that.")
    if settings.portable:
        raise InputError(f"{path} is timed as it is. Leave out --portable, which is for --arch.")
    return settings.model_copy(update={"precision": precision or "auto"})


def _bench(
    fleet: Fleet, settings: Settings, graph: Graph, precision: Precision | None, parameters: int
) -> list[BenchResult]:
    if len(settings.latency) > 1:
        raise InputError("`bench` checks one budget. Give --latency one value.")
    budget, results = read_budgets(settings, None, fleet)[0], []
    for index, target in enumerate(fleet):
        table, budget_ms = target.profile.table, budget.ms_for(index)
        result = BenchResult(target.name, table.device, table.serving, precision, parameters, budget_ms)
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


def _with_predictions(results: list[BenchResult], fleet: Fleet, spec: ModelSpec, shape: Architecture) -> BenchResult:
    predicted = []
    for result, target in zip(results, fleet, strict=True):
        assert result.precision
        if target.profiler is None:
            target.require_prices(spec, shape, result.precision)
        is_priced = target.profile.prices(spec, shape, result.precision)
        predicted_ms = target.profile.look_up(spec, shape, result.precision) if is_priced else None
        predicted.append(replace(result, arch=shape, authors_arch=as_authors_write(shape), predicted_ms=predicted_ms))
    return first_of_several(predicted)
