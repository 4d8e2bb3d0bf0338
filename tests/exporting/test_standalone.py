"""The card, followed in an empty environment with the newest versions that its requirements allow."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path
from urllib.request import urlopen

import pytest
from tokenizers import AddedToken

import task_data
import tinysearch
from support import make_rows, save_embedder
from tinysearch.runtime.tokenizer import SplitterV0
from tokenizer_kinds import KINDS, long_rows, trained, with_specials

pytestmark = pytest.mark.system

SERVER_PAGE = (Path(__file__).parents[2] / "docs/server.md").read_text()
TEXTS = ["A great film", "", "So  dull, naïve ☃ [SEP] zzfine!", "the plot was so " * 30 + "LOVELY, and this"]
JOBS = {
    "classification": {"reject": "30%"},
    "windows": {"long_text": "max", "max_fpr": "20%", "precision": "int8"},
    "multilabel": {},
    "regression": {},
    "ranking": {},
    "embedding": {},
    "tagging": {},
    "qa": {},
}
REPORT = """
import dataclasses, json, sys, tokenizers
print(json.dumps([tokenizers.__version__, [dataclasses.asdict(each) for each in model.predict(json.load(sys.stdin))]]))
"""


@pytest.fixture(scope="module")
def export_of(tmp_path_factory, tuned_distilbert, reviews):
    @cache
    def run(job):
        root = tmp_path_factory.mktemp(job)
        data = reviews if job in ("classification", "windows") else task_data.write(job, root)
        model = save_embedder(root / "model", prompts={"query": "so "}) if job == "embedding" else tuned_distilbert
        options = {"arch": "2-32-64-4-32", "steps": 8, "augment": False, "precision": "fp32"} | JOBS[job]
        return tinysearch.run(workdir=root / "work", model=model, data=data, out=root / "export", **options).path

    return run


@pytest.fixture(scope="module")
def python_for(tmp_path_factory):
    made = {}

    def install(folder):
        if (needs := (folder / "requirements.txt").read_text()) not in made:
            made[needs] = (root := tmp_path_factory.mktemp("empty")) / "bin/python"
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
            follow(made[needs], folder, re.search(r"`(pip install .*?)`", (folder / "README.md").read_text())[1])
            assert sum(each.lstat().st_size for each in root.rglob("*")) < 250e6
        return made[needs]

    return install


def follow(python, folder, line):
    subprocess.run([sys.executable, "-m", "pip", "-q", "--python", python, *line.split()[1:]], cwd=folder, check=True)


def block(text, language):
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


@pytest.mark.parametrize("job", JOBS)
def test_its_first_block_gives_exactly_what_load_gives(job, export_of, python_for):
    model = tinysearch.load(folder := export_of(job))
    is_pair, code = job in ("ranking", "qa"), block((folder / "README.md").read_text(), "python")
    rows = [["was the film so", each] for each in TEXTS] + [TEXTS[::-3]] if is_pair else TEXTS
    example = ("the first text", "the second text") if is_pair else "your text here"
    command = [python_for(folder), "-c", code + REPORT]
    printed = subprocess.check_output(command, cwd=folder, input=json.dumps(rows), text=True)
    first, (version, answers) = printed.splitlines()[0], json.loads(printed.splitlines()[1])
    assert first == str(model.predict([example])[0])
    assert answers == json.loads(json.dumps(list(map(asdict, model.predict(rows)))))
    assert version[0] == ("0" if job in ("tagging", "qa") else "1")


@pytest.mark.parametrize("job", ["tagging", "qa"])
def test_a_model_of_spans_refuses_tokenizers_1(job, export_of, python_for):
    command = [python_for(export_of("classification")), "-c", "import tinysearch_runtime as it; it.load('.')"]
    error = subprocess.run(command, cwd=export_of(job), capture_output=True, text=True, check=False).stderr
    assert 'tokenizers 1.x does not say. Run `pip install "tokenizers<1"`.' in error


@pytest.mark.parametrize("end", ["right", "left"])
@pytest.mark.parametrize("kind", KINDS)
def test_tokenizers_1_finds_the_same_tokens(kind, end, export_of, python_for):
    code = """import json, sys; from tinysearch_runtime.tokenizer import splitter_of
splitter = splitter_of((given := json.load(sys.stdin))[0], 24)
read = splitter.tokens(list(map(tuple, given[1])))
print(json.dumps([type(splitter).__name__, [each.tolist() for each in read.ids], read.second_starts.tolist()]))"""
    folder, tokenizer, rows = export_of("classification"), with_specials(trained(kind)), long_rows(kind)
    tokenizer.add_tokens([AddedToken(each, normalized=False) for each in "🤯語"])
    tokenizer.enable_truncation(24, direction=end)
    given, wanted = json.dumps([tokenizer.to_str(), rows]).encode(), SplitterV0(tokenizer).tokens(rows)
    found = json.loads(subprocess.check_output([python_for(folder), "-c", code], cwd=folder, input=given))
    assert found == ["SplitterV1", [each.tolist() for each in wanted.ids], wanted.second_starts.tolist()]


@pytest.mark.parametrize("source", ["card", "container"])
def test_the_server_runs_as_written(source, export_of, python_for):
    python = python_for(folder := export_of("classification"))
    if source == "card":
        installing, serving = block((folder / "README.md").read_text(), "sh").splitlines()
        line = shlex.split(serving)
    else:
        recipe = dict(each.split(" ", 1) for each in block(SERVER_PAGE, "dockerfile").splitlines())
        installing, line = recipe["RUN"], json.loads(recipe["CMD"])
    follow(python, folder, installing)
    line = [python, *line[1:], "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(line, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stderr.readline())[0]
            best = json.load(urlopen(f"{address}/predict", json.dumps({"inputs": TEXTS[0]}).encode()))[0]
        finally:
            server.terminate()
    assert server.returncode == 0
    assert best["score"] == tinysearch.load(folder).predict(TEXTS[0])[0].score


def test_the_lambda_handler_answers_and_refuses(export_of, python_for):
    folder, texts = export_of("classification"), [text for text, _ in make_rows(3, 1)]
    events = [{"body": json.dumps({"inputs": texts})}, {"body": "{"}, {"body": '{"inputs": 3}'}, {}]
    code = block(SERVER_PAGE, "py") + f"print(json.dumps([handler(each, None) for each in {events}]))"
    good, *bad = json.loads(subprocess.check_output([python_for(folder), "-c", code], cwd=folder))
    assert json.loads(good["body"]) == list(map(asdict, tinysearch.load(folder).predict(texts)))
    assert [each["statusCode"] for each in (good, *bad)] == [200, 400, 400, 400]
