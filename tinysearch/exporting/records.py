"""What a workdir keeps of its exports, for `status` and `report`."""

from contextlib import suppress
from dataclasses import dataclass

from tinysearch.errors import InputError
from tinysearch.exporting.evidence import Evidence
from tinysearch.results import Considered, ExportResult, SearchResult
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
    repeats_fallback: bool = False

    @classmethod
    def all_of(cls, supernet: Supernet) -> list["ExportRecord"]:
        """The last for each budget or --arch, newest first."""
        paths = sorted((supernet.folder / "exports").glob("*.json"), key=lambda path: -path.stat().st_mtime)
        return [read_record(path, cls, "Delete it and run `tinysearch export`.") for path in paths]

    @classmethod
    def readable(cls, supernet: Supernet) -> list["ExportRecord"]:
        """Give every record, or none if one is damaged, which must not stop the export that replaces it."""
        with suppress(InputError):
            return cls.all_of(supernet)
        return []

    @classmethod
    def last_of(cls, supernet: Supernet, search: SearchResult | None) -> "ExportRecord | None":
        """Give the last export of this search's winner."""
        by_winner = {(each.search.budget, each.search.arch): each for each in cls.readable(supernet) if each.search}
        return by_winner.get((search.budget, search.arch)) if search else None

    @property
    def fallback(self) -> tuple[Considered, int] | None:
        """The model that shipped and the tokens that it reads, if a better one measured over the budget."""
        considered = self.result.considered
        if self.repeats_fallback or any(each.is_measured and not each.fits for each in considered):
            return next(each for each in considered if each.is_winner), self.result.max_length or 0
        return None

    def save(self, supernet: Supernet) -> None:
        name = self.search.budget if self.search else self.result.arch.key
        write_record(supernet.folder / "exports" / f"{name}.json", self)
