"""Writing one export, once the very bytes in it have been checked, timed and scored."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from tinysearch.architectures import Architecture
from tinysearch.exporting.checks import check_against_torch, check_drop, check_score
from tinysearch.exporting.files import export_files
from tinysearch.exporting.records import ExportRecord
from tinysearch.exporting.requests import lone_runner, time_export
from tinysearch.exporting.scored_rows import ScoredRows
from tinysearch.exporting.scoring import plan_scoring
from tinysearch.exporting.thresholds import ThresholdConfig
from tinysearch.pipeline.judging import Verdict, Wishes
from tinysearch.profiling.benchmark import percentiles
from tinysearch.profiling.latencies import confirming_commands
from tinysearch.profiling.shares import time_shares
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say, warn
from tinysearch.results import ExportResult, RequestLatency
from tinysearch.runtime.session import Runner
from tinysearch.study.winners import Choice
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.supernet.word_storage import stored_in
from tinysearch.workdir import named
from tinysearch.workdir.export_folder import (
    BATCH_NOTE,
    PAGE,
    SERVER_REQUIREMENTS,
    Manifest,
    different_export,
    existing_manifest,
    holds_export,
    identity_of,
    require_free,
    write_export,
)

_MOST_TEACHER_TOKENS = 6000


@dataclass(frozen=True)
class ExportConfig:
    out: Path
    overwrite: bool
    format: tuple[str, ...]
    max_drop: float | None
    min_score: float | None
    allow_no_gain: bool
    arch: Architecture | None
    seed: int
    word_bits: int | None
    thresholds: ThresholdConfig


@dataclass(frozen=True)
class TeacherFigures:
    """What every budget's export is compared with. A general model has no `rows`."""

    graph_ms: float | None
    requests: RequestLatency | None
    rows: ScoredRows | None


def export_folders(config: ExportConfig, budget_names: list[str]) -> list[Path]:
    """Where each budget's export goes, once it is clear that it can."""
    out = config.out
    folders = [out] if len(budget_names) == 1 else [out / name for name in budget_names]
    # A single export left above the new ones would go on being served.
    if out not in folders and holds_export(out) and not config.overwrite:
        raise different_export(out)
    for folder in folders:
        existing_manifest(folder, overwrite=config.overwrite)
        require_free(folder, [SERVER_REQUIREMENTS, *[PAGE] * ("web" in config.format)])
    return folders


def wishes_for(loaded: LoadedSupernet, choice: Choice, folder: Path, config: ExportConfig) -> Wishes:
    """Gather what the options, and any export that is in the folder already, settle about the model that ships."""
    existing = existing_manifest(folder, overwrite=config.overwrite)
    word_bits = config.word_bits or (existing.word_bits if existing else None)
    words = stored_in(loaded, word_bits) if word_bits or existing else None
    earlier = None if config.overwrite else ExportRecord.last_of(loaded.supernet.lead, choice.search)
    fallback = earlier.fallback if earlier else None
    return Wishes(words, config.max_drop is not None, "hf" not in config.format, config.thresholds.is_given, fallback)


