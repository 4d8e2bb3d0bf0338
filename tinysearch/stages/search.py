"""`tinysearch search`: the most accurate subnet that measures within each budget."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tinysearch.architectures import Space
from tinysearch.architectures.grid import PAPER_STRATEGIES, Grid, space_named
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import DEVICE_SETTINGS, Settings
from tinysearch.errors import BudgetError, InputError, flag
from tinysearch.problem.corpus import content_hash
from tinysearch.profiling.devices import open_fleet
from tinysearch.profiling.latencies import confirming_commands
from tinysearch.profiling.lengths import TextLengths, generic_spec
from tinysearch.profiling.pricing import profile_key
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say
from tinysearch.results import Candidate, SearchResult, first_of_several
from tinysearch.stages.budgets import budget_names, read_budgets, require_budget, seeks_fastest
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.finalists import Timer
from tinysearch.study.unscored import BERT_BASE, what_fits
from tinysearch.supernet.records import TRAIN_COMMAND, Shape, Supernet, Winners
from tinysearch.workdir import Workdir, fingerprint, read_record, write_record

if TYPE_CHECKING:
    from tinysearch.study.scoring import SubnetScorer, TuningScorer
    from tinysearch.study.storage import Database
    from tinysearch.supernet.loaded import Materials

_FAST_TRIALS = 25


def search(workdir: Workdir, settings: Settings, allowance: Allowance, *, reuse: bool = False) -> SearchResult:
    """With `reuse`, a budget that was searched with these settings before keeps its winner."""
    require_budget(settings)
    supernet = Supernet.current(workdir)
    results = _search_supernet(supernet, settings, allowance, reuse) if supernet else _what_fits(workdir, settings)
    return first_of_several(results)


def search_path(supernet: Supernet, budget_name: str, settings: Settings, fleet: Fleet) -> Path:
    """Where the result of this search is kept."""
    how = (
        settings.precision,
        settings.max_size,
        settings.max_drop,
        settings.vocab_size,
        settings.trials,
        settings.strategy,
        settings.seed,
        settings.space or supernet.record.space,
        settings.predictor,
        _scored_on(settings),
    )
    # An absent device's timings are all that the search knew of it.
    where = [(profile_key(each.profile.table), None if each.profiler else each.profile.table.entries) for each in fleet]
    return supernet.folder / "searches" / f"{budget_name}-{fingerprint(how, where)}.json"


def read_search(path: Path) -> SearchResult:
    return read_record(path, SearchResult, "Delete it and run `tinysearch search` again.")


def searched_space(space: Space, settings: Settings) -> Space:
    """The paper's strategies move on its grid, which then lies inside any other space."""
    if settings.strategy not in PAPER_STRATEGIES or isinstance(space, Grid):
        return space
    if space.stock:
        raise InputError(
            f"--strategy {settings.strategy} searches the paper's grid, not --space stock. Give one of the two."
        )
    return Grid.paper("mlm", space.spec, space.largest, keeps_last=space.keeps_last)


def open_database(settings: Settings, supernet: Supernet | None) -> "Database | None":
    """Reached, and if there is a supernet yet, with each budget's study known to be of it."""
    if settings.storage is None:
        return None
    from tinysearch.study.storage import Database

    terms = {"supernet": f"{supernet.key} {fingerprint(supernet.record.history)[:6]}"} if supernet else {}
    names = ("strategy", "precision", "max_size", "vocab_size", "threads", "batch", "seq_len", "percentile")
    terms |= {flag(name): str(getattr(settings, name)) for name in names}
    terms |= {
        "--space": settings.space or (supernet.record.space if supernet else ""),
        "--score-on": fingerprint(_scored_on(settings))[:6],
    }
    database = Database(settings.storage.get_secret_value(), settings.study, terms)
    database.connect()
    for name in budget_names(settings) if supernet else ():
        database.open(name)
    return database


def _scored_on(settings: Settings) -> list[object]:
    return [*map(content_hash, settings.score_on), settings.score_steps] if settings.score_on else []


