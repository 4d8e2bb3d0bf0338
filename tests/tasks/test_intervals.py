"""Scores and their intervals, against scikit-learn, known values and the truth that drew the rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from support import TWO_CLASSES
from tinysearch.exporting.intervals import estimate
from tinysearch.tasks import TaskSpec, task_for


def classifier(metric, **spec):
    return task_for(TaskSpec("classification", metric, ("a", "b", "c"), **spec))


@given(st.integers(0, 999))
@settings(max_examples=15)
def test_tallied_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    outputs, targets = rng.normal(size=(20, 3)), np.array([0, 1, 2, *rng.integers(3, size=17)])
    chosen, present = outputs.argmax(1), np.pad(np.eye(3)[targets], ((0, 0), (0, 1)))
    for metric, expected in {
        "macro_f1": metrics.f1_score(targets, chosen, average="macro"),
        "f1": metrics.f1_score(targets, chosen, labels=[1, 2], average="micro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(targets, chosen),
    }.items():
        assert classifier(metric).score(outputs, targets) == pytest.approx(expected)
    for average in ("micro", "macro"):
        task = task_for(TaskSpec("multilabel", f"{average}_f1", ("a", "b", "c")))
        expected = metrics.f1_score(present[:, :3], outputs > 0, average=average)
        assert task.score(outputs, present) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["macro_f1", "balanced_accuracy"])
def test_a_class_with_no_row_counts_as_zero_unless_a_teacher_gave_the_answers(metric):
    scored = np.eye(3)[[0, 1, 1]], np.array([0, 1, 1])
    assert (classifier(metric).score(*scored), classifier(metric).untested(*scored)) == (2 / 3, ["c"])
    assert classifier(metric, labelled=False).score(*scored) == 1


def test_a_label_with_no_row_counts_as_zero():
    task = task_for(TaskSpec("multilabel", "macro_f1", ("a", "b")))
    assert task.score(np.array([[3.0, -3]]), task.targets([("",)], ['["a"]'])) == 0.5


@pytest.mark.parametrize(("right", "expected"), [(58, (0.8847, 0.9959)), (60, (0.9404, 1)), (0, (0, 0.0596))])
def test_accuracy_has_the_exact_binomial_interval(right, expected):
    (found,) = estimate([(TWO_CLASSES, np.eye(2)[(np.arange(60) < right).astype(int)], np.ones(60, int))])
    assert found.interval == pytest.approx(expected, abs=1e-4)


def test_a_perfect_macro_f1_is_as_unsure_as_its_classes_are_small():
    targets = np.repeat([0, 1, 2], [500, 500, 2])
    (found,) = estimate([(classifier("macro_f1"), np.eye(3)[targets], targets)])
    assert found.interval == pytest.approx((np.mean(0.025 ** (1 / np.array([500, 500, 2]))), 1))


@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([0, 0.05, 0.95, 1]), st.sampled_from(range(5)))
@settings(max_examples=15)
def test_intervals_hold_their_figures_and_stay_in_range(seed, rows, error, metric):
    rng, task = np.random.default_rng(seed), classifier(TWO_CLASSES.metrics[metric])
    targets, least = rng.integers(3, size=rows), -1 if task.metric == "matthews" else 0
    models = [(task, np.eye(3)[(targets + (rng.random(rows) < each)) % 3], targets) for each in (error, 1 - error)]
    ours, theirs = estimate(models)
    for each in (ours, theirs):
        assert least <= each.interval[0] <= each.score <= each.interval[1] <= 1
    assert least - 1 <= theirs.lead[0] <= ours.score - theirs.score <= theirs.lead[1] <= 1 - least


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_an_interval_covers_the_truth_about_as_often_as_it_says(metric):
    rng, task, covered = np.random.default_rng(0), classifier(metric), 0
    for rows in (200, 3000) * 15:
        targets = rng.integers(3, size=rows)
        low, high = estimate([(task, np.eye(3)[(targets + (rng.random(rows) < 0.2)) % 3], targets)])[0].interval
        covered += low <= 0.8 <= high
        assert high - low == pytest.approx(2 * 1.96 * 0.4 / rows**0.5, rel=0.3)
    assert covered >= 26


def test_a_reranker_is_resampled_by_whole_queries_that_have_a_score():
    task = task_for(TaskSpec("ranking", "mrr@10"))
    texts = [(f"query {query}", f"passage {place}") for query in range(300) for place in range(4)]
    labels = [str(int(place == 0 and query < 100)) for query in range(300) for place in range(4)]
    # Half of the 100 that have a relevant passage put it first, and half put it second.
    outputs = np.array([[score] for query in range(300) for score in (3, 2 + 2 * (query % 2), 1, 0)], np.float32)
    (found,) = estimate([(task, outputs, task.targets(texts, labels))])
    assert (found.score, *found.interval) == pytest.approx((0.75, 0.75 - 0.049, 0.75 + 0.049), abs=0.012)
