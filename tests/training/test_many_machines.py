"""Ranks under torchrun, and workers that share a study in a real PostgreSQL server."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import optuna
import pytest

import faults
import tinysearch
from support import call, free_port, required
from tinysearch.workdir.tensor_files import load_arrays

pytestmark = pytest.mark.system

PASSWORD = "hunter-seven"

# Each rank trains on text, is killed if it is rank 1 at its first try, and then runs a whole task.
RANK = """
import json, os, signal, sys, tinysearch
from tinysearch.training.distributed import Replica

usual, steps = Replica.step, []
def step(*arguments):
    steps.append(1)
    if len(steps) == 6 and os.environ["RANK"] == "1" and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return usual(*arguments)
Replica.step = step
text, task = json.loads(sys.argv[1])
results = tinysearch.train(workdir="text", **text), tinysearch.finetune(workdir="task", **task)
with open(f"rank{os.environ['RANK']}.json", "w") as file:
    json.dump([each.to_json() for each in results], file)
"""


def test_two_ranks_give_one_processs_weights_even_after_one_is_killed(
    plain_bert, tuned_distilbert, corpus, reviews, tmp_path
):
    shared = {"steps": 12, "token_budget": 128, "checkpoint_every": "0.001s", "learning_rate": 1e-3}
    text = {"model": str(plain_bert), "data": str(corpus), "objective": "mlm", "max_length": 16, "draws": 2, **shared}
    task = {"model": str(tuned_distilbert), "data": str(reviews), "arch": "2-24-16-1-8", **shared}
    (tmp_path / "rank.py").write_text(RANK)
    line = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    killed, repeated = (
        subprocess.run(
            [*line, f"--master-port={free_port()}", "rank.py", json.dumps([text, task])],
            capture_output=True,
            text=True,
            env=environment,
            timeout=200,
        )
        for _ in range(2)
    )
    assert killed.returncode
    assert repeated.returncode == 0, repeated.stderr
    assert "carrying on from step 5" in repeated.stderr
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    alone = (
        tinysearch.train(workdir="text-alone", chunks=2, **text),
        tinysearch.finetune(workdir="task-alone", chunks=2, **task),
    )
    for one, two in zip(alone, first, strict=True):
        ours, theirs = (load_arrays(Path(folder) / "weights.safetensors", "")[0] for folder in (one.path, two["path"]))
        for name in ours:
            # A key's bias has no gradient but rounding, which Adam magnifies.
            np.testing.assert_allclose(
                ours[name], theirs[name], atol=2e-3 if name.endswith("qkv_bias") else 2e-5, err_msg=name
            )
    start = load_arrays(next(tmp_path.glob("text/students/*/weights.safetensors")), "")[0]
    assert (
        np.abs(start["0/ffn/in"] - load_arrays(alone[0].path / "weights.safetensors", "")[0]["0/ffn/in"]).max() > 1e-3
    )


@pytest.fixture(scope="module")
def database():
    found = shutil.which("initdb") or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)
    programs, port = Path(required(found, "Install PostgreSQL's server.")).resolve().parent, free_port()
    # The server refuses to run as root.
    user = "nobody" if getpass.getuser() == "root" else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        as_user = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "-N", "-U", "worker", "--pwfile=password", "-A", "scram-sha-256", "data"],
            check=True,
            **as_user,
        )
        options = f"-F -h 127.0.0.1 -p {port} -k {folder}"
        subprocess.run(
            [programs / "pg_ctl", "-D", "data", "-l", "log", "-w", "-o", options, "start"], check=True, **as_user
        )
        yield f"postgresql://worker:{PASSWORD}@127.0.0.1:{port}/postgres"
        subprocess.run([programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop"], check=True, **as_user)


def test_workers_finish_one_study_without_repeats_though_one_is_killed(database, workdir, tmp_path, reviews, refused):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    line = ["search", "--latency", "50ms", "--trials", 24, "--strategy", "evolution", "--storage", database]
    doomed, *others = (
        faults.start([*line, "--workdir", place], tmp_path / f"worker{at}")
        for at, place in enumerate((workdir, workdir, copy))
    )
    storage, deadline = None, time.monotonic() + 60

    def trials():
        return optuna.load_study(study_name="tinysearch-50ms", storage=storage).trials

    while time.monotonic() < deadline:
        time.sleep(0.05)
        try:
            storage = storage or optuna.storages.RDBStorage(
                database.replace("://", "+psycopg://"), skip_table_creation=True, skip_compatibility_check=True
            )
            if len(trials()) >= 4:
                break
        except Exception:  # the tables are not there yet
            continue
    os.kill(doomed.pid, signal.SIGKILL)
    for worker in (doomed, *others):
        worker.join()
    assert [each.exitcode for each in (doomed, *others)] == [-signal.SIGKILL, 0, 0], [
        path.read_text() for path in tmp_path.glob("worker*/log")
    ]
    scored = [each for each in trials() if "score" in each.user_attrs]
    assert 24 <= len(Counter(each.user_attrs["arch"] for each in scored)) <= 27
    for one in scored:
        twins = [
            each for each in scored if each.user_attrs["arch"] == one.user_attrs["arch"] and each.number < one.number
        ]
        assert all(each.datetime_complete is None or each.datetime_complete > one.datetime_start for each in twins)
    tinysearch.report(workdir=workdir)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]

    refused([*line, "--workdir", copy, "--strategy", "tpe"], "another --strategy")
    refused([*line, "--workdir", copy, "--predictor", "mlp"], "another --predictor")
    tinysearch.train(workdir=copy, steps=2)
    refused([*line, "--workdir", copy], "another supernet", "--study")


@pytest.mark.parametrize(
    "altered",
    [
        lambda url: url.replace(PASSWORD, "hunter-eight"),
        lambda url: url.replace(PASSWORD, "hunter hunter"),
        lambda url: f"postgresql://worker:{PASSWORD}@127.0.0.1:{free_port()}/postgres",
        lambda url: f"postgresql://worker@127.0.0.1:{free_port()}/postgres?password={PASSWORD}",
        lambda url: url.replace("postgresql", "nonsense"),
        lambda url: url.removeprefix("postgresql://"),
    ],
)
def test_a_database_that_cannot_be_used_is_refused_at_once_and_its_password_is_not_shown(
    database, altered, tuned_distilbert, reviews, capsys
):
    line = ["run", "--model", tuned_distilbert, "--data", reviews, "--latency", "5ms", "--storage", altered(database)]
    code, result, err = call(capsys, *line, "--json")
    assert code == 2
    assert "database" in result["error"]
    assert "hunter" not in err + result["error"]
    assert "rows" not in err
