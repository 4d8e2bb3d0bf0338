"""Solve for the weights of sparse features, which tokens may share through their word vectors."""

from typing import Any, NamedTuple

import numpy as np

from tinysearch.config.clock import Allowance
from tinysearch.tasks import Floats, Indices

# The share of a weight's prior variance that follows naive Bayes.
_BAYES_SHARE = 0.3
_PASSES = 20
# Word vectors have unit length where an output has this many tokens to learn from, and shrink with the cube root.
_USUAL_TOKENS = 1000


class Vectors(NamedTuple):
    """Word vectors as features, centred and all of one `length`. `learnt` holds those of the features at `places`."""

    words: Floats
    mean: Floats
    places: Indices
    learnt: Floats
    length: float

    @classmethod
    def of(cls, words: Floats, keys: Indices, features: Any, outputs: int) -> "Vectors":
        """Scale the vectors by how little text there is for each output, since with much of it sharing only blurs."""
        learnt = words[keys[places := np.flatnonzero(keys < len(words))]]
        learnt -= (mean := learnt.sum(0) / max(len(learnt), 1))
        tokens = int(np.count_nonzero((keys < len(words))[features.indices]))
        length = float(np.cbrt(_USUAL_TOKENS * outputs / max(tokens, 1)))
        learnt *= length / (np.linalg.norm(learnt, axis=1, keepdims=True) + 1e-6)
        return cls(words, mean, places, learnt, length)

    def of_all(self, shared: Floats) -> Floats:
        """Give every token its part of the shared weights. A centred copy of all the vectors could take 400 MB."""
        squares = np.einsum("ij,ij->i", self.words, self.words) - self.words @ (2 * self.mean) + self.mean @ self.mean
        scales = self.length / (squares.clip(0)[:, None] ** 0.5 + 1e-6)
        return np.asarray(scales * (self.words @ shared - self.mean @ shared))


def _freedoms(features: Any, goals: Floats) -> Floats:
    """Return the prior deviation of each weight, which is larger where naive Bayes finds the n-gram telling."""
    held, is_positive = features.sign().T, (goals > 0).astype(np.float32)
    inside, outside = held @ is_positive, held @ (1 - is_positive)
    # Two made-up rows are shared by the sides' sizes. One for each would make every rare n-gram tell of a small class.
    within, beyond = inside.sum(0) + 1, outside.sum(0) + 1
    smoothing = 2 / (within + beyond)
    ratios = np.square(np.log((inside / within + smoothing) / (outside / beyond + smoothing)))
    usual = features.power(2).mean(0) @ ratios
    return np.asarray(np.sqrt(_BAYES_SHARE * ratios / (usual + 1e-9) + 1 - _BAYES_SHARE))


def solve(
    features: Any,
    vectors: Vectors,
    goals: Floats,
    importance: Floats,
    penalty: float,
    has_margins: bool,
    allowance: Allowance,
) -> tuple[Floats, Floats, Floats]:
    """Minimise each column's penalised squared error by conjugate gradients.

    Return the features' own weights, those that tokens share through their vectors, and the offset.
    With margins the goals are signs, and an output beyond its goal is no error.
    """
    freedoms = _freedoms(features, goals) if has_margins else np.float32(1)
    # Centring the features separates the offset from the weights, which then need far fewer passes.
    centre, start = features.mean(0), np.average(goals, 0, importance[:, 0])
    # The last row is the change in the offset, at a scale that gives it a curvature like the others'.
    count = features.shape[1]
    values = np.zeros((count + vectors.learnt.shape[1] + 1, goals.shape[1]), np.float32)
    errors, direction, previous, scale = start - goals, values, values, np.float32(0.1)

    def dot(first: Floats, second: Floats) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", first, second))

    def unpack(values: Floats) -> tuple[Floats, Floats]:
        weights = values[:count] * freedoms
        weights[vectors.places] += vectors.learnt @ values[count:-1]
        return weights, values[-1] * scale - centre @ weights

    for done in range(_PASSES):
        counted = importance * (errors * goals < 0) if has_margins else importance
        pull = counted * errors
        total = pull.sum(0)
        own = features.T @ pull - np.outer(centre, total)
        gradient = np.vstack([own * freedoms, vectors.learnt.T @ own[vectors.places], total * scale])
        gradient += penalty * values
        kept = dot(gradient, gradient - previous).clip(0) / (dot(previous, previous) + 1e-12) if done else 0
        direction, previous = kept * direction - gradient, gradient
        weights, offsets = unpack(direction)
        change = features @ weights + offsets
        step = -dot(gradient, direction) / (dot(counted * change, change) + penalty * dot(direction, direction) + 1e-12)
        values, errors = values + step * direction, errors + step * change
        if done >= _PASSES // 2 and allowance.expired:
            break
    return values[:count] * freedoms, values[count:-1], unpack(values)[1] + start
