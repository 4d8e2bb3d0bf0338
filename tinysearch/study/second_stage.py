"""Searching both stages of a cascade together, by sharing a mean request's time between them.

A classifier's n-grams defer to its encoder. A tagger's or an answerer's cut defers to the whole model.
"""

import math
from dataclasses import replace

import numpy as np

from tinysearch.architectures import Precision
from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import TRIAL_ROWS, TRIAL_TOKENS
from tinysearch.graph.builder import MAX_FILE_BYTES
from tinysearch.graph.cascade import Gate, sureness_of
from tinysearch.graph.dialect import Dialect
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say
from tinysearch.study.budget import Budget
from tinysearch.study.calibration import blend
from tinysearch.study.cascade import can_cascade, cascade, deferred_shares, unsurest
from tinysearch.study.finalists import FULL_ENOUGH, Timer
from tinysearch.study.judge import Marks, first_unbeaten, judging_rows
from tinysearch.study.ngrams import stored_ngrams, validation_outputs
from tinysearch.study.scoring import window_outputs
from tinysearch.study.trials import Study
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.tasks import Outputs, ragged

# The shares of the time that are tried for the cut. The whole model gets the rest.
_FIRST_SHARES = (1 / 8, 1 / 4, 1 / 2)
# The shares of the text that n-grams may defer, likeliest first, since time may run out or the judge see a tie.
_DEFERRED_SHARES = (0.3, 0.6, 0.15, 1.0, 0.075)


def can_defer_to_whole(fleet: Fleet) -> bool:
    """Say whether a second stage can serve these requests, and be timed on them.

    A percentile must hold for a deferred row, so the whole model would fit by itself. A batch nearly always defers a
    row, and some providers lack `If`.
    """
    workload = fleet.workload
    is_suited = workload and workload.task.reads_tokens and workload.percentile == "mean" and workload.batch == 1
    return bool(is_suited) and fleet.is_here and not fleet.dialect.portable


def deferring(
    loaded: TaskSupernet, first: Outputs, second: Outputs, work: float, rows: float = 1
) -> tuple[Gate, Outputs]:
    """Defer the validation windows of most doubt, up to these shares of the work and of the windows.

    Return the gate, and the cascade's outputs for each row.
    """
    encoded = loaded.validation.encoded
    sureness = np.array([sureness_of(each, loaded.spec.head) for each in first])
    margin, is_deferred = unsurest(sureness, encoded.windows.lengths, work, rows)
    chosen = ragged(pair[bool(defers)] for *pair, defers in zip(first, second, is_deferred, strict=True))
    return Gate(margin, 1.0, *deferred_shares(is_deferred, encoded.windows.lengths)), encoded.gather(chosen)


def whole_outputs(loaded: TaskSupernet, precision: Precision, dialect: Dialect) -> Outputs:
    """Give the outputs of the whole model's graph for each validation window."""
    if (precision, dialect) not in loaded.whole_windows:
        found = window_outputs(loaded.pretrained, precision, dialect, loaded.validation, 1)
        loaded.whole_windows[precision, dialect] = found
    return loaded.whole_windows[precision, dialect]


def with_second_stage(budget: Budget, loaded: LoadedSupernet, study: Study, allowance: Allowance) -> Budget:
    """Keep the part of a mean request's time for the whole model with which a refitted cut validates best.

    The smallest cuts are the quickest to try, so they come first, until a larger one does worse or the time is up.
    The best must then beat a cut that has all of the time.
    """
    priced, request, student = study.priced, budget.request, loaded.supernet.student
    fleet, whole = priced.fleet, priced.space.largest
    if not (isinstance(loaded, TaskSupernet) and request and budget.ms and can_defer_to_whole(fleet)):
        return budget
    # Beside another teacher, the whole model has not learnt the task.
    if student.other_teacher or not loaded.solves or budget.max_bytes:
        return budget
    precision, timer = priced.cheapest_precision(whole, budget), Timer(priced)
    if 2 * priced.size_bytes(whole, precision) > MAX_FILE_BYTES or timer.uncut_within(budget):
        return budget
    whole_ms = max(timer.measure(whole, precision)[1])
    affordable = min((1 - budget.outside_share) * budget.ms / (request.runs * whole_ms), 1.0)
    second, rows = whole_outputs(loaded, precision, fleet.dialect), judging_rows(loaded)

    def tried(share: float) -> tuple[float, Budget]:
        work = (1 - share) * affordable
        kept = replace(budget, request=replace(request, second_work=work, second_ms=whole_ms / budget.margin))
        cut_in = priced.roomiest_precision(kept)
        if (recipe := next(study.starting_points(kept, cut_in), None)) is None:
            return -math.inf, budget
        shape = priced.fill(recipe, cut_in, kept).arch
        first = window_outputs(loaded.inherited(shape), cut_in, fleet.dialect, loaded.validation, 1)
        return rows.assess_rows(deferring(loaded, first, second, work)[1]).merit, kept

    found = [tried(_FIRST_SHARES[0])]
    for share in _FIRST_SHARES[1:]:
        if allowance.expired or found[-1][0] < found[-2:][0][0]:
            break
        found.append(tried(share))
    best = max([tried(1.0), *found], key=lambda each: each[0])[1]
    if best.request and best.request.second_work:
        say(f"For {budget.name}, the whole model reads up to {best.request.second_work:.0%} of the text again.")
    return best


def with_deferred_share(budget: Budget, loaded: LoadedSupernet, study: Study, allowance: Allowance) -> Budget:
    """Have the n-grams defer the share of the text with which they and a refitted cut validate best.

    The fewer rows the encoder reads, the larger it can be, until the whole model fits.
    """
    priced, request = study.priced, budget.request
    if not (isinstance(loaded, TaskSupernet) and request and request.percentile == "mean" and budget.ms):
        return budget
    whole = priced.space.largest
    use = priced.use(whole, priced.cheapest_precision(whole, budget), budget)
    if use <= 1 or not (budget.ngram_bytes and can_cascade(loaded, priced.fleet)):
        return budget
    ngrams = stored_ngrams(loaded, budget.max_bytes, Allowance())
    assert ngrams
    rows = judging_rows(loaded).leading(2 * TRIAL_TOKENS, 2 * TRIAL_ROWS)
    linear = validation_outputs(loaded, ngrams, request.max_length)[: len(rows)]
    marks: dict[Budget, Marks] = {}
    for share in dict.fromkeys(max(each, FULL_ENOUGH / use) for each in _DEFERRED_SHARES):
        if len(marks) > 1 and allowance.expired:
            break
        kept = replace(budget, request=replace(request, deferred=share))
        precision = priced.roomiest_precision(kept)
        if recipe := next(study.starting_points(kept, precision), None):
            shape = priced.fill(recipe, precision, kept).arch
            own = rows.encoded.gather(loaded.accelerator.outputs(loaded.inherited(shape), shape, rows.tokens))
            marks[kept] = cascade(rows, linear, blend(rows, own, linear).of(own, linear), share).marks
    best = list(marks)[first_unbeaten(list(marks.values()))] if marks else budget
    if best.request and best.request.deferred < 1:
        say(f"For {budget.name}, the encoder reads up to {best.request.deferred:.0%} of the text, where n-grams doubt.")
    return best
