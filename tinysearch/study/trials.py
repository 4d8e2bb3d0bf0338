"""The Optuna study: each trial is a recipe, grown to fill the budget and scored with inherited weights."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from tinysearch.architecture import Architecture
from tinysearch.backbone import Precision
from tinysearch.clock import Allowance
from tinysearch.progress import Progress
from tinysearch.results import Candidate
from tinysearch.space import ATTENTION_RATIOS, KEEPS, LAST_LAYER_RATIOS, TILTS, Keep, Recipe, Space
from tinysearch.study.budget import Budget, PricedSpace
from tinysearch.study.samplers import make_sampler

# A trial that repeats an architecture or cannot fit costs nothing, so it is not counted, up to a point.
_MOST_DRAWS_PER_TRIAL = 4
_UNSCORED_LOSS = 1e6

Scorer = Callable[[Architecture], tuple[float, float]]


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    candidate: Candidate


@dataclass(frozen=True)
class Study:
    """How to search. `scorer` gives an architecture's validation score and loss."""

    priced: PricedSpace
    scorer: Scorer
    strategy: str
    trials: int
    seed: int

    def run(self, budget: Budget, precision: Precision, journal: Path, allowance: Allowance) -> list[Trial]:
        """The distinct architectures predicted to fit, best first.

        The study minimises the loss, since on a few hundred rows it is far less noisy than the score.
        """
        study = self._create(journal)
        if self.strategy != "random":
            for recipe in itertools.islice(self.starting_points(budget, precision), max(1, self.trials // 4)):
                study.enqueue_trial(_parameters(recipe, self.priced.space))
        found: dict[Architecture, Trial] = {}
        with Progress(f"Searching for {budget.name}") as progress:
            for _ in range(self.trials * _MOST_DRAWS_PER_TRIAL):
                if len(found) >= self.trials or (found and allowance.expired):
                    break
                trial = study.ask()
                recipe = _suggest(trial, self.priced.space)
                candidate = self._judge(trial, self.priced.fill(recipe, precision, budget), budget)
                study.tell(trial, _UNSCORED_LOSS if candidate.loss is None else candidate.loss)
                if candidate.loss is not None:
                    found.setdefault(candidate.arch, Trial(recipe, candidate))
                progress.update(len(found) / self.trials)
        return sorted(found.values(), key=lambda trial: trial.candidate.loss or 0.0)

    def starting_points(self, budget: Budget, precision: Precision) -> Iterator[Recipe]:
        """The usual recipe at its widest hidden size that fits, its neighbours, then ever shallower ones."""
        space = self.priced.space
        usual = space.usual_recipe

        def widest(recipe: Recipe) -> list[Recipe]:
            options = (replace(recipe, hidden=hidden) for hidden in space.hidden_sizes)
            fitting = (each for each in options if self.priced.fits(self.priced.fill(each, precision, budget), budget))
            return list(itertools.islice(fitting, 2))

        by_depth = [widest(replace(usual, depth=depth)) for depth in range(space.depth, 0, -1)]
        depths = [options[0] for options in by_depth if options]
        yield from depths[:1]
        yield from (replace(first, attention_ratio=ratio) for first in depths[:1] for ratio in (0.5, 2.0))
        yield from depths[1 :: max(1, len(depths) // 6)]
        yield from (replace(first, head_size=size) for first in depths[:1] for size in space.head_sizes)
        yield from (options[1] for options in by_depth[::2] if options[1:])

    def _create(self, journal: Path) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        journal.parent.mkdir(parents=True, exist_ok=True)
        # Each search starts a new journal: the prices have moved, and a killed one may have left a torn line.
        for stale in (journal, journal.with_name(f"{journal.name}.lock")):
            stale.unlink(missing_ok=True)
        storage = JournalStorage(JournalFileBackend(str(journal)))
        return optuna.create_study(
            storage=storage, study_name=journal.stem, sampler=make_sampler(self.strategy, self.seed)
        )

    def _judge(self, trial: optuna.Trial, candidate: Candidate, budget: Budget) -> Candidate:
        feasible = self.priced.fits(candidate, budget)
        if budget.ms:
            trial.set_constraint(
                "latency", self.priced.promise(candidate.arch, candidate.precision, budget) - budget.ms
            )
        if budget.max_bytes:
            trial.set_constraint("size", candidate.size_bytes - budget.max_bytes)
        if feasible:
            score, loss = self.scorer(candidate.arch)
            candidate = replace(candidate, score=score, loss=loss)
        # optuna-dashboard shows attributes, but not constraints.
        shown = {"feasible": feasible, "predicted_ms": candidate.predicted_ms, "score": candidate.score}
        for name, value in (shown | {"arch": candidate.arch.to_json()}).items():
            trial.set_user_attr(name, value)
        return candidate


def _blocks(space: Space) -> list[str]:
    return [f"{source}/{block}" for source in range(space.depth) for block in ("mixer", "ffn")]


def _suggest(trial: optuna.Trial, space: Space) -> Recipe:
    return Recipe(
        hidden=trial.suggest_categorical("hidden", space.hidden_sizes),
        head_size=trial.suggest_categorical("head_size", space.head_sizes),
        depth=trial.suggest_int("depth", 1, space.depth),
        keep=cast(Keep, trial.suggest_categorical("keep", KEEPS)),
        attention_ratio=trial.suggest_float("attention_ratio", *ATTENTION_RATIOS, log=True),
        tilt=trial.suggest_float("tilt", *TILTS),
        last_layer_ratio=trial.suggest_float("last_layer_ratio", *LAST_LAYER_RATIOS, log=True),
        factors={block: trial.suggest_float(block, 0.0, 2.0) for block in _blocks(space)},
    )


def _parameters(recipe: Recipe, space: Space) -> dict[str, Any]:
    parameters = asdict(recipe)
    factors = parameters.pop("factors")
    return parameters | {block: factors.get(block, 1.0) for block in _blocks(space)}
