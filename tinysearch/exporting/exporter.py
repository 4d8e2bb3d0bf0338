"""`tinysearch export`: write the ONNX folder, once the very bytes in it have been checked, timed and scored."""

import hashlib
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path

from tinysearch.architectures import Precision
from tinysearch.config.settings import DEVICE_NAMES, DEVICE_SETTINGS, Settings
from tinysearch.errors import BudgetError
from tinysearch.exporting.checks import (
    check_against_torch,
    check_drop,
    check_latency,
    check_size,
    graph_that_agrees,
    report_unchecked,
)
from tinysearch.exporting.files import export_files
from tinysearch.exporting.scoring import examiner
from tinysearch.graph.builder import estimate_file_bytes
from tinysearch.graph.runtime import Runner
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.devices import open_fleet, shape_of
from tinysearch.profiling.latencies import confirming_commands
from tinysearch.profiling.shares import time_shares
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say
from tinysearch.results import ExportResult, first_of_several
from tinysearch.serving.folder import (
    MANIFEST,
    Manifest,
    different_export,
    existing_manifest,
    remove_export,
    write_export,
)
from tinysearch.stages.bench import percentiles
from tinysearch.stages.budgets import time_teacher
from tinysearch.stages.text_materials import open_materials
from tinysearch.study.scoring import assess_graph
from tinysearch.study.winners import Choice, read_choices
from tinysearch.supernet.loaded import Materials
from tinysearch.supernet.records import ExportRecord, Supernet
from tinysearch.workdir import Workdir, fingerprint

_MOST_INT8_DROP = 0.01
_MOST_TEACHER_TOKENS = 6000


def export(workdir: Workdir, settings: Settings) -> ExportResult:
    """With several budgets, one that is not met does not keep the others from being written."""
    supernet = Supernet.required(workdir)
    choices = read_choices(supernet, settings)
    if searched := choices[0].search:
        settings = settings.defaulting_to(shape_of(searched.serving) | {"precision": "auto"})
        if not any(map(settings.states, DEVICE_NAMES)):
            devices = Settings.model_validate({name: each for name, each in supernet.winners().devices.items() if each})
            settings = settings.defaulting_to({name: getattr(devices, name) for name in DEVICE_SETTINGS})
    materials = open_materials(supernet, settings, choices[0].vocab_size)
    folders = export_folders(settings, [choice.search.budget if choice.search else "" for choice in choices])
    results, failures = [], []
    with open_fleet(settings, materials.served, searched.devices if searched else ()) as fleet:
        report_unchecked(choices[0], fleet)
        teacher_ms = time_teacher(supernet.teacher.teacher_shape, fleet.first) if _spares_time(fleet.first) else None
        for choice, folder in zip(choices, folders, strict=True):
            try:
                results.append(_export(materials, choice, folder, fleet, teacher_ms))
            except BudgetError as error:
                failures.append(f"{folder}: {error}")
    if results and settings.out not in folders:
        remove_export(settings.out)
    if failures:
        raise BudgetError("\n".join([*failures, *(f"{result.path} was written." for result in results)]))
    return first_of_several(results)


def export_folders(settings: Settings, budget_names: list[str]) -> list[Path]:
    """Where each budget's export goes, once it is clear that it can."""
    out = settings.out
    folders = [out] if len(budget_names) == 1 else [out / name for name in budget_names]
    # A single export left above the new ones would go on being served.
    if out not in folders and (out / MANIFEST).exists() and not settings.overwrite:
        raise different_export(out)
    for folder in folders:
        existing_manifest(folder, overwrite=settings.overwrite)
    return folders


