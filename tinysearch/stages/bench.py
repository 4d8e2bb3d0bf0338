"""`tinysearch bench`: predicted and measured latency of an export or of a bare architecture."""

from dataclasses import asdict, replace
from pathlib import Path

from tinysearch.architecture import Architecture
from tinysearch.backbone import Backbone, ModelSpec, Precision
from tinysearch.errors import InputError
from tinysearch.graph.builder import build_probe, require_fits_in_a_file
from tinysearch.graph.folder import Export
from tinysearch.results import BenchResult
from tinysearch.settings import Settings
from tinysearch.stages.profile import generic_spec, open_profiler, serving_for
from tinysearch.stages.records import Supernet
from tinysearch.weights import count_parameters
from tinysearch.workdir import Workdir
from tinysearch_latency import Graph, Timing

TIMING_SECONDS = 2.0


def bench_export(folder: Path, settings: Settings) -> BenchResult:
    """At the settings that it was exported for, apart from any that are given."""
    export = Export(folder)
    manifest = export.manifest
    if settings.precision not in ("auto", manifest.precision):
        raise InputError(
            f"{folder} is in {manifest.precision}. Leave out --precision, or export it in {settings.precision}."
        )
    settings = settings.defaulting_to(asdict(manifest.serving))
    graph = Graph(export.model, manifest.spec.backbone.vocabulary)
    return _bench(settings, manifest.spec, manifest.arch, manifest.precision, graph)


def bench_architecture(architecture: Architecture, settings: Settings) -> BenchResult:
    """As a model of the workdir's family, or as a BERT if there is no supernet. In fp32 unless told."""
    supernet = Supernet.current(Workdir(settings.workdir))
    spec = supernet.teacher.shape.spec if supernet else generic_spec(settings)
    precision = settings.precisions[0]
    require_fits_in_a_file(spec, architecture, precision)
    result = _bench(settings, spec, architecture, precision, build_probe(spec, architecture, precision))
    # A bare shape is counted with BERT's embeddings, so that it compares with published ones.
    return replace(result, parameters=count_parameters(Backbone(), architecture))


def percentiles(timing: Timing) -> dict[str, float]:
    return {f"p{percent}": timing.percentile(percent) for percent in (50, 90, 95, 99)}


def _bench(
    settings: Settings, spec: ModelSpec, architecture: Architecture, precision: Precision, graph: Graph
) -> BenchResult:
    with open_profiler(Workdir(settings.workdir), serving_for(spec, settings)) as profiler:
        device, profile = profiler.device, profiler.profile
        timing = device.time(graph, TIMING_SECONDS, min_runs=20)
    is_priced = profile.prices(spec, architecture, precision)
    return BenchResult(
        arch=architecture,
        precision=precision,
        parameters=count_parameters(spec.backbone, architecture),
        predicted_ms=profile.look_up(spec, architecture, precision) if is_priced else None,
        measured_ms=timing.percentile(device.serving.percentile),
        percentiles_ms=percentiles(timing),
        serving=device.serving,
        device=device.info,
    )
