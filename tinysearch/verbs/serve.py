"""`tinysearch serve`: answer HTTP requests with an export."""

from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.exporting.model import Model
from tinysearch.results import ServeResult
from tinysearch.runtime.server import listening
from tinysearch.runtime.server.app import ServerConfig
from tinysearch.workdir.export_folder import Export


def serve(folder: Path, settings: Settings) -> ServeResult:
    return ServeResult(listening.serve(Model(Export(folder)), settings.select(ServerConfig)))
