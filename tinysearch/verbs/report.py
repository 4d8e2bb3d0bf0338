"""`tinysearch report`: one HTML page on the current supernet and what was cut from it."""

import os
from pathlib import Path

from tinysearch.config.repeating import noted_commands
from tinysearch.config.settings import Settings
from tinysearch.reporting.page import render_page, require_replaceable
from tinysearch.results import ReportResult
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir, atomic


def report(workdir: Workdir, settings: Settings) -> ReportResult:
    """Write the page to --out, or else in the workdir, or in the current folder if the workdir is read-only."""
    supernet, folder = Supernet.required(workdir), workdir.root if os.access(workdir.root, os.W_OK) else Path()
    out = settings.out if "out" in settings.stated else folder / "report.html"
    require_replaceable(out, overwrite=settings.overwrite)
    page = render_page(supernet, noted_commands(workdir, supernet.key), quote_rows=settings.quote_rows)
    with atomic(out) as staging:
        staging.write_text(page, encoding="utf-8", errors="replace")
    return ReportResult(out, settings.quote_rows)
