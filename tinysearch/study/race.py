"""A race between a search's winner and subnets of small pretrained models, by successive halving.

How well a start will learn cannot be read from its first weights. So each entrant trains, and the worse half drops out.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import optuna
from optuna.trial import TrialState

from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import TRIAL_ROWS, TRIAL_TOKENS
from tinysearch.dataset.augment import augment
from tinysearch.model.encoder import Encoder
from tinysearch.problem.teacher_outputs import TeacherOutputs
from tinysearch.progress import say
from tinysearch.results import Entrant, SearchResult
from tinysearch.study.budget import Budget
from tinysearch.study.entrants import Contender, OtherStarts
from tinysearch.study.judge import LEAST_SCORE
from tinysearch.study.scoring import assess_graph
from tinysearch.study.searches import search_result
from tinysearch.supernet.finetuning import LARGE_SHARE, further_rate
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.word_storage import rounded_to_fit
from tinysearch.tasks import Examples
from tinysearch.teacher.catalogue import SAME_STUDENT
from tinysearch.training.history import Assessment
from tinysearch.training.loop import Trainer
from tinysearch.workdir import Unfinished, named

# A task with an output for each token takes much longer to learn, so other starts can win only against a deeper cut.
_MOST_KEPT_BY_TOKEN = 0.1
_FIRST_STEPS, _MOST_EPOCHS = 25, 4
_OF_THE_SEARCH = "metric teacher_score max_drop vocab_size finalists"
_CURE = "Delete its folder and repeat the command."


class Round(NamedTuple):
    score: float
    loss: float
    steps: int


def needs_race(lead: TaskSupernet, found: SearchResult, students: Sequence[str]) -> bool:
    """Unless they are named, other starts race only where one could win."""
    if students:
        return bool({*students} - {SAME_STUDENT})
    if (request := found.devices[0].request) and request.second_work:
        # Another start has other token ids, so it could not defer to the whole model.
        return False
    kept = found.arch.matrix_weights / lead.supernet.space.largest.matrix_weights
    most_kept = _MOST_KEPT_BY_TOKEN if lead.spec.head.pooling == "none" else LARGE_SHARE
    is_behind = (found.score or 0) < (found.teacher_score or 0) - LEAST_SCORE
    return lead.supernet.record.races and kept <= most_kept and is_behind


def expected_loss(rounds: Sequence[Round]) -> float:
    """A round about doubles the training so far, and the winner's will double again: the last gain counts twice.

    Without that, a tiny model that has soon learnt all it can would beat a larger one that is still learning.
    """
    return rounds[-1].loss - max(rounds[-2:][0].loss - rounds[-1].loss, 0.0)


def unflattering_rows(lead: TaskSupernet) -> TeacherOutputs:
    """Validation rows that do not favour the teacher's own subnets, with what to judge them by."""
    # Entrants are few and may be close, so they get twice the rows of a trial.
    outputs, count = lead.answered("valid"), len(lead.validation.leading(2 * TRIAL_TOKENS, 2 * TRIAL_ROWS))
    valid, answers = lead.rows.valid.take(range(count)), outputs.held_out("valid")[:count]
    is_flattered = lead.teacher_knows_validation and not lead.validation.task.scored_by_group
    if is_flattered and (altered := augment(valid.texts, count, seed=0)):
        say("The teacher seems to know the validation rows, so the race is for agreement on altered copies of them.")
        valid, answers = Examples(altered, None), lead.teacher().answer(altered)
    elif valid.labels:
        answers = answers[:0]
    return replace(outputs, path=None, rows=replace(lead.rows, valid=valid), outputs={"valid": answers})


