"""`tinysearch export`: write the ONNX folder, once the very bytes in it have been checked, timed and scored."""

import hashlib
from importlib import metadata
from pathlib import Path

import numpy as np
import torch

from tinysearch.backbone import Precision
from tinysearch.config import Settings
from tinysearch.errors import BudgetError, TinysearchError
from tinysearch.graph.builder import build_graph, build_probe, estimate_file_bytes
from tinysearch.graph.folder import Manifest, different_export, existing_manifest, write_export
from tinysearch.graph.runtime import Runner
from tinysearch.model.encoder import Encoder
from tinysearch.progress import Progress, say, warn
from tinysearch.readers.tokens import tokenize
from tinysearch.reporting.card import model_card
from tinysearch.results import ExportResult, for_all_budgets
from tinysearch.stages.bench import TIMING_SECONDS, percentiles
from tinysearch.stages.budgets import time_teacher
from tinysearch.stages.choices import Choice, read_choices
from tinysearch.stages.materials import Materials
from tinysearch.stages.profile import open_profiler, serving_for
from tinysearch.stages.records import Supernet
from tinysearch.study.scoring import assess_graph
from tinysearch.units import format_bytes, format_ms
from tinysearch.workdir import Workdir, fingerprint
from tinysearch_latency import Device, Graph, Serving, Timing

_CHECKED_ROWS = 16
_TOLERANCE = 1e-3
_LARGE_DROP = 0.05
_MOST_INT8_DROP = 0.01
_MOST_TIMINGS = 4


def export(workdir: Workdir, settings: Settings) -> ExportResult:
    supernet = Supernet.required(workdir)
    choices = read_choices(supernet, settings)
    materials = Materials(supernet, settings, choices[0].vocab_size)
    folders = export_folders(settings.out, [choice.search.budget if choice.search else "" for choice in choices])
    for folder in folders:
        existing_manifest(folder, overwrite=settings.overwrite)
    with open_profiler(workdir, serving_for(materials.spec, settings)) as profiler:
        teacher_ms = time_teacher(supernet.teacher.teacher_shape, profiler)
        pairs = zip(choices, folders, strict=True)
        return for_all_budgets(
            [_export(materials, choice, folder, profiler.device, teacher_ms) for choice, folder in pairs]
        )


def export_folders(out: Path, budget_names: list[str]) -> list[Path]:
    return [out] if len(budget_names) == 1 else [out / name for name in budget_names]


def _export(
    materials: Materials, choice: Choice, folder: Path, device: Device, teacher_ms: float | None
) -> ExportResult:
    settings, teacher, task = materials.settings, materials.supernet.teacher, materials.validation.task
    subnet, is_finetuned = materials.best_weights(choice.architecture)
    precision = _choose_precision(materials, choice, subnet, device)
    weights = "trained further" if is_finetuned else "with inherited weights"
    say(f"Exporting {choice.architecture} in {precision}, {weights}.")
    graph = build_graph(subnet.spec, subnet.architecture, subnet.arrays(), precision)
    identity = fingerprint(hashlib.sha256(graph.model).hexdigest(), materials.tokenizer.to_str(), teacher.classes)
    if (existing := existing_manifest(folder, overwrite=settings.overwrite)) and existing.identity != identity:
        raise different_export(folder)

    _check_against_torch(materials, subnet)
    budget_ms = _budget_ms(choice, device.serving)
    _check_size(choice, len(graph.model))
    timing = _time_within(budget_ms, graph, device)
    test = materials.rows.test
    with Progress("Scoring the exported file") as progress:
        outputs = Runner(graph.model).run_all(tokenize(materials.tokenizer, test.texts), device.serving.batch, progress)
    score = task.score(outputs, task.targets(test.labels or (), teacher.classes))
    teacher_score = materials.teacher_test_score()
    _check_drop(score, teacher_score, settings.max_drop)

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


def _check_against_torch(materials: Materials, subnet: Encoder) -> None:
    """On a padded batch, in fp32. What int8 then costs shows in the score."""
    tokens = materials.validation.tokens
    batch = tokens.batch(np.arange(min(_CHECKED_ROWS, len(tokens))))
    with torch.inference_mode():
        expected = subnet.to(torch.device("cpu")).forward(
            {name: torch.from_numpy(ids) for name, ids in batch.inputs.items()}
        )
    actual = Runner(build_graph(subnet.spec, subnet.architecture, subnet.arrays(), "fp32").model).run(batch)
    if not np.allclose(actual, expected.numpy(), rtol=_TOLERANCE, atol=_TOLERANCE):
        raise TinysearchError(
            f"The ONNX graph differs from the torch model by {np.abs(actual - expected.numpy()).max():.2g}, so "
            "nothing was exported. Try another version of onnxruntime, and please report this."
        )


def _budget_ms(choice: Choice, serving: Serving) -> float | None:
    if choice.search and choice.search.budget_ms and choice.search.serving != serving:
        warn(f"The {choice.search.budget} budget was for {choice.search.serving}, so it is not checked at {serving}.")
        return None
    return choice.search.budget_ms if choice.search else None


def _check_size(choice: Choice, size: int) -> None:
    if choice.search and (limit := choice.search.max_size_bytes) and size > limit:
        raise BudgetError(
            f"The model is {format_bytes(size)}, over the limit of {format_bytes(limit)}, so nothing was exported. "
            "Export with the precision and vocabulary that the search chose, or search again."
        )


def _time_within(budget_ms: float | None, graph: Graph, device: Device) -> Timing:
    """A timing over the budget is extended, in case the machine was busy. No run is left out."""
    timing = Timing(())
    for _ in range(_MOST_TIMINGS):
        timing += device.time(graph, TIMING_SECONDS, min_runs=20)
        measured_ms = timing.percentile(device.serving.percentile)
        if budget_ms is None or measured_ms <= budget_ms:
            return timing
    raise BudgetError(
        f"The model measures {format_ms(measured_ms)} ({device.serving}), over the budget of "
        f"{format_ms(budget_ms or 0)}, so nothing was exported. "
        "If the machine was busy, export again when it is quiet; otherwise search again."
    )


def _check_drop(score: float, teacher_score: float, max_drop: float | None) -> None:
    drop = round(teacher_score - score, 9)
    fact = f"The model scores {score:.3f}, {drop * 100:.1f} points below the teacher's {teacher_score:.3f}"
    cure = "Allow more latency, or give `train` and `finetune` more time."
    if max_drop is not None and drop > max_drop:
        raise BudgetError(f"{fact} and past --max-drop {max_drop * 100:g}%, so nothing was exported. {cure}")
    if drop > _LARGE_DROP:
        warn(f"{fact}. {cure}")