def _search_supernet(supernet: Supernet, settings: Settings, allowance: Allowance, reuse: bool) -> list[SearchResult]:
    database = open_database(settings, supernet)
    # Imported here, so that a search with no supernet answers without loading torch.
    from tinysearch.stages.text_materials import open_materials
    from tinysearch.study.searcher import Searcher
    from tinysearch.study.trials import Study

    materials, results = open_materials(supernet, settings, settings.vocab_size), []
    space = searched_space(supernet.space_for(settings.space, materials.spec), settings)
    trials = _FAST_TRIALS if settings.strategy == "fast" and not settings.states("trials") else settings.trials
    with open_fleet(settings, materials.served, remember=True) as fleet:
        scorer = _scorer(materials, fleet)
        budgets = read_budgets(settings, supernet.teacher.teacher_shape, fleet)
        fleet.cover(space.spec, space.largest, settings.probes, allowance.share(0.3))
        priced = PricedSpace(space.spec, space, fleet)
        searcher = Searcher(
            Study(priced, scorer.quickly, settings.strategy, trials, settings.seed, database), Timer(priced), scorer
        )
        searcher.timer.require_possible(budgets)
        paths = [search_path(supernet, budget.name, settings, fleet) for budget in budgets]
        unfinished = supernet.workdir.unfinished("search", supernet.key, [path.name for path in paths])
        if not (reuse or database):
            unfinished.once("begun", lambda: _forget(paths))
        for index, (budget, path) in enumerate(zip(budgets, paths, strict=True)):
            if path.exists() and (reuse or not database):
                say(f"Reusing the search for {budget.name}.")
                results.append(read_search(path))
                continue
            journal, share = path.with_suffix(".journal"), allowance.share(1 / (len(budgets) - index))
            try:
                if seeks_fastest(settings):
                    least_score = materials.teacher_score("valid") - (settings.max_drop or 0)
                    found = searcher.fastest_scoring(least_score, budget, journal, share)
                else:
                    found = searcher.best_within(budget, journal, share)
            except BudgetError:
                # This is an answer, so nothing broke off. The journal keeps the trials.
                unfinished.end()
                raise
            result = search_result(budget, found.finalists, found.front, settings, priced)
            known = (
                ("mean_task_score", None)
                if settings.score_on
                else (supernet.record.metric, materials.teacher_score("valid"))
            )
            results.append(replace(result, metric=known[0], teacher_score=known[1]))
            write_record(path, results[-1])
    supernet.save_winners(Winners(tuple(results), settings.remembered(DEVICE_SETTINGS)))
    unfinished.end()
    return results


def _forget(paths: Sequence[Path]) -> None:
    """A search that is asked for again starts afresh, since the device's prices may have moved."""
    for path in paths:
        if path.exists():
            path.with_suffix(".journal").unlink(missing_ok=True)
            path.unlink()


def _scorer(materials: "Materials", fleet: Fleet) -> "SubnetScorer | TuningScorer":
    from tinysearch.stages.tuning import prepare_tuning
    from tinysearch.study.scoring import SubnetScorer, TuningScorer

    settings, supernet = materials.settings, materials.supernet
    if not settings.score_on:
        return SubnetScorer(materials.inherited, materials.judge, fleet.first.serving.batch, fleet.dialect)
    if not (supernet.teacher.goal.is_general and supernet.record.history.steps):
        raise InputError("--score-on is for a supernet from `train --objective mlm` or kd. Leave it out.")
    tunings = (prepare_tuning(settings, model=supernet.folder, data=path) for path in settings.score_on)
    return TuningScorer([(job.encoder, trainer) for job, trainer in tunings], settings.score_steps)


def _what_fits(workdir: Workdir, settings: Settings) -> list[SearchResult]:
    if seeks_fastest(settings):
        raise InputError(f"--max-drop needs scores, and {workdir.root} holds no supernet. Run `{TRAIN_COMMAND}` first.")
    say(f"{workdir.root} holds no supernet, so BERT-base stands in for the teacher and nothing is scored.")
    with open_fleet(settings, TextLengths(), remember=True) as fleet:
        spec = generic_spec(max(target.serving.seq_len for target in fleet))
        spec = spec.with_vocabulary(settings.vocab_size) if settings.vocab_size else spec
        budgets = read_budgets(settings, Shape(spec, BERT_BASE), fleet)
        fleet.cover(spec, BERT_BASE, settings.probes, Allowance())
        timer = Timer(PricedSpace(spec, space_named(settings.space or "full", spec, BERT_BASE), fleet))
        results = [search_result(each, *what_fits(timer, each), settings, timer.priced) for each in budgets]
    say(f"To score these on your data, run `{TRAIN_COMMAND}` and search again.")
    return results


def search_result(
    budget: Budget, finalists: Sequence[Candidate], front: Sequence[Candidate], settings: Settings, priced: PricedSpace
) -> SearchResult:
    winner = finalists[0]
    devices = tuple(
        target.latency(priced.spec, winner.arch, winner.precision, ms, budget.ms_for(index))
        for index, (target, ms) in enumerate(zip(priced.fleet, winner.each_measured_ms, strict=True))
    )
    model = ("--arch", winner.arch.written, "--precision", winner.precision, "--workdir", settings.workdir)
    return SearchResult(
        arch=winner.arch,
        precision=winner.precision,
        budget=budget.name,
        budget_ms=budget.ms,
        max_size_bytes=budget.max_bytes,
        max_drop=settings.max_drop,
        vocab_size=settings.vocab_size,
        predicted_ms=winner.predicted_ms,
        measured_ms=winner.measured_ms,
        size_bytes=winner.size_bytes,
        metric=None,
        score=winner.score,
        teacher_score=None,
        serving=priced.fleet.first.serving,
        devices=devices,
        confirm=confirming_commands(model, devices),
        finalists=tuple(finalists),
        front=tuple(front),
    )
