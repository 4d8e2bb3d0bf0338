"""Each verb's result, printed for people on stdout."""

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from functools import singledispatch
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tinysearch import results
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.profiling.latencies import describe_latency
from tinysearch.progress import printable
from tinysearch.reporting.coverage import COVERAGE_HEADERS, coverage_cells
from tinysearch.reporting.highlights import print_explanation
from tinysearch.tasks import TASKS
from tinysearch.units import format_bytes, format_ms, in_brackets

_MOST_LABELS = 20
_MOST_SHOWN = 300


@singledispatch
def print_summary(result: results.Result) -> None:
    raise TypeError(f"No summary is registered for {type(result).__name__}.")


@print_summary.register
def _serve(result: results.ServeResult) -> None:
    _line(f"Stopped. Requests answered: {result.requests:,}.")


@print_summary.register
def _data(result: results.DataResult) -> None:
    shown = [f"{label} ({count:,})" for label, count in list(result.labels.items())[:_MOST_LABELS]]
    more = f" and {len(result.labels) - _MOST_LABELS} more" if len(result.labels) > _MOST_LABELS else ""
    _line(f"{result.rows:,} rows for {result.task}." + (f" Labels: {', '.join(shown)}{more}." if shown else ""))
    rows = (map(_shortened, row.values()) for row in result.preview)
    _table("First rows, as read", list(result.preview[0]), rows)


@print_summary.register
def _train(result: results.TrainResult) -> None:
    how = f"trained for {result.steps:,} steps" if result.steps else "solved with no training"
    subnets = "" if result.score == result.teacher_score else f"{result.score:.3f} over small to large subnets, "
    scores = f"{subnets}{result.teacher_score:.3f} for the teacher"
    _line(f"Supernet {result.arch}, {how}. Validation {result.metric}: {scores}.")
    _to_label(result.to_label)
    _line("Next: tinysearch search --latency 20ms")


@print_summary.register
def _profile(result: results.ProfileResult) -> None:
    for each in result.results or (result,):
        settings = each.serving.with_length_as("all lengths")
        _line(f"{each.device} ({settings}), saved in {each.path}. One graph's time varied by {each.noise:.0%}.")
        for precision, steps in each.steps.items():
            _line(f"Steps in {precision} cost: {'; '.join(steps) or 'none found'}.")
        rows = (
            (precision, str(error.probes), f"{error.mean:.1%}", f"{error.worst:.1%}", f"{error.within_10_percent:.0%}")
            for precision, error in each.errors.items()
        )
        _table("Error on shapes left out of the fit", ("precision", "probes", "mean", "worst", "within 10%"), rows)


@print_summary.register
def _search(result: results.SearchResult) -> None:
    for each in result.results or (result,):
        if each.arch == NO_ENCODER:
            _line(f"Winner for {each.budget}: n-grams alone, which `export` times and scores.")
            continue
        if each.score is None:
            _candidates(f"Well-known models that fit {each.budget}", each.front, each)
            _candidates(f"The largest shapes that fit {each.budget}", each.finalists, each)
        else:
            _candidates("Accuracy-latency front, on a sample of validation rows", each.front, each)
            _candidates(f"Finalists for {each.budget}, scored as they would ship", each.finalists, each)
            _race(each.race)
            teacher = "" if each.teacher_score is None else f", teacher {each.teacher_score:.3f}"
            _line(f"Winner: {each.arch}, {each.precision}. Validation {each.metric} {each.score:.3f}{teacher}.")
        _latencies(each)
    if all(each.arch == NO_ENCODER for each in result.results or (result,)):
        _line("Next: tinysearch export")
    elif result.score is not None or result.arch == NO_ENCODER:
        _line("Next: tinysearch finetune")


@print_summary.register
def _finetune(result: results.FinetuneResult) -> None:
    for each in result.results or (result,):
        _line(
            f"{each.arch}: validation {each.metric} {each.score:.3f} after {each.steps:,} steps from the "
            f"{each.start} weights ({each.inherited_score:.3f} inherited, teacher {each.teacher_score:.3f})."
        )
        if each.metric == "negative_loss":
            _line(f"For a task, give it as --model {each.path}")
    _line("Next: tinysearch export, with the same --arch if you gave one")


@print_summary.register
def _evolve(result: results.EvolveResult) -> None:
    baseline = results.Evolved(result.baseline_arch, result.baseline_score, None, result.baseline_ms)
    rows = (
        (
            "standard attention" if each is baseline else str(each.arch),
            "not finite" if each.score is None else f"{each.score:.3f}",
            format_ms(each.measured_ms) if each.measured_ms else "",
        )
        for each in (*(each for each in result.finalists if each.arch != baseline.arch), baseline)
    )
    title = f"The best of {result.candidates} candidates, trained again from one start"
    _table(title, ("architecture", f"validation {result.metric}", "measured"), rows)
    _line(f"Winner: {result.arch}\nNext: tinysearch finetune")


