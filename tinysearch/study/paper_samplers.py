"""AutoTinyBERT's two searches, as Optuna samplers over the points of a grid that nearly fill the budget."""

import random
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tinysearch.architectures.grid import Grid, Point

GENERATION = 25

# The paper also takes points up to 1.1 times the budget. We never do.
_LEAST_USE = 0.85
_ATTEMPTS = 200
# For each of a point's fields: the chance that it changes, and by how many steps at most.
_MUTATIONS = ((0.25, 1), (0.5, 1), (0.5, 2), (0.25, 2))
_FAST_FFN, _FAST_QKV = (1.6, 1.9), (0.7, 1.0)


@dataclass(frozen=True)
class Band:
    """`use` gives the share of the budget that a point takes, which rises with each of its fields."""

    grid: Grid
    use: Callable[[Point], float]

    @property
    def least(self) -> float:
        """A budget that even the largest point leaves room in is filled as far as that goes."""
        return _LEAST_USE * min(1.0, self.use(Point(*(axis[-1] for axis in self.grid.axes))))

    def random_points(self, rng: random.Random, *, fast: bool = False) -> Iterator[Point]:
        """Those in the band. When they run out, any that fit."""
        depths, hiddens, all_ffns, all_widths = self.grid.axes
        for least in (self.least, 0.0):
            for _ in range(_ATTEMPTS * (5 if fast else 1)):
                layers, hidden, ffns, widths = rng.choice(depths), rng.choice(hiddens), all_ffns, all_widths
                if fast:
                    ffns, widths = _between(ffns, hidden, _FAST_FFN), _between(widths, hidden, _FAST_QKV)
                if ffns and widths:
                    yield from self._along_ffn(Point(layers, hidden, 0, rng.choice(widths)), ffns, least, rng)

    def _along_ffn(self, point: Point, ffns: Sequence[int], least: float, rng: random.Random) -> Iterator[Point]:
        def use(ffn: int) -> float:
            return self.use(point._replace(ffn=ffn))

        if use(ffns[0]) <= 1 and use(ffns[-1]) >= least:
            first, end = bisect_left(ffns, least, key=use), bisect_left(ffns, True, key=lambda each: use(each) > 1)
            yield from [point._replace(ffn=rng.choice(ffns[first:end]))] if first < end else []


class NoPointLeftError(Exception):
    """The sampler finds no point that fits and is unseen."""


class FastSampler(BaseSampler):
    """Random points whose FFN is 1.6 to 1.9 times the hidden width, and whose Q/K/V is 0.7 to 1 times."""

    def __init__(self, band: Band, *, seed: int) -> None:
        self._band, self._rng = band, random.Random(seed)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        axes = zip(Point._fields, self._band.grid.axes, strict=True)
        return {name: IntDistribution(axis[0], axis[-1]) for name, axis in axes}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        trials = [each for each in study.get_trials(deepcopy=False) if each.params.keys() == set(Point._fields)]
        seen = {Point(**each.params) for each in trials}
        for point in self._points([each for each in trials if each.state == TrialState.COMPLETE]):
            if point not in seen:
                return point._asdict()
        raise NoPointLeftError

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name} is no field of a point.")

    def _points(self, finished: list[FrozenTrial]) -> Iterator[Point]:
        return self._band.random_points(self._rng, fast=True)


class EvolutionSampler(FastSampler):
    """After a random generation, each child is at even odds a random point or a mutant of one of the best so far."""

    def __init__(self, band: Band, *, seed: int, generation: int = GENERATION) -> None:
        super().__init__(band, seed=seed)
        self._generation = generation

    def _points(self, finished: list[FrozenTrial]) -> Iterator[Point]:
        earlier = finished[: len(finished) // self._generation * self._generation]
        parents = sorted(earlier, key=lambda each: each.values[0])[: self._generation]
        if parents and self._rng.random() < 0.5:
            leads, least = [parents[-1].values[0] - each.values[0] + 1e-12 for each in parents], self._band.least
            for parent in self._rng.choices(parents, leads, k=_ATTEMPTS):
                if least <= self._band.use(mutant := self._mutant(Point(**parent.params))) <= 1:
                    yield mutant
        yield from self._band.random_points(self._rng)

    def _mutant(self, parent: Point) -> Point:
        values = []
        for value, axis, (chance, most) in zip(parent, self._band.grid.axes, _MUTATIONS, strict=True):
            steps = self._rng.randint(-most, most) if self._rng.random() < chance else 0
            values.append(axis[min(max(axis.index(value) + steps, 0), len(axis) - 1)])
        return Point(*values)


def _between(axis: Sequence[int], hidden: int, ratios: tuple[float, float]) -> list[int]:
    return [each for each in axis if ratios[0] * hidden <= each <= ratios[1] * hidden]
