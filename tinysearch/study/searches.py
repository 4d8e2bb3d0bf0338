"""A supernet's searches: one for each budget, stored under all that decides it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from tinysearch.architectures import Space
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.architectures.grid import PAPER_STRATEGIES, Grid
from tinysearch.config.parsers import as_percentage
from tinysearch.errors import InputError, flag
from tinysearch.problem.corpus import content_hash
from tinysearch.profiling.devices import DeviceConfig
from tinysearch.profiling.latencies import confirming_commands
from tinysearch.profiling.pricing import profile_key
from tinysearch.profiling.targets import Fleet
from tinysearch.results import Candidate, SearchResult
from tinysearch.study.budget import Budget, BudgetConfig, PricedSpace
from tinysearch.supernet.records import Supernet
from tinysearch.teacher.catalogue import SAME_STUDENT
from tinysearch.workdir import Workdir, fingerprint, named, read_record

_FAST_TRIALS = 25
if TYPE_CHECKING:
    from tinysearch.study.storage import Database


@dataclass(frozen=True)
class SearchConfig:
    budget: BudgetConfig
    devices: DeviceConfig
    precision: str
    vocab_size: int | None
    trials: int
    strategy: str
    seed: int
    space: str | None
    score_on: tuple[Path, ...]
    score_steps: int
    storage: SecretStr | None
    study: str
    students: tuple[str, ...]
    probes: int
    format: tuple[str, ...]

    @property
    def trial_count(self) -> int:
        return _FAST_TRIALS if self.strategy == "fast" and "trials" not in self.devices.stated else self.trials

    @property
    def keeps_plain(self) -> str | None:
        """The option that allows only an encoder that reads all of its tokens, if one does."""
        ruling: dict[str, object] = {"--space": self.space, "--score-on": self.score_on}
        ruling |= {"--format hf": "hf" in self.format, "--max-drop with no latency": self.budget.seeks_fastest}
        return next((name for name, is_given in ruling.items() if is_given), None)

    @property
    def keeps_to_model(self) -> str | None:
        """The option that rules out other starts, if one does."""
        return self.keeps_plain or ("--vocab-size" if self.vocab_size else None)

    @property
    def asks_for_a_study(self) -> bool:
        return not self.devices.stated.isdisjoint(("trials", "strategy", "storage"))

    def require_possible_race(self) -> None:
        if self.budget.is_open and {*self.students} - {SAME_STUDENT}:
            raise InputError("--students race within a budget, and none is given. Give one, such as --latency 20ms.")
        if (option := self.keeps_to_model) and {*self.students} - {SAME_STUDENT}:
            raise InputError(f"{option} and --students cannot be combined. Give one of the two.")

    @property
    def scored_on(self) -> list[object]:
        return [*map(content_hash, self.score_on), self.score_steps] if self.score_on else []


def search_path(supernet: Supernet, budget_name: str, config: SearchConfig, fleet: Fleet) -> Path:
    """Return the path at which the result of this search is kept."""
    how = named(config, "precision vocab_size trials strategy seed scored_on students")
    how |= named(config.budget, "max_size max_drop") | named(config.devices, "predictor headroom")
    how |= {"space": config.space or supernet.record.space, "seq_len": fleet.first.serving.seq_len}
    how |= {"is_plain": bool(config.keeps_plain), "is_length_fixed": "max_length" in config.devices.given}
    how |= named(fleet.workload, "percentile") if fleet.workload else {}
    how |= {"portable": True} if fleet.dialect.portable and fleet.is_here else {}
    # An absent device's timings are all that the search knew of it.
    where = [profile_key(each.profile.table) if each.profiler else asdict(each.profile.table) for each in fleet]
    return supernet.folder / "searches" / f"{budget_name}-{fingerprint(how, where)}.json"


def read_search(path: Path) -> SearchResult:
    return read_record(path, SearchResult, "Delete it and run `tinysearch search` again.")


def searched_space(space: Space, strategy: str) -> Space:
    """The paper's strategies move on its grid, which then lies inside any other space."""
    if strategy not in PAPER_STRATEGIES or isinstance(space, Grid):
        return space
    if space.stock:
        raise InputError(f"--strategy {strategy} searches the paper's grid, not --space stock. Give one of the two.")
    return Grid.paper("mlm", space.spec, space.largest, keeps_last=space.keeps_last)


def open_database(config: SearchConfig, supernet: Supernet | None) -> "Database | None":
    """Connect to the database of --storage, and check that each budget's study there is of this supernet."""
    if config.storage is None:
        return None
    from tinysearch.study.storage import Database

    terms = {"supernet": f"{supernet.key} {fingerprint(asdict(supernet.record.history))[:6]}"} if supernet else {}
    agreed = named(config, "strategy precision vocab_size") | named(config.budget, "max_size")
    agreed |= named(config.devices, "threads batch seq_len percentile predictor")
    agreed["space"] = config.space or (supernet.record.space if supernet else "")
    agreed["score_on"] = fingerprint(config.scored_on)[:6]
    agreed["headroom"] = "auto" if config.devices.headroom is None else as_percentage(config.devices.headroom)
    terms |= {flag(name): str(value) for name, value in agreed.items()}
    database = Database(config.storage.get_secret_value(), config.study, terms)
    database.connect()
    for name in config.budget.names if supernet else ():
        database.open(name)
    return database


def forget_searches(paths: Sequence[Path]) -> None:
    """A search that is asked for again starts afresh, since the device's prices may have moved."""
    for path in paths:
        if path.exists():
            path.with_suffix(".journal").unlink(missing_ok=True)
            path.unlink()


def search_result(
    budget: Budget, finalists: Sequence[Candidate], front: Sequence[Candidate], priced: PricedSpace, workdir: Workdir
) -> SearchResult:
    winner = finalists[0]
    devices = tuple(
        target.latency(priced.spec, winner.arch, winner.precision, ms, budget.ms_for(index), budget.request)
        for index, (target, ms) in enumerate(zip(priced.fleet, winner.each_measured_ms, strict=True))
    )
    model = ("--arch", winner.arch.written, "--precision", winner.precision, "--workdir", workdir.root)
    return SearchResult(
        arch=winner.arch,
        precision=winner.precision,
        budget=budget.name,
        budget_ms=budget.ms,
        max_size_bytes=budget.max_bytes,
        max_drop=None,
        vocab_size=None,
        predicted_ms=winner.predicted_ms,
        measured_ms=winner.measured_ms,
        size_bytes=winner.size_bytes,
        metric=None,
        score=winner.score,
        teacher_score=None,
        serving=priced.fleet.first.serving,
        devices=devices,
        confirm=() if winner.arch == NO_ENCODER else confirming_commands(model, devices),
        finalists=tuple(finalists),
        front=tuple(front),
        request_ms=devices[0].request_ms,
        ngram_length=budget.ngram_length,
    )
