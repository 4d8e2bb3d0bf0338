"""Reaching a device: real workers through real commands, an OpenSSH server and other builds of onnxruntime."""

import getpass
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinysearch
from support import call, required, worker_with
from tinysearch import Architecture
from tinysearch.architectures import Backbone, ModelSpec
from tinysearch.graph.builder import build_probe
from tinysearch_latency import Device, DeviceError, Graph, Route, Serving, parse_device

pytestmark = pytest.mark.system

TINY = ("--arch", "1-8-8-1-8", "--seq-len", 4)


def runtime(name):
    return required(Path(sys.prefix, "runtimes", name, "bin", "python"), "run `make runtimes`")


@pytest.fixture(scope="module")
def _ssh_server(tmp_path_factory):
    sshd = required(shutil.which("sshd", path=f"{os.defpath}:/usr/sbin"), "install openssh-server")
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "banner").write_text("Authorised use only.\n")
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"Banner {folder}/banner\nPidFile none\nStrictModes no\nPasswordAuthentication no\n"
    )
    # ssh reads no variable that names its config file, so this wrapper keeps it away from the user's own.
    (folder / "config").write_text(f"IdentityFile {folder}/user\nIdentityAgent none\nUserKnownHostsFile {folder}/known")
    (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n')
    (folder / "ssh").chmod(0o755)
    with subprocess.Popen([sshd, "-D", "-e", "-f", folder / "sshd_config"], stderr=subprocess.PIPE) as server:
        assert b"listening" in server.stderr.readline()
        yield folder, port
        server.terminate()


@pytest.fixture
def ssh(_ssh_server, monkeypatch):
    """The address of a server on loopback, with throwaway keys."""
    folder, port = _ssh_server
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return f"ssh://{getpass.getuser()}@127.0.0.1:{port}"


def test_the_job_over_ssh_with_a_python_whose_path_a_shell_would_misread(capsys, ssh, workdir, tmp_path):
    python = tmp_path / "it's $(touch hacked); a python"
    python.write_text(f'#!/bin/sh\necho "Welcome!"\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)

    tinysearch.profile(workdir=workdir, device=ssh, python=python, probes=12, precision="int8", out="box.json")
    found = tinysearch.search(workdir=workdir, latency="40ms", trials=2)
    result = tinysearch.export(workdir=workdir)

    assert capsys.readouterr().err.count(f"Reached cpu via {ssh}") == 3
    assert ssh in found.devices[0].name
    assert 0 < result.measured_ms <= result.budget_ms == 40
    shared = (tmp_path / "box.json", result.path / "tinysearch.json", result.path / "README.md")
    assert not any("127.0.0.1" in path.read_text() for path in shared)


def test_ssh_failures_are_named(refused, ssh):
    refused(["bench", *TINY, "--device", ssh.replace("ssh://", "ssh://no")], "Cannot use", "Permission denied")
    refused(["bench", *TINY, "--device", ssh, "--python", "/absent/python"], "/absent/python", "code 127")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused(["bench", *TINY, "--device", f"ssh://127.0.0.1:{closed.getsockname()[1]}"], "Connection refused")


@given(st.text("ab-@:/ ;$'[]1.\n", max_size=12))
def test_an_ssh_address_is_refused_or_stays_an_address(text):
    try:
        _, route = parse_device(f"ssh://{text}")
    except ValueError:
        return
    assert parse_device(str(route))[1] == route
    assert route.command()[-3:] == ["--", route.host, "python3 -qi"]
    assert not route.host.startswith("-")
    assert not route.user.startswith("-")


@pytest.mark.parametrize(
    ("name", "flags"),
    [("oldest", ["--precision", "int8"]), ("oldest", ["--precision", "fp32"]), ("openvino", ["--device", "OpenVINO"])],
)
def test_another_build_of_onnxruntime_times_and_checks_the_export(capsys, workdir, name, flags):
    where = ("--workdir", workdir, "--via", shlex.quote(runtime(name)), *flags)
    assert call(capsys, "bench", *where, "--arch", "2-16-16-1-8")[0] == 0
    code, result, err = call(capsys, "export", *where, "--arch", "2-32-32-2-16", "--json")
    assert code == 0, err
    assert result["measured_ms"] > 0
    if name == "oldest":
        assert result["devices"][0]["device"]["onnxruntime"] == "1.21.1"
    else:
        assert (result["serving"]["device"], result["portable"]) == ("openvino", True)


def test_a_provider_that_is_missing_or_leaves_the_work_to_the_cpu_is_refused(refused):
    refused(["bench", *TINY, "--device", "cuda"], "no provider 'cuda'", "cpu")
    with Device(Serving()) as device:
        if "azure" not in device.providers:
            pytest.skip("needs a provider that takes no nodes")
    refused(["bench", *TINY, "--device", "azure"], "matrix products to the CPU", "azure, cpu")


def test_a_provider_that_is_listed_but_does_not_start_is_refused(refused, tmp_path):
    listed = "onnxruntime.get_available_providers = lambda: ['CUDAExecutionProvider', 'CPUExecutionProvider']"
    refused(["bench", *TINY, "--device", "cuda", "--via", worker_with(tmp_path, listed)], "did not start", "cuda, cpu")


@pytest.mark.parametrize(
    "via",
    [
        "env",
        """sh -c 'printf "Last login: today\\n{\\"ok\\": 1}\\nno newline"; exec "$@"' --""",
        """sh -c 'exec sh -c "$*"' --""",
    ],
    ids=["plain", "banner", "through a second shell"],
)
def test_any_command_reaches_a_worker(via, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('a file in the current folder was imported')")
    assert tinysearch.bench(arch="1-8-8-1-8", seq_len=4, via=via).measured_ms > 0


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (["--via", "no-such-command"], ["no-such-command", "could not be run"]),
        (["--via", "sh -c 'echo box is not running >&2; exit 7'"], ["code 7", "box is not running"]),
        (["--via", "sh -c 'printf Password:; exec sleep 30'", "--timeout", "0.3s"], ["silent for 0.3s", "Password:"]),
        (["--via", """sh -c 'exec "$1" -S "$2"' --"""], ["No module named", "pip install numpy onnxruntime"]),
        (["--via", "sh -c 'oops"], ["--via", "closing quotation"]),
        (["--via", "env", "--python", "my python"], ["quoting"]),
        (["--via", "env python3", "--python", "python"], ["Two Pythons"]),
        (["--device", "ssh://me:secret@box"], ["password"]),
        (["--device", "ssh://-oProxyCommand=x"], ["not a device"]),
        (["--device", "cpu,cpu,cpu", "--via", "env", "--via", "nice"], ["3 devices", "--via"]),
        (["--latency", "1ms+2ms"], ["2 limits"]),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(refused, flags, phrases):
    refused(["bench", *TINY, *flags], *phrases)


def test_a_runtime_that_is_too_old_is_refused(refused, tmp_path):
    refused(["bench", *TINY, "--via", worker_with(tmp_path, "onnxruntime.__version__ = '1.20.1'")], "1.20.1", "1.21.1")


@pytest.mark.parametrize(("fate", "phrase"), [("os._exit(9)", "stopped with code 9"), ("time.sleep(30)", "silent")])
def test_a_device_that_dies_or_hangs_midway_keeps_its_timings(capsys, tmp_path, fate, phrase):
    via = worker_with(
        tmp_path,
        "sessions = iter(range(99))\n"
        "real = onnxruntime.InferenceSession\n"
        "def session(*arguments):\n"
        f"    if next(sessions) == 7 and not os.path.exists('mended'): {fate}\n"
        "    return real(*arguments)\n"
        "onnxruntime.InferenceSession = session",
    )
    flags = ("profile", "--via", via, "--probes", 12, "--seq-len", 4, "--precision", "int8")
    code, _, err = call(capsys, *flags, "--timeout", "3s")
    assert (code, phrase in err) == (1, True), err
    path = next(tmp_path.glob("tinysearch-run/profiles/*"))
    kept = json.loads(path.read_text())["pending"]
    assert len(kept) == 5

    (tmp_path / "mended").touch()
    assert call(capsys, *flags)[0] == 0
    table = json.loads(path.read_text())
    assert (table["entries"][:5], len(table["entries"]), table["pending"]) == (kept, 12 + 12 // 3, [])


def test_a_worker_that_is_only_busy_is_not_taken_for_hung():
    probe = build_probe(ModelSpec(), Architecture.uniform(1, 8, 8, 1, 8), "fp32")
    with Device(Serving(seq_len=4), Route(timeout=2.0)) as device:
        started = time.monotonic()
        device.time(probe, 2.5)
    assert time.monotonic() - started > device.route.timeout


def test_the_worker_times_at_the_serving_shape_and_outlives_a_bad_graph():
    probe = build_probe(ModelSpec(Backbone(positions=128)), Architecture.uniform(1, 8, 8, 1, 8), "int8")
    with Device(Serving(batch=2, seq_len=16, percentile=95)) as device:
        with pytest.raises(DeviceError, match="could not run"):
            device.time(Graph(b"not a model", 5), 0.0)
        timing = device.time(probe, 0.0, reference=probe)
    assert len(timing.samples) >= 40
    assert timing.reference_samples
    with Device(Serving(seq_len=129)) as device, pytest.raises(DeviceError, match="out of"):
        device.time(probe, 0.0)
