"""One search from start to finish: the study, its finalists and the winner."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tinysearch.architectures import Precision, Recipe
from tinysearch.architectures.architecture import NO_ENCODER
from tinysearch.config.clock import MAIN_SHARE, Allowance
from tinysearch.errors import BudgetError
from tinysearch.progress import Progress, say, warn
from tinysearch.results import Candidate, SearchResult
from tinysearch.study.budget import Budget
from tinysearch.study.finalists import Timer, pareto_front
from tinysearch.study.judge import LEAST_LOSS, Marks
from tinysearch.study.ngrams import stored_ngrams
from tinysearch.study.scoring import SubnetScorer, TuningScorer
from tinysearch.study.searches import SearchConfig, forget_searches, read_search, search_path, search_result
from tinysearch.study.second_stage import with_deferred_share, with_second_stage
from tinysearch.study.shippable import Shippable
from tinysearch.study.trials import Study, Trial
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.workdir import Unfinished, write_record

_SHARPENING_PROBES = 4
_FINALISTS = 3
# The front is drawn out to these multiples of the budget, to show what another budget would buy.
_FRONT_MULTIPLES = (1 / 4, 1 / 2, 2)


@dataclass(frozen=True)
class Found:
    """`finalists` are timed and scored as shipped, the best first. The `front` is from the study's quicker scores."""

    finalists: tuple[Candidate, ...]
    front: tuple[Candidate, ...]


