"""Labels as a language model writes them."""

from pathlib import Path

import pytest

import tinysearch
from support import write_csv
from tinysearch import InputError
from tinysearch.dataset.reading import ReadOptions, read_dataset

CLASSES = ["refund", "late_delivery", "C", "C++"]
WRAPPED = {
    "```\nrefund\n```": "refund",
    '```json\n{"label": "late_delivery", "why": "no refund"}\n```': "late_delivery",
    "Label: Refund": "refund",
    "**Late delivery**": "late_delivery",
    "**Category:** C++": "C++",
    "The category is C.": "C",
    "I would classify this as refund because they want money.": "refund",
    "refund\n\nThe customer mentions a late delivery too.": "refund",
    "Sure, here it is:\nrefund": "refund",
}
SKIPPED = ["I'm sorry, I can't tell whether this is a refund.", "The answer is not refund", "refund, C", "Other"]


def written(labels, plain=CLASSES * 20):
    rows = [(f"please look at order number {at}", label) for at, label in enumerate([*labels, *plain])]
    return write_csv(Path("rows.csv"), rows)


def test_with_classes_they_are_matched_or_skipped():
    dataset = read_dataset(written([*WRAPPED, *SKIPPED]), ReadOptions(task="classification", classes=CLASSES))
    assert dataset.examples.labels == [*WRAPPED.values(), *CLASSES * 20]
    assert len(dataset.unlabelled) == len(SKIPPED) and any(
        "took 4 rows to have no label" in each for each in dataset.notes
    )


def test_several_labels_in_a_row():
    cells = ['```json\n["refund", "C"]\n```', "Labels: C++, late delivery", "", "[]", SKIPPED[0]]
    labels = read_dataset(written(cells), ReadOptions(task="multilabel", classes=CLASSES)).examples.labels
    assert labels[:5] == ['["C", "refund"]', '["C++", "late_delivery"]', "[]", "[]", '["refund"]']
    with pytest.raises(InputError, match="Give --task multilabel"):
        tinysearch.data(written(cells[:2] * 20), classes=CLASSES)


def test_a_misspelt_class_is_not_skipped():
    with pytest.raises(InputError, match=r"--classes lacks \('refund'\)"):
        tinysearch.data(written([]), classes=["refunds", *CLASSES[1:]])


@pytest.mark.parametrize("odd", list(WRAPPED)[:7])
def test_without_classes_the_odd_ones_are_named(odd):
    with pytest.raises(InputError, match="--classes") as caught:
        tinysearch.data(written([odd, SKIPPED[0]], [*CLASSES, "late delivery"] * 20))
    assert repr(odd)[:20] in str(caught.value) and "I'm sorry" in str(caught.value)


def test_a_lone_refusal_is_named():
    assert any("refusal" in each for each in tinysearch.data(written(SKIPPED[:1], CLASSES * 40)).warnings)


@pytest.mark.parametrize(
    "names",
    [
        ["Billing", "Billing - refund", "Billing (other)"],
        ["Label: a", "Label: b"],
        ["first class", "class", "answer"],
        ["I can't log in", "I can't pay"],
    ],
)
def test_real_classes_that_look_odd_stay(names):
    found = tinysearch.data(written([], names * 20))
    assert ({*found.labels}, found.warnings) == ({*names}, ())
