"""`tinysearch evolve`: AutoBERT-Zero's search over what each layer computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import optuna

from tinysearch.architectures import Architecture
from tinysearch.config.clock import MAIN_SHARE, Allowance
from tinysearch.config.settings import SERVING_SETTINGS, WINNER_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.papers.evolution.breeding import Evolution
from tinysearch.papers.evolution.candidates import USUAL_STEPS, CandidateTrainer, read_losses
from tinysearch.papers.evolution.final import (
    FINAL_FACTOR,
    Final,
    choose_finalists,
    concluding_seconds,
    hold_final,
    keep_weights,
)
from tinysearch.papers.evolution.resizing import Resizer
from tinysearch.papers.evolution.start import choose_start, first_weights
from tinysearch.profiling.devices import DeviceConfig, as_searched, open_fleet
from tinysearch.profiling.pricing import profile_key
from tinysearch.progress import say
from tinysearch.results import EvolveResult, SearchResult
from tinysearch.study.budget import Budget, BudgetConfig, PricedSpace, read_budgets
from tinysearch.study.finalists import Timer
from tinysearch.study.judge import judging_trainer
from tinysearch.study.searches import search_result
from tinysearch.study.storage import open_journal
from tinysearch.study.winners import Winners
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.verbs.train import supernet_or_model
from tinysearch.workdir import Unfinished, Workdir, named

_USUAL_CANDIDATES = 40
_PREPARING_SHARE, _PROFILE_SHARE = 0.35, 0.1


def evolve(workdir: Workdir, settings: Settings, allowance: Allowance) -> EvolveResult:
    if len(settings.select(BudgetConfig).names) > 1:
        raise InputError("`evolve` takes one budget. Give --latency or --speedup one value.")
    if settings.objective == "kd":
        raise InputError("--objective kd needs attention scores, which evolved layers may lack. Use mlm, or a task.")
    preparing = Allowance(
        allowance.share(_PREPARING_SHARE).deadline, settings.steps and _USUAL_CANDIDATES * settings.steps // 4
    )
    supernet = supernet_or_model(workdir, settings, preparing, may_skip=True)
    searched = _searched(supernet, settings)
    loaded = load_supernet(supernet, settings.select(TrainerConfig), settings.stated).of_winner(searched)
    loaded.calibrating = allowance.share(_PREPARING_SHARE)
    with _limits(supernet, loaded, searched, settings, allowance.share(_PROFILE_SHARE)) as resizer:
        unfinished = _unfinished(supernet, searched, resizer, settings)
        written = unfinished.once("start", lambda: choose_start(loaded, settings.arch, searched, resizer).written)
        say(f"Evolving the mixers of {(start := Architecture.from_written(written))}, on {loaded.accelerator}.")
        first = first_weights(loaded, start, searched.vocab_size if searched else None, unfinished)
        trainer, rate = judging_trainer(loaded), partial(further_rate, loaded)
        candidates = CandidateTrainer(*trainer.for_trials(first), rate, unfinished)
        count = settings.trials if "trials" in settings.stated else _USUAL_CANDIDATES
        evolving, study = allowance.share(MAIN_SHARE), _open_study(supernet, unfinished)

        def planned(training: CandidateTrainer, trainings: int, within: Allowance, factor: int) -> int:
            if settings.steps or within.deadline is None:
                return factor * (settings.steps or USUAL_STEPS)
            return training.affordable_steps(trainings, within, factor * max(USUAL_STEPS, trainer.steps_in(2)))

        steps = unfinished.once("steps", partial(planned, candidates, count, evolving, 1))
        evolution = Evolution(start, settings.seed, resizer.predicted_to_fit if resizer else lambda each: each)
        unfinished.once("scored", lambda: candidates.evolve(study, evolution, count, steps, evolving))
        losses, finalists = read_losses(study), CandidateTrainer(trainer, first, rate, unfinished)
        chosen = unfinished.once("finalists", lambda: [x.written for x in choose_finalists(losses, start, resizer)])
        if allowance.deadline and not settings.steps:
            allowance = allowance.reserving(concluding_seconds(finalists, len(chosen), resizer))
        longer = unfinished.once("final-steps", partial(planned, finalists, len(chosen), allowance, FINAL_FACTOR))
        final = hold_final(finalists, list(map(Architecture.from_written, chosen)), resizer, longer)
        keep_weights(loaded, final.winner, trainer)
        _winners(loaded, final, searched, resizer, settings).save(supernet)
    unfinished.end()
    return final.result(supernet.record.metric, len(losses), steps, resizer)


def _searched(supernet: Supernet, settings: Settings) -> SearchResult | None:
    """The last search's winner, unless another start or another budget is asked for."""
    winners, limits = None if settings.arch else Winners.of(supernet), settings.select(BudgetConfig)
    results = winners.results if winners else ()
    results = tuple(each for each in results if not limits.has_limit or each.budget == limits.names[0])
    if results and not any(each.arch.layers for each in results):
        raise InputError(
            f"The winner for {results[0].budget} has no layers, so it has no mixers to evolve. "
            "Search with --students same first, or give --arch and --latency."
        )
    return next((each for each in results if each.arch.layers), None)


