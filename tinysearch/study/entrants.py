"""Which subnets, of the user's model and of small pretrained ones, enter a budget's race."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from tinysearch.architectures import Architecture, Recipe
from tinysearch.config.clock import Allowance
from tinysearch.errors import InputError
from tinysearch.model.repository import public_name
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say
from tinysearch.results import Candidate
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.finalists import FULL_ENOUGH, Timer
from tinysearch.study.searches import SearchConfig
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.starts import refused_start, store_other_start
from tinysearch.teacher.catalogue import Start, choose_starts
from tinysearch.workdir import Unfinished, fingerprint

_ENTERING_SHARE = 0.4
# A further entrant comes only if each would still have about this long in all, of which its states may take half.
_FEWEST_SECONDS = 12.0
_ENTRIES = TypeAdapter(list[tuple[str, Candidate]])


@dataclass(frozen=True)
class Contender:
    """A subnet that measures within the budget, and the model that it is cut from."""

    loaded: TaskSupernet
    timed: Candidate

    @property
    def name(self) -> str:
        return fingerprint(self.loaded.supernet.key, self.timed.arch.key)


@dataclass
class OtherStarts:
    """The starts that may race against the `lead`, less those that could not be loaded."""

    lead: TaskSupernet
    fleet: Fleet
    config: SearchConfig
    _left_out: set[Start] = field(default_factory=set)

    def contenders(
        self, budget: Budget, runners_up: Sequence[Candidate], share: Callable[[], Allowance], unfinished: Unfinished
    ) -> list[Contender]:
        """Give as many as there is time for. A race that carries on has those that it began with."""
        entries = unfinished.once(
            f"entrants-{budget.name}", lambda: _ENTRIES.dump_python(self._enter(budget, runners_up, share), mode="json")
        )
        return [Contender(self.lead.start(key), timed) for key, timed in _ENTRIES.validate_python(entries)]

    def priced(self, loaded: TaskSupernet) -> PricedSpace:
        space = replace(loaded.supernet.space, keeps_last=False)
        return PricedSpace(loaded.spec, space, self.fleet, self.config.budget.max_size)

    def _enter(
        self, budget: Budget, runners_up: Sequence[Candidate], share: Callable[[], Allowance]
    ) -> list[tuple[str, Candidate]]:
        entering, are_named = share().share(_ENTERING_SHARE), bool(self.config.students)
        entries: list[tuple[str, Candidate]] = []
        skipped: list[str] = []

        def places_left() -> float:
            seconds = share().seconds_left
            return math.inf if are_named or seconds is None else seconds // _FEWEST_SECONDS - 1 - len(entries)

        # A shallow cut scores badly until it has trained, so the study cannot have been fair to it.
        has_own = self.lead.solves and not are_named and places_left() >= 1
        own = self._shapes(self.lead, budget, is_first=False) if has_own else []
        own = [each for each in own if len(each.arch.layers) < self.lead.supernet.space.depth]
        entries += [(self.lead.supernet.key, each) for each in own]
        for start in choose_starts(self.config.students, self.lead.rows.real_texts):
            if start in self._left_out:
                continue
            if places_left() < 1 or (entering.expired and not are_named):
                skipped.append(start.model)
                continue
            try:
                other = self.lead if self._is_lead(start) else self.lead.start(store_other_start(self.lead, start).key)
                self.fleet.cover(other.spec, other.supernet.space.largest, self.config.probes, entering)
            except InputError as error:
                if are_named:
                    raise refused_start(start.model, error) from error
                say(f"{start.model} is left out of the race. {error}")
                self._left_out.add(start)
                continue
            other.calibrating = Allowance.starting_now(None if entering.deadline is None else _FEWEST_SECONDS / 2)
            _ = other.samples
            shapes, places = self._shapes(other, budget, is_first=len(entries) == len(own)), max(places_left(), 1)
            entries += [(other.supernet.key, each) for place, each in enumerate(shapes) if place < places]
        if skipped:
            say(f"Skipped other starting models for lack of time: {', '.join(skipped)}. More --time includes them.")
        # The study's other finalists are the most like its winner, so they take the places that are left.
        places = places_left() if has_own else 0
        entries += [(self.lead.supernet.key, each) for place, each in enumerate(runners_up) if place < places]
        return entries

    def _is_lead(self, start: Start) -> bool:
        """Under a head that reads the mean, --model is already what this start would be made into."""
        is_alike = self.lead.solves and self.lead.spec.head.pooling == "mean"
        return is_alike and public_name(start.model) == self.lead.supernet.student.model

    def _shapes(self, start: TaskSupernet, budget: Budget, *, is_first: bool) -> list[Candidate]:
        """Its fewest layers that fill the budget. The first start also enters twice as many thinner ones, and none."""
        priced = self.priced(start)
        if budget.request and self.fleet.workload:
            request = self.fleet.workload.stretched(budget.request, start.tokenizer, budget.lengths[0])
            budget = replace(budget, request=request)
        space, timer, precision = priced.space, Timer(priced), priced.roomiest_precision(budget)
        widest = Recipe(space.largest.hidden, space.head_sizes[0], 1, length=budget.lengths[0])
        recipes = [replace(widest, depth=depth + 1) for depth in range(space.depth)]
        uses = (priced.use(priced.fill(each, precision, budget).arch, precision, budget) for each in recipes)
        depth = next((at + 1 for at, use in enumerate(uses) if use >= FULL_ENOUGH), space.depth)
        depths = [depth, min(2 * depth, space.depth)] if is_first else [depth]
        found = [timer.confirm(recipes[each - 1], precision, budget) for each in dict.fromkeys(depths)]
        # N-grams, where there are any, are the model with no layers.
        if is_first and start.spec.head.pooling == "mean" and not budget.ngram_length:
            bare = Architecture(space.largest.hidden, (), budget.lengths[0])
            timed = (timer.measure(bare, each) for each in self.fleet.precisions)
            fitting = [each for each, ms in timed if budget.admits(budget.tightest(ms), each.size_bytes)]
            # Layers that had to be narrowed have lost most of what they knew, so then it is the likelier to win.
            is_tight = not found[0] or found[0].arch.hidden < space.largest.hidden
            found.insert(0 if is_tight else len(found), min(fitting, key=lambda each: each.size_bytes, default=None))
        return list({each.arch: each for each in found if each}.values())
