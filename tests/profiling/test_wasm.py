"""`--device wasm`: onnxruntime-web in a real Node."""

import json
import shlex
import shutil

import numpy as np
import pytest

import tinysearch
from support import call, random_encoder, random_tokens, required
from tinysearch import Architecture
from tinysearch.architectures import Backbone, Head, ModelSpec
from tinysearch.graph.builder import build_graph
from tinysearch.graph.dialect import Dialect
from tinysearch.profiling.agreement import disagreement
from tinysearch.profiling.npm import web_runtime
from tinysearch_latency import Graph, GraphError, Route, Serving, WasmDevice

TINY = ("bench", "--arch", "1-8-8-1-8", "--seq-len", 4, "--device", "wasm")


@pytest.fixture
def runtime():
    required(shutil.which("node") and shutil.which("npm"), "Install Node.js and npm.")
    return web_runtime("This test")


@pytest.mark.system
def test_a_model_is_searched_exported_and_timed_for_wasm(runtime, workdir, capsys):
    found = tinysearch.search(workdir=workdir, device="wasm", latency="900ms", trials=2, probes=12, precision="int8")
    result = tinysearch.export(workdir=workdir)

    assert found.serving.device == result.serving.device == "wasm"
    assert 0 < result.measured_ms <= result.budget_ms == 900
    manifest = json.loads((result.path / "tinysearch.json").read_text())
    assert (manifest["portable"], manifest["weight_bits"]) == (False, 8)
    assert "wasm_simd" in manifest["device"]["features"]
    status, timed, err = call(capsys, "bench", result.path, "--device", "wasm", "--json")
    assert (status, timed["serving"]["device"]) == (0, "wasm")
    assert "off by" not in err


@pytest.mark.system
def test_threads_batches_and_every_output_through_a_shell(runtime, tmp_path, monkeypatch):
    """As adb does, the command hands its words to a shell."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    route = Route(via=("sh", "-c", 'echo Welcome; exec sh -c "exec $*"', "sh", shutil.which("node")))
    shape, tokens = Architecture.uniform(2, 32, 64, 2, 32), random_tokens([5, 9, 3, 12], 50, 0)
    with WasmDevice(Serving("wasm", threads=2, batch=3, seq_len=12), route, runtime) as device:
        assert not list(tmp_path.iterdir())
        with pytest.raises(GraphError, match="protobuf"):
            device.time(Graph(b"no model", 1), 0)
        for head in (Head(pooling="mean"), Head(3, "none", dense=None), Head(2, "none", dense=None, output="span")):
            spec = ModelSpec(Backbone(vocabulary=50, positions=12), head)
            graph = build_graph(spec, shape, random_encoder(spec, shape, 0).arrays(), "int8", Dialect(weight_bits=8))
            assert disagreement(graph, tokens, device) is None
        assert np.all(np.array(device.time(graph, 0, min_runs=5).samples[:5]) > 0)
        with pytest.raises(GraphError):
            device.time(graph, 0, seq_len=13)
        assert device.time(graph, 0, seq_len=5).samples


@pytest.mark.system
def test_a_missing_node_is_named(runtime, refused, tmp_path, monkeypatch):
    refused([*TINY, "--via", shlex.join(["env", f"PATH={tmp_path}"])], "Cannot use wasm via env", "Install Node.js")
    monkeypatch.setenv("PATH", str(tmp_path))
    refused(TINY, "'node' could not be run", "Install Node.js")


def test_a_missing_or_failing_npm_is_named(refused, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    refused(TINY, "--device wasm needs onnxruntime-web@", "npm is not on the PATH")
    (tmp_path / "npm").write_text('#!/bin/sh\necho "npm error code ENOTFOUND $*" >&2\nexit 1\n')
    (tmp_path / "npm").chmod(0o755)
    refused(TINY, "ENOTFOUND", "--ignore-scripts", "Check the network")
