"""The rows that an export is scored on, and the teacher's answers on as many of them as there is time for."""

import math
import zlib
from dataclasses import dataclass, field

import numpy as np

from tinysearch.config.clock import Allowance
from tinysearch.config.sizes import CHECK_ROWS, TRIAL_TOKENS
from tinysearch.errors import InputError
from tinysearch.problem.teachers import answer_in_time
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.tasks import Indices, Outputs


@dataclass(frozen=True)
class ScoredRows:
    """The test rows that are `kept`. The teacher's `outputs` are for all of those, or for a random sample."""

    kept: Indices
    # The places in `kept` of the rows that the teacher has answered.
    answered: Indices
    outputs: Outputs
    # The baselines' outputs for every test row.
    baselines: dict[str, Outputs] = field(default_factory=dict)

    @property
    def note(self) -> str | None:
        if len(self.answered) == len(self.kept):
            return None
        return (
            f"For lack of time, the teacher was compared on {len(self.answered):,} of the {len(self.kept):,} test "
            "rows. `tinysearch export --overwrite` compares it on all."
        )


def scored_rows(loaded: TaskSupernet, allowance: Allowance) -> ScoredRows:
    """Have the teacher answer the test rows, in an order that makes any leading ones a fair sample."""
    test, trained = loaded.rows.test, {*loaded.rows.train.texts}
    # A stored workdir may be from before the rows of --test were left out of training.
    if not (unseen := np.flatnonzero([row not in trained for row in test.texts])).size:
        raise InputError("Every test row is also a training row. Run `tinysearch train` with another --test.")
    if allowance.deadline is None or loaded.answered("valid").is_complete("test"):
        return ScoredRows(unseen, np.arange(len(unseen)), loaded.answered("test").held_out("test")[unseen])
    # Rows with one first text stay together, since a query is scored on all its passages.
    texts = [test.texts[row] for row in unseen]
    order = np.argsort([zlib.crc32(row[0].encode(errors="replace")) for row in texts], kind="stable")
    texts, teacher, title = [texts[row] for row in order], loaded.teacher(), "Scoring the teacher"
    # However late it is, the teacher answers as many rows as a check has, or with labels, a trial's tokens if less.
    fewest = math.ceil(TRIAL_TOKENS * len(loaded.validation) / loaded.validation.tokens.lengths.sum())
    parts = [teacher.answer(texts[: min(fewest, CHECK_ROWS) if test.labels else CHECK_ROWS])]
    outputs = np.concatenate([*parts, *answer_in_time(title, teacher, texts, len(parts[0]), allowance)])
    places = np.argsort(answered := order[: len(outputs)])
    if len(outputs) == len(test):
        loaded.answered("valid").store("test", outputs[places])
    if test.labels is None:
        # The teacher's answers stand in for labels, so only its rows can be scored.
        return ScoredRows(unseen[answered[places]], np.arange(len(outputs)), outputs[places])
    return ScoredRows(unseen, answered[places], outputs[places])
