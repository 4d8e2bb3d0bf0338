"""What each format version wrote still opens, whole and from another place."""

import json
import os
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest

import tinysearch
from support import call
from tinysearch import InputError
from tinysearch.profiling.pricing import Profile
from tinysearch.runtime.formats import FORMAT_VERSION
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir
from tinysearch_latency import LookupTable

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=[1, 2])
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / f"format-{request.param}.tar.gz", tmp_path / "stored")
    monkeypatch.chdir(tmp_path / "stored")


def test_a_tasks_workdir_export_and_profile(stored):
    status = tinysearch.status(workdir="task")
    assert all(status.stages.values())
    assert not status.damaged
    assert tinysearch.report(workdir="task").path.exists()
    assert [each.label for each in tinysearch.load("export").predict(["awful and dull", "great and lovely"])] == [
        "0",
        "1",
    ]
    assert tinysearch.search(workdir="task", profile="profile.json", latency="90ms", trials=2).measured_ms is None
    assert tinysearch.finetune(workdir="task", steps=2).score > 0.9


@pytest.mark.parametrize("name", ["task", "general"])
def test_status_and_report_write_nothing_in_a_stored_workdir(stored, name):
    """A folder's time shows even a file that was written there and then deleted."""
    paths = [Path(name), *Path(name).rglob("*")]
    for path in paths:
        os.utime(path, ns=(0, 0))
    status = tinysearch.status(workdir=name)
    assert status.stages["train"]
    assert not status.damaged
    assert tinysearch.report(workdir=name, out="page.html").path.exists()
    assert [path for path in paths if path.stat().st_mtime_ns] == []


def test_a_stored_problem_is_found_by_its_key_and_kept_out_of_git(stored):
    workdir = Workdir(Path("task"))
    (rows,) = workdir.root.glob("*/*/rows.json")
    assert workdir.problem(Supernet.required(workdir).problem.key) == rows.parent
    with workdir.locked():
        assert f"/{rows.parts[1]}" in Path("task/.gitignore").read_text().splitlines()


def test_a_stored_winner_is_exported_again_over_its_stored_export(stored):
    before = json.loads(Path("export/tinysearch.json").read_text())
    result = tinysearch.export(workdir="task", out="export", profile="profile.json", overwrite=True)
    after = json.loads(Path("export/tinysearch.json").read_text())
    kept = ("format", "supernet", "arch", "device", "serving", "score")
    assert [after[name] for name in kept] == [before[name] for name in kept]
    assert result.budget_ms == after["devices"][0]["budget_ms"] == 50
    assert result.predicted_ms == after["devices"][0]["predicted_ms"] > 0


def test_a_general_workdir_its_checkpoint_and_an_unfinished_training(stored, reviews, capsys):
    result = tinysearch.finetune(workdir="general", arch="1-8-8-1-8", steps=8, token_budget=64)
    assert "carrying on from step 4" in capsys.readouterr().err
    assert tinysearch.train(model=result.path, data=reviews, steps=2).arch == result.arch


def test_a_newer_format_is_refused_by_name(stored):
    Path("task/state.json").write_text(f'{{"format": {FORMAT_VERSION + 1}}}')
    with pytest.raises(InputError, match=r"state\.json was written by a newer"):
        tinysearch.report(workdir="task")


def stored_work(workdir):
    """Each costly file, with what changes when it is written again."""
    files = (path for path in Path(workdir).glob("*/**/*") if path.is_file() and path.parent.name != "exports")
    notes = ("commands.json", "winners.json", "problems/*/record.json")
    costly = (path for path in files if not any(map(path.match, notes)))
    return {path: (path.stat().st_ino, path.read_bytes()) for path in costly}


def commands_in(fixture):
    with tarfile.open(FIXTURES / fixture) as archive:
        return [(fixture, *each) for each in json.load(archive.extractfile("commands.json")).items()]


@pytest.mark.parametrize(
    ("fixture", "workdir_name", "command"),
    [each for path in sorted(FIXTURES.glob("*-with-inputs.tar.gz")) for each in commands_in(path.name)],
    ids=lambda value: value.partition(" ")[0],
)
def test_repeating_a_stored_command_works_and_keeps_the_earlier_work(fixture, workdir_name, command, capsys):
    """These fixtures hold the models and the data too. The command may train again, beside what is there."""
    shutil.unpack_archive(FIXTURES / fixture)
    before = stored_work(workdir_name)
    again = ["--overwrite"] * command.startswith("run")
    status, _, err = call(capsys, *shlex.split(command), "--workdir", workdir_name, *again)
    assert status == 0, err
    assert before.items() <= stored_work(workdir_name).items()


def test_a_stored_export_is_retrained_only_with_test_rows(stored, reviews, refused):
    refused(["train", "--model", "export", "--data", reviews, "--steps", 1], "may have learnt", "--test")


def test_later_stages_reuse_the_stored_teacher_outputs_and_supernet(stored):
    before = stored_work("task")
    tinysearch.finetune(workdir="task", arch="1-8-8-1-8", steps=2)
    tinysearch.export(workdir="task", arch="1-8-8-1-8", out="again", profile="profile.json")
    after = stored_work("task")
    assert {path: after[path] for path in before} == before
    assert {path.parts[3] for path in after.keys() - before.keys()} == {"subnets"}


def test_a_stored_profile_is_found_for_its_device(stored):
    (path,) = Path("task/profiles").glob("*.json")
    timed = Profile.read(path).table
    found = Profile.kept_in(Workdir(Path("task")), LookupTable(timed.device, timed.serving, timed.route))
    assert found.path == path
    assert found.precisions == ("fp32",)
