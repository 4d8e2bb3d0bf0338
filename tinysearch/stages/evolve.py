"""`tinysearch evolve`: AutoBERT-Zero's search over what each layer computes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice

from tinysearch.architectures import Architecture
from tinysearch.config.clock import Allowance
from tinysearch.config.settings import DEVICE_SETTINGS, Settings
from tinysearch.errors import BudgetError, InputError, TinysearchError
from tinysearch.evolution.op_nas import Evolution, Scored, attention_like
from tinysearch.evolution.pacing import FEWEST_STEPS, Pacer
from tinysearch.evolution.resizing import Resizer, widened
from tinysearch.evolution.rounds import ChildTrainer
from tinysearch.model.branches import Branches
from tinysearch.model.encoder import Encoder, corner
from tinysearch.profiling.devices import open_fleet, shape_of
from tinysearch.profiling.pricing import profile_key
from tinysearch.progress import say
from tinysearch.results import Candidate, Evolved, EvolveResult, SearchResult
from tinysearch.stages.budgets import budget_names, read_budgets
from tinysearch.stages.search import search_result
from tinysearch.stages.text_materials import open_materials
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.finalists import Timer
from tinysearch.study.storage import open_journal
from tinysearch.study.winners import check_architecture
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.loaded import Materials, holding
from tinysearch.supernet.records import Supernet, Winners
from tinysearch.supernet.training import supernet_or_model
from tinysearch.training.history import Assessment
from tinysearch.workdir import Unfinished, Workdir, discard

_USUAL_CANDIDATES, _USUAL_STEPS = 40, 40
_FINALISTS, _FINAL_FACTOR = 3, 3
# With the start and the baseline.
_FINAL_TRAININGS = _FINALISTS + 2
_PREPARING_SHARE, _PROFILE_SHARE = 0.35, 0.1
# Evolved layers train more slowly than the start, by which the steps are planned.
_PLANNED_SHARE = 0.8
_TIMED_STEPS = 4
_CURE = "Delete its folder and repeat the command."
_DECIDING = {"time", "steps", "trials", "learning_rate", "token_budget", "seed", "max_size", "precision"}


def evolve(workdir: Workdir, settings: Settings, allowance: Allowance) -> EvolveResult:
    if len(budget_names(settings)) > 1:
        raise InputError("`evolve` takes one budget. Give --latency or --speedup one value.")
    if settings.objective == "kd":
        raise InputError("--objective kd needs attention scores, which evolved layers may lack. Use mlm, or a task.")
    preparing = Allowance(
        allowance.share(_PREPARING_SHARE).deadline, settings.steps and _USUAL_CANDIDATES * settings.steps // 4
    )
    supernet = supernet_or_model(workdir, settings, preparing, may_skip=True)
    materials, searched = open_materials(supernet, settings), _searched(supernet, settings)
    with _limits(materials, searched, allowance.share(_PROFILE_SHARE)) as resizer:
        where = resizer and (
            resizer.budget.name,
            [profile_key(each.profile.table) for each in resizer.timer.priced.fleet],
        )
        how = settings.model_dump(include=_DECIDING), settings.chunk_count
        unfinished = workdir.unfinished("evolve", supernet.key, settings.arch, searched and searched.arch, where, how)
        start = Architecture.from_written(
            unfinished.once("start", lambda: _start(materials, searched, resizer).written)
        )
        say(f"Evolving the mixers of {start}, on {materials.accelerator}.")
        lender = _first_weights(materials, start, unfinished, may_widen=resizer is not None)
        store = Branches.of(lender)
        children = ChildTrainer(
            materials.trainer, lambda each: settings.learning_rate or further_rate(materials, each), unfinished
        )
        count = settings.trials if settings.states("trials") else _USUAL_CANDIDATES
        evolving, journal = (
            allowance.share(count / (count + _FINAL_FACTOR * _FINAL_TRAININGS)),
            supernet.folder / "searches" / f"{unfinished.folder.name}.journal",
        )
        # An earlier evolution's journal is of weights that are gone.
        unfinished.once("begun", lambda: journal.unlink(missing_ok=True))
        steps = unfinished.once(
            "steps", lambda: settings.steps or _affordable_steps(children, store, start, count, evolving)
        )
        admit = partial(resizer.in_place_of, start, lender.architecture) if resizer else lambda each: each
        evolution, pacer = Evolution(start, settings.seed, admit), Pacer(steps, are_fixed=bool(settings.steps))
        history = children.evolve(open_journal(journal, "evolve", "maximize"), evolution, store, pacer, count, evolving)

        shapes = unfinished.once("finalists", lambda: [each.written for each in _finalists(history, start, resizer)])
        final_steps = partial(pacer.steps_each, _FINAL_TRAININGS, allowance, _FINAL_FACTOR)
        # Later children inherit more, so the finalists all start again from the first store.
        compete = partial(_compete, children, store, unfinished.once("final-steps", final_steps))
        finalists = sorted(map(compete, map(Architecture.from_written, shapes)), key=_merit, reverse=True)
        baseline = compete(_with_attention(finalists[0].arch if finalists else start))
        if baseline.score is None:
            raise TinysearchError("Even standard attention's loss did not stay finite. Lower --learning-rate.")
        timed = (
            {each.arch: resizer.timer.measure(each.arch, resizer.precision) for each in (*finalists, baseline)}
            if resizer
            else {}
        )
        fits = not resizer or resizer.budget.admits(
            resizer.budget.tightest(timed[baseline.arch][1]), timed[baseline.arch][0].size_bytes
        )
        if not fits and baseline not in finalists:
            say("At the best finalist's size, standard attention does not keep the budget, so it cannot win.")
        winner = max([*finalists, *[baseline] * fits], key=_merit, default=None)
        if winner is None or winner.score is None:
            raise BudgetError("No candidate measured within the budget. Raise it, or start from a smaller --arch.")
        if not winner.arch.is_evolved:
            say("No candidate did better than standard attention, so that stands.")
        path = unfinished.checkpoint(f"finalist-{winner.arch.key}-done")
        _keep_better(materials, Encoder.load(path, store.spec, winner.arch, _CURE), _merit(winner))
        _save_winner(materials, winner, searched, resizer, timed[winner.arch][0] if resizer else None)
    unfinished.end()
    ms = {arch: candidate.measured_ms for arch, (candidate, _) in timed.items()}
    return EvolveResult(
        arch=winner.arch,
        metric=supernet.record.metric,
        score=winner.score,
        baseline_arch=baseline.arch,
        baseline_score=baseline.score,
        candidates=len(history),
        steps=steps,
        precision=resizer.precision if resizer else None,
        budget_ms=resizer.budget.ms if resizer else None,
        measured_ms=ms.get(winner.arch),
        baseline_ms=ms.get(baseline.arch),
        finalists=tuple(replace(each, measured_ms=ms.get(each.arch)) for each in finalists),
    )


def _has_budget(settings: Settings) -> bool:
    return bool(settings.latency or settings.speedup or settings.max_size)


def _searched(supernet: Supernet, settings: Settings) -> SearchResult | None:
    """The last search's winner, unless another start or another budget is asked for."""
    winners = supernet.winners().results if supernet.has_winners and not settings.arch else ()
    return next(
        (each for each in winners if not _has_budget(settings) or each.budget == budget_names(settings)[0]), None
    )


