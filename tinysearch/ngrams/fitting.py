"""Fit the linear model on n-grams: a support vector machine with naive Bayes weights, or a ridge regression."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from tinysearch.config.clock import Allowance
from tinysearch.graph.ngrams import CHECK_MODULUS, NODE_BYTES, PAIR_STRIDE, Ngrams, distinct, keys_of, slot_count
from tinysearch.graph.writer import TABLE_LEVELS, quantize
from tinysearch.runtime.batches import Tokens
from tinysearch.tasks import Detector, Floats, Indices, Targets, Task
from tinysearch.tokenization.frequency import FEWEST_ROWS

# The penalties on squared weights, against the summed squared errors. Noisy labels need the stronger ones.
_PENALTIES = (1.0, 6.0, 36.0)
# The strength of a pair, against that of a token which is as rare.
_PAIR_STRENGTH = 0.6
# The share of a weight's prior variance that follows naive Bayes.
_BAYES_SHARE = 0.3
_PASSES = 20
# More outputs than this share a basis of this rank.
_MOST_RANK = 128
# Rows beyond this many tokens are not read, which bounds the memory.
_MOST_TOKENS = 8_000_000
# Beside its weights, an entry has a check, a strength and at least two slots of four bytes.
_ENTRY_BYTES = 10


class _Entries(NamedTuple):
    """A model without weights, each entry's key, and whether enough rows hold that for it to be learnt."""

    model: Ngrams
    keys: Indices
    is_common: NDArray[np.bool_]

    def common_only(self) -> Ngrams:
        kept, numbers = [0, *np.flatnonzero(self.is_common)], self.is_common.cumsum(dtype=np.int32) * self.is_common
        model = self.model
        return replace(model, slots=numbers[model.slots], checks=model.checks[kept], strengths=model.strengths[kept])


class _Vectors(NamedTuple):
    """Word vectors as features, centred and at unit length. `learnt` holds those of the features at `places`."""

    words: Floats
    mean: Floats
    places: Indices
    learnt: Floats

    @classmethod
    def of(cls, words: Floats, keys: Indices) -> "_Vectors":
        learnt = words[keys[places := np.flatnonzero(keys < len(words))]]
        learnt -= (mean := learnt.sum(0) / max(len(learnt), 1))
        return cls(words, mean, places, learnt / (np.linalg.norm(learnt, axis=1, keepdims=True) + 1e-6))

    def of_all(self, shared: Floats) -> Floats:
        """Give every token its part of the shared weights. A centred copy of all the vectors could take 400 MB."""
        squares = np.einsum("ij,ij->i", self.words, self.words) - self.words @ (2 * self.mean) + self.mean @ self.mean
        return np.asarray((self.words @ shared - self.mean @ shared) / (squares.clip(0)[:, None] ** 0.5 + 1e-6))


