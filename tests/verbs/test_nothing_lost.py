"""What the user wrote survives, and what has gone wrong is named."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tinysearch
from support import edit_json, make_rows, make_tokenizer, worker_with, write_csv
from tinysearch import InputError, TinysearchError
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.tokenization import cutting_at, tokenize
from tinysearch.workdir import Workdir
from tinysearch.workdir.export_folder import remove_export

OTHER = {"arch": "1-16-16-1-8", "overwrite": True}


@pytest.fixture
def out(exported, tmp_path):
    return shutil.copytree(exported.path, tmp_path / "out")


@pytest.mark.parametrize("has_digests", [True, False])
def test_an_edited_card_outlives_every_export(workdir, out, has_digests):
    card = (out / "README.md").read_text() + "Mine."
    (out / "README.md").write_text(card)
    if not has_digests:
        edit_json(out / "tinysearch.json", digests=None)
    for _ in range(2):
        tinysearch.export(workdir=workdir, out=out)
        assert (out / "README.md").read_text() == card
    for _ in range(2):
        tinysearch.export(workdir=workdir, out=out, **OTHER)
    assert "Mine." not in (out / "README.md").read_text()
    assert [each.read_text() for each in out.glob("README.md.*")] == [card]


@pytest.mark.parametrize("name", ["config.json", "tinysearch.json"])
def test_another_edited_file_needs_overwrite_and_is_then_kept(workdir, out, name):
    for note in ("first", "second"):
        edit_json(out / name, note=note)
        with pytest.raises(InputError, match=rf"{name}, changed since.*--overwrite"):
            tinysearch.export(workdir=workdir, out=out)
        tinysearch.export(workdir=workdir, out=out, overwrite=True)
    assert [json.loads(each.read_text())["note"] for each in sorted(out.glob("*.edited*"))] == ["first", "second"]


def test_without_digests_only_an_edited_tokenizer_is_copied(workdir, out):
    for change in ({}, {"normalizer": {"type": "NFC"}}):
        edit_json(out / "tinysearch.json", digests=None)
        edit_json(out / "tokenizer.json", **change)
        tinysearch.export(workdir=workdir, out=out)
        assert [each.name for each in out.glob("*.edited*")] == ["tokenizer.json.edited"] * bool(change)


ROW = {"id": 17, "text": " a great film", "ok": True, "meta": {"a": [0.5, None]}, "note": None, "x": 1.5, "code": "007"}


@pytest.mark.parametrize("form", ["jsonl", "json", "parquet", "objects"])
def test_predictions_in_json_lines_keep_each_values_type(exported, form):
    Path("in.jsonl").write_text(f"{json.dumps(ROW)}\n" * 2)
    Path("in.json").write_text(json.dumps({"rows": [ROW] * 2}))
    pd.DataFrame([ROW] * 2).to_parquet("in.parquet")
    tinysearch.predict(exported.path, data=[ROW] * 2 if form == "objects" else f"in.{form}", out="out.jsonl")
    written = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert json.dumps({name: written[name] for name in ROW}) == json.dumps(ROW)
    assert written["predicted_label"] == "1"


def test_a_dict_is_a_row_and_other_things_are_refused(exported):
    model = tinysearch.load(exported.path)
    wanted = model.predict("a great film")
    assert model.predict({"id": 1, "text": "a great film"}) == model.predict([{"text": "a great film"}]) == wanted
    assert list(tinysearch.predict(exported.path, {"text": "a great film"}).predictions) == wanted
    for given_, cause in [
        ({"body": "a"}, "has no 'text'"),
        (None, "Cannot predict on None"),
        (["a", None], "a text that is missing"),
        (pd.DataFrame({"a": ["a"], "b": ["b"]}), "give the text column alone"),
        (b"a", "a bytes"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.predict(given_)


@given(
    st.lists(
        st.sampled_from(["great ", "plot", " " * 30_000, "the film was dull " * 2000, "x" * 25_000]),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(["left", "right"]),
)
def test_a_huge_text_gives_the_tokens_of_all_of_it(parts, end):
    tokenizer, text = cutting_at(make_tokenizer().backend_tokenizer, None), "".join(parts)
    tokenizer.enable_truncation(16, direction=end)
    assert tokenize(tokenizer, [(text,)]).ids[0].tolist() == tokenizer.encode(text).ids


def test_only_the_start_of_a_huge_text_reaches_the_tokenizer(monkeypatch):
    real, seen = SplitterV0._ids, []
    monkeypatch.setattr(SplitterV0, "_ids", lambda self, texts: seen.extend(map(len, texts)) or real(self, texts))
    tokenizer = cutting_at(make_tokenizer().backend_tokenizer, 16)
    assert tokenize(tokenizer, [("great film " * 10**6,)]).lengths.tolist() == [16]
    assert max(seen) <= 500


def test_int8_in_batches_is_warned_of(workdir, capsys):
    tinysearch.export(workdir=workdir, arch="1-16-16-1-8", precision="int8", batch=4, out="out")
    assert "depends on the other rows" in capsys.readouterr().err
    assert "depends on the other rows" in Path("out/README.md").read_text()


def test_status_names_every_damaged_file_with_a_cure(workdir):
    out = tinysearch.export(workdir=workdir, out="out", format="onnx,hf").path
    stored = [each for each in workdir.glob("*/**/*") if each.suffix in (".json", ".safetensors")]
    files = [*stored, *(each for each in out.iterdir() if each.is_file() and each.suffix != ".md")]
    assert not tinysearch.status(workdir=workdir).damaged
    assert {"rows.json", "tokenizer.json", "model.onnx"} <= {each.name for each in files}
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        faults = [each for each in tinysearch.status(workdir=workdir).damaged if path.name in each]
        assert any(cure in " ".join(faults) for cure in ("Delete", "`tinysearch ")), path
        path.write_bytes(whole)


def test_one_changed_byte_in_the_graph_is_noticed(out):
    content = bytearray((out / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (out / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.onnx .*export --overwrite"):
        tinysearch.load(out)


def test_later_stages_refuse_a_data_file_that_changed_until_it_is_trained_on(plain_bert, refused):
    changed = "rows.csv has changed since training"
    tinysearch.train(model=plain_bert, data=write_csv(Path("rows.csv"), make_rows(60, 0)), steps=1)
    os.utime("rows.csv", (0, 0))
    assert changed not in tinysearch.status().next
    write_csv(Path("rows.csv"), make_rows(60, 0, "ab"))
    assert changed in tinysearch.status().next
    for verb in ("search", "evolve", "finetune", "export"):
        refused([verb], changed, "tinysearch train")
    tinysearch.train(steps=1)
    assert tinysearch.finetune(arch="1-16-16-1-8", steps=1).steps == 1


@pytest.mark.parametrize("content", ['{"latency": "5ms"}', '{"format": "onnx"}', "latency: 5ms", ""])
@pytest.mark.parametrize("others", [(), ("README.md", "config.json")])
def test_a_file_with_the_manifests_name_does_not_make_a_folder_an_export(content, others, workdir, refused):
    (folder := Path("project")).mkdir()
    files = {"tinysearch.json": content} | dict.fromkeys(others, "mine")
    for name, text in files.items():
        (folder / name).write_text(text)
    for flags in ([], ["--overwrite"]):
        refused(["export", "--workdir", workdir, "--out", folder, *flags], "tinysearch.json, which no export wrote")
    remove_export(folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == files


@pytest.mark.parametrize(
    "flag",
    [
        "--threads",
        "--batch",
        "--seq-len",
        "--probes",
        "--trials",
        "--steps",
        "--max-length",
        "--chunks",
        "--draws",
        "--token-budget",
        "--learning-rate",
    ],
)
def test_an_absurd_number_is_refused_at_once(flag, refused):
    refused(["run", flag, 10**12], flag)


def test_a_flag_that_made_a_command_fail_is_not_remembered(workdir, capsys):
    before = Workdir(workdir).remembered()
    with pytest.raises(TinysearchError):
        tinysearch.search(workdir=workdir, latency="0.001ms", batch=3, probes=12, trials=1)
    assert Workdir(workdir).remembered() == before
    Workdir(workdir).remember({"batch": 10**9})
    tinysearch.report(workdir=workdir)
    assert "remembers is passed over. --batch" in capsys.readouterr().err


def test_a_full_disk_on_the_device_is_called_that(exported, tmp_path):
    limited = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
"""
    with pytest.raises(TinysearchError, match=r"the disk is full.*TMPDIR"):
        tinysearch.bench(exported.path, via=worker_with(tmp_path, limited))


@pytest.mark.system
def test_a_worker_in_a_long_run_dies_with_its_parent(exported, tmp_path):
    stuck = f"""
def run(*_):
    open({str(tmp_path / "pid")!r}, "w").write(str(os.getpid()))
    time.sleep(120)
onnxruntime.InferenceSession.run = run
"""
    parent = subprocess.Popen(
        [sys.executable, "-m", "tinysearch", "bench", exported.path, "--via", worker_with(tmp_path, stuck)]
    )

    def eventually(holds):
        return any(holds() or time.sleep(0.1) for _ in range(400))

    assert eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    parent.send_signal(signal.SIGKILL)
    parent.wait()
    state = ["ps", "-o", "stat=", "-p", (tmp_path / "pid").read_text()]
    assert eventually(lambda: subprocess.run(state, capture_output=True, text=True).stdout.strip()[:1] in ("", "Z"))
