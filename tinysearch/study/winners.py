"""The subnets that a search or an evolution chose, for `finetune` and `export` to act on."""

from dataclasses import dataclass
from typing import Any

from tinysearch.architectures import Architecture
from tinysearch.errors import InputError
from tinysearch.results import Arch, SearchResult
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import read_record, write_record

_FILE = "winners.json"


@dataclass(frozen=True)
class Winners:
    """A search's result for each of its budgets, and the settings that named its devices.

    An evolution with no budget leaves only its `unbudgeted` architecture.
    """

    results: tuple[SearchResult, ...]
    devices: dict[str, Any]
    unbudgeted: Arch | None = None

    @classmethod
    def of(cls, supernet: Supernet) -> "Winners | None":
        """Those of the last search."""
        path = supernet.folder / _FILE
        return read_record(path, cls, "Run `tinysearch search` again.") if path.exists() else None

    def save(self, supernet: Supernet) -> None:
        write_record(supernet.folder / _FILE, self)


@dataclass(frozen=True)
class Choice:
    """`search` is the search that chose it, or None for one given by --arch."""

    architecture: Architecture
    vocab_size: int | None
    search: SearchResult | None


def read_choices(supernet: Supernet, given: Architecture | None, vocab_size: int | None) -> list[Choice]:
    """The architecture given, or else the last search's winner for each of its budgets."""
    if given:
        supernet.student.check(given)
        return [Choice(given, vocab_size, None)]
    if (winners := Winners.of(supernet)) is None:
        raise InputError("No architecture has been chosen. Run `tinysearch search --latency 20ms`, or give --arch.")
    if vocab_size and any(supernet.of_winner(each) != supernet for each in winners.results):
        raise InputError("Another start won the race, and --vocab-size keeps to --model. Give it to `search` too.")
    if winners.unbudgeted:
        return [Choice(winners.unbudgeted, vocab_size, None)]
    return [Choice(winner.arch, vocab_size or winner.vocab_size, winner) for winner in winners.results]
