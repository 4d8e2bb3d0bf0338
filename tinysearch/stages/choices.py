"""Which subnets `finetune` and `export` act on."""

from dataclasses import dataclass

from tinysearch.architecture import Architecture
from tinysearch.results import SearchResult
from tinysearch.settings import Settings
from tinysearch.stages.records import Supernet


@dataclass(frozen=True)
class Choice:
    """`search` is the search that chose it, or None for one given by --arch."""

    architecture: Architecture
    vocab_size: int | None
    search: SearchResult | None


def read_choices(supernet: Supernet, settings: Settings) -> list[Choice]:
    """The architecture given, or else the last search's winner for each of its budgets."""
    if settings.arch:
        supernet.space.check(settings.arch)
        return [Choice(settings.arch, settings.vocab_size, None)]
    return [
        Choice(winner.arch, settings.vocab_size or winner.vocab_size, winner) for winner in supernet.winners().results
    ]
