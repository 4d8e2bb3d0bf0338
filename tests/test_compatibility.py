"""What each format version wrote still opens, whole and from another place."""

import shutil
from pathlib import Path

import pytest

import tinysearch
from tinysearch import InputError
from tinysearch.workdir import FORMAT_VERSION

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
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


def test_a_general_workdir_its_checkpoint_and_an_unfinished_training(stored, reviews, capsys):
    result = tinysearch.finetune(workdir="general", arch="1-8-8-1-8", steps=8, token_budget=64)
    assert "carrying on from step 4" in capsys.readouterr().err
    assert tinysearch.train(model=result.path, data=reviews, steps=2).arch == result.arch


def test_a_newer_format_is_refused_by_name(stored):
    Path("task/state.json").write_text(f'{{"format": {FORMAT_VERSION + 1}}}')
    with pytest.raises(InputError, match=r"state\.json was written by a newer"):
        tinysearch.report(workdir="task")
