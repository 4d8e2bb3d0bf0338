"""An export holds the licences of the weights and the code that it passes on."""

import shutil
from pathlib import Path

import pytest

import tinysearch
from tinysearch.model.licences import licence_text, stated_licence

APACHE = (Path(__file__).parents[2] / "LICENSE").read_text()
QUICK = {"arch": "2-32-64-4-32", "steps": 1, "precision": "fp32", "augment": False}


@pytest.mark.parametrize(
    ("card", "stated", "words"),
    [
        ("---\ntags: [a]\nlicense: apache-2.0\n---\n", "apache-2.0", "Apache License"),
        ("---\r\nlicense:\r\n- 'mit'\r\n---\r\n", "mit", "Permission is hereby granted"),
        ("---\nlicense: cc-by-nc-4.0\n---\n", "cc-by-nc-4.0", ""),
        ("---\ntags: [a]\n---\nlicense: mit\n", None, ""),
    ],
)
def test_with_no_licence_file_the_card_names_the_text(card, stated, words, tmp_path):
    (tmp_path / "README.md").write_bytes(card.encode())
    assert stated_licence(str(tmp_path)) == stated
    text = licence_text(str(tmp_path), stated)
    assert words in text if words else not text


def test_the_checkpoints_own_texts_are_passed_on_through_retraining(tuned_distilbert, reviews):
    model = shutil.copytree(tuned_distilbert, Path("model"))
    for name, text in {"README.md": "---\nlicense: mit\n---\n", "LICENSE.md": "Terms", "NOTICE": "Thanks"}.items():
        (model / name).write_text(text)
    Path("first").mkdir()
    Path("first/LICENSE").write_text("Mine")
    tinysearch.run(model=model, data=reviews, out="first", **QUICK)
    shutil.rmtree(model)
    tinysearch.export(out="first", arch=QUICK["arch"], precision="fp32", overwrite=True)
    tinysearch.run(model="first", data=reviews, out="second", workdir="again", **QUICK)
    assert Path("first/LICENSE").read_text() == "Mine"
    for folder in (Path("first"), Path("second")):
        assert (folder / "licences/weights.txt").read_text() == "Terms\n\nThanks"
        assert (folder / "licences/tinysearch.txt").read_text() == APACHE
        assert stated_licence(str(folder)) == "mit"


def test_a_general_model_passes_its_licence_on(plain_bert, corpus):
    model = shutil.copytree(plain_bert, Path("model"))
    (model / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    tinysearch.train(model=model, data=corpus, objective="mlm", steps=1)
    (general,) = Path("tinysearch-run/supernets").iterdir()
    assert (stated_licence(str(general)), licence_text(str(general), None)) == ("apache-2.0", APACHE)
