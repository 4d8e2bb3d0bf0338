"""Fit the linear model on n-grams: a support vector machine with naive Bayes weights, or a ridge regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special

from tinysearch.config.clock import Allowance
from tinysearch.graph.ngrams import CHECK_MODULUS, NODE_BYTES, PAIR_STRIDE, Ngrams, distinct, keys_of, slot_count
from tinysearch.graph.writer import TABLE_LEVELS, quantize
from tinysearch.runtime.batches import Tokens
from tinysearch.tasks import Detector, Floats, Indices, Targets, Task
from tinysearch.tokenization.frequency import FEWEST_ROWS

# The penalty on squared weights, against the summed squared errors.
_PENALTY = 1.0
# The strength of a pair, against that of a token which is as rare.
_PAIR_STRENGTH = 0.6
# The share of a weight's prior variance that follows naive Bayes.
_BAYES_SHARE = 0.3
_PASSES = 20
# More outputs than this share a basis of this rank.
_MOST_RANK = 128
# Rows beyond this many tokens are not read, which bounds the memory.
_MOST_TOKENS = 8_000_000


def fit_ngrams(
    tokens: Tokens, targets: Targets, task: Task, allowance: Allowance, max_bytes: int | None = None
) -> Ngrams | None:
    """Fit the task's outputs, up to a gain. Return None if no n-gram is common enough, or none fits `max_bytes`."""
    is_labelled = targets >= 0 if task.one_class_per_row else ~np.isnan(targets).any(tuple(range(1, targets.ndim)))
    rows = np.flatnonzero(is_labelled)
    # Reading a million tokens takes well under a second. The first few are read however late it is.
    seconds = np.inf if allowance.seconds_left is None else allowance.seconds_left
    rows = rows[tokens.take(rows).leading(int(min(_MOST_TOKENS, (seconds + 0.5) * 500_000)))]
    tokens, wanted = tokens.take(rows), _wanted(task, targets[rows])
    outputs, has_classes = wanted.shape[1], isinstance(task, Detector)

    rank = 1 if task.one_class_per_row and outputs == 2 else min(outputs, _MOST_RANK)
    room = 1_000_000 + 32_000 * rank if max_bytes is None else min(max_bytes, 1_000_000 + 32_000 * rank)
    room -= NODE_BYTES + 4 * outputs
    # The basis may take half of the room.
    rank = min(rank, room // (8 * outputs))
    if rank < 1 or not len(rows) or (model := _unfitted(tokens, rank, outputs, room - 4 * rank * outputs)) is None:
        return None

    features, codes = model.features(tokens.ids), _codes(task, outputs, rank)
    has_margins = has_classes and (task.one_class_per_row or rank == outputs)
    importance = np.ones((len(rows), 1), np.float32)
    if task.one_class_per_row:
        # Balancing the classes halfway helps macro F1, and costs no accuracy.
        importance[:, 0] = np.bincount(targets[rows])[targets[rows]] ** -0.5
        importance /= importance.mean()
    # Columns are independent, and fitting a few at a time keeps the arrays small.
    blocks, fitted = np.array_split(codes, -(-rank // 16), axis=1), []
    for done, block in enumerate(blocks):
        goals = wanted @ block
        goals = np.where(goals > 0, np.float32(1), np.float32(-1)) if has_margins else goals
        fitted.append(_solve(features, goals, importance, has_margins, allowance.share(1 / (len(blocks) - done))))
    weights, offsets = (np.concatenate(parts, axis=-1) for parts in zip(*fitted, strict=True))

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


def _unfitted(tokens: Tokens, rank: int, outputs: int, room: int) -> Ngrams | None:
    """Give entries, as yet without weights, to as many of the commonest n-grams as fit in `room` bytes."""
    keys, counts = _common_keys(tokens)
    # An entry needs two slots of four bytes. Spare room buys up to sixteen, so that fewer n-grams collide.
    entries = min(len(keys), room // (rank + 10) - 1)
    if entries < 1:
        return None
    slots = np.zeros(slot_count(min(16 * entries, (room - (entries + 1) * (rank + 2)) // 4)), np.int32)
    # The commonest key of a slot takes it. Entries are stored in the order of their slots.
    _, winners = np.unique(keys % len(slots), return_index=True)
    kept = winners[winners <= np.sort(winners)[:entries][-1]]
    keys, counts = keys[kept], counts[kept]
    slots[keys % len(slots)] = np.arange(len(keys)) + 1
    strengths = (1 + np.log((len(tokens) + 1) / (counts + 1))) * np.where(keys < PAIR_STRIDE, 1, _PAIR_STRENGTH)
    return Ngrams(
        slots,
        np.pad(keys % CHECK_MODULUS, (1, 0)).astype(np.uint8),
        np.pad(np.rint(strengths / strengths.max() * 255), (1, 0)).astype(np.uint8),
        np.zeros((len(keys) + 1, rank), np.int8),
        np.zeros((rank, outputs), np.float32),
        np.zeros(outputs, np.float32),
    )


def _freedoms(features: Any, goals: Floats) -> Floats:
    """Return the prior deviation of each weight, which is larger where naive Bayes finds the n-gram telling."""
    held, is_positive = features.sign().T, (goals > 0).astype(np.float32)
    inside, outside = held @ is_positive + 1, held @ (1 - is_positive) + 1
    ratios = np.square(np.log(inside / inside.sum(0) * outside.sum(0) / outside))
    usual = features.power(2).mean(0) @ ratios
    return np.asarray(np.sqrt(_BAYES_SHARE * ratios / (usual + 1e-9) + 1 - _BAYES_SHARE))


def _solve(
    features: Any, goals: Floats, importance: Floats, has_margins: bool, allowance: Allowance
) -> tuple[Floats, Floats]:
    """Minimise each column's penalised squared error by conjugate gradients, and return its weights and offset.

    With margins the goals are signs, and an output beyond its goal is no error.
    """
    freedoms = _freedoms(features, goals) if has_margins else np.float32(1)
    # Centring the features separates the offset from the weights, which then need far fewer passes.
    centre, start = features.mean(0), np.average(goals, 0, importance[:, 0])
    # The last row is the change in the offset, at a scale that gives it a curvature like the others'.
    values = np.zeros((features.shape[1] + 1, goals.shape[1]), np.float32)
    errors, direction, previous, scale = start - goals, values, values, np.float32(0.1)

    def dot(first: Floats, second: Floats) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", first, second))

    def unpack(values: Floats) -> tuple[Floats, Floats]:
        weights = values[:-1] * freedoms
        return weights, values[-1] * scale - centre @ weights

    for done in range(_PASSES):
        counted = importance * (errors * goals < 0) if has_margins else importance
        pull = counted * errors
        total = pull.sum(0)
        gradient = np.vstack([(features.T @ pull - np.outer(centre, total)) * freedoms, total * scale])
        gradient += _PENALTY * values
        kept = dot(gradient, gradient - previous).clip(0) / (dot(previous, previous) + 1e-12) if done else 0
        direction, previous = kept * direction - gradient, gradient
        weights, offsets = unpack(direction)
        change = features @ weights + offsets
        step = -dot(gradient, direction) / (
            dot(counted * change, change) + _PENALTY * dot(direction, direction) + 1e-12
        )
        values, errors = values + step * direction, errors + step * change
        if done >= 4 and allowance.expired:
            break
    weights, offsets = unpack(values)
    return weights, offsets + start