@contextmanager
def _limits(materials: Materials, searched: SearchResult | None, allowance: Allowance) -> Iterator[Resizer | None]:
    """The budget that is given, or else the search's, with its devices ready to time."""
    settings, supernet = materials.settings, materials.supernet
    if not (searched or _has_budget(settings)):
        yield None
        return
    if searched and searched.vocab_size and searched.max_size_bytes:
        raise InputError(
            "`evolve` cannot keep a size limit that needs --vocab-size. Search without it, or give --arch."
        )
    settings = settings.defaulting_to(shape_of(searched.serving) if searched else {})
    with open_fleet(settings, materials.served, remember=True) as fleet:
        if _has_budget(settings) or not searched:
            budget = read_budgets(settings, supernet.teacher.teacher_shape, fleet)[0]
        elif len(searched.devices) == len(fleet):
            multiples = tuple((each.budget_ms or 1) / (searched.budget_ms or 1) for each in searched.devices)
            budget = Budget(searched.budget, searched.budget_ms, searched.max_size_bytes, multiples)
        else:
            raise InputError(f"The search's budget, {searched.budget}, was for other devices. Give --latency.")
        space = supernet.space_for(None, materials.spec) if supernet.record.history.steps else supernet.space
        fleet.cover(space.spec, space.largest, settings.probes, allowance)
        priced = PricedSpace(space.spec, space, fleet)
        precision = (
            searched.precision
            if searched and searched.precision in fleet.precisions
            else priced.roomiest_precision(budget)
        )
        fleet.cover_evolved(space.spec, precision, settings.probes, allowance)
        yield Resizer(Timer(priced), budget, precision)


def _start(materials: Materials, searched: SearchResult | None, resizer: Resizer | None) -> Architecture:
    if given := materials.settings.arch:
        check_architecture(materials.supernet.teacher, given)
        if resizer and not resizer.predicted_to_fit(given):
            raise BudgetError(f"{given} is far over {resizer.budget.name}. Give a smaller --arch, or leave it out.")
        return given
    if searched or not resizer:
        return searched.arch if searched else materials.supernet.space.largest
    priced, smallest = resizer.timer.priced, resizer.timer.smallest_within(resizer.budget)
    usual = priced.space.usual_recipe
    recipes = (
        replace(usual, depth=depth, hidden=hidden)
        for hidden in priced.space.hidden_sizes
        for depth in range(usual.depth, 0, -1)
    )
    filled = (priced.fill(recipe, resizer.precision, resizer.budget) for recipe in recipes)
    whole = (each for each in filled if all(layer.mixer and layer.ffn for layer in each.arch.layers))
    return next((each for each in whole if priced.fits(each, resizer.budget)), smallest).arch


