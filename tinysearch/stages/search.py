"""`tinysearch search`: the most accurate subnet that measures within each budget."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tinysearch.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.progress import say
from tinysearch.reporting.latencies import confirming_commands
from tinysearch.results import Candidate, SearchResult, first_of_several
from tinysearch.settings import DEVICE_SETTINGS, Settings
from tinysearch.stages.budgets import read_budgets, require_budget, seeks_fastest
from tinysearch.stages.devices import open_fleet
from tinysearch.stages.records import TRAIN_COMMAND, Shape, Supernet, Winners
from tinysearch.stages.serving import Served, generic_spec
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.finalists import Timer
from tinysearch.study.pricing import profile_key
from tinysearch.study.targets import Fleet
from tinysearch.study.unscored import BERT_BASE, what_fits
from tinysearch.workdir import Workdir, fingerprint, read_record, write_record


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
        settings.space,
    )
    # An absent device's timings are all that the search knew of it.
    where = [(profile_key(each.profile.table), None if each.profiler else each.profile.table.entries) for each in fleet]
    return supernet.folder / "searches" / f"{budget_name}-{fingerprint(how, where)}.json"


def read_search(path: Path) -> SearchResult:
    return read_record(path, SearchResult, "Run `tinysearch search` again.")


def _search_supernet(supernet: Supernet, settings: Settings, allowance: Allowance, reuse: bool) -> list[SearchResult]:
    # Imported here, so that a search with no supernet answers without loading torch.
    from tinysearch.stages.materials import Materials
    from tinysearch.study.scoring import SubnetScorer
    from tinysearch.study.searcher import Searcher
    from tinysearch.study.trials import Study

    materials = Materials(supernet, settings, settings.vocab_size)
    spec, largest, results = materials.spec, supernet.space.largest, []
    with open_fleet(settings, materials.served, remember=True) as fleet:
        budgets = read_budgets(settings, supernet.teacher.teacher_shape, fleet)
        fleet.cover(spec, largest, settings.probes, allowance.share(0.3))
        priced = PricedSpace.inside(spec, largest, fleet, stock=settings.space == "stock")
        batch = fleet.first.serving.batch
        scorer = SubnetScorer(materials.inherited, materials.validation, materials.accelerator, batch, fleet.dialect)
        study = Study(priced, scorer.quickly, settings.strategy, settings.trials, settings.seed)
        searcher = Searcher(study, Timer(priced), scorer)
        searcher.timer.require_possible(budgets)
        for index, budget in enumerate(budgets):
            path = search_path(supernet, budget.name, settings, fleet)
            if reuse and path.exists():
                say(f"Reusing the search for {budget.name}.")
                results.append(read_search(path))
                continue
            journal, share = path.with_suffix(".journal"), allowance.share(1 / (len(budgets) - index))
            if seeks_fastest(settings):
                least_score = materials.teacher_score("valid") - (settings.max_drop or 0)
                found = searcher.fastest_scoring(least_score, budget, journal, share)
            else:
                found = searcher.best_within(budget, journal, share)
            result = _result(budget, found.finalists, found.front, settings, priced)
            metric = supernet.record.metric
            results.append(replace(result, metric=metric, teacher_score=materials.teacher_score("valid")))
            write_record(path, results[-1])
    supernet.save_winners(Winners(tuple(results), settings.remembered(DEVICE_SETTINGS)))
    return results


def _what_fits(workdir: Workdir, settings: Settings) -> list[SearchResult]:
    if seeks_fastest(settings):
        raise InputError(f"--max-drop needs scores, and {workdir.root} holds no supernet. Run `{TRAIN_COMMAND}` first.")
    say(f"{workdir.root} holds no supernet, so BERT-base stands in for the teacher and nothing is scored.")
    with open_fleet(settings, Served(), remember=True) as fleet:
        spec = generic_spec(max(target.serving.seq_len for target in fleet))
        spec = spec.with_vocabulary(settings.vocab_size) if settings.vocab_size else spec
        budgets = read_budgets(settings, Shape(spec, BERT_BASE), fleet)
        fleet.cover(spec, BERT_BASE, settings.probes, Allowance())
        timer = Timer(PricedSpace.inside(spec, BERT_BASE, fleet, stock=settings.space == "stock"))
        results = [_result(each, *what_fits(timer, each), settings, timer.priced) for each in budgets]
    say(f"To score these on your data, run `{TRAIN_COMMAND}` and search again.")
    return results


def _result(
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
