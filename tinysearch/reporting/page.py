"""One HTML page on a supernet and what was cut from it: first what decides its use, then how it was found."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import jinja2

from tinysearch.architectures import Architecture
from tinysearch.errors import InputError, counted
from tinysearch.exporting.records import ExportRecord
from tinysearch.profiling.pricing import stored_profiles
from tinysearch.reporting import charts, cost
from tinysearch.reporting.coverage import coverage_cells
from tinysearch.reporting.headline import Speeds, Style, headline, is_agreement, metric_name, verdict
from tinysearch.reporting.seams import with_seams
from tinysearch.reporting.status import status
from tinysearch.results import ExportResult, SearchResult
from tinysearch.study.winners import Winners
from tinysearch.supernet.records import Supernet
from tinysearch.training.history import History
from tinysearch.units import format_bytes, format_ms
from tinysearch.workdir import Workdir
from tinysearch_latency import LookupTable

_MARK = b'<meta name="generator" content="tinysearch">'


def render_page(supernet: Supernet, commands: Sequence[str], *, quote_rows: bool) -> str:
    workdir, records, winners = supernet.workdir, ExportRecord.all_of(supernet), Winners.of(supernet)
    exports, first = [each.result for each in records], records[0] if records else None
    searches = [each.search for each in records if each.search] if records else list(winners.results if winners else ())
    winner = first.result.arch if first else searches[0].arch if searches else winners.unbudgeted if winners else None
    student, ms = supernet.student, first and (first.result.measured_ms or first.result.predicted_ms)
    source = (student.teacher_shape or student.shape).architecture, "teacher" if student.teacher_shape else "supernet"
    histories = _histories(
        supernet,
        supernet.of_winner(first.search if first else next(iter(searches), None)),
        winner,
        first.vocab_size if first else None,
    )
    evidence = first.evidence if first else None
    images = {
        "calibration": evidence and evidence.calibration and charts.calibration(evidence.calibration),
        "front": (exports or searches) and charts.front(exports, searches),
        "layers": winner and charts.layers(winner, *source),
        "prediction": _prediction(workdir, exports, searches),
        "time": first and first.shares and ms and charts.time_spent(first.shares, ms),
        "curves": histories and charts.curves(histories, supernet.record.metric),
    }
    standing = status(workdir)
    return _template().render(
        model=student.model,
        task="any task" if student.is_general else student.problem.task_spec.task,
        teacher=student.teacher_name,
        records=records,
        exports=exports,
        speeds=first and Speeds.of(first.result),
        style=Style.of(first.result if first else None),
        price=cost.DOLLARS_A_CORE_HOUR,
        classes=sorted(evidence.classes, key=lambda each: (each.f1, -each.count)) if evidence else [],
        races=[each for each in searches if each.race],
        winner=winner,
        charts=images,
        evidence=evidence,
        commands=commands,
        quote_rows=quote_rows,
        next=None if standing.stages["export"] else standing.next,
    )


def require_replaceable(out: Path, *, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as report.html.")
    if out.exists() and not overwrite:
        with out.open("rb") as file:
            if _MARK not in file.read(500):
                raise InputError(f"{out} holds something other than a report. Give --overwrite, or another --out.")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters |= {
        "decimal": "{:.3f}".format,
        "ms": lambda ms: format_ms(ms) if ms else "",
        "bytes": format_bytes,
        "signed": "{:+z.3f}".format,
        "percent": "{:.0%}".format,
        "number": "{:,.0f}".format,
        "counted": counted,
        "headline": headline,
        "verdict": verdict,
        "is_agreement": is_agreement,
        "metric": metric_name,
        "coverage": coverage_cells,
        "seams": with_seams,
        "hours": cost.format_hours,
        "dollars": cost.format_dollars,
    }
    return environment.from_string((resources.files("tinysearch.reporting") / "report.html.jinja").read_text("utf-8"))


def _histories(
    supernet: Supernet, source: Supernet, winner: Architecture | None, vocab_size: int | None
) -> dict[str, History]:
    subnet = source.subnet(winner, vocab_size) if winner else None
    named = {
        "fine-tuning the model": supernet.student.tuning,
        "supernet: mean of three subnets": supernet.record.history,
        "winner, trained further": subnet.history if subnet else None,
    }
    return {name: history for name, history in named.items() if history and history.steps}


def _prediction(workdir: Workdir, exports: Sequence[ExportResult], searches: Sequence[SearchResult]) -> str | None:
    profiles = list(stored_profiles(workdir))
    for result in (exports or searches)[:1]:
        used = LookupTable(result.devices[0].device, result.serving)
        profiles = [each for each in profiles if not each.table.differences(replace(used, route=each.table.route))]
    probes = [
        (profile.predictor(precision).predict(terms), ms)
        for profile in profiles[:1]
        for precision in profile.precisions
        for terms, ms in profile.probes().timings(precision)
    ]
    chosen = [(each.predicted_ms, each.measured_ms) for each in exports]
    chosen += [(each.predicted_ms, each.measured_ms) for search in searches for each in search.finalists]
    timed = [(predicted, measured) for predicted, measured in chosen if predicted and measured]
    return charts.prediction(probes, timed) if probes or timed else None