def fit_ngrams(
    tokens: Tokens,
    targets: Targets,
    task: Task,
    allowance: Allowance,
    max_bytes: int | None = None,
    words: Floats | None = None,
    merit: Callable[[Ngrams], float] | None = None,
) -> Ngrams | None:
    """Fit the task's outputs, up to a gain. Return None if no n-gram is common enough, or none fits `max_bytes`.

    With pretrained vectors for the `words`, tokens of like meaning share what is learnt, even those that no row
    holds. That helps short texts and harms long ones, so `merit` decides on it, and then on raising the penalty.
    """
    is_labelled = targets >= 0 if task.one_class_per_row else ~np.isnan(targets).any(tuple(range(1, targets.ndim)))
    rows = np.flatnonzero(is_labelled)
    # Reading a million tokens takes well under a second. The first few are read however late it is.
    seconds = np.inf if allowance.seconds_left is None else allowance.seconds_left
    rows = rows[tokens.take(rows).leading(int(min(_MOST_TOKENS, (seconds + 0.5) * 500_000)))]
    tokens, wanted = tokens.take(rows), _wanted(task, targets[rows])
    outputs = wanted.shape[1]

    rank = 1 if task.one_class_per_row and outputs == 2 else min(outputs, _MOST_RANK)
    usual = 1_000_000 + 32_000 * rank
    room = min(max_bytes or usual, usual) - NODE_BYTES - 4 * outputs
    # The basis may take half of the room.
    rank = min(rank, room // (8 * outputs))
    if rank < 1 or not len(rows):
        return None
    vocabulary, room = 0 if words is None else len(words), room - 4 * rank * outputs
    spare = vocabulary * (rank + _ENTRY_BYTES)
    spare = min(spare, max(max_bytes - usual, 0)) if max_bytes else spare
    if (entries := _unfitted(tokens, rank, outputs, room, vocabulary, spare)) is None:
        return None

    # A rare token has an entry but is hidden from the fit, so that it leaves no trace.
    model, learnt = entries.model, np.flatnonzero(entries.is_common)
    features = replace(model, strengths=model.strengths * entries.is_common).features(tokens.ids)[:, learnt]
    is_token = entries.keys < vocabulary
    no_vectors = _Vectors.of(np.zeros((0, 0), np.float32), entries.keys[learnt])
    codes = _codes(task, outputs, rank)
    has_margins = isinstance(task, Detector) and (task.one_class_per_row or rank == outputs)
    importance = np.ones((len(rows), 1), np.float32)
    if task.one_class_per_row:
        # Balancing the classes halfway helps macro F1, and costs no accuracy.
        importance[:, 0] = np.bincount(targets[rows])[targets[rows]] ** -0.5
        importance /= importance.mean()

    def fitted(vectors: _Vectors, penalty: float) -> Ngrams:
        # Columns are independent, and fitting a few at a time keeps the arrays small.
        blocks, parts = np.array_split(codes, -(-rank // 16), axis=1), []
        for done, block in enumerate(blocks):
            goals, share = wanted @ block, allowance.share(1 / (len(blocks) - done))
            goals = np.where(goals > 0, np.float32(1), np.float32(-1)) if has_margins else goals
            parts.append(_solve(features, vectors, goals, importance, penalty, has_margins, share))
        own, shared, offsets = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        weights = np.zeros(model.weights.shape, np.float32)
        weights[learnt] = own
        if vectors is no_vectors:
            return _finished(entries.common_only(), weights[[0, *learnt]], offsets, codes, wanted, task, has_margins)
        weights[is_token] += vectors.of_all(shared)[entries.keys[is_token]]
        return _finished(model, weights, offsets, codes, wanted, task, has_margins)

    chosen = no_vectors if words is None else _Vectors.of(words, entries.keys[learnt])
    best = fitted(chosen, _PENALTIES[0])
    if merit and chosen is not no_vectors and merit(plain := fitted(no_vectors, _PENALTIES[0])) >= merit(best):
        best, chosen = plain, no_vectors
    for penalty in _PENALTIES[1:]:
        if not merit or allowance.expired or merit(stronger := fitted(chosen, penalty)) <= merit(best):
            break
        best = stronger
    return best


def _finished(
    model: Ngrams, weights: Floats, offsets: Floats, codes: Floats, wanted: Any, task: Task, has_margins: bool
) -> Ngrams:
    """Give the model these weights, and the basis that turns their columns into the task's outputs."""
    outputs, has_classes = wanted.shape[1], isinstance(task, Detector)
    basis = codes.T / np.square(codes).sum(1)
    is_seen = wanted.sum(0) > 0 if has_classes else np.ones(outputs, bool)
    if task.one_class_per_row:
        # With a constant mean over the seen classes, one of them is always above the unseen ones.
        basis -= basis[:, is_seen].mean(1, keepdims=True)
    bias = offsets @ basis
    if has_classes and not has_margins:
        bias -= 0.5
    bias[~is_seen] = bias[is_seen].min(initial=-1) - 1
    levels, scales = quantize(weights, TABLE_LEVELS, axis=0)
    return replace(model, weights=levels, basis=np.ascontiguousarray(scales.T * basis * is_seen), bias=bias)


def _wanted(task: Task, targets: Targets) -> Any:
    """Return a sparse matrix (rows, outputs) that holds 1 for each of a row's classes, or else its score."""
    if task.one_class_per_row:
        return sparse.eye_array(len(task.spec.classes), dtype=np.float32, format="csr")[targets]
    if isinstance(task, Detector):
        return sparse.csr_array(task.present(targets), dtype=np.float32)
    scores = special.logit(targets.clip(0.01, 0.99)) if task.spec.sigmoid else targets
    return sparse.csr_array(scores[:, None], dtype=np.float32)


def _codes(task: Task, outputs: int, rank: int) -> Floats:
    """Say how each output counts in each fitted column. Random signs keep many outputs nearly orthogonal."""
    if rank == outputs:
        return np.eye(outputs, dtype=np.float32)
    if outputs == 2:
        return np.array([[-1], [1]], np.float32)
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (outputs, rank))


def _common_keys(tokens: Tokens) -> tuple[Indices, Indices]:
    """Return the keys that obey the rule of three rows, commonest first, and how many distinct rows hold each.

    The texts of a pair are counted apart, since one query or paragraph may stand in many pairs.
    """
    found = []
    for side in (0, 1):
        parts = (ids[at:] if side else ids[:at] for ids, at in zip(tokens.ids, tokens.second_starts, strict=True))
        texts = {distinct(part).tobytes(): part for part in parts if len(part)}
        keys = np.concatenate([np.zeros(0, np.int64), *(distinct(keys_of(text)) for text in texts.values())])
        keys.sort()
        later = keys[FEWEST_ROWS - 1 :]
        found.append(np.unique(later[later == keys[: len(later)]], return_counts=True))
    keys, counts = (np.concatenate(parts) for parts in zip(*found, strict=True))
    order = np.argsort(-counts, kind="stable")
    return keys[order], counts[order] + FEWEST_ROWS - 1


def _unfitted(tokens: Tokens, rank: int, outputs: int, room: int, vocabulary: int, spare: int) -> _Entries | None:
    """Give entries to as many of the commonest n-grams as fit in `room` bytes, then to the vocabulary's other tokens.

    Those have what is left of it, and `spare` bytes more.
    """
    keys, counts = (each[: max(room // (rank + _ENTRY_BYTES) - 1, 0)] for each in _common_keys(tokens))
    if not (common := len(keys)):
        return None
    room += spare
    others = np.setdiff1d(np.arange(vocabulary), keys)[: room // (rank + _ENTRY_BYTES) - 1 - common]
    keys, counts = np.concatenate([keys, others]), np.pad(counts, (0, len(others)), constant_values=FEWEST_ROWS - 1)
    # Room that is left buys up to sixteen slots for a common n-gram, so that fewer collide.
    most = min(16 * common + 2 * len(others), (room - (len(keys) + 1) * (rank + 2)) // 4)
    slots = np.zeros(slot_count(most), np.int32)
    # The commonest key of a slot takes it. Entries are stored in the order of their slots.
    _, kept = np.unique(keys % len(slots), return_index=True)
    keys, counts = keys[kept], counts[kept]
    slots[keys % len(slots)] = np.arange(len(keys)) + 1
    strengths = (1 + np.log((len(tokens) + 1) / (counts + 1))) * np.where(keys < PAIR_STRIDE, 1, _PAIR_STRENGTH)
    model = Ngrams(
        slots,
        np.pad(keys % CHECK_MODULUS, (1, 0)).astype(np.uint8),
        np.pad(np.rint(strengths / strengths.max() * 255), (1, 0)).astype(np.uint8),
        np.zeros((len(keys) + 1, rank), np.int8),
        np.zeros((rank, outputs), np.float32),
        np.zeros(outputs, np.float32),
    )
    return _Entries(model, np.pad(keys, (1, 0), constant_values=PAIR_STRIDE), np.pad(kept < common, (1, 0)))


def _freedoms(features: Any, goals: Floats) -> Floats:
    """Return the prior deviation of each weight, which is larger where naive Bayes finds the n-gram telling."""
    held, is_positive = features.sign().T, (goals > 0).astype(np.float32)
    inside, outside = held @ is_positive + 1, held @ (1 - is_positive) + 1
    ratios = np.square(np.log(inside / inside.sum(0) * outside.sum(0) / outside))
    usual = features.power(2).mean(0) @ ratios
    return np.asarray(np.sqrt(_BAYES_SHARE * ratios / (usual + 1e-9) + 1 - _BAYES_SHARE))


def _solve(
    features: Any,
    vectors: _Vectors,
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
