"""`TextClassifier`, as scikit-learn uses it, and tables from pandas."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tinysearch
from support import make_rows
from tinysearch import InputError, TextClassifier

TEXTS, LABELS = map(list, zip(*make_rows(300, 0, (10, 9)), strict=True))


@pytest.fixture
def estimator(plain_bert):
    options = {"arch": "2-32-32-4-32", "steps": 60, "learning_rate": 3e-3, "precision": "fp32", "augment": False}
    return TextClassifier(model=plain_bert, time=None, options=options)


def test_it_fits_pickles_and_saves(estimator):
    with pytest.raises(NotFittedError):
        estimator.predict(TEXTS)
    assert is_classifier(estimator) and clone(estimator).get_params() == estimator.get_params()
    assert estimator.fit(TEXTS, LABELS).score(np.array(TEXTS), LABELS) > 0.95
    assert list(Path().iterdir()) == [], "it leaves no workdir behind"
    chances, said = estimator.predict_proba(pd.Series(TEXTS[:20])), estimator.predict(TEXTS[:20])
    assert estimator.classes_.tolist() == [9, 10] and said.dtype == estimator.classes_.dtype
    assert (estimator.classes_[chances.argmax(1)] == said).all() and chances.sum(1) == pytest.approx(1)
    assert estimator.predict_proba([]).shape == (0, 2) and len(estimator.predict([None, ""])) == 2
    again = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(again.predict_proba(TEXTS[:20]), chances)
    saved = tinysearch.load(again.save("saved"))
    assert [int(each.label) for each in saved.predict(TEXTS[:20])] == said.tolist() and not saved.export.changed

    estimator.fit(pd.DataFrame({"title": TEXTS, "body": TEXTS[::-1]}), np.equal(LABELS, 9))
    assert estimator.predict(pd.DataFrame({"body": TEXTS[::-1], "id": 1, "title": TEXTS})).dtype == bool
    with pytest.raises(InputError, match="overwrite=True"):
        estimator.save("saved")


def test_it_is_cross_validated_in_a_pipeline(estimator):
    pipeline = make_pipeline(FunctionTransformer(lambda table: table["message"].str.lower()), estimator)
    names = ["no" if each == 10 else "yes" for each in LABELS]
    scores = cross_val_score(
        pipeline, pd.DataFrame({"message": TEXTS}), names, cv=2, scoring="roc_auc", error_score="raise"
    )
    assert scores.min() > 0.9


@pytest.mark.parametrize(
    ("X", "y", "phrase"),
    [
        (TEXTS, LABELS[1:], "one class for each"),
        (TEXTS, np.eye(2)[np.array(LABELS) - 9], "several labels"),
        (TEXTS, [None, *LABELS[1:]], "none missing"),
        (np.ones((300, 3)), LABELS, "only text"),
        ("one text", LABELS, "list of texts"),
    ],
)
def test_bad_input_is_named(estimator, X, y, phrase):
    with pytest.raises(InputError, match=phrase):
        estimator.fit(X, y)


def test_tables_go_in_and_come_back(exported):
    table, model = pd.DataFrame({"id": [7, 8], "text": [TEXTS[0], None]}, index=[5, 3]), tinysearch.load(exported.path)
    expected = model.predict([TEXTS[0], ""])
    assert model.predict(table) == model.predict(table[["text"]].rename(columns={"text": "other"})) == expected
    assert tinysearch.predict(exported.path, table).to_frame()["label"].tolist() == [each.label for each in expected]
    with pytest.raises(InputError, match="this model reads 'text'"):
        model.predict(table.rename(columns={"text": "other"}))
    frame = exported.to_frame()
    assert len(frame) == len(exported.considered) and frame[frame["is_winner"]]["arch"].item() == exported.arch