@dataclass(frozen=True)
class Searcher:
    study: Study
    timer: Timer
    scorer: SubnetScorer | TuningScorer
    # Whether the whole model may win as it is, and whether a study is held even if it fits.
    may_stay_whole: bool = False
    always_studies: bool = True
    # Whether there is time for an encoder where n-grams could ship alone.
    cuts: bool = True

    @property
    def precisions(self) -> tuple[Precision, ...]:
        return self.timer.priced.fleet.precisions

    def best_within(self, budget: Budget, journal: Path, allowance: Allowance) -> Found:
        """The most accurate subnet that measures within the budget."""
        has_time = self.cuts or not budget.ngram_length
        uncut = self.timer.uncut_within(budget) if self.may_stay_whole and has_time else None
        whole = [self.scorer.as_shipped(uncut)] if uncut else []
        if whole and not self.always_studies:
            say(f"The whole model measures within {budget.name}, so nothing is cut.")
            return Found(tuple(whole), ())
        precision = self.timer.priced.roomiest_precision(budget)
        if budget.ngram_length and not (self.cuts and self.timer.has_room(budget)):
            say(f"There is no {'room' if self.cuts else 'time'} for an encoder in {budget.name}, only for n-grams.")
            untimed = (None,) * len(self.timer.priced.fleet)
            nothing = Candidate(
                NO_ENCODER, "int8", 0.0, budget.ngram_bytes, score=budget.ngram_score, each_measured_ms=untimed
            )
            return Found((nothing,), ())
        self._sharpen(budget, precision)
        trials = self.study.run(budget, precision, journal, allowance.share(MAIN_SHARE))
        found = [*whole, *self._finalists(trials, precision, budget, allowance)]
        finalists = list({(each.arch, each.precision): each for each in found}.values())
        if not finalists:
            warn(f"No finalist measured within {budget.name}, so the smallest subnet stands. Is the machine busy?")
            finalists = [self.scorer.as_shipped(self.timer.smallest_within(budget))]
        return Found(_ranked(finalists), self._front(trials, precision, budget, allowance))

    def fastest_scoring(self, least_score: float, limits: Budget, journal: Path, allowance: Allowance) -> Found:
        """The fastest subnet that reaches this validation score as shipped."""

        def judged(candidate: Candidate) -> tuple[Candidate, bool]:
            return (scored := self.scorer.as_shipped(candidate)), (scored.score or 0) >= least_score

        found, highest = self._fastest(judged, limits, journal, allowance, Allowance())
        if found is None:
            raise BudgetError(
                f"Nothing reaches a validation score of {least_score:.3f}: the best is {highest:.3f}. "
                "Raise --max-drop, or train for longer."
            )
        return found

    def fastest_unbeaten(self, loaded: LoadedSupernet, budget: Budget, journal: Path, allowance: Allowance) -> Found:
        """Find the fastest subnet that the judge cannot tell from the whole model, each with any n-grams."""
        priced, ngrams = self.timer.priced, None
        if budget.ngram_length and isinstance(loaded, TaskSupernet):
            ngrams = stored_ngrams(loaded, None, Allowance())

        @cache
        def marks_of(candidate: Candidate) -> Marks:
            subnet = loaded.inherited(candidate.arch).extract(candidate.arch, shares_words=True)
            model = Shippable.of("", loaded, subnet, candidate.precision, priced.fleet)
            model = model.with_ngrams(ngrams, budget.request.max_length) if ngrams and budget.request else model
            return model.foreseen or model.marks

        best = marks_of(priced.price(priced.space.largest, priced.roomiest_precision(budget)))

        def judged(candidate: Candidate) -> tuple[Candidate, bool]:
            marks = marks_of(candidate)
            return replace(candidate, score=marks.whole.score, loss=marks.whole.loss), not best.beats(marks)

        found = self._fastest(judged, budget, journal, allowance, allowance)[0]
        assert found, "the whole model does not beat itself"
        return found

    def _fastest(
        self,
        judged: Callable[[Candidate], tuple[Candidate, bool]],
        limits: Budget,
        journal: Path,
        allowance: Allowance,
        bisecting: Allowance,
    ) -> tuple[Found | None, float]:
        """Find the fastest subnet that is `judged` good enough, if one is, and give the highest score that was seen."""
        priced, precision = self.timer.priced, self.timer.priced.roomiest_precision(limits)
        low = priced.promise(priced.space.smallest, precision, limits)
        high = 1.01 * priced.promise(priced.space.largest, precision, limits)
        scored, verdicts = dict[Candidate, Candidate](), dict[Candidate, bool]()

        def passes(candidate: Candidate) -> bool:
            if priced.fits(candidate, limits) and candidate not in scored:
                scored[candidate], verdicts[candidate] = judged(candidate)
            return verdicts.get(candidate, False)

        def least_ms(recipe: Recipe, low: float, high: float, steps: int) -> float:
            """By bisection on a log scale. `high` is taken to pass."""
            with Progress("Finding the fastest latency") as progress:
                for step in range(steps):
                    if bisecting.expired:
                        break
                    middle = math.sqrt(low * high)
                    candidate = priced.fill(recipe, precision, replace(limits, ms=middle))
                    low, high = (low, middle) if passes(candidate) else (middle, high)
                    progress.update((step + 1) / steps)
            return high

        # Find roughly where the score is reached, search for a better shape just below, then resize that.
        usual = next(self.study.starting_points(limits, precision), priced.space.usual_recipe)
        rough_ms = least_ms(usual, low, high, 6)
        budget = replace(limits, ms=0.8 * rough_ms)
        trials = [] if bisecting.expired else self.study.run(budget, precision, journal, allowance.share(MAIN_SHARE))
        if trials:
            least_ms(trials[0].recipe, max(low, rough_ms / 4), rough_ms, 4)
        whole = [priced.price(priced.space.largest, each) for each in self.precisions]
        passing = [scored[each] for each in [*filter(passes, [*scored])] or filter(passes, whole)]
        highest = max((each.score or 0 for each in scored.values()), default=0)
        if not passing:
            return None, highest
        best = min(passing, key=lambda each: priced.promise(each.arch, each.precision, limits))
        winner = replace(self.timer.measure(best.arch, best.precision)[0], score=best.score, loss=best.loss)
        return Found((winner,), pareto_front(list(scored.values()))), highest

    def _sharpen(self, budget: Budget, precision: Precision) -> None:
        priced = self.timer.priced
        recipes = itertools.islice(self.study.starting_points(budget, precision), _SHARPENING_PROBES)
        shapes = {priced.fill(recipe, precision, budget).arch for recipe in recipes}
        priced.fleet.sharpen(priced.spec, shapes, precision)

    def _finalists(
        self, trials: list[Trial], precision: Precision, budget: Budget, allowance: Allowance
    ) -> list[Candidate]:
        entrants = [(trial.recipe, precision) for trial in trials[:_FINALISTS]]
        # int8 can harm a model badly, so the other precision is heard early.
        # A second stage shares the first one's precision, and was priced in this one.
        others = () if budget.request and budget.request.second_work else self.precisions
        entrants[1:1] = [(trial.recipe, other) for trial in trials[:1] for other in others if other != precision]
        finalists: dict[object, Candidate] = {}
        with Progress("Timing and scoring finalists") as progress:
            for index, (recipe, entrant_precision) in enumerate(entrants):
                if finalists and allowance.expired:
                    break
                found = self.timer.confirm(recipe, entrant_precision, budget)
                if found and (found.arch, found.precision) not in finalists:
                    finalists[found.arch, found.precision] = self.scorer.as_shipped(found)
                progress.update((index + 1) / len(entrants))
        return list(finalists.values())

    def _front(
        self, trials: list[Trial], precision: Precision, budget: Budget, allowance: Allowance
    ) -> tuple[Candidate, ...]:
        candidates = [trial.candidate for trial in trials]
        for multiple in _FRONT_MULTIPLES if budget.ms and not allowance.expired else ():
            other = replace(budget, ms=(budget.ms or 0) * multiple)
            for recipe in itertools.islice(self.study.starting_points(other, precision), 1):
                candidate = self.timer.priced.fill(recipe, precision, other)
                score, loss = self.scorer.quickly(candidate.arch)
                candidates.append(replace(candidate, score=score, loss=loss))
        return pareto_front(candidates)


