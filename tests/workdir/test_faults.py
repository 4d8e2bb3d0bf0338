"""Kills, a full disk, damage, moves, two writers at once, and a Hub that is not there."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import faults
import tinysearch
from support import call
from tinysearch import InputError
from tinysearch.workdir import Workdir, atomic

pytestmark = pytest.mark.system


def appearing(folder, pattern):
    def wait():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            try:
                if any(folder.glob(pattern)):
                    return
            except OSError:
                pass
            time.sleep(0.005)

    return wait


@pytest.mark.parametrize(
    ("name", "stops", "resuming"),
    [
        (
            "run --arch",
            {
                "train-*/tuning.*": signal.SIGTERM,
                "train-*/supernet.*": signal.SIGKILL,
                "finetune-*/*d.safetensors": signal.SIGINT,
            },
            "carrying on from step",
        ),
        ("evolve", {"evolve-*/candidate [4-9]-*": signal.SIGKILL}, "carrying on from candidate"),
    ],
)
def test_the_same_command_carries_on_to_the_weights_of_an_unbroken_run(
    plain_bert, reviews, corpus, tmp_path, name, stops, resuming
):
    # A candidate's few steps can all pass within the longer interval, and would then leave no checkpoint to wait for.
    every = "0.001s" if name == "evolve" else "0.02s"
    line = [*faults.jobs(plain_bert, reviews, corpus)[name], "--checkpoint-every", every]
    line += ["--start", "pretrained"] * (line[0] == "run")
    faults.finish(line, tmp_path / "whole")
    folder, said = tmp_path / "broken", ""
    for pattern, number in stops.items():
        process = faults.start(line, folder)
        appearing(folder / "tinysearch-run/unfinished", pattern)()
        os.kill(process.pid, number)
        process.join()
        assert process.exitcode == (-number if number == signal.SIGKILL else 128 + number)
        said += (folder / "log").read_text()
    assert tinysearch.status(workdir=folder / "tinysearch-run").unfinished
    faults.finish(line, folder)
    assert resuming in said + (folder / "log").read_text()
    assert faults.weights(folder) == faults.weights(tmp_path / "whole")
    assert not [*folder.rglob(".*-scratch"), *folder.glob("*/unfinished/*")]


@pytest.mark.parametrize("name", ["run --latency", "run --objective mlm --arch"])
def test_a_kill_at_any_moment_damages_nothing(plain_bert, reviews, corpus, tmp_path, name):
    line, rng = faults.jobs(plain_bert, reviews, corpus)[name], random.Random(name)
    seconds = faults.finish(line, tmp_path / "whole")
    for attempt in range(int(os.environ.get("TINYSEARCH_KILLS", 1))):
        process = faults.start(line, folder := tmp_path / str(attempt))
        process.join(rng.random() * seconds)
        if process.is_alive():
            os.kill(process.pid, rng.choice((signal.SIGKILL, signal.SIGTERM, signal.SIGINT)))
        process.join()
        faults.weights(folder)
        faults.finish(line, folder)
        # A search follows timings, so its winner may differ from run to run.
        found, expected = (
            {
                path: each
                for path, each in faults.weights(root).items()
                if not ("--latency" in name and "subnets" in path)
            }
            for root in (folder, tmp_path / "whole")
        )
        assert found == expected
        assert not [*folder.rglob(".*-scratch"), *folder.glob("*/unfinished/*")]


def test_a_full_disk_is_named_and_the_same_command_then_finishes(plain_bert, reviews, tmp_path):
    line = ["train", "--model", plain_bert, "--data", reviews, "--steps", 10, "--checkpoint-every", "0.01s"]
    process = faults.start(line, tmp_path, partial(resource.setrlimit, resource.RLIMIT_FSIZE, (300_000, 300_000)))
    process.join()
    assert process.exitcode == 1
    assert "free space" in (tmp_path / "log").read_text()
    assert not [*tmp_path.rglob(".*-scratch")]
    faults.finish(line, tmp_path)


def test_a_folder_that_was_set_aside_when_the_command_died_is_put_back(workdir):
    (folder,) = workdir.glob("supernets/*/subnets/*")
    dying = atomic(folder)
    folder.rename(dying.__enter__().with_name("old"))
    with Workdir(workdir).locked():
        assert (folder / "weights.safetensors").exists()
        assert not [*workdir.rglob(".*-scratch")]


@pytest.mark.parametrize(
    ("pattern", "verb", "cure"),
    [
        ("supernets/*/weights.safetensors", "finetune", "`tinysearch train`"),
        ("supernets/*/subnets/*/weights.safetensors", "export", "`tinysearch finetune`"),
        ("answers/*", "export", "repeat the command"),
    ],
)
def test_one_flipped_bit_is_named_with_its_cure(workdir, capsys, pattern, verb, cure):
    (path,) = workdir.glob(pattern)
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)
    code, result, _ = call(capsys, verb, "--workdir", workdir, "--json", *["--steps", 2] * (verb == "finetune"))
    assert code == 2
    assert str(path) in result["error"]
    assert cure in result["error"]
    assert tinysearch.status(workdir=workdir).damaged


def test_deleted_answers_are_made_again(workdir):
    shutil.rmtree(workdir / "answers")
    assert tinysearch.finetune(workdir=workdir, steps=2).teacher_score > 0.9


def test_only_the_workers_of_a_study_share_a_workdir(tmp_path):
    workdir = Workdir(tmp_path)
    with workdir.locked(shared=True), workdir.locked(shared=True), pytest.raises(InputError, match="Another command"):
        workdir.locked().__enter__()
    with workdir.locked():
        assert not (tmp_path / ".workers").exists()


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        is_gated = "gated" in self.path
        self.send_response(403 if is_gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if is_gated else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *_):
        self.server.asked.append(self.path)


def test_a_cached_model_needs_no_hub_and_each_failure_is_told_apart(tuned_distilbert, reviews, tmp_path):
    for name in ("cached", "broken"):
        repository = tmp_path / "cache" / f"models--some--{name}"
        shutil.copytree(tuned_distilbert, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
    os.truncate(repository / "snapshots" / ("a" * 40) / "model.safetensors", 5000)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.asked = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    script = f"""
import json, huggingface_hub, tinysearch
def attempt(name):
    try:
        return tinysearch.train(model=name, data={str(reviews)!r}, steps=2).steps
    except tinysearch.InputError as error:
        return str(error)
said = [attempt("some/" + name) for name in ("cached", "broken", "gated", "misspelt")]
huggingface_hub.constants.HF_HUB_OFFLINE = True
print(json.dumps([*said, attempt("some/absent")]))
"""
    hub = {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("HF_") and "proxy" not in name.lower()
    }
    output = subprocess.check_output([sys.executable, "-c", script], env=environment | hub)
    server.shutdown()
    cached, *errors = json.loads(output)
    assert cached == 2
    assert [path.rpartition("/")[2] for path in server.asked if "cached" in path] == ["adapter_config.json"]
    for error, cause in zip(
        errors, ("download is broken", "It is gated", "check the spelling", "not cached"), strict=True
    ):
        assert cause in error
