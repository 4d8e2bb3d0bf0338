"""`tinysearch bench`: predicted and measured latency of an export, a bare architecture or anyone's ONNX encoder."""

from pathlib import Path

from tinysearch.architectures import Architecture, Backbone, Precision
from tinysearch.architectures.weights import count_parameters
from tinysearch.config.settings import Settings
from tinysearch.errors import InputError, flag
from tinysearch.graph.builder import build_probe, require_fits_in_a_file
from tinysearch.graph.cascade import always_deferring
from tinysearch.graph.foreign import read_foreign
from tinysearch.profiling.agreement import disagreement, random_rows
from tinysearch.profiling.benchmark import time_graph, with_predictions
from tinysearch.profiling.devices import DeviceConfig, open_fleet, shape_of
from tinysearch.profiling.lengths import TextLengths, generic_spec
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say, warn
from tinysearch.results import BenchResult, first_of_several
from tinysearch.study.budget import BudgetConfig, read_budgets
from tinysearch.study.winners import Winners
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir
from tinysearch.workdir.export_folder import Export, holds_export
from tinysearch_latency import Graph, GraphError


def bench(path: Path | None, settings: Settings) -> BenchResult:
    if path and settings.arch is None:
        return _bench_export(path, settings) if holds_export(path) else _bench_foreign(path, settings)
    if path is None and settings.arch:
        return _bench_architecture(settings.arch, settings)
    raise InputError("Give either an export folder, an ONNX file or --arch, such as --arch 4-384-1024-6-384.")


def _bench_architecture(architecture: Architecture, settings: Settings) -> BenchResult:
    """As a model of the workdir's family, or of the start that won with it, or else as a BERT. In fp32 unless told."""
    supernet = Supernet.current(Workdir(settings.workdir))
    if supernet and (winners := Winners.of(supernet)):
        supernet = supernet.of_winner(next((each for each in winners.results if each.arch == architecture), None))
    lengths = supernet.student.text_lengths if supernet else TextLengths()
    with open_fleet(settings.select(DeviceConfig), lengths) as fleet:
        spec = supernet.student.spec if supernet else generic_spec(max(t.serving.seq_len for t in fleet))
        precision = fleet.precisions[0]
        require_fits_in_a_file(spec, architecture, precision)
        graph = build_probe(spec, architecture, precision, fleet.dialect)
        # A bare shape is counted with BERT's embeddings, so that it compares with published ones.
        results = _time(fleet, settings, graph, precision, count_parameters(Backbone(), architecture))
        return with_predictions(results, fleet, spec, architecture)


def _bench_export(folder: Path, settings: Settings) -> BenchResult:
    """At the settings that it was exported for, apart from any that are given. It never says where to connect."""
    export = Export(folder)
    manifest, spec = export.manifest, export.manifest.spec
    settings = _in_precision(settings, manifest.precision, folder).defaulting_to(shape_of(manifest.serving))
    with open_fleet(settings.select(DeviceConfig), TextLengths(spec.backbone.positions, manifest.lengths)) as fleet:
        for target in fleet:
            device, provider = target.profile.table.device, target.serving.device
            if not any((each.device, each.serving.device) == (device, provider) for each in manifest.devices):
                made_for = " and ".join(f"{each.serving.device} on {each.device}" for each in manifest.devices)
                say(f"{folder} was made for {made_for}. This is {provider} on {device}.")
        graph = always_deferring(Graph(export.model, spec.backbone.vocabulary))
        results = _time(fleet, settings, graph, manifest.precision, count_parameters(spec.backbone, manifest.arch))
        rows = random_rows(graph.vocabulary, min(manifest.max_length, fleet.first.serving.seq_len))
        for target in fleet:
            if target.profiler and (fault := disagreement(graph, rows, target.profiler.device)):
                warn(f"{fault}. Export it again with this --device.")
        return with_predictions(results, fleet, spec, manifest.arch)


def _bench_foreign(path: Path, settings: Settings) -> BenchResult:
    model = read_foreign(path)
    if settings.profile:
        raise InputError(f"A profile cannot price {path}, which is not an export. Give --device to time it.")
    for name, size in model.fixed.items():
        if name in settings.stated and getattr(settings, name) != size:
            raise InputError(f"{path} takes only {flag(name)} {size}. Give that, or leave it out.")
    settings = _in_precision(settings, model.precision, path).defaulting_to(model.fixed)
    with open_fleet(settings.select(DeviceConfig), TextLengths()) as fleet:
        try:
            return first_of_several(_time(fleet, settings, model.graph, model.precision, model.parameters))
        except GraphError as error:
            raise InputError(f"{error} If it cannot read that many tokens, lower --seq-len.") from error


def _in_precision(settings: Settings, precision: Precision | None, path: Path) -> Settings:
    if settings.precision not in ("auto", precision):
        raise InputError(f"{path} is not in {settings.precision}. Leave out --precision, or export it in that.")
    if settings.portable:
        raise InputError(f"{path} is timed as it is. Leave out --portable, which is for --arch.")
    return settings.model_copy(update={"precision": precision or "auto"})


def _time(
    fleet: Fleet, settings: Settings, graph: Graph, precision: Precision | None, parameters: int
) -> list[BenchResult]:
    if len(settings.latency) > 1:
        raise InputError("`bench` checks one budget. Give --latency one value.")
    budget = read_budgets(settings.select(BudgetConfig), None, fleet)[0]
    return time_graph(fleet, list(map(budget.ms_for, range(len(fleet)))), graph, precision, parameters)
