"""Training and serving on a real NVIDIA GPU. `make test-gpu` runs these."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import tinysearch
from support import VOCABULARY, make_rows, random_tokens, save_checkpoint, write_csv
from tinysearch.model.families import FAMILIES
from tinysearch.model.forward import Forward
from tinysearch.model.heads import HEAD_KINDS
from tinysearch.model.pretrained import load_pretrained
from tinysearch.training.accelerator import Accelerator

GPU = "cuda"
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")]
BRIEF = {"accelerator": GPU, "latency": "50ms", "trials": 4, "probes": 12}


@pytest.mark.parametrize("head", HEAD_KINDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_the_cpu_and_has_finite_gradients_in_bf16(family, head, tmp_path):
    """The short rows' padding is far wider than ModernBERT's window."""
    encoder = load_pretrained(str(save_checkpoint(tmp_path / "model", family, head=head, randomise=True))).encoder
    tokens, shape = random_tokens([36, 3, 17], len(VOCABULARY), 0, lowest=2), encoder.architecture
    exact, quick = (Accelerator(torch.device(GPU), bf16) for bf16 in (False, True))
    expected = np.vstack(list(Accelerator(torch.device("cpu"), False).outputs(encoder, shape, tokens)))
    encoder = encoder.to(exact.device)
    for accelerator, tolerance in ((exact, 1e-3), (quick, 0.2)):
        np.testing.assert_allclose(
            np.vstack(list(accelerator.outputs(encoder, shape, tokens))), expected, atol=tolerance
        )
    weights = {name: weight.clone().requires_grad_() for name, weight in encoder.weights.items()}
    with quick.autocast():
        Forward(encoder.spec, weights)(quick.inputs(tokens.batch(np.arange(3))), shape).square().mean().backward()
    assert all(each.grad.isfinite().all() for each in weights.values() if each.grad is not None)


@pytest.mark.parametrize("limit", [{"steps": 80}, {"time": "40s", "students": "same"}], ids=["trained", "refitted"])
def test_the_main_job(limit, tuned_distilbert, reviews):
    assert tinysearch.run(model=tuned_distilbert, data=reviews, out="out", **BRIEF, **limit).score > 0.9


def test_a_plain_model_becomes_a_teacher(plain_bert, reviews):
    assert tinysearch.train(model=plain_bert, data=reviews, time="20s", accelerator=GPU).teacher_score > 0.8


def test_a_teacher_of_another_family(plain_bert, tmp_path):
    teacher = save_checkpoint(tmp_path / "teacher", "albert", train_on=make_rows(400, 1))
    data = write_csv(tmp_path / "rows.csv", make_rows(300, 0))
    assert tinysearch.train(model=plain_bert, teacher=teacher, data=data, steps=5, accelerator=GPU).teacher_score > 0.9


def test_two_ranks_train_on_however_many_gpus_there_are(tuned_distilbert, reviews):
    line = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
        "tinysearch",
        "train",
    ]
    flags = ["--model", tuned_distilbert, "--data", reviews, "--steps", "10", "--accelerator", GPU]
    subprocess.run([*line, *flags], check=True, timeout=200)
    assert tinysearch.status().stages["train"]


def test_the_cuda_provider_is_profiled_and_gives_the_cpus_answers(tuned_distilbert, reviews):
    assert f"{GPU.upper()}ExecutionProvider" in onnxruntime.get_available_providers(), "install onnxruntime-gpu"
    result = tinysearch.run(model=tuned_distilbert, data=reviews, out="out", device=GPU, steps=40, **BRIEF)
    assert result.devices[0].serving.device == GPU
    assert result.measured_ms <= 50
    code = (result.path / "README.md").read_text().partition("```python")[2].partition("```")[0]
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=result.path, text=True)
    assert f"label={tinysearch.load('out').predict('your text here')[0].label!r}" in printed
