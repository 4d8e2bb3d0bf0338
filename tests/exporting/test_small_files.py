"""An export's word embeddings are as small as does no harm, or as a size limit needs."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tinysearch
from support import make_rows, save_checkpoint

QUICK = {"steps": 20, "augment": False, "trials": 3, "probes": 12}
WORDS, WIDTH = 20_000, 32
ROWS = make_rows(100, 7)


@pytest.fixture(scope="module")
def wordy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wordy")
    return save_checkpoint(folder, "distilbert", train_on=make_rows(400, seed=1), vocab_size=WORDS)


def test_words_are_small_whatever_the_layers_are_and_a_repeat_keeps_them(wordy, reviews):
    small = tinysearch.run(model=wordy, data=reviews, arch="2-32-64-4-32", precision="fp32", out="small", **QUICK)
    plain = tinysearch.export(arch="2-32-64-4-32", precision="fp32", out="plain", word_bits=32)
    assert (small.precision, small.word_bits < 8, plain.word_bits) == ("fp32", True, 32)
    assert plain.size_bytes > 4 * WORDS * WIDTH > 4 * small.size_bytes
    assert small.score >= plain.score - 0.02
    assert f"{small.word_bits}-bit word embeddings" in Path("small/README.md").read_text()

    # As a release that packed no words wrote it.
    manifest = json.loads(Path("plain/tinysearch.json").read_text())
    Path("plain/tinysearch.json").write_text(json.dumps(manifest | {"word_bits": None, "digests": {}}))
    assert tinysearch.export(arch="2-32-64-4-32", precision="fp32", out="plain").size_bytes == plain.size_bytes
    with pytest.raises(tinysearch.InputError, match="different export"):
        tinysearch.export(arch="2-32-64-4-32", precision="fp32", out="small", word_bits=8)

    again = tinysearch.run(model="small", data=reviews, arch="2-32-64-4-32", workdir="again", out="next", **QUICK)
    assert again.score > 0.9


def test_words_that_rounding_would_harm_keep_8_bits(tmp_path):
    model = save_checkpoint(tmp_path / "model", "bert", head="TokenClassification", randomise=True, vocab_size=WORDS)
    weights = load_file(model / "model.safetensors")
    # One number in each word lies far beyond the few levels.
    weights["bert.embeddings.word_embeddings.weight"][np.arange(WORDS), np.arange(WORDS) % WIDTH] += 3
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    Path("texts.txt").write_text("\n".join(text for text, _ in make_rows(200, 3)))
    options = {"arch": "2-32-64-4-32", "steps": 1, "augment": False}
    with pytest.MonkeyPatch.context() as patch:
        # These texts have only a few dozen words.
        patch.setattr("tinysearch.supernet.word_storage._ALWAYS_KNOWN", 2)
        assert tinysearch.run(model=model, data="texts.txt", **options).word_bits == 8


def test_a_size_limit_below_the_words_in_int8_is_met_with_every_word(wordy, reviews):
    result = tinysearch.run(model=wordy, data=reviews, max_size="0.3MB", out="out", **QUICK)
    assert (result.word_bits, result.size_bytes <= 300_000 < WORDS * WIDTH) == (1, True)
    assert json.loads(Path("out/config.json").read_text())["vocab_size"] == WORDS
    labels = [each.label for each in tinysearch.load("out").predict([text for text, _ in ROWS])]
    tinysearch.export(arch=result.arch, out="exact", word_bits=32, precision="fp32", format="hf")
    assert len(set(load_file("exact/subnet.safetensors")["embeddings/words"][-1].round(5))) > WIDTH / 3
    assert np.mean([ours == label for ours, (_, label) in zip(labels, ROWS, strict=True)]) > 0.9


def test_stated_bits_and_a_size_limit_are_refused_together(wordy, reviews, refused):
    flags = ["run", "--model", wordy, "--data", reviews]
    refused([*flags, "--max-size", "1MB", "--word-bits", "4"], "--max-size chooses")
    refused([*flags, "--latency", "9ms", "--word-bits", "5"], "--word-bits", "4")


def test_the_users_own_page_is_found_before_training(wordy, reviews, refused):
    Path("index.html").write_text("mine")
    refused(
        ["run", "--model", wordy, "--data", reviews, "--latency", "9ms", "--format", "web", "--out", "."], "index.html"
    )


def test_the_users_own_requirements_stay(workdir):
    Path("out").mkdir()
    Path("out/requirements.txt").write_text("flask\n")
    for overwrite in (False, True):
        tinysearch.export(workdir=workdir, out="out", overwrite=overwrite)
        assert Path("out/requirements.txt").read_text() == "flask\n"
        assert "onnxruntime" in Path("out/requirements-model.txt").read_text()
        for name in ("README.md", "requirements-server.txt"):
            assert "-r requirements-model.txt" in Path("out", name).read_text()
