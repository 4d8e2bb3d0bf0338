"""Search strategies, as Optuna samplers."""

import math
import random
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tinysearch.study.paper_samplers import GENERATION, Band, EvolutionSampler, FastSampler

_GLOBAL_CHANGE_CHANCE = 0.2
_BLOCK_CHANGES = 2.0
_STEP = 0.25


def make_sampler(strategy: str, seed: int, trials: int, band: Band | None) -> BaseSampler:
    """The paper's strategies need a `band`."""
    if band and strategy == "evolution":
        return EvolutionSampler(band, seed=seed, generation=max(2, min(GENERATION, trials // 4)))
    if band:
        return FastSampler(band, seed=seed)
    samplers = {"refine": RefiningSampler, "tpe": TPESampler, "random": RandomSampler}
    sampler: BaseSampler = samplers[strategy](seed=seed)
    return sampler


class RefiningSampler(BaseSampler):
    """Changes a few parameters of the best feasible trial so far.

    A search has a few dozen trials for twenty or more parameters. That is too few to model
    the space, but enough to climb from the good starting points that the study enqueues.
    """

    def __init__(self, *, seed: int) -> None:
        self._rng = random.Random(seed)
        self._fallback = RandomSampler(seed=seed)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        parent = _best_feasible(study)
        return dict(parent.distributions) if parent else {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        parent = _best_feasible(study)
        if parent is None:
            return {}
        blocks = sum("/" in name for name in search_space)
        child, usual_chance = dict(parent.params), max(_GLOBAL_CHANGE_CHANCE, 2 / len(search_space))
        for name, distribution in search_space.items():
            if self._rng.random() < (_BLOCK_CHANGES / blocks if "/" in name else usual_chance):
                child[name] = self._nudge(child[name], distribution)
        return child

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._fallback.sample_independent(study, trial, param_name, param_distribution)

    def _nudge(self, value: Any, distribution: BaseDistribution) -> Any:
        if isinstance(distribution, CategoricalDistribution):
            place = distribution.choices.index(value) + self._rng.choice((-1, 1))
            return distribution.choices[min(max(place, 0), len(distribution.choices) - 1)]
        assert isinstance(distribution, IntDistribution | FloatDistribution)
        if isinstance(distribution, IntDistribution):
            value += self._rng.choice((-1, 1))
        elif distribution.log:
            value *= math.exp(self._rng.gauss(0, _STEP * math.log(distribution.high / distribution.low)))
        else:
            value += self._rng.gauss(0, _STEP * (distribution.high - distribution.low))
        return min(max(value, distribution.low), distribution.high)


def _best_feasible(study: Study) -> FrozenTrial | None:
    finished = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,))
    feasible = [trial for trial in finished if trial.user_attrs["feasible"]]
    return min(feasible, key=lambda trial: trial.values[0], default=None)
