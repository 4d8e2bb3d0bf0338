"""`tinysearch export`: write the ONNX folder, once the very bytes in it have been checked, timed and scored."""

import hashlib
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from tinysearch.backbone import Precision
from tinysearch.errors import BudgetError
from tinysearch.graph.builder import build_graph, build_probe, estimate_file_bytes
from tinysearch.graph.folder import MANIFEST, Manifest, different_export, existing_manifest, remove_export, write_export
from tinysearch.graph.runtime import Runner
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress, say, warn
from tinysearch.readers.tokens import tokenize
from tinysearch.reporting.card import model_card
from tinysearch.results import ExportResult, for_all_budgets
from tinysearch.settings import Settings
from tinysearch.stages.bench import percentiles
from tinysearch.stages.budgets import time_teacher
from tinysearch.stages.choices import Choice, read_choices
from tinysearch.stages.export_checks import check_against_torch, check_drop, check_size, time_within
from tinysearch.stages.materials import Materials
from tinysearch.stages.profile import open_profiler, serving_for
from tinysearch.stages.records import Supernet
from tinysearch.study.pricing import Profiler
from tinysearch.study.scoring import assess_graph
from tinysearch.workdir import Workdir, fingerprint
from tinysearch_latency import Device, Serving

_MOST_INT8_DROP = 0.01


def export(workdir: Workdir, settings: Settings) -> ExportResult:
    """With several budgets, one that is not met does not keep the others from being written."""
    supernet = Supernet.required(workdir)
    choices = read_choices(supernet, settings)
    if searched := choices[0].search:
        settings = settings.defaulting_to(asdict(searched.serving) | {"precision": "auto"})
    materials = Materials(supernet, settings, choices[0].vocab_size)
    folders = export_folders(settings, [choice.search.budget if choice.search else "" for choice in choices])
    results, failures = [], []
    with open_profiler(workdir, serving_for(materials.spec, settings)) as profiler:
        teacher_ms = time_teacher(supernet.teacher.teacher_shape, profiler)
        for choice, folder in zip(choices, folders, strict=True):
            try:
                results.append(_export(materials, choice, folder, profiler, teacher_ms))
            except BudgetError as error:
                failures.append(f"{folder}: {error}")
    if results and settings.out not in folders:
        remove_export(settings.out)
    if failures:
        raise BudgetError("\n".join([*failures, *(f"{result.path} was written." for result in results)]))
    return for_all_budgets(results)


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


def _export(
    materials: Materials, choice: Choice, folder: Path, profiler: Profiler, teacher_ms: float | None
) -> ExportResult:
    settings, teacher, task = materials.settings, materials.supernet.teacher, materials.validation.task
    device = profiler.device
    subnet, is_finetuned = materials.best_weights(choice.architecture)
    precision = _choose_precision(materials, choice, subnet, device)
    if is_finetuned and _has_strayed(materials, choice, subnet, precision, device.serving.batch):
        say("Further training left the model past --max-drop on validation rows, so it is not used.")
        subnet, is_finetuned = materials.inherited(choice.architecture).extract(choice.architecture), False
    weights = "trained further" if is_finetuned else "with inherited weights"
    say(f"Exporting {choice.architecture} in {precision}, {weights}.")
    graph = build_graph(subnet.spec, subnet.architecture, subnet.arrays(), precision)
    identity = fingerprint(hashlib.sha256(graph.model).hexdigest(), materials.tokenizer.to_str(), teacher.classes)
    if (existing := existing_manifest(folder, overwrite=settings.overwrite)) and existing.identity != identity:
        raise different_export(folder)

    check_against_torch(materials, subnet)
    budget_ms = _budget_ms(choice, device.serving)
    check_size(choice, len(graph.model))
    timing = time_within(budget_ms, graph, profiler)
    test = materials.rows.test
    with Progress("Scoring the exported file") as progress:
        outputs = Runner(graph.model).run_all(tokenize(materials.tokenizer, test.texts), device.serving.batch, progress)
    score = task.score(outputs, task.targets(test.labels or (), teacher.classes))
    teacher_score = materials.teacher_score("test")
    searched_drop = choice.search.max_drop if choice.search and choice.search.budget_ms else None
    check_drop(score, teacher_score, searched_drop if settings.max_drop is None else settings.max_drop)

    manifest = Manifest(
        identity=identity,
        supernet=materials.supernet.key,
        base_model=teacher.model,
        arch=choice.architecture,
        precision=precision,
        spec=subnet.spec,
        task=teacher.task,
        classes=teacher.classes,
        columns=teacher.columns,
        max_length=teacher.max_length,
        device=device.info,
        serving=device.serving,
        budget_ms=budget_ms,
        measured_ms=timing.percentile(device.serving.percentile),
        percentiles_ms=percentiles(timing),
        size_bytes=len(graph.model),
        metric=task.metric,
        score=score,
        teacher_score=teacher_score,
        rows=len(test),
        versions={name: metadata.version(name) for name in ("tinysearch-nas", "torch", "onnx", "tokenizers")},
        seed=settings.seed,
    )
    write_export(
        folder,
        manifest,
        graph.model,
        materials.tokenizer,
        teacher.special_tokens,
        teacher.model_type,
        model_card(manifest),
    )
    shape = teacher.shape
    teacher_bytes = (
        teacher.outside.size_bytes if teacher.outside else estimate_file_bytes(shape.spec, shape.architecture, "fp32")
    )
    shared = {name: value for name, value in vars(manifest).items() if name in ExportResult.__dataclass_fields__}
    return ExportResult(path=folder, teacher_ms=teacher_ms, teacher_size_bytes=teacher_bytes, **shared)


def _choose_precision(materials: Materials, choice: Choice, subnet: Encoder, device: Device) -> Precision:
    """As stated, as the search chose, or else int8 if it is faster and nearly as accurate."""
    if materials.settings.precision != "auto":
        return materials.settings.precision
    if choice.search:
        return choice.search.precision
    both = materials.settings.precisions
    ms = {each: device.time(build_probe(subnet.spec, subnet.architecture, each), 0.5).percentile(50) for each in both}
    scores = {each: assess_graph(subnet, each, materials.validation, device.serving.batch).score for each in both}
    return "int8" if ms["int8"] < ms["fp32"] and scores["int8"] >= scores["fp32"] - _MOST_INT8_DROP else "fp32"


def _has_strayed(materials: Materials, choice: Choice, subnet: Encoder, precision: Precision, batch_size: int) -> bool:
    """A search for the fastest model within --max-drop vouched only for the inherited weights."""
    if choice.search is None or choice.search.max_drop is None or choice.search.budget_ms:
        return False
    score = assess_graph(subnet, precision, materials.validation, batch_size).score
    return score < materials.teacher_score("valid") - choice.search.max_drop


def _budget_ms(choice: Choice, serving: Serving) -> float | None:
    if choice.search and choice.search.budget_ms and choice.search.serving != serving:
        warn(f"The {choice.search.budget} budget was for {choice.search.serving}, so it is not checked at {serving}.")
        return None
    return choice.search.budget_ms if choice.search else None
