"""`tinysearch serve`: answer HTTP requests with an export."""

from pathlib import Path

from tinysearch.config.settings import Settings
from tinysearch.results import ServeResult
from tinysearch.runtime.server import listening
from tinysearch.runtime.server.app import ServerConfig
from tinysearch.serving.folder import Export
from tinysearch.serving.model import Model


def serve(folder: Path, settings: Settings) -> ServeResult:
    return ServeResult(listening.serve(Model(Export(folder)), settings.select(ServerConfig)))
