"""Classes for unlabelled texts, on the view that near texts are of one class."""

import torch
from torch import Tensor
from torch.nn import functional

from tinysearch.table import SAMPLE_ROWS

_NEIGHBOURS = 10
# Small files have fewer rows of one class to be neighbours.
_NEIGHBOURS_IN_A_CLASS = 0.25
# Spreading and clustering both gain nothing from more rounds than this.
_ROUNDS = 6
_FROM_NEIGHBOURS, _SHARPNESS, _COSINE_GAIN = 0.8, 3, 20.0


class Neighbours:
    """A graph that links each vector with its nearest."""

    def __init__(self, vectors: Tensor, classes: int) -> None:
        self._directions = directions = _centred(vectors)
        count = max(1, min(_NEIGHBOURS, int(_NEIGHBOURS_IN_A_CLASS * len(vectors) / classes)))
        nearest = [(chunk @ directions.T).topk(count + 1) for chunk in directions.split(SAMPLE_ROWS)]
        cosines, others = (torch.cat(part)[:, 1:].flatten() for part in zip(*nearest, strict=True))
        own, weights = torch.arange(len(vectors)).repeat_interleave(count), cosines.clamp_min(1e-3) ** 3
        places, weights = torch.stack([torch.cat([own, others]), torch.cat([others, own])]), weights.repeat(2)
        shares = weights / torch.bincount(places[0], weights)[places[0]]
        self._shares = torch.sparse_coo_tensor(places, shares, (len(vectors),) * 2, check_invariants=True).coalesce()

    def spread(self, chances: Tensor) -> Tensor:
        """Label spreading (Zhou et al. 2003): each row's probabilities, mixed with its neighbours' and sharpened."""
        return _sharpened(self._mixed(chances))

    def clusters(self, names: Tensor) -> Tensor:
        """Give probabilities by soft clustering. A class's centre lies halfway between its name and its texts."""
        centres = names = _centred(names)
        for _ in range(_ROUNDS):
            chances = self._mixed((_COSINE_GAIN * self._directions @ centres.T).softmax(1))
            centres = functional.normalize(functional.normalize(chances.T @ self._directions) + names)
        return _sharpened(chances)

    def near(self, names: Tensor) -> Tensor:
        """Give each label's probability by itself, from how near a text is to its name.

        The line lies between a usual text's nearest name and its next, so a text may get none, one or several.
        """
        cosines = self._directions @ _centred(names).T
        return (_COSINE_GAIN * (cosines - cosines.topk(2).values.median(0).values.mean())).sigmoid()

    def _mixed(self, chances: Tensor) -> Tensor:
        mixed = chances
        for _ in range(_ROUNDS):
            mixed = torch.lerp(chances, self._shares @ mixed, _FROM_NEIGHBOURS)
        return mixed


def _centred(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors - vectors.mean(0))


def _sharpened(chances: Tensor) -> Tensor:
    return functional.normalize(chances**_SHARPNESS, p=1)
