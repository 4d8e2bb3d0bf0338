"""A loaded export, as a service calls it."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import tinysearch
from support import make_rows
from tinysearch.runtime.arrays import ragged
from tinysearch.runtime.model import Model
from tinysearch.runtime.spec import TaskSpec
from tinysearch.runtime.tokenizer import SplitterV0
from tokenizer_kinds import KINDS, KNOWN, trained, with_specials


def test_each_loaded_model_warns_once_of_cut_text(exported, caplog):
    for loads in (1, 2):
        model = tinysearch.load(exported.path)
        for _ in range(3):
            model.predict("the film " * 600)
        assert caplog.text.count("lie past") == loads


def test_a_rows_answer_does_not_depend_on_its_neighbours(exported):
    model, texts = tinysearch.load(exported.path), [text for text, _ in make_rows(300, 3)]
    assert model.predict(texts) == [model.predict(text)[0] for text in texts]


@pytest.mark.parametrize("kind", KINDS)
def test_a_text_is_tagged_alone_as_it_is_among_others(kind):
    (tokenizer := with_specials(trained(kind))).enable_truncation(20)
    goal = TaskSpec("tagging", "", ("O", "B-a", "I-a"), windows=True, strict_tags=True)
    table, rng = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 3)), random.Random(0)
    engine = SimpleNamespace(run_all=lambda tokens, *_: ragged(np.float32(table[ids]) for ids in tokens.ids))
    folder = SimpleNamespace(goal=goal, text_columns=("text",), text_fields=(), batch=1, max_length=20)
    model = Model(folder, SplitterV0(tokenizer), engine)
    # They run from no token to several windows.
    texts = [" ".join(rng.choices([*KNOWN, " ", "U.S.", "\n", "é的"], k=count % 25)) for count in range(100)]
    together = model.predict(texts)
    assert together == [model.predict(text)[0] for text in texts]
    assert any(each.spans for each in together)
