"""A loaded export, as a service calls it."""

import tinysearch
from support import make_rows


def test_each_loaded_model_warns_once_of_cut_text(exported, caplog):
    for loads in (1, 2):
        model = tinysearch.load(exported.path)
        for _ in range(3):
            model.predict("the film " * 600)
        assert caplog.text.count("lie past") == loads


def test_a_rows_answer_does_not_depend_on_its_neighbours(exported):
    model, texts = tinysearch.load(exported.path), [text for text, _ in make_rows(300, 3)]
    assert model.predict(texts) == [model.predict(text)[0] for text in texts]