@contextmanager
def _limits(
    lead: Supernet, loaded: LoadedSupernet, searched: SearchResult | None, settings: Settings, allowance: Allowance
) -> Iterator[Resizer | None]:
    """The budget that is given, or else the search's, with its devices ready to time."""
    supernet, limits = loaded.supernet, settings.select(BudgetConfig)
    if not (searched or limits.has_limit):
        yield None
        return
    if searched and searched.vocab_size and searched.max_size_bytes:
        raise InputError(
            "`evolve` cannot keep a size limit that needs --vocab-size. Search without it, or give --arch."
        )
    has_new_limits = settings.stated.intersection((*SERVING_SETTINGS, "max_size"))
    devices = settings.defaulting_to(as_searched(searched.devices[0]) if searched else {}).select(DeviceConfig)
    devices = replace(devices, speedup=searched.speedups) if searched else devices
    with open_fleet(devices, loaded.text_lengths, loaded.workload(is_length_fixed=True)) as fleet:
        settings.remember(SERVING_SETTINGS)
        space = supernet.space_for(None, loaded.spec) if supernet.record.history.steps else supernet.space
        fleet.cover(space.spec, space.largest, settings.probes, allowance)
        if limits.has_limit or not searched:
            budget = read_budgets(limits, lead.student.teacher_shape, fleet)[0]
        elif len(searched.devices) == len(fleet):
            budget = Budget.of(searched, fleet)
            if has_new_limits:
                request = fleet.workload.request(fleet.workload.max_length, budget.ms) if fleet.workload else None
                budget = replace(budget, request=request, ngram_length=None)
        else:
            raise InputError(f"The search's budget, {searched.budget}, was for other devices. Give --latency.")
        priced = PricedSpace(space.spec, space, fleet, budget.max_bytes)
        is_kept = searched and searched.precision in fleet.precisions
        precision = searched.precision if searched and is_kept else priced.roomiest_precision(budget)
        fleet.cover_evolved(space.spec, precision, settings.probes, allowance)
        proven = searched.arch if searched and not has_new_limits else None
        yield Resizer(Timer(priced), budget, precision, proven)


def _unfinished(
    supernet: Supernet, searched: SearchResult | None, resizer: Resizer | None, settings: Settings
) -> Unfinished:
    starts = settings.arch and str(settings.arch), searched and str(searched.arch)
    where = resizer and (
        resizer.budget.name,
        [(profile_key(each.profile.table), each.serving.seq_len) for each in resizer.timer.priced.fleet],
    )
    how = named(settings, "time steps trials learning_rate token_budget seed max_size precision headroom chunk_count")
    return supernet.workdir.unfinished("evolve", supernet.key, *starts, where, how)


def _open_study(supernet: Supernet, unfinished: Unfinished) -> optuna.Study:
    journal = supernet.folder / "searches" / f"{unfinished.folder.name}.journal"
    # An earlier evolution's journal is of weights that are gone.
    unfinished.once("begun", lambda: journal.unlink(missing_ok=True))
    return open_journal(journal, "evolve")


def _winners(
    loaded: LoadedSupernet,
    final: Final,
    searched: SearchResult | None,
    resizer: Resizer | None,
    settings: Settings,
) -> Winners:
    """As a search would leave them, for `finetune` and `export` to follow."""
    if resizer is None:
        return Winners((), {}, final.winner.architecture)
    finalist = replace(final.timed[final.winner.architecture], **final.winner.marks.whole._asdict())
    result = search_result(resizer.budget, [finalist], [], resizer.timer.priced, loaded.supernet.workdir)
    result = replace(result, metric=loaded.supernet.record.metric, teacher_score=loaded.teacher_score("valid"))
    if searched:
        same = named(searched, "vocab_size student supernet")
        result = replace(result, **same, max_drop=searched.max_drop if searched.budget_ms else None)
    return Winners((result,), settings.remembered(WINNER_SETTINGS))
