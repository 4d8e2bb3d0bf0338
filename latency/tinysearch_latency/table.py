"""The lookup table: every probe that was timed on a device, with the work that it holds."""

import math
import statistics
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace
from typing import TypeAlias

from tinysearch_latency.values import DeviceInfo, Serving

# Amounts of work, named `kind/term`.
Terms: TypeAlias = dict[str, float]

# A probe counts half if the reference ran this much slower than when the machine is calm.
_HALF_TRUSTED = 0.03
_MOST_REFERENCES = 500


@dataclass(frozen=True)
class Entry:
    """One probe. `reference_ms` is what the reference graph took at the same moment."""

    name: str
    precision: str
    terms: Terms
    ms: float
    reference_ms: float

    def __post_init__(self) -> None:
        amounts = (self.ms, self.reference_ms, *self.terms.values())
        if not all(0 <= amount < math.inf for amount in amounts) or not all((*amounts[:2], any(amounts[2:]))):
            raise ValueError(f"The timing of {self.name} is impossible.")


@dataclass(frozen=True)
class LookupTable:
    """Timings from one device at one set of serving settings.

    `route` is a fingerprint of how the device was reached, since a container may be slower than its host.
    If it `covers_lengths`, its probes are of many lengths, and `serving.seq_len` is only where its last survey put
    the most. If not, it prices that length alone.
    """

    device: DeviceInfo
    serving: Serving
    route: str = ""
    entries: tuple[Entry, ...] = ()
    # The reference graph's latest timings, disturbed ones too: a record of how the machine's speed drifts.
    references_ms: tuple[float, ...] = ()
    # The probes of a survey that has not ended. The next one carries on from them.
    pending: tuple[Entry, ...] = ()
    covers_lengths: bool = False

    def __post_init__(self) -> None:
        if (self.entries and not self.references_ms) or not all(0 < ms < math.inf for ms in self.references_ms):
            raise ValueError("The reference timings are impossible.")

    @property
    def settings(self) -> str:
        """The serving settings that its timings hold for, in words."""
        return self.serving.with_length_as("all lengths") if self.covers_lengths else str(self.serving)

    @property
    def reference_len(self) -> int:
        """The tokens that the reference graph reads.

        A busy neighbour slows short work the most. At 32 tokens the reference slows about as a whole request does.
        """
        return 32 if self.covers_lengths else 128

    def differences(self, other: "LookupTable") -> list[str]:
        """What keeps this table's timings from standing in for the other's."""
        ours, theirs = (asdict(table.device) | asdict(table.serving) for table in (self, other))
        if self.covers_lengths:
            del ours["seq_len"]
        named = [f"{name} {ours[name]} (now {theirs[name]})" for name in ours if ours[name] != theirs[name]]
        return named + ["another way of reaching the device"] * (self.route != other.route)

    def with_survey_ended(self, precisions: Collection[str]) -> "LookupTable":
        """The pending probes replace the older ones that priced nothing more, which may have been noisy."""
        ended = tuple(entry for entry in self.pending if entry.precision in precisions)
        fresh = replace(self, entries=ended, pending=tuple(each for each in self.pending if each not in ended))
        kept = (entry for entry in self.entries if fresh.unpriced_kinds(entry.precision, entry.terms))
        return replace(fresh, entries=tuple(kept)).with_entries(ended)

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

    @property
    def fast_reference_ms(self) -> float:
        """The reference graph's time when the machine is quiet: its 10th percentile."""
        return sorted(self.references_ms)[len(self.references_ms) // 10]

    @property
    def noise(self) -> float:
        """How much slower the machine's slow moments are than its fast ones: 90th over 10th percentile, less one."""
        return self.slow_reference_ms / self.fast_reference_ms - 1 if self.references_ms else 0.0

    def timings(self, precision: str) -> list[tuple[Terms, float]]:
        """Each probe's time as it would be when the machine is quiet."""
        fast_ms = self.fast_reference_ms
        chosen = [entry for entry in self.entries if entry.precision == precision]
        return [(entry.terms, entry.ms * fast_ms / entry.reference_ms) for entry in chosen]

    def trust(self, precision: str) -> list[float]:
        """Say how much each of `timings` counts in a fit, from 1 where the machine was calm to nearly 0.

        A busy neighbour slows a probe more or less than it slows the reference, so that cannot make up for it.
        """
        references = [entry.reference_ms for entry in self.entries if entry.precision == precision]
        calm_ms = sorted(references)[len(references) // 4] if references else 0.0
        return [1 / (1 + (max(ms / calm_ms - 1, 0) / _HALF_TRUSTED) ** 2) for ms in references]

    def unpriced_kinds(self, precision: str, terms: Terms) -> set[str]:
        """The kinds of block in `terms` that no probe of this precision holds."""
        priced = (_kinds(entry.terms) for entry in self.entries if entry.precision == precision)
        return _kinds(terms).difference(*priced)


def terms_key(terms: Terms) -> frozenset[tuple[str, float]]:
    return frozenset(terms.items())


def _kinds(terms: Terms) -> set[str]:
    return {name.partition("/")[0] for name, amount in terms.items() if amount}
