"""No setting in a checkpoint makes a library fetch a kernel or unpickle an object."""

from fractions import Fraction

import pytest
import torch
from safetensors.torch import load_file

from support import edit_json, save_checkpoint, save_embedder
from tinysearch import InputError
from tinysearch.model import hub
from tinysearch.model.libraries import in_sentence_transformers

KERNEL = "nobody/no-kernel"


def embedder_in_its_library(folder):
    return in_sentence_transformers(str(folder), "SentenceTransformer", int, torch.device("cpu"), ()).model


@pytest.mark.parametrize("named", [KERNEL, "flash_attention_2"])
def test_a_configs_attention_is_ignored(named, tmp_path):
    edit_json(save_checkpoint(tmp_path, "bert") / "config.json", attn_implementation=named)
    model, missing = hub.load_model(str(tmp_path), hub.saved_head(str(tmp_path)).kind)
    assert (model.config._attn_implementation, missing) == ("sdpa", set())
    assert not getattr(model, "use_kernels", False)


@pytest.mark.parametrize("place", ["config.json", "model_args", "config_args"])
def test_sentence_transformers_ignores_it_too(place, tmp_path):
    setting, folder = {"attn_implementation": KERNEL}, save_embedder(tmp_path)
    if place == "config.json":
        edit_json(folder / place, **setting)
    else:
        edit_json(folder / "sentence_bert_config.json", **{place: setting})
    assert embedder_in_its_library(folder)[0].auto_model.config._attn_implementation == "sdpa"


def test_an_embedder_cannot_ask_to_be_unpickled(tmp_path):
    weights = save_embedder(tmp_path) / "model.safetensors"
    torch.save(load_file(weights) | {"no tensor": Fraction(1, 2)}, tmp_path / "pytorch_model.bin")
    weights.unlink()
    edit_json(tmp_path / "sentence_bert_config.json", model_args={"weights_only": False})
    with pytest.raises(InputError, match="Weights only load failed"):
        embedder_in_its_library(tmp_path)


def test_models_that_run_only_with_a_kernel_are_refused(tmp_path, monkeypatch):
    edit_json(save_checkpoint(tmp_path, "bert") / "config.json", quantization_config={"quant_method": "eetq"})
    with pytest.raises(InputError, match="is quantised"):
        hub.load_config(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "yoso"}')
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        hub.load_config(str(tmp_path))