def _first_weights(materials: Materials, start: Architecture, unfinished: Unfinished, *, may_widen: bool) -> Encoder:
    """The start's best weights, with the supernet's FFN units that a child may add.

    They are saved, since other commands may change either before an interrupted evolution carries on.
    """
    shape, path = widened(start, materials.shared.architecture) if may_widen else start, unfinished.checkpoint("first")
    if path.exists():
        return Encoder.load(path, materials.shared.spec, shape, _CURE).to(materials.accelerator.device)
    lender = holding(materials.shared, shape).extract(shape)
    for name, weight in materials.best_weights(start)[0].weights.items():
        corner(lender.weights[name], tuple(weight.shape)).copy_(weight)
    lender.save(path)
    return lender


def _affordable_steps(
    children: ChildTrainer, store: Branches, start: Architecture, count: int, allowance: Allowance
) -> int:
    """For each candidate, so that all of them fit the time."""
    if allowance.deadline is None:
        return _USUAL_STEPS
    seconds = []
    for steps in (1, 1, 1 + _TIMED_STEPS):
        started = time.monotonic()
        children.assess(children.train_child(store, start, steps, "the start") or store.child(start))
        seconds.append(time.monotonic() - started)
    each_step, each_child = (
        max(seconds[2] - seconds[1], 1e-3) / _TIMED_STEPS,
        _PLANNED_SHARE * (allowance.seconds_left or 0) / count,
    )
    return max(
        FEWEST_STEPS,
        min(1 + int((each_child - seconds[1]) / each_step), max(_USUAL_STEPS, children.trainer.steps_in(2))),
    )


def _finalists(history: Sequence[Scored], start: Architecture, resizer: Resizer | None) -> list[Architecture]:
    """The best evolved ones that measure within the budget, and the start, which they must beat too."""

    def fitted(architecture: Architecture) -> Architecture | None:
        if resizer is None:
            return architecture
        measured = resizer.measured_to_fit(architecture)
        return measured.arch if measured else None

    finite = {each.architecture: each.score for each in history if each.score is not None}
    leaders = sorted(finite, key=finite.__getitem__, reverse=True)[: 3 * _FINALISTS]
    best = islice(filter(None, (fitted(each) for each in leaders if each.is_evolved)), _FINALISTS)
    return list(dict.fromkeys(filter(None, (*best, fitted(start)))))


def _compete(children: ChildTrainer, store: Branches, steps: int, architecture: Architecture) -> Evolved:
    def train() -> list[float] | None:
        if (child := children.train_child(store, architecture, steps, "a finalist")) is None:
            return None
        # More training can harm a start that is well trained, which would let a worse model beat it.
        both = ((children.trainer.assess(each, architecture), each) for each in (child, store.child(architecture)))
        assessment, better = max(both, key=lambda each: each[0].merit)
        better.save(children.unfinished.checkpoint(f"finalist-{architecture.key}-done"))
        return list(assessment)

    assessed = children.unfinished.once(f"finalist-{architecture.key}", train)
    return Evolved(architecture, assessed[0], assessed[1]) if assessed else Evolved(architecture, None, None)


def _merit(each: Evolved) -> float:
    return float("-inf") if each.score is None or each.loss is None else Assessment(each.score, each.loss).merit


def _with_attention(architecture: Architecture) -> Architecture:
    layers = (replace(each, mixer=each.mixer and attention_like(each.mixer)) for each in architecture.layers)
    return replace(architecture, layers=tuple(layers))


def _keep_better(materials: Materials, subnet: Encoder, merit: float) -> None:
    """As in `finetune`, an architecture's weights are replaced only by ones that validate better."""
    supernet, shape = materials.supernet, subnet.architecture
    earlier, was_trained = materials.best_weights(shape)
    if (was_trained or supernet.evolved(shape).exists()) and materials.judge.assess(earlier, shape).merit > merit:
        say("Earlier weights of this architecture validate better, so they are kept.")
        return
    subnet.save(supernet.evolved(shape))
    if was_trained:
        say("These weights validate better than those from `finetune`, and replace them.")
        discard(supernet.subnet_folder(shape, None))


def _save_winner(
    materials: Materials,
    winner: Evolved,
    searched: SearchResult | None,
    resizer: Resizer | None,
    timed: Candidate | None,
) -> None:
    """As a search would, for `finetune` and `export` to follow."""
    supernet, settings = materials.supernet, materials.settings
    if resizer is None or timed is None:
        supernet.save_winners(Winners((), {}, winner.arch))
        return
    finalist = replace(timed, score=winner.score, loss=winner.loss)
    result = search_result(resizer.budget, [finalist], [], settings, resizer.timer.priced)
    result = replace(result, metric=supernet.record.metric, teacher_score=materials.teacher_score("valid"))
    if searched:
        result = replace(result, vocab_size=searched.vocab_size, max_size_bytes=resizer.budget.max_bytes)
        result = replace(result, max_drop=searched.max_drop if searched.budget_ms else None)
    supernet.save_winners(Winners((result,), settings.remembered(DEVICE_SETTINGS)))
