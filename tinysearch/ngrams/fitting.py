"""Fit the linear model on n-grams: a support vector machine with naive Bayes weights, or a ridge regression."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special

from tinysearch.config.clock import Allowance
from tinysearch.graph.ngrams import NODE_BYTES, Ngrams
from tinysearch.graph.writer import TABLE_LEVELS, quantize
from tinysearch.ngrams.entries import ENTRY_BYTES, choose_entries
from tinysearch.ngrams.solver import Vectors, solve
from tinysearch.runtime.batches import Tokens
from tinysearch.tasks import Detector, Floats, Targets, Task

# The penalties on squared weights, against the summed squared errors. Noisy labels need the stronger ones.
_PENALTIES = (1.0, 3.0, 9.0, 27.0)
# More outputs than this share a basis of this rank.
_MOST_RANK = 128
# Rows beyond this many tokens are not read, which bounds the memory.
_MOST_TOKENS = 8_000_000


def fit_ngrams(
    tokens: Tokens,
    targets: Targets,
    task: Task,
    allowance: Allowance,
    max_bytes: int | None = None,
    words: Floats | None = None,
    merit: Callable[[Ngrams], float] | None = None,
    *,
    are_pairs: bool = False,
) -> Ngrams | None:
    """Fit the task's outputs, up to a gain. Return None if no n-gram is common enough, or none fits `max_bytes`.

    With pretrained vectors for the `words`, tokens of like meaning share what is learnt, even those that no row
    holds. The penalty rises for as long as that raises the model's `merit`.
    """
    is_labelled = targets >= 0 if task.one_class_per_row else ~np.isnan(targets).any(tuple(range(1, targets.ndim)))
    rows = np.flatnonzero(is_labelled)
    rows = rows[tokens.take(rows).leading(_MOST_TOKENS)]
    tokens, wanted = tokens.take(rows), _wanted(task, targets[rows])
    outputs = wanted.shape[1]

    rank = 1 if task.one_class_per_row and outputs == 2 else min(outputs, _MOST_RANK)
    usual = 1_000_000 + 32_000 * rank
    room = min(max_bytes or usual, usual) - NODE_BYTES - 4 * outputs
    # The basis may take half of the room.
    rank = min(rank, room // (8 * outputs))
    if rank < 1 or not len(rows):
        return None
    words = np.zeros((0, 0), np.float32) if words is None else words
    vocabulary, room = len(words), room - 4 * rank * outputs
    spare = vocabulary * (rank + ENTRY_BYTES)
    spare = min(spare, max(max_bytes - usual, 0)) if max_bytes else spare
    if (entries := choose_entries(tokens, rank, outputs, room, vocabulary, spare)) is None:
        return None

    # A rare token has an entry but is hidden from the fit, so that it leaves no trace.
    model, learnt = entries.model, np.flatnonzero(entries.is_common)
    features = replace(model, strengths=model.strengths * entries.is_common).features(tokens.ids)[:, learnt]
    is_token = entries.keys < vocabulary
    vectors = Vectors.of(words, entries.keys[learnt], features, outputs)
    if are_pairs:
        # The overlap is that which the model will see when it is served, and one sum over a row names no token.
        features = sparse.hstack([features, model.features(tokens.ids, with_overlap=True)[:, [0]]], "csr")
    codes = _codes(task, outputs, rank)
    has_margins = isinstance(task, Detector) and (task.one_class_per_row or rank == outputs)
    importance = np.ones((len(rows), 1), np.float32)
    if task.one_class_per_row:
        # Balancing the classes halfway helps macro F1, and costs no accuracy.
        importance[:, 0] = np.bincount(targets[rows])[targets[rows]] ** -0.5
        importance /= importance.mean()

    def fitted(penalty: float) -> Ngrams:
        # Columns are independent, and fitting a few at a time keeps the arrays small.
        blocks, parts = np.array_split(codes, -(-rank // 16), axis=1), []
        for done, block in enumerate(blocks):
            goals, share = wanted @ block, allowance.share(1 / (len(blocks) - done))
            goals = np.where(goals > 0, np.float32(1), np.float32(-1)) if has_margins else goals
            parts.append(solve(features, vectors, goals, importance, penalty, has_margins, share))
        own, shared, offsets = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        weights = np.zeros(model.weights.shape, np.float32)
        weights[np.append(learnt, 0) if are_pairs else learnt] = own
        weights[is_token] += vectors.of_all(shared)[entries.keys[is_token]]
        return _finished(model, weights, offsets, codes, wanted, task, has_margins)

    best = fitted(_PENALTIES[0])
    if merit is None:
        return best
    highest = merit(best)
    for penalty in _PENALTIES[1:]:
        if allowance.expired or (rated := merit(stronger := fitted(penalty))) <= highest:
            break
        best, highest = stronger, rated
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
