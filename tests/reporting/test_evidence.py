"""What an export records for its report: the paired interval, the confusions and the calibration."""

import json
from dataclasses import astuple

import numpy as np
import pytest

from tinysearch.exporting.evidence import gather_evidence
from tinysearch.exporting.intervals import estimate
from tinysearch.tasks import Examples, TaskSpec, ragged, task_for

TAGS = ("O", "B-person", "I-person", "B-place")


def evidence_of(task, test, ours, teachers):
    targets = task.targets(test.texts, test.labels)
    teacher = estimate([(task, ours, targets), (task, teachers, targets)])[1]
    return gather_evidence(test, targets, (task, ours), (task, teachers), teacher)


def tagged(rows):
    """A tagger's outputs for texts whose words have one letter each."""
    lines = (
        [[0, 0, *np.zeros(4)], *([2 * at, 2 * at + 1, *9 * np.eye(4)[tag]] for at, tag in enumerate(row))]
        for row in rows
    )
    return ragged(np.array(each, np.float32) for each in lines)


def with_tags(rows):
    return Examples([("a b c d",)] * len(rows), [json.dumps([TAGS[tag] for tag in row]) for row in rows])


def test_a_classifiers_confusions_and_calibration():
    task = task_for(TaskSpec("classification", "accuracy", ("a", "b", "c")))
    chances = {"a": (0.95, 0.03, 0.02), "b": (0.2, 0.65, 0.15), "c": (0.02, 0.03, 0.95)}
    ours, teachers = (np.log([chances[each] for each in said]) for said in ("abbbacca", "aaabbcca"))
    found = evidence_of(task, Examples([("text",)] * 8, list("aaabbccz")), ours, teachers)
    assert list(map(astuple, found.confusions)) == [("a", "b", 2, 0), ("b", "a", 1, 0), ("z", "a", 1, 1)]
    assert found.mistakes == 4
    unsure, sure = map(astuple, found.calibration)
    assert (*unsure, *sure) == pytest.approx((0.6, 0.7, 3, 0.65, 1 / 3, 0.9, 1.0, 5, 0.95, 3 / 5))
    error = sum(each.count * abs(each.confidence - each.right) for each in found.calibration) / 8
    assert error == pytest.approx(task.calibration_error(ours, task.targets((), list("aaabbccz"))))


def test_several_labels_are_swapped_missed_or_added():
    task = task_for(TaskSpec("multilabel", "micro_f1", ("a", "b", "c")))
    test = Examples([("text",)] * 3, ['["a"]', '["a", "b"]', '["a"]'])
    ours = np.array([[-3, 3, -3], [3, -3, -3], [3, -3, 3]], np.float32)
    found = evidence_of(task, test, ours, ours)
    assert {astuple(each)[:3] for each in found.confusions} == {("a", "b", 1), ("b", None, 1), (None, "c", 1)}
    assert [(each.count, each.right) for each in found.calibration] == [(4, 0.5)]


def test_a_taggers_mistakes_are_of_kind_of_edges_misses_and_false_finds():
    wanted = [(1, 2, 0, 0)] * 4
    ours = tagged([(1, 0, 0, 0), (0, 1, 2, 0), (3, 0, 0, 0), (0, 0, 0, 3)])
    found = evidence_of(task_for(TaskSpec("tagging", "entity_f1", TAGS)), with_tags(wanted), ours, tagged(wanted))
    assert {astuple(each)[:2]: each.count for each in found.confusions} == {
        ("person", "person"): 2,
        ("person", "place"): 1,
        ("person", None): 1,
        (None, "place"): 1,
    }
    assert ("person: a b", "person: a", "person: a b") in [astuple(each)[1:] for each in found.disagreements]


def test_the_interval_is_of_the_paired_difference():
    """The two are wrong on nearly the same rows, so their difference is far surer than either score."""
    task, rows = task_for(TaskSpec("classification", "accuracy", ("a", "b"))), np.arange(1000)
    ours, teachers = (np.eye(2)[(rows < wrong).astype(int)] for wrong in (320, 300))
    found = evidence_of(task, Examples([("text",)] * 1000, ["a"] * 1000), ours, teachers)
    spread = 1.96 * (0.02 * 0.98 / 1000) ** 0.5
    assert found.lead == pytest.approx((-0.02 - spread, -0.02 + spread), abs=0.003)


def test_a_taggers_strongest_disagreements_come_first():
    teachers = [(1, 0, 3, 0)] * 4
    ours = tagged([(1, 0, 0, 0), (1, 0, 3, 0), (0, 3, 0, 1), (0, 0, 0, 0)])
    found = evidence_of(task_for(TaskSpec("tagging", "entity_f1", TAGS)), with_tags(teachers), ours, tagged(teachers))
    assert [each.ours for each in found.disagreements] == ["place: b; person: d", "", "person: a"]


def test_a_multilabel_models_strongest_disagreements_come_first():
    task, test = (
        task_for(TaskSpec("multilabel", "micro_f1", ("a", "b"))),
        Examples([("x",), ("y",), ("z",)], ["[]"] * 3),
    )
    found = evidence_of(task, test, np.array([[0.1, -4], [4, -4], [4, 4]]), np.full((3, 2), -4.0))
    assert [each.texts for each in found.disagreements] == [("z",), ("y",), ("x",)]


@pytest.mark.parametrize("metric", ["entity_f1", "macro_f1", "accuracy"])
def test_a_taggers_tally_scores_a_draw_as_the_task_would(metric):
    task, rng = task_for(TaskSpec("tagging", metric, TAGS)), np.random.default_rng(1)
    wanted = rng.choice(4, (150, 4), p=(0.5, 0.3, 0.15, 0.05))
    test, outputs = with_tags(wanted), tagged(np.where(rng.random(wanted.shape) < 0.3, 0, wanted))
    targets, rows = task.targets(test.texts, test.labels), rng.integers(150, size=150)
    drawn = task.tally(outputs, targets).score_of_draw(np.bincount(rows, minlength=150))
    assert drawn == pytest.approx(task.score(outputs[rows], targets[rows]))


def test_a_kind_of_entity_with_no_test_row_counts_as_zero():
    task, rows = task_for(TaskSpec("tagging", "macro_f1", TAGS)), [(1, 2, 0, 0)]
    scored = tagged(rows), task.targets(with_tags(rows).texts, with_tags(rows).labels)
    assert (task.score(*scored), task.untested(*scored)) == (0.5, ["place"])
