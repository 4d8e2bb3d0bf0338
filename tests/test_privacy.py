"""With default settings, no library reports to its maker, and Git is offered none of the user's rows."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tinysearch_latency
from tinysearch.workdir import Workdir

SWITCHES = "ORT_DISABLE_TELEMETRY HF_HUB_DISABLE_TELEMETRY HF_UPDATE_DOWNLOAD_COUNTS DISABLE_SAFETENSORS_CONVERSION"
# The process ends before onnxruntime is imported, so even a failing test reports nothing.
WATCH = """
import os, runpy, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watch())
"""
IMPORTERS = {
    "tool": "import tinysearch.profiling.devices, tinysearch.runtime.session",
    "export": "import tinysearch_runtime.session",
    "worker": f"runpy.run_path({str(Path(tinysearch_latency.__file__).with_name('worker.py'))!r})",
}


def printed(code, folder=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in SWITCHES.split()}
    return subprocess.check_output([sys.executable, "-Bc", code], env=inherited | variables, cwd=folder, text=True)


@pytest.mark.parametrize("importer", IMPORTERS)
def test_telemetry_is_off_before_onnxruntime_is_imported_unless_the_user_says(importer, exported):
    assert printed(WATCH + IMPORTERS[importer], exported.path) == "1\n"
    assert printed(WATCH + IMPORTERS[importer], exported.path, ORT_DISABLE_TELEMETRY="0") == "0\n"


def test_the_hub_libraries_report_nothing_and_ask_for_no_conversion():
    code = """import os, tinysearch, datasets, huggingface_hub
print(huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS)
print(os.environ["DISABLE_SAFETENSORS_CONVERSION"])"""
    assert printed(code).split() == ["True", "False", "1"]


def test_git_sees_nothing_of_a_workdir_but_the_users_own_files(workdir):
    for name in ("notes.txt", "inputs/rows.jsonl", "to-label-0a1b2c.csv", "report.html"):
        (workdir / name).parent.mkdir(exist_ok=True)
        (workdir / name).write_text("a row")
    subprocess.run(["git", "init", "--quiet"], cwd=workdir, check=True)
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=workdir, text=True)
    assert listed.split() == ["notes.txt"]


def test_a_users_own_gitignore_is_left_alone(tmp_path):
    (tmp_path / ".gitignore").write_text("mine\n")
    with Workdir(tmp_path).locked():
        assert (tmp_path / ".gitignore").read_text() == "mine\n"