@dataclass
class Race:
    others: OtherStarts
    unfinished: Unfinished

    def hold(self, found: SearchResult, budget: Budget, share: Callable[[], Allowance]) -> SearchResult:
        """The search's result with the race's winner, whose weights are kept for `finetune` to carry on from.

        `share` gives this race's part of the time that is left, so that all races bear the cost of loading a start.
        """
        lead, budget = self.others.lead, replace(budget, lengths=(found.arch.length,))
        if budget.request and (searched := found.devices[0].request):
            # The search has sized its winner for the share of rows that it chose to defer.
            budget = replace(budget, request=replace(budget.request, deferred=searched.deferred))
        best, *rest = found.finalists
        runners_up = [each for each in rest if each.arch != best.arch]
        entrants = [Contender(lead, best), *self.others.contenders(budget, runners_up, share, self.unfinished)]
        entrants = list({each.name: each for each in reversed(entrants)}.values())[::-1]
        if len(entrants) == 1:
            return found
        for each in entrants:
            self._prepare(each)
        rounds = self._run_rounds(entrants, share())
        entrants.sort(key=lambda each: (-len(rounds[each.name]), expected_loss(rounds[each.name])))
        race, winner = tuple(_standing(each, rounds[each.name]) for each in entrants), entrants[0]
        say(f"The race for {budget.name} went to {race[0].arch}, from {race[0].student}.")

        subnet, first = self._weights(winner, len(rounds[winner.name])), self._weights(winner, 0)
        if self._judged(winner, first).loss < race[0].loss:
            subnet = first
        subnet.save(winner.loaded.supernet.own_weights(subnet.architecture))
        score, loss = self._as_shipped(winner, subnet, winner.loaded.judge)
        timed, priced = replace(winner.timed, score=score, loss=loss), self.others.priced(winner.loaded)
        result = search_result(budget, [timed], found.front, priced, lead.supernet.workdir)
        same = named(found, _OF_THE_SEARCH)
        return replace(result, **same, student=race[0].student, supernet=winner.loaded.supernet.key, race=race)

    def _run_rounds(self, entrants: list[Contender], allowance: Allowance) -> dict[str, list[Round]]:
        count, left = max(math.ceil(math.log2(len(entrants))), 2), entrants
        rounds: dict[str, list[Round]] = {each.name: [] for each in entrants}
        for number in range(count):
            seconds = allowance.share(1 / (count - number) / len(left)).seconds_left
            for entrant in left:
                train = partial(self._train, entrant, number, seconds)
                rounds[entrant.name].append(Round(*self.unfinished.once(f"{entrant.name}-{number}", train)))
            left = sorted(left, key=lambda each: expected_loss(rounds[each.name]))[: max(-(-len(left) // 2), 2)]
        return rounds

    def _prepare(self, entrant: Contender) -> None:
        """Solving and tokenising come before the rounds, so that they take no entrant's time from another."""
        if not (path := self.unfinished.checkpoint(f"{entrant.name}-after-0")).exists():
            entrant.loaded.best_weights(entrant.timed.arch)[0].save(path)
        _ = entrant.loaded.trainer

    def _train(self, entrant: Contender, number: int, seconds: float | None) -> tuple[float, float, int]:
        loaded, shape = entrant.loaded, entrant.timed.arch
        subnet, trainer = self._weights(entrant, number), loaded.trainer_of(shape)
        steps = _FIRST_STEPS * 2**number
        allowance = Allowance.starting_now(seconds).or_else(
            usual_steps=steps, most_steps=max(trainer.steps_in(_MOST_EPOCHS), steps)
        )
        title = f"Racing {loaded.supernet.student.model} at depth {len(shape.layers)}"
        with self._rounded(entrant, subnet):
            trainer = trainer.with_seed(trainer.config.seed + 1 + number)
            history = trainer.fit(title, subnet, allowance, rate=further_rate(loaded, shape), watched=None)
        subnet = subnet if history.stayed_finite else self._weights(entrant, number)
        subnet.save(self.unfinished.checkpoint(f"{entrant.name}-after-{number + 1}"))
        return *self._judged(entrant, subnet), history.steps

    def _judged(self, entrant: Contender, subnet: Encoder) -> Assessment:
        validation = self._judging_rows.validation(entrant.loaded.tokenizer)
        return self._as_shipped(entrant, subnet, replace(entrant.loaded.judge, validation=validation))

    def _as_shipped(self, entrant: Contender, subnet: Encoder, judge: Trainer) -> Assessment:
        fleet = self.others.fleet
        with self._rounded(entrant, subnet):
            return assess_graph(subnet, entrant.timed.precision, fleet.dialect, judge, fleet.first.serving.batch)

    def _rounded(self, entrant: Contender, subnet: Encoder) -> AbstractContextManager[None]:
        return rounded_to_fit(entrant.loaded, subnet, entrant.timed.precision, self.others.config.budget.max_size)

    def _weights(self, entrant: Contender, rounds_done: int) -> Encoder:
        loaded, shape = entrant.loaded, entrant.timed.arch
        path = self.unfinished.checkpoint(f"{entrant.name}-after-{rounds_done}")
        return Encoder.load(path, loaded.spec, shape, _CURE).to(loaded.accelerator.device)

    @cached_property
    def _judging_rows(self) -> TeacherOutputs:
        return unflattering_rows(self.others.lead)


def record_race(study: optuna.Study, race: Sequence[Entrant]) -> None:
    """Each entrant as a trial, with its score after each round. Those that dropped out are pruned."""
    for each in race:
        trial = optuna.trial.create_trial(
            state=TrialState.COMPLETE if len(each.scores) == len(race[0].scores) else TrialState.PRUNED,
            value=each.loss,
            intermediate_values=dict(enumerate(each.scores)),
            user_attrs={"student": each.student, "arch": each.arch.written, "ms": each.ms, "steps": each.steps},
        )
        study.add_trial(trial)


def _standing(entrant: Contender, rounds: Sequence[Round]) -> Entrant:
    scores, losses, steps = zip(*rounds, strict=True)
    timed, student = entrant.timed, entrant.loaded.supernet.student.model
    ms = timed.measured_ms or timed.predicted_ms
    return Entrant(student, timed.arch, timed.precision, ms, scores, losses[-1], sum(steps))