def export_verdict(
    verdict: Verdict,
    choice: Choice,
    folder: Path,
    fleet: Fleet,
    teacher: TeacherFigures,
    config: ExportConfig,
    card: Callable[[Manifest, Collection[str]], str],
) -> ExportResult:
    """Verify, score and write the model that the judge has chosen."""
    loaded, existing = verdict.winner.loaded, existing_manifest(folder, overwrite=config.overwrite)
    student, lead = loaded.supernet.student, loaded.supernet.lead
    if existing and PAGE in existing.files:
        config = replace(config, format=(*config.format, "web"))
    winner, (graph, dialect, devices, timing) = verdict.winner, verdict.measured
    precision, first = winner.precision, devices[0]
    say(f"Exporting {next(each for each in verdict.considered if each.is_winner)}, in {precision}.")
    runner, batch = Runner(graph.model, weight_bits=dialect.weight_bits), fleet.first.serving.batch
    spec, score = plan_scoring(winner, runner, batch, config.thresholds, teacher.rows)
    identity = identity_of(graph.model, winner.tokenizer, spec)
    if existing and existing.identity != identity:
        raise different_export(folder)

    if precision == "int8" and batch > 1 and winner.has_encoder:
        warn(f"{BATCH_NOTE} For scores that stand alone, give --batch 1 or --precision fp32.")
    if winner.has_encoder:
        check_against_torch(loaded, winner.shipped, dialect)
    scores = score()
    if not spec.is_general:
        searched_drop = choice.search.max_drop if choice.search and choice.search.budget_ms else None
        check_drop(scores.score, scores.teacher_score, searched_drop if config.max_drop is None else config.max_drop)
    check_score(scores, config.min_score, needs_gain=not (config.arch or config.allow_no_gain))

    manifest = Manifest(
        identity=identity,
        supernet=lead.key,
        base_model=student.model,
        arch=winner.architecture,
        precision=precision,
        spec=winner.spec,
        goal=spec,
        columns=student.problem.columns,
        max_length=winner.max_length,
        lengths=loaded.text_lengths.lengths,
        portable=dialect.portable,
        weight_bits=dialect.weight_bits if precision == "int8" else None,
        # An export is made to be shared, so it holds no host name or command.
        devices=tuple(replace(each, name=f"device {number}") for number, each in enumerate(devices, 1)),
        device=first.device,
        serving=first.serving,
        percentiles_ms=percentiles(timing) if timing else {},
        size_bytes=len(graph.model),
        metric=scores.metric,
        score=scores.score,
        teacher_score=scores.teacher_score,
        rows=scores.rows,
        versions={name: metadata.version(name) for name in ("tinysearch-nas", "torch", "onnx", "tokenizers")},
        seed=config.seed,
        rates=scores.rates,
        licence=student.licence,
        teacher_model=lead.student.teacher_name,
        temperature=winner.temperature,
        word_bits=winner.words.bits,
        ngrams=bool(winner.ngrams),
        deferred=winner.deferred,
        second_stage=student.shape.architecture if winner.second_work else None,
        kept_apart=student.problem.kept_apart,
        teacher_requests=teacher.requests,
        **named(scores, "calibration_error interval baselines warnings coverage"),
    )
    if isinstance(loaded, TaskSupernet):
        runner = lone_runner(graph, first.serving.threads, manifest.weight_bits)
        requests = time_export(loaded, winner.tokenizer, manifest.for_serving(folder), runner, teacher.requests)
        manifest = replace(manifest, requests=requests)
    write_export(
        folder,
        manifest,
        export_files(winner, manifest, graph.model, card(manifest, config.format), config.format),
        overwrite=config.overwrite,
    )
    shared = {name: value for name, value in vars(manifest).items() if name in ExportResult.__dataclass_fields__}
    shared |= {
        "task": spec.task,
        "student": student.model,
        "race": choice.search.race if choice.search else (),
        "cutoff": spec.cutoff,
        "considered": verdict.considered,
        "devices": devices,
        "to_label": lead.rows_to_label if lead.rows_to_label.exists() else None,
        "confirm": confirming_commands([folder], devices),
        **named(first, "budget_ms predicted_ms measured_ms request_ms"),
    }
    result = ExportResult(
        path=folder, teacher_ms=teacher.graph_ms, teacher_size_bytes=lead.student.teacher_bytes, **shared
    )
    shares = time_shares(fleet.first.profile, winner.spec, winner.architecture, precision)
    ExportRecord(result, choice.search, loaded.vocab_size, scores.evidence, shares, verdict.is_repeated).save(lead)
    return result


def spares_time(target: Target) -> bool:
    """The teacher is timed only for show, which must not exhaust a small board or take minutes."""
    serving, is_remote = target.serving, target.profiler and str(target.profiler.device.route)
    return not is_remote and serving.batch * serving.seq_len * serving.fewest_runs <= _MOST_TEACHER_TOKENS
