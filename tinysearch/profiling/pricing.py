"""A device's profile: its stored timings, and what an architecture will cost there."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tinysearch.architectures import Architecture, ModelSpec, Precision
from tinysearch.architectures.backbone import PRECISIONS
from tinysearch.errors import InputError
from tinysearch.graph.costs import STEPS, cost_terms, is_evolved, single_length_terms
from tinysearch.profiling.mlp import MlpPredictor
from tinysearch.profiling.probes import FEWEST_PROBES
from tinysearch.workdir import Workdir, fingerprint, named, read_record, write_record
from tinysearch.workdir.paths import cache_folder
from tinysearch_latency import Entry, FitErrors, LookupTable, Predictor, Terms, cross_validate

# The margin is at least the difference between one timing and the next, and follows the machine's drift up to a cap.
_LEAST_MARGIN, MOST_MARGIN = 1.05, 2.0
# A step in cost is worth naming if it makes up this much of some probe's time.
_CLEAR_STEP = 0.05


class Profile:
    """The timings of one device at one set of serving settings, and the file that holds them."""

    def __init__(self, path: Path, table: LookupTable) -> None:
        self.path, self.table = path, table
        # The settings that prices are for. The length may be changed if the table covers lengths.
        self.serving = table.serving
        self._predictors: dict[tuple[Precision, bool], Predictor] = {}
        self._errors: dict[tuple[Precision, bool], FitErrors] = {}
        self._networks: dict[Precision, MlpPredictor] = {}
        self.uses_mlp = False
        # The room for slow spells that the user asked for, in place of the drift that was seen.
        self.headroom: float | None = None
        # Whether the budget is a share of the teacher's time, which a slow spell stretches too.
        self.is_relative = False

    @classmethod
    def read(cls, path: Path) -> "Profile":
        return cls(path, read_record(path, LookupTable, "Make it again with `tinysearch profile`, or delete it."))

    @classmethod
    def kept_in(cls, workdir: Workdir, empty: LookupTable) -> "Profile":
        """The workdir's profile of the device and settings that `empty` names."""
        path = workdir.profile(profile_key(empty))
        return cls.read(path) if path.exists() else cls(path, empty)

    @property
    def precisions(self) -> tuple[Precision, ...]:
        """Those with enough timings to fit."""
        timed = [entry.precision for entry in self.probes().entries]
        return tuple(precision for precision in PRECISIONS if timed.count(precision) >= FEWEST_PROBES // 2)

    def terms(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> Terms:
        return self.terms_at(self.serving.seq_len, spec, architecture, precision)

    def terms_at(self, seq_len: int, spec: ModelSpec, architecture: Architecture, precision: Precision) -> Terms:
        """Return the work at this length. A table of one length gets only the terms that its probes hold."""
        terms = cost_terms(spec, architecture, precision, replace(self.serving, seq_len=seq_len))
        return terms if self.table.covers_lengths else single_length_terms(terms)

    def unpriced_kinds(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> set[str]:
        return self.table.unpriced_kinds(precision, self.terms(spec, architecture, precision))

    def prices(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> bool:
        """Whether every kind of block in this model has been timed."""
        return precision in self.precisions and not self.unpriced_kinds(spec, architecture, precision)

    def probes(self, evolved: bool = False) -> LookupTable:
        """Formulas and convolutions are priced less exactly, so their probes count only where they are needed."""
        return replace(
            self.table, entries=tuple(each for each in self.table.entries if evolved or not is_evolved(each.terms))
        )

    def predictor(self, precision: Precision, evolved: bool = False) -> Predictor:
        if (precision, evolved) not in self._predictors:
            probes = self.probes(evolved)
            self._predictors[precision, evolved] = Predictor.fit(
                probes.timings(precision), spread=probes.covers_lengths, trust=probes.trust(precision)
            )
        return self._predictors[precision, evolved]

    def errors(self, precision: Precision, evolved: bool = False) -> FitErrors:
        if (precision, evolved) not in self._errors:
            probes = self.probes(evolved)
            self._errors[precision, evolved] = cross_validate(
                probes.timings(precision), spread=probes.covers_lengths, trust=probes.trust(precision)
            )
        return self._errors[precision, evolved]

    def steps(self, precision: Precision) -> tuple[str, ...]:
        """Where cost rises faster than work on this device."""
        timings = self.probes().timings(precision)
        # Prices that were spread would show steps that the timings do not call for.
        prices = Predictor.fit(timings).prices
        return tuple(
            description
            for name, description in STEPS.items()
            if any(prices.get(name, 0) * terms.get(name, 0) >= _CLEAR_STEP * ms for terms, ms in timings)
        )

    def predict(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> float:
        """From the fit alone. Unlike the network's, the prices' figure always rises with size."""
        terms = self.terms(spec, architecture, precision)
        if is_evolved(terms) or not self.uses_mlp:
            return self.predictor(precision, is_evolved(terms)).predict(terms)
        if precision not in self._networks:
            self._networks[precision] = MlpPredictor(self.probes(), precision)
        return self._networks[precision].predict(architecture, terms)

    def look_up(self, spec: ModelSpec, architecture: Architecture, precision: Precision) -> float:
        terms = self.terms(spec, architecture, precision)
        return self.predictor(precision, is_evolved(terms)).look_up(terms)

    @property
    def margin(self) -> float:
        """The factor from a latency on the quiet machine to one that keeps to the budget in its slow spells too."""
        if self.headroom is not None:
            return 1 + self.headroom
        return _LEAST_MARGIN if self.is_relative else min(max(1 + self.table.noise, _LEAST_MARGIN), MOST_MARGIN)

    def margin_left(self, reference_ms: float) -> float:
        """Give the part of the margin that a timing lacks, if the reference graph took this long beside it."""
        return max(self.margin / self.slowness(reference_ms), min(self.margin, _LEAST_MARGIN))

    def slowness(self, reference_ms: float) -> float:
        """Give how many times slower than when quiet the machine is, if the reference graph takes this long."""
        return reference_ms / self.table.fast_reference_ms if self.table.references_ms else 1.0

    def add(self, entries: Iterable[Entry]) -> None:
        self.store(self.table.with_entries(entries))

    def store(self, table: LookupTable) -> None:
        self.switch_to(self.path, table)
        write_record(self.path, table, indent=None)

    def switch_to(self, path: Path, table: LookupTable) -> None:
        """Take prices from this table from now on, and store later timings at this path."""
        self.path, self.table = path, table
        self._predictors.clear()
        self._errors.clear()
        self._networks.clear()


def stored_profiles(workdir: Workdir) -> Iterator[Profile]:
    """Those that can be read. A damaged one is reported when it is needed."""
    for path in sorted(workdir.profile("").parent.glob("*.json")):
        with suppress(InputError):
            yield Profile.read(path)


def cached_profile(like: LookupTable) -> Profile | None:
    """Return the profile of this device and these settings from the user's cache, if a sound one is there."""
    with suppress(InputError, RuntimeError):
        return Profile.read(Workdir(cache_folder()).profile(profile_key(like)))
    return None


def cache_profile(table: LookupTable) -> None:
    """Keep the finished timings for other workdirs, if they are of this machine's CPU and the cache takes them."""
    if table.serving.device == "cpu" and not table.route:
        with suppress(OSError, RuntimeError):
            write_record(Workdir(cache_folder()).profile(profile_key(table)), replace(table, pending=()), indent=None)


def profile_key(table: LookupTable) -> str:
    length = "" if table.covers_lengths else "seq_len"
    return fingerprint(
        named(table.device, "processor features onnxruntime gpu"),
        named(table.serving, f"device threads batch {length} percentile"),
        table.route,
    )
