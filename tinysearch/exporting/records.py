"""What a workdir keeps of its exports, for `status` and `report`."""

from dataclasses import dataclass

from tinysearch.exporting.evidence import Evidence
from tinysearch.results import ExportResult, SearchResult
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import read_record, write_record


@dataclass(frozen=True)
class ExportRecord:
    """What a report shows of an export. `shares` are of its latency, by block."""

    result: ExportResult
    search: SearchResult | None
    vocab_size: int | None
    evidence: Evidence | None
    shares: dict[str, float]

    @classmethod
    def all_of(cls, supernet: Supernet) -> list["ExportRecord"]:
        """The last for each budget or --arch, newest first."""
        paths = sorted((supernet.folder / "exports").glob("*.json"), key=lambda path: -path.stat().st_mtime)
        return [read_record(path, cls, "Delete it and run `tinysearch export`.") for path in paths]

    def save(self, supernet: Supernet) -> None:
        name = self.search.budget if self.search else self.result.arch.key
        write_record(supernet.folder / "exports" / f"{name}.json", self)
