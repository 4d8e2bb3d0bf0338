"""A race between a search's winner and subnets of small pretrained models, by successive halving.

How well a start will learn cannot be read from its first weights, so each entrant trains, and the slower half drops out.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from pydantic import TypeAdapter

from tinysearch.architectures import Architecture, Recipe
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say
from tinysearch.results import Candidate, Entrant, SearchResult
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.finalists import Timer
from tinysearch.study.searches import SearchConfig, search_result
from tinysearch.supernet.finetuning import further_rate
from tinysearch.supernet.loaded import LoadedSupernet, OtherStart, TaskSupernet
from tinysearch.supernet.records import SAME_STUDENT, Supernet
from tinysearch.supernet.starts import choose_starts, load_other_start
from tinysearch.training.history import Assessment
from tinysearch.workdir import Unfinished, fingerprint, named

# With more of --model left than this, its refit is far ahead of any model that has the task still to learn.
_MOST_KEPT = 0.25
_CLOSE_TO_TEACHER = 0.005
_FIRST_STEPS, _FEWEST_SECONDS = 40, 4.0
_ENTERING_SHARE = 0.4
_FULL_ENOUGH = 0.85
_CURE = "Delete its folder and repeat the command."


@dataclass(frozen=True)
class _Entrant:
    loaded: LoadedSupernet
    timed: Candidate

    @property
    def name(self) -> str:
        return fingerprint(self.loaded.supernet.key, self.timed.arch.key)


def needs_race(lead: LoadedSupernet, found: SearchResult, students: Sequence[str]) -> bool:
    """Unless they are named, other starts race only where one could win."""
    if found.race or not isinstance(lead, TaskSupernet) or students:
        return not found.race and bool({*students} - {SAME_STUDENT})
    kept = found.arch.matrix_weights / lead.supernet.space.largest.matrix_weights
    is_behind = (found.score or 0) < (found.teacher_score or 0) - _CLOSE_TO_TEACHER
    return lead.solves and lead.spec.head.pooling != "none" and kept <= _MOST_KEPT and is_behind


def hold_race(
    lead: LoadedSupernet,
    found: SearchResult,
    budget: Budget,
    fleet: Fleet,
    config: SearchConfig,
    allowance: Allowance,
    unfinished: Unfinished,
) -> SearchResult:
    """The search's result with the race's winner, whose weights are kept for `finetune` to carry on from."""
    assert isinstance(lead, TaskSupernet)
    others = _other_entrants(lead, budget, fleet, config, allowance, unfinished)
    entrants = [_Entrant(lead, found.finalists[0]), *others]
    if not others:
        return found
    rounds, left, results = math.ceil(math.log2(len(entrants))), entrants, defaultdict(list)
    for number in range(rounds):
        this_round = allowance.share(1 / (rounds - number))
        for index, entrant in enumerate(left):
            turn = Allowance(this_round.share(1 / (len(left) - index)).deadline)
            train = partial(
                _train,
                entrant,
                number,
                turn if turn.deadline else Allowance(steps=_FIRST_STEPS * 2**number),
                unfinished,
            )
            results[entrant.name].append(unfinished.once(f"{entrant.name}-{number}", train))
        left = sorted(left, key=lambda each: -Assessment(*results[each.name][-1][:2]).merit)[: -(-len(left) // 2)]
    winner = left[0]
    _weights(winner, rounds, unfinished).save(winner.loaded.supernet.own_weights(winner.timed.arch))
    race = [_standing(each, results[each.name]) for each in entrants]
    race.sort(key=lambda each: (-len(each.scores), -Assessment(each.scores[-1], each.loss).merit))
    say(f"The race for {budget.name} went to {race[0].arch}, from {race[0].student}.")
    timed = replace(winner.timed, score=race[0].scores[-1], loss=race[0].loss)
    result = search_result(budget, [timed], found.front, _priced(winner.loaded, fleet), lead.supernet.workdir)
    same = named(found, "metric teacher_score max_drop vocab_size finalists")
    return replace(result, **same, student=race[0].student, supernet=winner.loaded.supernet.key, race=tuple(race))


def _other_entrants(
    lead: TaskSupernet, budget: Budget, fleet: Fleet, config: SearchConfig, allowance: Allowance, unfinished: Unfinished
) -> list[_Entrant]:
    """As many as there is time for. A race that carries on has those that it began with."""

    def enter() -> list[tuple[str, Any]]:
        entering, entrants = allowance.share(_ENTERING_SHARE), cast(list[_Entrant], [])
        for start in choose_starts(config.students, lead.rows.train.texts):
            seconds_each = (allowance.seconds_left or math.inf) / (len(entrants) + 3) / 3
            if not config.students and (entering.expired or allowance.expired or seconds_each < _FEWEST_SECONDS):
                say(f"There is no time for {start.model} to race for {budget.name}.")
                continue
            try:
                other = load_other_start(lead, start, allowance)
                fleet.cover(other.spec, other.supernet.space.largest, config.probes, entering)
            except InputError as error:
                if config.students:
                    raise InputError(f"--students {start.model}: {error}") from error
                say(f"{start.model} is left out of the race. {error}")
                continue
            entrants += [_Entrant(other, each) for each in _shapes(other, budget, fleet, is_first=not entrants)]
        return [
            (each.loaded.supernet.key, TypeAdapter(Candidate).dump_python(each.timed, mode="json")) for each in entrants
        ]

    entered = unfinished.once(f"entrants-{budget.name}", enter)
    starts = {key: OtherStart(Supernet(lead.supernet.workdir, key), lead.config, None, lead=lead) for key, _ in entered}
    return [_Entrant(starts[key], TypeAdapter(Candidate).validate_python(timed)) for key, timed in entered]


def _shapes(start: LoadedSupernet, budget: Budget, fleet: Fleet, *, is_first: bool) -> list[Candidate]:
    """Its fewest layers that fill the budget. The first start also enters twice as many thinner ones, and none."""
    priced = _priced(start, fleet)
    space, timer, precision = priced.space, Timer(priced), priced.roomiest_precision(budget)
    recipes = [Recipe(space.largest.hidden, space.head_sizes[0], depth + 1) for depth in range(space.depth)]
    uses = (priced.use(priced.fill(each, precision, budget).arch, precision, budget) for each in recipes)
    depth = next((at + 1 for at, use in enumerate(uses) if use >= _FULL_ENOUGH), space.depth)
    depths = [depth, min(2 * depth, space.depth)] if is_first else [depth]
    found = [timer.confirm(recipes[each - 1], precision, budget) for each in dict.fromkeys(depths)]
    if is_first and start.spec.head.pooling == "mean":
        timed = (timer.measure(Architecture(space.largest.hidden, ()), each) for each in fleet.precisions)
        found.append(next((each for each, ms in timed if budget.admits(budget.tightest(ms), each.size_bytes)), None))
    return list({each.arch: each for each in found if each}.values())


def _priced(loaded: LoadedSupernet, fleet: Fleet) -> PricedSpace:
    return PricedSpace(loaded.spec, replace(loaded.supernet.space, keeps_last=False), fleet)


def _train(entrant: _Entrant, number: int, allowance: Allowance, unfinished: Unfinished) -> tuple[float, float, int]:
    """One round: its validation score and loss after it, and its steps. Solving for its first weights is not timed."""
    loaded, shape, seconds = entrant.loaded, entrant.timed.arch, allowance.seconds_left
    subnet, trainer = _weights(entrant, number, unfinished), loaded.trainer_of(shape)
    allowance = Allowance.starting_now(seconds, allowance.steps).at_most(
        max(trainer.steps_in(4), _FIRST_STEPS * 2**number)
    )
    title = f"Racing {loaded.supernet.student.model}, {len(shape.layers)} layers"
    history = trainer.with_seed(trainer.config.seed + 1 + number).fit(
        title, subnet, allowance, rate=further_rate(loaded, shape), watched=None
    )
    subnet = subnet if history.stayed_finite else _weights(entrant, number, unfinished)
    subnet.save(unfinished.checkpoint(f"{entrant.name}-{number}"))
    return *trainer.assess(subnet, shape), history.steps


def _weights(entrant: _Entrant, rounds_done: int, unfinished: Unfinished) -> Encoder:
    loaded, shape = entrant.loaded, entrant.timed.arch
    if not rounds_done:
        return loaded.best_weights(shape)[0]
    path = unfinished.checkpoint(f"{entrant.name}-{rounds_done - 1}")
    return Encoder.load(path, loaded.spec, shape, _CURE).to(loaded.accelerator.device)


def _standing(entrant: _Entrant, rounds: Sequence[Sequence[Any]]) -> Entrant:
    scores, losses, steps = zip(*rounds, strict=True)
    timed, student = entrant.timed, entrant.loaded.supernet.student.model
    return Entrant(
        student, timed.arch, timed.precision, timed.measured_ms or timed.predicted_ms, scores, losses[-1], sum(steps)
    )
