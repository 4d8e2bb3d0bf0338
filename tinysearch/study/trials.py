"""The Optuna study: each trial is a recipe, grown to fill the budget and scored with inherited weights."""

import itertools
import random
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from tinysearch.architectures import Architecture, Precision, Recipe, Space
from tinysearch.architectures.grid import PAPER_STRATEGIES, Grid, Point
from tinysearch.architectures.space import ATTENTION_RATIOS, KEEPS, LAST_LAYER_RATIOS, TILTS, Keep
from tinysearch.config.clock import Allowance
from tinysearch.errors import BudgetError
from tinysearch.progress import Progress, say
from tinysearch.results import Candidate
from tinysearch.study.allocation import allocate, evened
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.paper_samplers import Band, NoPointLeftError
from tinysearch.study.samplers import make_sampler
from tinysearch.study.storage import Database, open_journal
from tinysearch.training.history import WORST_LOSS

# A trial that repeats an architecture or cannot fit costs nothing, so it is not counted, up to a point.
_MOST_DRAWS_PER_TRIAL = 4
# The parameter that picks one of a budget's lengths.
_SHORTENING = "shortening"
# A refit makes up for lost FFN units better than for lost heads.
_REFIT_ATTENTION = 1.5
# A layer with fewer FFN units than this, and as little attention, spends most of its time on norms. The layers of a
# narrow model may be thinner, down to this share.
_USEFUL_UNITS, _USEFUL_SHARE = 256, 1 / 6

Scorer = Callable[[Architecture], tuple[float, float]]


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    candidate: Candidate