@print_summary.register
def _glue(result: results.GlueResult) -> None:
    rows = ((each.task, each.metric, f"{each.score:.3f}", f"{each.rows:,}", f"{each.steps:,}") for each in result.tasks)
    _table("On each task's development rows", ("task", "metric", "score", "rows", "steps"), rows)
    _line(f"Mean of these {len(result.tasks)}: {result.score:.3f}")


@print_summary.register
def _report(result: results.ReportResult) -> None:
    caution = " It quotes some test rows, so read it before you share it." if result.quotes_rows else ""
    _line(f"Wrote {result.path}.{caution}")


@print_summary.register
def _status(result: results.StatusResult) -> None:
    rows = ((name, held or "not yet") for name, held in result.stages.items())
    _table(f"{result.path} ({format_bytes(result.size_bytes)})", ("stage", "holds"), rows)
    for fault in result.damaged[1:]:
        _line(fault)
    if result.unfinished:
        _line(f"There are checkpoints of an unfinished {' and '.join(result.unfinished)}.")
    _line(f"Next: {result.next}")


@print_summary.register
def _export(result: results.ExportResult) -> None:
    exports = result.results or (result,)
    for each in exports:
        _considered(each)
        start = f", from {each.student}" if each.race else ""
        _line(f"{each.path}: {each.arch}{start}{_rates(each)}")
        if each.confirm or each.devices[1:] or each.request_ms:
            _latencies(each)
    teacher_ms = format_ms(result.teacher_ms) if result.teacher_ms else "not timed"
    rows = [("teacher", "fp32", f"{result.teacher_score:.3f}", teacher_ms, "", format_bytes(result.teacher_size_bytes))]
    for each in exports:
        ms, score = each.measured_ms or each.predicted_ms or 0, f"{each.score:.3f}{in_brackets(each.interval)}"
        # A cascade's graph is timed for a row that it defers, which says little of its speed.
        speedup = f"{each.teacher_ms / ms:.1f}x" if each.teacher_ms and each.deferred is None else ""
        taken = format_ms(ms) + ("" if each.deferred is None else " if deferred")
        rows.append((f"* {each.path}", each.precision, score, taken, speedup, format_bytes(each.size_bytes)))
    rows += [(each.name, "", f"{each.score:.3f}{in_brackets(each.interval)}", "", "", "") for each in result.baselines]
    intervals = ", with 95% intervals" if result.interval else ""
    title = f"On {result.rows:,} test rows{intervals}; the graph's latency at {result.serving}. * marks an export."
    latency = "latency" if result.measured_ms else "predicted latency"
    _table(title, ("model", "precision", result.metric, latency, "speed-up", "size"), rows)
    _requests({"teacher": result.teacher_requests} | {str(each.path): each.requests for each in exports})
    for each in exports:
        _table(f"What {each.path} could answer alone", COVERAGE_HEADERS, coverage_cells(each.coverage))
        _line(_verdict(each))
    if result.to_label and result.metric.startswith("agreement"):
        _line("This score is agreement with a teacher that had no labels. It does not say how often either is right.")
    _to_label(result.to_label)
    if result.task in TASKS:
        _line(f"Next: tinysearch predict {shlex.quote(str(result.path))} --data FILE, or tinysearch report")


def _considered(result: results.ExportResult) -> None:
    rows = (
        (
            f"* {each}" if each.is_winner else str(each),
            each.precision,
            "" if each.ms is None else format_ms(each.ms) + ("" if each.is_measured else ", predicted"),
            ("not scored" if each.score is None else f"{each.score:.3f}")
            + ("" if each.foreseen is None else f", or {each.foreseen:.3f} foreseen on labels"),
            "" if each.fits else "does not fit",
        )
        for each in result.considered
    )
    title = f"What was considered for {result.path}. Times are for {result.devices[0].request or 'the graph'}."
    _table(f"{title} * marks the winner.", ("model", "precision", "time", f"validation {result.metric}", ""), rows)


def _verdict(result: results.ExportResult) -> str:
    """Say how an export stands against the best of its baselines."""
    if not result.baselines:
        return f"Wrote {result.path}."
    best = max(result.baselines, key=lambda each: each.score)
    verb = "beats" if best.lead[0] > 0 else "loses to" if best.lead[1] < 0 else "cannot be told apart from"
    return f"{result.path} {verb} the best baseline, {best.name}: {result.score:.3f} against {best.score:.3f}."


@print_summary.register
def _bench(result: results.BenchResult) -> None:
    _line(", ".join(map(str, filter(None, (result.arch, result.precision, f"{result.parameters:,} parameters")))))
    for each in result.results or (result,):
        measured = "no, the device is absent" if each.measured_ms is None else format_ms(each.measured_ms)
        within = f", within {format_ms(each.budget_ms)}" if each.budget_ms else ""
        predicted = "no profile for these settings" if each.predicted_ms is None else format_ms(each.predicted_ms)
        _line(f"On {each.name}: {each.device}")
        _line(f"Measured: {measured}{within} ({each.serving})." + (f" Predicted: {predicted}." if each.arch else ""))
        if each.percentiles_ms:
            _line("Percentiles: " + ", ".join(f"{name} {format_ms(ms)}" for name, ms in each.percentiles_ms.items()))
        if each.peak_bytes:
            _line(f"Peak memory, with Python and ONNX Runtime: {format_bytes(each.peak_bytes)}")