def _ranked(finalists: list[Candidate]) -> tuple[Candidate, ...]:
    """Order them by loss, but lead with the best shape in its faster precision if that is about as good."""
    ranked = sorted(finalists, key=lambda each: each.loss or 0.0)
    least = ranked[0].loss or 0.0
    alike = (
        each for each in ranked if each.arch == ranked[0].arch and (each.loss or 0.0) <= least + LEAST_LOSS * abs(least)
    )
    first = min(alike, key=lambda each: each.measured_ms or each.predicted_ms)
    return first, *(each for each in ranked if each is not first)


def search_budgets(
    loaded: LoadedSupernet,
    searcher: Searcher,
    budgets: Sequence[Budget],
    config: SearchConfig,
    allowance: Allowance,
    *,
    reuse: bool,
) -> tuple[list[SearchResult], Unfinished]:
    """With `reuse`, a budget that was searched in this way before keeps its winner. The caller ends the work."""
    supernet, priced, database = loaded.supernet, searcher.timer.priced, searcher.study.database
    paths = [search_path(supernet, budget.name, config, priced.fleet) for budget in budgets]
    unfinished, results = supernet.workdir.unfinished("search", supernet.key, [path.name for path in paths]), []
    if not (reuse or database):
        unfinished.once("begun", lambda: forget_searches(paths))
    for index, (budget, path) in enumerate(zip(budgets, paths, strict=True)):
        if path.exists() and (reuse or not database):
            say(f"Reusing the search for {budget.name}.")
            results.append(read_search(path))
            continue
        journal, share = path.with_suffix(".journal"), allowance.share(1 / (len(budgets) - index))
        if not (config.keeps_to_model or config.students or database):
            budget = with_second_stage(budget, loaded, searcher.study, share.share(1 / 2))
        if searcher.cuts:
            budget = with_deferred_share(budget, loaded, searcher.study, share.share(1 / 2))
        try:
            if config.budget.seeks_fastest:
                least_score = loaded.teacher_score("valid") - (config.budget.max_drop or 0)
                found = searcher.fastest_scoring(least_score, budget, journal, share)
            elif config.budget.is_open and searcher.cuts:
                found = searcher.fastest_unbeaten(loaded, budget, journal, share)
            else:
                found = searcher.best_within(budget, journal, share)
        except BudgetError:
            # This is an answer, so nothing broke off. The journal keeps the trials.
            unfinished.end()
            raise
        result = search_result(budget, found.finalists, found.front, priced, supernet.workdir)
        result = replace(
            result, max_drop=config.budget.max_drop, vocab_size=config.vocab_size, metric="mean_task_score"
        )
        if not config.score_on:
            result = replace(result, metric=supernet.record.metric, teacher_score=loaded.teacher_score("valid"))
        write_record(path, result)
        results.append(result)
    return results, unfinished
