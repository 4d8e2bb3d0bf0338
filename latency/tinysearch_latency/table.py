"""The lookup table: every probe that was timed on a device, with the work that it holds."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from tinysearch_latency.values import DeviceInfo, Serving

# Amounts of work, named `kind/term`.
Terms: TypeAlias = dict[str, float]

_MOST_REFERENCES = 500


@dataclass(frozen=True)
class Entry:
    """One probe. `reference_ms` is what the reference graph took at the same moment."""

    name: str
    precision: str
    terms: Terms
    ms: float
    reference_ms: float


@dataclass(frozen=True)
class LookupTable:
    """Timings from one device at one set of serving settings."""

    device: DeviceInfo
    serving: Serving
    entries: tuple[Entry, ...] = ()
    # The reference graph's latest timings, disturbed ones too: a record of how the machine's speed drifts.
    references_ms: tuple[float, ...] = ()

    def with_reference(self, ms: float) -> "LookupTable":
        return replace(self, references_ms=(*self.references_ms, ms)[-_MOST_REFERENCES:])

    def with_entries(self, entries: Iterable[Entry]) -> "LookupTable":
        """Add timings. A probe that was timed before keeps only its new one."""
        latest = {(entry.precision, terms_key(entry.terms)): entry for entry in (*self.entries, *entries)}
        return replace(self, entries=tuple(latest.values()))

    @property
    def usual_reference_ms(self) -> float:
        return statistics.median(self.references_ms)

    @property
    def slow_reference_ms(self) -> float:
        """The reference graph's time in the machine's slow spells: its 90th percentile."""
        return sorted(self.references_ms)[len(self.references_ms) * 9 // 10]

    def timings(self, precision: str) -> list[tuple[Terms, float]]:
        """Each probe's time as it would be at the machine's usual speed."""
        usual = self.usual_reference_ms
        chosen = [entry for entry in self.entries if entry.precision == precision]
        return [(entry.terms, entry.ms * usual / entry.reference_ms) for entry in chosen]

    def unpriced_kinds(self, precision: str, terms: Terms) -> set[str]:
        """The kinds of block in `terms` that no probe of this precision holds."""
        priced = (_kinds(entry.terms) for entry in self.entries if entry.precision == precision)
        return _kinds(terms).difference(*priced)


def terms_key(terms: Terms) -> frozenset[tuple[str, float]]:
    return frozenset(terms.items())


def _kinds(terms: Terms) -> set[str]:
    return {name.partition("/")[0] for name, amount in terms.items() if amount}