def _export(materials: Materials, choice: Choice, folder: Path, fleet: Fleet, teacher_ms: float | None) -> ExportResult:
    settings, teacher = materials.settings, materials.supernet.teacher
    batch = fleet.first.serving.batch
    subnet, is_finetuned = materials.best_weights(choice.architecture)
    precision = _choose_precision(materials, choice, subnet, fleet)
    if is_finetuned and _has_strayed(materials, choice, subnet, precision, fleet):
        say("Further training left the model past --max-drop on validation rows, so it is not used.")
        subnet, is_finetuned = materials.inherited(choice.architecture).extract(choice.architecture), False
    weights = "trained further" if is_finetuned else "with inherited weights"
    say(f"Exporting {choice.architecture} in {precision}, {weights}.")
    shipped = materials.judge.shipped(subnet)
    graph, dialect = graph_that_agrees(materials, shipped, precision, fleet.dialect, fleet)
    exam = examiner(materials, subnet, Runner(graph.model), batch)
    identity = fingerprint(hashlib.sha256(graph.model).hexdigest(), materials.tokenizer.to_str(), asdict(exam.goal))
    if (existing := existing_manifest(folder, overwrite=settings.overwrite)) and existing.identity != identity:
        raise different_export(folder)

    check_against_torch(materials, shipped, dialect)
    check_size(choice, len(graph.model))
    timed = [check_latency(choice, shipped, precision, graph, target) for target in fleet]
    devices, (first, timing) = tuple(latency for latency, _ in timed), timed[0]
    verdict = exam.verdict()
    if not exam.goal.is_general:
        searched_drop = choice.search.max_drop if choice.search and choice.search.budget_ms else None
        check_drop(
            verdict.score, verdict.teacher_score, searched_drop if settings.max_drop is None else settings.max_drop
        )

    manifest = Manifest(
        identity=identity,
        supernet=materials.supernet.key,
        base_model=teacher.model,
        arch=choice.architecture,
        precision=precision,
        spec=shipped.spec,
        goal=exam.goal,
        columns=teacher.columns,
        max_length=teacher.max_length,
        lengths=materials.served.lengths,
        portable=dialect.portable,
        weight_bits=dialect.weight_bits if precision == "int8" else None,
        # An export is made to be shared, so it holds no host name or command.
        devices=tuple(replace(each, name=f"device {number}") for number, each in enumerate(devices, 1)),
        device=first.device,
        serving=first.serving,
        budget_ms=first.budget_ms,
        predicted_ms=first.predicted_ms,
        measured_ms=first.measured_ms,
        percentiles_ms=percentiles(timing) if timing else {},
        size_bytes=len(graph.model),
        metric=verdict.metric,
        score=verdict.score,
        teacher_score=verdict.teacher_score,
        rows=verdict.rows,
        versions={name: metadata.version(name) for name in ("tinysearch-nas", "torch", "onnx", "tokenizers")},
        seed=settings.seed,
        rates=verdict.rates,
    )
    write_export(folder, manifest, export_files(materials, manifest, graph.model, subnet))
    shape = teacher.shape
    teacher_bytes = (
        teacher.outside.size_bytes if teacher.outside else estimate_file_bytes(shape.spec, shape.architecture, "fp32")
    )
    shared = {name: value for name, value in vars(manifest).items() if name in ExportResult.__dataclass_fields__}
    shared |= {
        "task": exam.goal.task,
        "cutoff": exam.goal.cutoff,
        "devices": devices,
        "confirm": confirming_commands([folder], devices),
    }
    result = ExportResult(path=folder, teacher_ms=teacher_ms, teacher_size_bytes=teacher_bytes, **shared)
    shares = time_shares(fleet.first.profile, shipped.spec, choice.architecture, precision)
    materials.supernet.save_export(ExportRecord(result, choice.search, materials.vocab_size, verdict.evidence, shares))
    return result


def _spares_time(target: Target) -> bool:
    """The teacher is timed only for show, which must not exhaust a small board or take minutes."""
    serving, is_remote = target.serving, target.profiler and str(target.profiler.device.route)
    return not is_remote and serving.batch * serving.seq_len * serving.fewest_runs <= _MOST_TEACHER_TOKENS


def _choose_precision(materials: Materials, choice: Choice, subnet: Encoder, fleet: Fleet) -> Precision:
    """As stated, as the search chose, or else int8 if it is faster everywhere and nearly as accurate."""
    both = fleet.precisions
    if len(both) == 1:
        return both[0]
    if choice.search:
        return choice.search.precision
    for target in fleet:
        ms = {each: target.measure(materials.spec, subnet.architecture, each, fleet.dialect, 0.5)[1] for each in both}
        if ms["int8"] >= ms["fp32"]:
            return "fp32"
    rows, batch = materials.judge, fleet.first.serving.batch
    scores = {each: assess_graph(subnet, each, fleet.dialect, rows, batch).score for each in both}
    return "int8" if scores["int8"] >= scores["fp32"] - _MOST_INT8_DROP else "fp32"


def _has_strayed(materials: Materials, choice: Choice, subnet: Encoder, precision: Precision, fleet: Fleet) -> bool:
    """A search for the fastest model within --max-drop vouched only for the inherited weights."""
    if choice.search is None or choice.search.max_drop is None or choice.search.budget_ms:
        return False
    score = assess_graph(subnet, precision, fleet.dialect, materials.judge, fleet.first.serving.batch).score
    return score < materials.teacher_score("valid") - choice.search.max_drop
