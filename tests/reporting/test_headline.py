"""The report's opening sentence, in each case that it must be true for."""

from dataclasses import replace

import pytest

from tinysearch.exporting.evidence import Evidence
from tinysearch.exporting.records import ExportRecord
from tinysearch.reporting.headline import headline
from tinysearch.results import RequestLatency

OURS, TEACHERS = RequestLatency(1.0, 2.0, 900.0, 50), RequestLatency(4.0, 9.0, 200.0, 50)
BOTH = {"requests": OURS, "teacher_requests": TEACHERS}
USUAL = {
    "measured_ms": 2.0, "predicted_ms": 2.5, "teacher_ms": 24.0, "requests": None, "teacher_requests": None,
    "size_bytes": 20, "teacher_size_bytes": 100, "score": 0.9, "teacher_score": 0.92, "interval": (0.88, 0.915),
    "rows": 1000,
}  # fmt: skip
NO_LABELS = "; with no test labels, that is agreement, not accuracy"


@pytest.fixture
def sentence(exported):
    def say(lead=(-0.031, -0.009), **changes):
        return headline(ExportRecord(replace(exported, **USUAL | changes), None, None, Evidence((), (), 0, lead), {}))

    return say


def test_it_gives_speed_size_and_the_cost_in_score_with_its_interval(sentence):
    assert sentence() == (
        "The new model is 12 times faster and 80% smaller than its teacher, and its accuracy is 2.0 points lower "
        "(90.0% against 92.0%; 95% interval: 3.1 points lower to 0.9 lower)."
    )


@pytest.mark.parametrize(
    ("changes", "start"),
    [
        ({"teacher_ms": 1.0, "size_bytes": 150}, "2.0 times slower and 50% larger than its teacher"),
        ({"teacher_ms": 2.04, "size_bytes": 100}, "about equally fast and about the same size as its teacher"),
        ({"teacher_size_bytes": 10_000}, "12 times faster and 500 times smaller than its teacher"),
        ({"teacher_ms": None}, "80% smaller than its teacher, whose speed was not compared"),
        ({"measured_ms": None}, "80% smaller than its teacher and predicted to be 9.6 times faster"),
        (BOTH, "4.0 times faster and 80%"),
        # A request is never set against a bare graph.
        ({"requests": OURS}, "12 times faster and 80%"),
        ({"teacher_requests": TEACHERS, "teacher_ms": None}, "80% smaller than its teacher, whose speed was not"),
        # Nor does one that ran here speak for another device.
        (BOTH | {"measured_ms": None}, "80% smaller than its teacher and predicted to be 9.6 times faster"),
        (BOTH | {"teacher_ms": None}, "4.0 times faster on the exporting machine's CPU and 80%"),
    ],
)
def test_speed_and_size(sentence, changes, start):
    assert sentence(**changes).startswith(f"The new model is {start}")


@pytest.mark.parametrize(
    ("changes", "end"),
    [
        (
            {"score": 0.94, "lead": (0.005, 0.03)},
            "its accuracy is 2.0 points higher (94.0% against 92.0%; 95% interval: 0.5 points higher to 3.0 higher)",
        ),
        (
            {"metric": "macro_f1", "lead": (-0.05, 0.01)},
            "its macro F1 is 0.020 lower, which may be chance "
            "(0.900 against 0.920; 95% interval: 0.050 lower to 0.010 higher)",
        ),
        (
            {"score": 0.9203, "lead": (-0.003, 0.003)},
            "its accuracy is about the same (92.0% against 92.0%; 95% interval: 0.3 points lower to 0.3 higher)",
        ),
        (
            {"score": 0.92, "lead": (0.0, 0.0)},
            "its accuracy is the same (92.0% against 92.0% on 1,000 test rows, which give no interval)",
        ),
        ({"lead": None}, "its accuracy is 2.0 points lower (90.0% against 92.0%; no interval was kept)"),
        (
            {"metric": "agreement", "teacher_score": 1.0},
            f"it gives the teacher's answer on 90.0% of 1,000 test rows (95% interval: 88.0% to 91.5%){NO_LABELS}",
        ),
        (
            {"metric": "agreement", "task": "tagging", "interval": None},
            f"its entity F1 against the teacher's own answers is 0.900{NO_LABELS}",
        ),
        (
            {"metric": "agreement_macro_f1", "interval": None},
            f"its macro F1 against the teacher's own answers is 0.900{NO_LABELS}",
        ),
        (
            {"metric": "agreement", "task": "embedding"},
            "its vectors have a mean cosine of 0.900 with the teacher's (95% interval: 0.880 to 0.915), "
            "where 1 is the same direction",
        ),
        (
            {"metric": "negative_loss", "task": "mlm", "score": -3.5, "teacher_score": -2.0},
            "its loss on held-out text is 3.500 against the teacher's 2.000 (lower is better); "
            "it has no task yet, and so no accuracy",
        ),
        (
            {"metric": "negative_loss", "task": "kd", "score": -0.4, "teacher_score": 0.0},
            "its loss on held-out text is 0.400 (lower is better); it has no task yet, and so no accuracy",
        ),
    ],
)
def test_the_score(sentence, changes, end):
    assert sentence(**changes).endswith(f", and {end}.")
