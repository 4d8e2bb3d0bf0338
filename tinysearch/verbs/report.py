"""`tinysearch report`: one HTML page on the current supernet and what was cut from it."""

from tinysearch.config.repeating import noted_commands
from tinysearch.config.settings import Settings
from tinysearch.reporting.page import render_page, require_replaceable
from tinysearch.results import ReportResult
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir, atomic


def report(workdir: Workdir, settings: Settings) -> ReportResult:
    supernet, out = (
        Supernet.required(workdir),
        settings.out if "out" in settings.stated else workdir.root / "report.html",
    )
    require_replaceable(out, overwrite=settings.overwrite)
    page = render_page(supernet, noted_commands(workdir, supernet.key))
    with atomic(out) as staging:
        staging.write_text(page, encoding="utf-8", errors="replace")
    return ReportResult(out)
