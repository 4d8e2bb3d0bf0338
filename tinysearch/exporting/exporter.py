"""Writing one export, once the very bytes in it have been checked, timed and scored."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from tinysearch.architectures import Architecture, Precision
from tinysearch.exporting.checks import (
    check_against_torch,
    check_drop,
    check_latency,
    check_score,
    check_size,
    graph_that_agrees,
    would_fit,
)
from tinysearch.exporting.files import export_files
from tinysearch.exporting.precision import choose_precision
from tinysearch.exporting.records import ExportRecord
from tinysearch.exporting.requests import length_advice, lone_runner, time_export
from tinysearch.exporting.scored_rows import ScoredRows
from tinysearch.exporting.scoring import plan_scoring
from tinysearch.exporting.temperature import likeliest_temperature
from tinysearch.exporting.thresholds import ThresholdConfig
from tinysearch.graph.dialect import CPU_PROVIDERS, Dialect
from tinysearch.graph.words import WordStorage
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.benchmark import percentiles
from tinysearch.profiling.latencies import confirming_commands
from tinysearch.profiling.shares import time_shares
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say, warn
from tinysearch.results import ExportResult, RequestLatency
from tinysearch.runtime.session import Runner
from tinysearch.study.scoring import assess_graph
from tinysearch.study.winners import Choice
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.supernet.word_storage import bits_that_fit, smallest_harmless, stored_in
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
from tinysearch_latency import Graph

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


def export_choice(
    loaded: LoadedSupernet,
    choice: Choice,
    folder: Path,
    fleet: Fleet,
    teacher: TeacherFigures,
    config: ExportConfig,
    card: Callable[[Manifest, Collection[str]], str],
) -> ExportResult:
    student, lead = loaded.supernet.student, loaded.supernet.lead
    subnet, is_finetuned = loaded.best_weights(choice.architecture)
    precision = choose_precision(loaded, choice, subnet, fleet)
    if is_finetuned and _has_strayed(loaded, choice, subnet, precision, fleet):
        say("Further training left the model past --max-drop on validation rows, so it is not used.")
        subnet, is_finetuned = loaded.inherited(choice.architecture).extract(choice.architecture), False
        precision = choose_precision(loaded, choice, subnet, fleet)
    record = loaded.supernet.subnet(choice.architecture, loaded.vocab_size)
    is_solved = loaded.solves and loaded.can_refit(choice.architecture)
    weights = f"with {'refitted' if is_solved else 'inherited'} weights"
    weights = "trained further" if is_finetuned and record and record.result.steps else weights
    say(f"Exporting {choice.architecture} in {precision}, {weights}.")
    existing = existing_manifest(folder, overwrite=config.overwrite)
    if existing and PAGE in existing.files:
        config = replace(config, format=(*config.format, "web"))
    is_users_own = student.is_teacher and choice.architecture == student.shape.architecture and not is_finetuned
    # The user's own model keeps its outputs.
    temperature = None if is_users_own else likeliest_temperature(loaded, subnet)
    subnet = subnet.rescaled(1 / temperature, 0.0) if temperature and temperature != 1 else subnet
    shipped = loaded.judge.shipped(subnet)
    words, graph, dialect = _build(loaded, choice, subnet, precision, fleet, existing, config, is_users_own)
    runner, batch = Runner(graph.model), fleet.first.serving.batch
    spec, score = plan_scoring(loaded, subnet, runner, batch, config.thresholds, teacher.rows)
    identity = identity_of(graph.model, loaded.tokenizer, spec)
    if existing and existing.identity != identity:
        raise different_export(folder)

    if precision == "int8" and fleet.first.serving.batch > 1:
        warn(f"{BATCH_NOTE} For scores that stand alone, give --batch 1 or --precision fp32.")
    check_against_torch(loaded, shipped, dialect)
    check_size(choice, len(graph.model))
    timed = [check_latency(choice, shipped, precision, graph, target) for target in fleet]
    devices, (first, timing) = tuple(latency for latency, _ in timed), timed[0]
    scores = score()
    if not spec.is_general:
        searched_drop = choice.search.max_drop if choice.search and choice.search.budget_ms else None
        check_drop(scores.score, scores.teacher_score, searched_drop if config.max_drop is None else config.max_drop)
    check_score(scores, config.min_score, needs_gain=not (config.arch or config.allow_no_gain))

    manifest = Manifest(
        identity=identity,
        supernet=lead.key,
        base_model=student.model,
        arch=choice.architecture,
        precision=precision,
        spec=shipped.spec,
        goal=spec,
        columns=student.problem.columns,
        max_length=student.max_length,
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
        temperature=temperature,
        word_bits=words.bits,
        kept_apart=student.problem.kept_apart,
        teacher_requests=teacher.requests,
        **named(scores, "calibration_error interval baselines warnings"),
    )
    advice = None
    if isinstance(loaded, TaskSupernet):
        runner = lone_runner(graph, first.serving.threads, manifest.weight_bits)
        requests = time_export(loaded, manifest.for_serving(folder), runner, teacher.requests)
        manifest = replace(manifest, requests=requests)
        # Other providers' time grows with the length in other ways.
        if first.serving.device in CPU_PROVIDERS:
            usual_length = loaded.text_lengths.seq_len("auto", ())
            advice = length_advice(runner, first.serving.seq_len, usual_length, first.budget_ms)
    write_export(
        folder,
        manifest,
        export_files(loaded, manifest, graph.model, subnet, card(manifest, config.format), config.format),
        overwrite=config.overwrite,
    )
    shared = {name: value for name, value in vars(manifest).items() if name in ExportResult.__dataclass_fields__}
    shared |= {
        "task": spec.task,
        "student": student.model,
        "race": choice.search.race if choice.search else (),
        "cutoff": spec.cutoff,
        "length_advice": advice,
        "devices": devices,
        "to_label": lead.rows_to_label if lead.rows_to_label.exists() else None,
        "confirm": confirming_commands([folder], devices),
        **named(first, "budget_ms predicted_ms measured_ms"),
    }
    result = ExportResult(
        path=folder, teacher_ms=teacher.graph_ms, teacher_size_bytes=lead.student.teacher_bytes, **shared
    )
    shares = time_shares(fleet.first.profile, shipped.spec, choice.architecture, precision)
    ExportRecord(result, choice.search, loaded.vocab_size, scores.evidence, shares).save(lead)
    return result


def spares_time(target: Target) -> bool:
    """The teacher is timed only for show, which must not exhaust a small board or take minutes."""
    serving, is_remote = target.serving, target.profiler and str(target.profiler.device.route)
    return not is_remote and serving.batch * serving.seq_len * serving.fewest_runs <= _MOST_TEACHER_TOKENS


def _build(
    loaded: LoadedSupernet,
    choice: Choice,
    subnet: Encoder,
    precision: Precision,
    fleet: Fleet,
    existing: Manifest | None,
    config: ExportConfig,
    is_users_own: bool,
) -> tuple[WordStorage, Graph, Dialect]:
    """With its words as stated, as in the export that it repeats, or else as small as does no harm."""
    shipped = loaded.judge.shipped(subnet)

    def storing(words: WordStorage) -> tuple[WordStorage, Graph, Dialect]:
        return words, *graph_that_agrees(loaded, shipped, precision, words, fleet.dialect, fleet)

    if config.word_bits or existing:
        return storing(stored_in(loaded, config.word_bits or (existing.word_bits if existing else None)))
    most = bits_that_fit(shipped, precision, choice.search.max_size_bytes if choice.search else None)
    # The user's own model keeps its outputs, and --max-drop was checked with exact words.
    if is_users_own or config.max_drop is not None or (choice.search and choice.search.max_drop is not None):
        return storing(stored_in(loaded, most))
    if not WordStorage(most).is_packed and not would_fit(choice, shipped.spec, precision, fleet, packed=True):
        # Unpacking would use up the room that the search kept for the machine's slow spells.
        return storing(WordStorage(most))
    return storing(smallest_harmless(loaded, subnet, most))


def _has_strayed(loaded: LoadedSupernet, choice: Choice, subnet: Encoder, precision: Precision, fleet: Fleet) -> bool:
    """A search for the fastest model within --max-drop vouched only for the inherited weights."""
    if choice.search is None or choice.search.max_drop is None or choice.search.budget_ms:
        return False
    score = assess_graph(subnet, precision, fleet.dialect, loaded.judge, fleet.first.serving.batch).score
    return score < loaded.teacher_score("valid") - choice.search.max_drop