@print_summary.register
def _eval(result: results.EvalResult) -> None:
    _line(f"{result.metric} {result.score:.4f} on {result.rows:,} rows{_rates(result)}")
    if result.against_score is not None:
        lead = f"{result.score - result.against_score:+.3f}{in_brackets(result.lead)}"
        _line(f"{result.against}: {result.against_score:.4f}. The export's lead is {lead}.")
    if result.against:
        differing = "" if result.disagreements is None else f"; they differ on {result.disagreements:,} rows"
        _line(f"Agreement with {result.against}: {result.agreement:.4f}{differing}.")
    scores = ((each.name, *(f"{score:.3f}" for score in astuple(each)[1:])) for each in result.retrieval)
    headers = ("search", "recall@1", "recall@10", "MRR", "overlap of the top ten")
    _table(f"Can the index be kept? The old vectors are those of {result.against}.", headers, scores)
    if result.path:
        _line(f"Wrote the disagreements to {result.path}, strongest first.")


@print_summary.register
def _predict(result: results.PredictResult) -> None:
    if result.path:
        _line(f"Wrote {result.rows:,} rows to {result.path}.")
    for at, prediction in enumerate(result.predictions):
        cells = prediction.printed_classes() if result.top else prediction.printed()
        _line("\t".join(" ".join(part.split()) for part in cells))
        if result.explanations:
            print_explanation(result.explanations[at])


@print_summary.register
def _review(result: results.ReviewResult) -> None:
    rows = ((_shortened("" if cell is None else str(cell)) for cell in each.values()) for each in result.preview)
    _table("The first rows to look at", list(result.preview[0]) if result.preview else (), rows)
    listed = ", ".join(f"{count:,} {reason}" for reason, count in result.reasons.items())
    _line(f"Rows listed: {listed}." if listed else "No row stands out.")
    if result.path:
        _line(f"Wrote {result.rows:,} rows to {result.path}. Mend or fill in its labels, then give it as --data.")
    else:
        _line("To get them all in a file, give --out review.csv.")


def _requests(timed: Mapping[str, results.RequestLatency | None]) -> None:
    rows = [
        (
            name,
            *(format_ms(ms) if ms else "" for ms in (each.mean_ms, each.median_ms, each.p95_ms)),
            f"{each.texts_per_core_second:,.1f}",
            str(each.rows),
        )
        for name, each in timed.items()
        if each
    ]
    title = "Whole requests of one test text, with tokenising and decoding, on this CPU"
    _table(title, ("model", "mean", "median", "95th percentile", "texts a second per core", "texts timed"), rows)


def _race(race: Sequence[results.Entrant]) -> None:
    rows = (
        (
            each.student,
            str(each.arch),
            each.precision,
            format_ms(each.ms),
            f"{each.steps:,}",
            " ".join(f"{score:.3f}" for score in each.scores),
            f"{each.loss:.3f}",
        )
        for each in race
    )
    headers = ("start", "architecture", "precision", "latency", "steps", "score by round", "loss")
    _table("The race, best first", headers, rows)


def _rates(result: results.ExportResult | results.EvalResult) -> str:
    rates = "".join(f", {name.replace('_', ' ')} {rate:.2%}" for name, rate in result.rates.items())
    return rates + ("" if result.calibration_error is None else f", calibration error {result.calibration_error:.3f}")


def _to_label(path: Path | None) -> None:
    if path:
        _line(f"To do better, fill in the labels in {path}. Then give it as --data, and your text as --unlabeled.")


def _latencies(result: results.SearchResult | results.ExportResult) -> None:
    for latency in result.devices:
        _line(f"Latency on {latency.name}: {describe_latency(latency)}")
    for command in result.confirm:
        _line(f"To confirm it on the device: {command}")


def _candidates(title: str, candidates: Sequence[results.Candidate], search: results.SearchResult) -> None:
    rows = (
        (
            f"{each.name} ({each.arch})" if each.name else str(each.arch),
            each.precision,
            format_ms(each.predicted_ms),
            format_ms(each.measured_ms) if each.measured_ms else "",
            format_bytes(each.size_bytes),
            "unscored" if each.score is None else f"{each.score:.3f}",
        )
        for each in candidates
    )
    headers = ("architecture", "precision", "predicted", "measured", "size", search.metric or "score")
    _table(f"{title} ({search.serving})", headers, rows)


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _MOST_SHOWN else f"{cell[:_MOST_SHOWN]}..."


def _line(text: str) -> None:
    print(printable(text))


def _table(title: str, headers: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    """Print a table under its title, or nothing if it has no rows."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(Text(printable(header)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    if not table.rows:
        return
    _line(f"\n{title}")
    # Off a terminal, a table takes the width that it needs.
    Console(width=None if sys.stdout.isatty() else 200).print(table)
    print()
