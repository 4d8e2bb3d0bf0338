"""What differs on Windows, in containers, on GPUs and on Macs, as far as this machine can show it."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import tinysearch
from support import as_tensors, random_encoder, random_tokens, required, worker_with
from tinysearch import Architecture, InputError, TinysearchError
from tinysearch.architectures import Backbone, Head, ModelSpec
from tinysearch.graph import builder
from tinysearch.graph.dialect import Dialect
from tinysearch.model.mixers import TorchAttention
from tinysearch.reporting.card import model_card
from tinysearch.runtime import session
from tinysearch.study.storage import open_journal
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.distributed import backend_for
from tinysearch.workdir.export_folder import Export
from tinysearch_latency import Device, Serving
from tinysearch_latency.worker import usable_cores

SHAPE = Architecture.uniform(2, 32, 32, 2, 32)


def test_a_journal_needs_no_symlinks(tmp_path, monkeypatch):
    def forbidden(*_):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", forbidden)
    open_journal(tmp_path / "study.journal", "study").optimize(lambda trial: 1.0, 2)
    assert len(open_journal(tmp_path / "study.journal", "study").trials) == 2


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_cores_are_counted_within_affinity_and_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path) == session.usable_cores(tmp_path) == cores


@pytest.mark.system
def test_the_oldest_runtime_guards_8_bit_weights(tmp_path):
    """The option turns the weights unsigned, whose sums cannot saturate, but only where it finds a zero point."""
    model = random_encoder(ModelSpec(Backbone(50, 24)), SHAPE, 0)
    code = """
import onnxruntime, sys
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.x64quantprecision", "1")
options.optimized_model_filepath = "optimised.onnx"
onnxruntime.InferenceSession("model.onnx", options)
"""
    python, types = required(Path(sys.prefix, "runtimes/oldest/bin/python"), "run `make runtimes`"), []
    # Only 8-bit weights state their zero point.
    for bits in (8, 7):
        graph = builder.build_graph(model.spec, SHAPE, model.arrays(), "int8", Dialect(weight_bits=bits))
        Path("model.onnx").write_bytes(graph.model)
        subprocess.run([python, "-c", code], check=True)
        optimised = onnx.load("optimised.onnx").graph
        matrices = {node.input[1] for node in optimised.node if node.op_type == "DynamicQuantizeMatMul"}
        types.append({each.data_type for each in optimised.initializer if each.name in matrices})
    with Device(Serving()) as device:
        saturates = (
            Dialect.suiting([type("Here", (), {"device": device.info, "serving": device.serving})]).weight_bits == 7
        )
    if not saturates and types[0] == types[1]:
        pytest.skip("this CPU does not saturate, so the runtime leaves the weights alone")
    assert types == [{onnx.TensorProto.UINT8}, {onnx.TensorProto.INT8}]


def test_an_export_with_8_bit_weights_states_their_zero_points_and_can_be_retrained(workdir, reviews, monkeypatch):
    monkeypatch.setattr("tinysearch.study.limits.disagreement", lambda *_: None)
    monkeypatch.setattr(Dialect, "suiting", lambda *_, **__: Dialect(weight_bits=8))
    tinysearch.export(workdir=workdir, precision="int8", out="out")
    nodes = onnx.load("out/model.onnx").graph.node
    assert {bool(node.input[3]) for node in nodes if node.op_type == "DynamicQuantizeMatMul"} == {True}
    assert tinysearch.train(model="out", data=reviews, steps=1).score > 0.8


def test_a_model_that_fits_a_file_only_in_int8_is_exported_and_still_checked(workdir, monkeypatch):
    options = {"workdir": workdir, "arch": "3-32-64-4-32", "precision": "int8"}
    manifest = Export(tinysearch.export(out="whole", **options).path).manifest
    monkeypatch.setattr(builder, "MAX_FILE_BYTES", builder.estimate_file_bytes(manifest.spec, manifest.arch, "int8"))
    assert Export(tinysearch.export(out="large", **options).path).manifest.identity == manifest.identity
    real = builder._Builder._feed_forward
    monkeypatch.setattr(
        builder._Builder,
        "_feed_forward",
        lambda self, hidden: hidden if self.graph.scope == "2/ffn" else real(self, hidden),
    )
    with pytest.raises(TinysearchError, match="differs from the torch model"):
        tinysearch.export(out="wrong", **options)


def test_no_window_is_masked_whole():
    spec = ModelSpec(Backbone(50, 40, segments=0, rotary_bases=(100.0,), windows=(2,)), Head(2, "mean"))
    mask = as_tensors(random_tokens([30, 3], 50, 0).batch(np.arange(2)))["attention_mask"].bool()
    offsets = TorchAttention(SHAPE.layers[0].mixer, 0, spec.backbone, {}, None, mask, False)._score_offsets(30)
    assert (offsets.amax(-1) == 0).all()
    assert (offsets[1, :, :3, 3:] < -1e9).all()


def test_torchrun_keeps_off_mps_and_nccl_off_a_shared_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Accelerator.choose("auto", 0).device.type == "mps"
    monkeypatch.setattr("tinysearch.training.accelerator.world_size", lambda: 2)
    assert Accelerator.choose("auto", 0).device.type == "cpu"
    with pytest.raises(InputError, match="--accelerator cpu"):
        Accelerator.choose("mps", 0)
    assert [backend_for(gpus) for gpus in ("ab", "aba")] == ["nccl", "gloo"]


@pytest.mark.parametrize(
    ("device", "provider", "wanted"),
    [
        ("cuda", "CUDAExecutionProvider", "True {}"),
        ("coreml", "CoreMLExecutionProvider", "False {'ModelFormat': 'MLProgram'}"),
    ],
)
def test_a_provider_is_set_up_in_the_worker_and_in_the_card(device, provider, wanted, exported, tmp_path, capsys):
    stand_in = f"""
loaded = []
onnxruntime.get_available_providers = lambda: [{provider!r}, "CPUExecutionProvider"]
onnxruntime.preload_dlls = lambda: loaded.append(1)
def start(model, options, providers):
    first = providers[0]
    raise RuntimeError(f"started {{bool(loaded)}} {{first[1] if isinstance(first, tuple) else dict()}}")
onnxruntime.InferenceSession = start
"""
    with pytest.raises(TinysearchError) as refusal:
        tinysearch.bench(exported.path, device=device, via=worker_with(tmp_path, stand_in))
    assert f"started {wanted}" in str(refusal.value)
    manifest = Export(exported.path).manifest
    card = model_card(replace(manifest, serving=Serving(device), weight_bits=7))
    code = f"import onnxruntime\n{stand_in}\n{card.partition('```python')[2].partition('```')[0]}"
    failed = subprocess.run([sys.executable, "-c", code], cwd=exported.path, capture_output=True, text=True)
    assert f"started {wanted}" in failed.stderr


def test_a_missing_cuda_provider_names_the_package(exported):
    with pytest.raises(TinysearchError, match="onnxruntime-gpu"):
        tinysearch.bench(exported.path, device="cuda")
