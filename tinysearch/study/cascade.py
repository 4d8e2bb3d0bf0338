"""How many rows the n-grams can answer alone, so that the encoder runs only for the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from tinysearch.graph.cascade import Gate, margins_of
from tinysearch.profiling.targets import Fleet
from tinysearch.study.calibration import blend
from tinysearch.study.judge import LEAST_LOSS, LEAST_SCORE, Marks
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Floats, Indices
from tinysearch.training.objectives import LabelledRows

# The chance that new rows are deferred more often than a budget for the mean allows.
_RISK = 0.1


class Cascade(NamedTuple):
    """With no `gate`, the encoder runs for every row."""

    gate: Gate | None
    outputs: Floats
    marks: Marks


def can_cascade(loaded: TaskSupernet, fleet: Fleet) -> bool:
    """Only labels can show that nothing is lost. A batch nearly always defers a row, and some providers lack `If`."""
    is_judged = bool(loaded.rows.valid.labels) and loaded.validation.task.one_class_per_row
    return is_judged and fleet.first.serving.batch == 1 and not fleet.dialect.portable


def vouched_share(allowed: float, count: int) -> float:
    """Give the share of `count` validation rows that may be deferred, if new rows are to keep to the `allowed` one."""
    return float(betaincinv(allowed * count, (1 - allowed) * count + 1, _RISK)) if 0 < allowed < 1 else allowed


def unsurest(margins: Floats, lengths: Indices, work: float, rows: float = 1) -> tuple[float, NDArray[np.bool_]]:
    """Give a threshold and the rows below it, which hold at most this share of `work`, and this one of the `rows`.

    Their work is their share of the rows or of the tokens, whichever is larger.
    """
    order, count = np.argsort(margins), len(margins)
    works = np.maximum(lengths[order].cumsum() / lengths.sum(), np.arange(1, count + 1) / count)
    first_sure = min(int(np.searchsorted(works, work, side="right")), round(rows * count))
    if first_sure < count:
        # Equal rows stay on one side, so that the share which is deferred gives the same threshold again.
        first_sure = int(np.searchsorted(margins[order], margins[order[first_sure]]))
    # Halfway between two rows, so that rounding moves neither of them across.
    margin = float(margins[order[max(first_sure - 1, 0) : first_sure + 1]].mean())
    return margin, margins < margin


def deferred_shares(is_deferred: NDArray[np.bool_], lengths: Indices) -> tuple[float, float]:
    """Give the deferred rows' share of the rows, and of the work."""
    rows = float(is_deferred.mean())
    return rows, max(rows, float(np.average(is_deferred, weights=lengths)))


def cascade(rows: LabelledRows, linear: Floats, blended: Floats, work: float, most_rows: float = 1.0) -> Cascade:
    """Give the cascade that defers at most this share of these rows and of their tokens, and at most `most_rows`."""
    if min(work, most_rows) >= 1:
        return Cascade(None, blended, Marks.of(rows, blended))
    margin, is_deferred = unsurest(margins_of(linear), rows.tokens.lengths, work, most_rows)
    sure = np.flatnonzero(~is_deferred)
    gain = blend(rows.take(sure), 0 * linear[sure], linear[sure]).ngrams
    outputs = np.where(is_deferred[:, None], blended, np.float32(gain) * linear)
    return Cascade(
        Gate(margin, gain, *deferred_shares(is_deferred, rows.tokens.lengths)), outputs, Marks.of(rows, outputs)
    )


def harmless(
    rows: LabelledRows, linear: Floats, blended: Floats, most_work: float = 1.0, most_rows: float = 1.0
) -> Cascade:
    """Give the cascade that defers the fewest tenths and loses nothing, or else the one that defers the most it may."""
    whole = rows.assess_rows(blended)
    for work in (tenths / 10 for tenths in range(1, 10) if tenths / 10 < most_work):
        each = cascade(rows, linear, blended, work, most_rows)
        # An equal score can be luck, so hardly any answer may change.
        is_alike = np.mean(each.outputs.argmax(1) != blended.argmax(1)) <= LEAST_SCORE / 2
        score, loss = each.marks.whole
        if is_alike and score >= whole.score and loss <= (1 + LEAST_LOSS) * whole.loss:
            return each
    return cascade(rows, linear, blended, most_work, most_rows)