@dataclass(frozen=True)
class Study:
    """How to search. `scorer` gives an architecture's validation score and loss.

    The paper's strategies need a grid for their space. With a `database`, `trials` counts those of every worker.
    """

    priced: PricedSpace
    scorer: Scorer
    strategy: str
    trials: int
    seed: int
    database: Database | None = None
    # It gives each block's error at each width, where subnets are refitted.
    errors: Callable[[], Mapping[str, Sequence[float]] | None] = dict

    def run(self, budget: Budget, precision: Precision, journal: Path, allowance: Allowance) -> list[Trial]:
        """The distinct architectures predicted to fit, best first. Trials that are already stored count.

        The study minimises the loss, since on a few hundred rows it is far less noisy than the score.
        """
        with self.opened(budget.name, journal) as study, Progress(f"Searching for {budget.name}") as progress:
            doubtful, is_refitted = _running(study), bool(self._block_errors())
            self._begin(study, budget, precision)
            for _ in range(self.trials * _MOST_DRAWS_PER_TRIAL):
                if (count := len(_scored(study))) >= self.trials or (count and allowance.expired):
                    break
                progress.update(count / self.trials)
                trial = study.ask()
                try:
                    recipe = self._suggest(trial, budget)
                    recipe = self._shallow_enough(recipe, budget, precision) if is_refitted else recipe
                    self._judge(study, trial, recipe, precision, budget, doubtful)
                except UpdateFinishedTrialError:
                    continue  # a much faster worker has taken it over
                except NoPointLeftError:
                    study.tell(trial, state=TrialState.FAIL)
                    if not count:
                        raise BudgetError(
                            f"No shape that --strategy {self.strategy} allows fits {budget.name}. Try another strategy."
                        ) from None
                    break
            self._take_over(study, doubtful)
            found = [self._restored(each, precision) for each in _scored(study).values()]
        return sorted(found, key=lambda trial: trial.candidate.loss or 0.0)

    def starting_points(self, budget: Budget, precision: Precision) -> Iterator[Recipe]:
        """The usual recipe at its widest hidden size that fits, its neighbours, then ever shallower ones."""
        space = self.priced.space
        usual = replace(space.usual_recipe, length=budget.lengths[0])
        if errors := self._block_errors():
            # No one of these is the best for every model, so the study tries them all first.
            by_error = allocate(self.priced, errors, budget, precision)
            whole_heads = replace(usual, head_size=space.head_sizes[0], attention_ratio=_REFIT_ATTENTION)
            leads = replace(evened(by_error), attention_ratio=_REFIT_ATTENTION), usual, whole_heads, by_error
            for lead in (self._shallow_enough(each, budget, precision) for each in leads):
                if self.priced.fits(self.priced.fill(lead, precision, budget), budget):
                    yield lead

        def fitting(depth: int) -> Iterator[Recipe]:
            options = (replace(usual, depth=depth, hidden=hidden) for hidden in space.hidden_sizes)
            return (
                each for each in options if self.priced.fits(self.priced.price(space.build(each, 0), precision), budget)
            )

        if space.is_uniform:
            # Here the hidden width is what matters most, and no width is the usual one.
            every = [each for depth in range(space.depth, 0, -1) for each in fitting(depth)]
            yield from every[:1] + random.Random(self.seed).sample(every[1:], len(every[1:]))
            return
        by_depth = [list(itertools.islice(fitting(depth), 2)) for depth in range(space.depth, 0, -1)]
        depths = [options[0] for options in by_depth if options]
        yield from depths[:1]
        yield from (replace(first, attention_ratio=ratio) for first in depths[:1] for ratio in (0.5, 2.0))
        yield from depths[1 :: max(1, len(depths) // 6)]
        yield from (replace(first, head_size=size) for first in depths[:1] for size in space.head_sizes)
        yield from (options[1] for options in by_depth[::2] if options[1:])

    @contextmanager
    def opened(self, name: str, journal: Path) -> Iterator[optuna.Study]:
        with self.database.guarded() if self.database else nullcontext():
            yield self.database.open(name) if self.database else open_journal(journal, name)

    def _block_errors(self) -> Mapping[str, Sequence[float]] | None:
        return None if self.priced.space.is_uniform else self.errors()

    def _shallow_enough(self, recipe: Recipe, budget: Budget, precision: Precision) -> Recipe:
        """Drop layers until the time allows those that are left a useful width.

        Many thin layers keep more of the model through a refit, so they would win the study, but they then learn less.
        """
        space, in_time = self.priced.space, replace(budget, max_bytes=None)
        size = min(_USEFUL_UNITS / max(1, *(layer.ffn for layer in space.largest.layers)), _USEFUL_SHARE)
        for depth in range(recipe.depth, 1, -1):
            plain = replace(
                space.usual_recipe, hidden=recipe.hidden, depth=depth, length=recipe.length or budget.lengths[0]
            )
            if self.priced.use(space.build(plain, size), precision, in_time) <= 1:
                return replace(recipe, depth=depth)
        return replace(recipe, depth=1)

    def _begin(self, study: optuna.Study, budget: Budget, precision: Precision) -> None:
        if done := len(_scored(study)):
            say(f"The study holds {done} of its {self.trials} trials.")
        # Neither another worker nor a restart may draw what has been drawn.
        seed = secrets.randbits(32) if self.database else (self.seed + len(study.get_trials(deepcopy=False))) % 2**32
        band = self._band(budget, precision) if self.strategy in PAPER_STRATEGIES else None
        study.sampler = make_sampler(self.strategy, seed, self.trials, band)
        if self.strategy in ("refine", "tpe") and not done:
            usual = replace(budget, lengths=(budget.lengths[len(budget.lengths) // 2],))
            recipes = itertools.islice(self.starting_points(usual, precision), max(1, self.trials // 4))
            points = [_parameters(recipe, self.priced.space) for recipe in recipes]
            if budget.lengths[1:]:
                # The first is tried at every length. The rest leave that to the sampler, which has then seen the best.
                points[:1] = (each | {_SHORTENING: at} for each in points[:1] for at in range(len(budget.lengths)))
            for point in points:
                study.enqueue_trial(point, skip_if_exists=True)

    def _take_over(self, study: optuna.Study, doubtful: Collection[int]) -> None:
        """A trial that ran before this worker began, and has outlasted all its work, was interrupted."""
        for number, left in _running(study).items():
            if number not in doubtful:
                continue
            study.tell(number, state=TrialState.FAIL, skip_if_finished=True)
            written = left.user_attrs.get("arch")
            if written and left.user_attrs["feasible"] and written not in _scored(study):
                score, loss = self.scorer(Architecture.from_written(written))
                done = optuna.trial.create_trial(
                    value=loss,
                    params=left.params,
                    distributions=left.distributions,
                    user_attrs=left.user_attrs | {"score": score},
                    system_attrs=left.system_attrs,
                )
                study.add_trial(done)

    def _band(self, budget: Budget, precision: Precision) -> Band:
        grid = self.priced.space
        assert isinstance(grid, Grid)
        return Band(grid, cache(lambda point: self.priced.use(grid.shape(point), precision, budget)))

    def _suggest(self, trial: optuna.Trial, budget: Budget) -> Recipe:
        space = self.priced.space
        if self.strategy in PAPER_STRATEGIES and isinstance(space, Grid):
            axes = zip(Point._fields, space.axes, strict=True)
            return space.recipe(Point(*(trial.suggest_int(name, axis[0], axis[-1]) for name, axis in axes)))
        recipe = Recipe(
            hidden=trial.suggest_categorical("hidden", space.hidden_sizes),
            head_size=trial.suggest_categorical("head_size", space.head_sizes),
            depth=trial.suggest_int("depth", 1, space.depth),
            keep="first" if isinstance(space, Grid) else cast(Keep, trial.suggest_categorical("keep", KEEPS)),
            attention_ratio=trial.suggest_float("attention_ratio", *ATTENTION_RATIOS, log=True),
        )
        if budget.lengths[1:]:
            recipe = replace(recipe, length=budget.lengths[trial.suggest_int(_SHORTENING, 0, len(budget.lengths) - 1)])
        if space.is_uniform:
            return recipe
        return replace(
            recipe,
            tilt=trial.suggest_float("tilt", *TILTS),
            last_layer_ratio=trial.suggest_float("last_layer_ratio", *LAST_LAYER_RATIOS, log=True),
            factors={block: trial.suggest_float(block, 0.0, 2.0) for block in _blocks(space)},
        )

    def _judge(
        self,
        study: optuna.Study,
        trial: optuna.Trial,
        recipe: Recipe,
        precision: Precision,
        budget: Budget,
        doubtful: Collection[int],
    ) -> None:
        candidate = self.priced.fill(recipe, precision, budget)
        feasible, written = self.priced.fits(candidate, budget), candidate.arch.written
        if budget.ms:
            trial.set_constraint("latency", self.priced.promise(candidate.arch, precision, budget) - budget.ms)
        if budget.max_bytes:
            trial.set_constraint("size", candidate.size_bytes - budget.encoder_bytes)
        # optuna-dashboard shows attributes, but not constraints.
        shown = {
            "feasible": feasible,
            "predicted_ms": candidate.predicted_ms,
            "recipe": asdict(recipe),
            "arch": written,
        }
        for name, value in shown.items():
            trial.set_user_attr(name, value)
        running = [each for number, each in _running(study).items() if number not in doubtful]
        if earlier := _scored(study).get(written):
            study.tell(trial, earlier.value)
        elif not feasible:
            study.tell(trial, WORST_LOSS)
        elif any(each.number < trial.number and each.user_attrs.get("arch") == written for each in running):
            study.tell(trial, state=TrialState.PRUNED)
        else:
            score, loss = self.scorer(candidate.arch)
            trial.set_user_attr("score", score)
            study.tell(trial, loss, skip_if_finished=True)

    def _restored(self, trial: optuna.trial.FrozenTrial, precision: Precision) -> Trial:
        known = trial.user_attrs
        candidate = self.priced.price(Architecture.from_written(known["arch"]), precision)
        return Trial(Recipe(**known["recipe"]), replace(candidate, score=known["score"], loss=trial.value))


def _running(study: optuna.Study) -> dict[int, optuna.trial.FrozenTrial]:
    return {each.number: each for each in study.get_trials(deepcopy=False, states=(TrialState.RUNNING,))}


def _scored(study: optuna.Study) -> dict[str, optuna.trial.FrozenTrial]:
    """By architecture."""
    finished = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
    return {each.user_attrs["arch"]: each for each in finished if "score" in each.user_attrs}


def _blocks(space: Space) -> list[str]:
    return [f"{layer.source}/{block}" for layer in space.largest.layers for block in ("mixer", "ffn")]


def _parameters(recipe: Recipe, space: Space) -> dict[str, Any]:
    parameters = asdict(recipe)
    factors, _ = parameters.pop("factors"), parameters.pop("length")
    return parameters | {block: factors.get(block, 1.0) for block in _blocks(space)}
