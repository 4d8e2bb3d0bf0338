"""Bad input stops with one message that gives cause and cure, and loses nothing."""

import json
import shutil

import pytest
import torch

import tinysearch
from support import call, make_rows, save_checkpoint, write_csv
from tinysearch.workdir import Workdir


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        (["--data", "absent.csv"], ["absent.csv"]),
        (["--test", "absent.tsv"], ["absent.tsv"]),
        (["--model", "nobody/nothing"], ["nobody/nothing", "spelling"]),
        (["--model", "."], ["save_pretrained"]),
        (["--text", "txet"], ["txet", "'text'"]),
        (["--latency", "20"], ["no unit", "20ms"]),
        (["--time", "10"], ["no unit", "10m"]),
        (["--time", "1m", "--steps", "5"], ["only one"]),
        (["--max-length", "500"], ["at most 40"]),
        (["--seq-len", "500"], ["at most 40"]),
        (["--device", "tpu"], ["tpu", "cpu"]),
        (["--task", "poetry"], ["classification"]),
        (["--label-map", "0=NEGATIVE"], ["leaves out 1"]),
        (["--label-map", "0=NEGATIVE,1=POSTIVE"], ["Did you mean 'POSITIVE'"]),
        (["--vocab-size", "5"], ["alphabet"]),
        (["--arch", "2-32-32-2-16"], ["one or the other"]),
        (["--config", "quik"], ["quick", "thorough"]),
        (["--latncy", "5ms"], ["--latency"]),
    ],
)
def test_run_refuses_before_any_long_work(refused, tuned_distilbert, reviews, flags, phrases):
    refused(["run", "--model", tuned_distilbert, "--data", reviews, "--latency", "9ms", *flags], *phrases)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_an_absent_accelerator(refused, tuned_distilbert, reviews):
    refused(["train", "--model", tuned_distilbert, "--data", reviews, "--accelerator", "cuda"], "not available", "cpu")


def test_unsupported_models(refused, reviews, plain_bert, tmp_path):
    decoder = save_checkpoint(tmp_path / "gpt2", "gpt2", head=False, bos_token_id=0, eos_token_id=0)
    refused(["train", "--model", decoder, "--data", reviews], "gpt2", "bert, distilbert, roberta")
    causal = save_checkpoint(tmp_path / "causal", "bert", head=False, is_decoder=True)
    refused(["train", "--model", causal, "--data", reviews], "decoder")
    refused(["train", "--model", plain_bert, "--teacher", decoder, "--data", reviews], "no trained classification head")

    broken = shutil.copytree(plain_bert, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"not weights")
    refused(["train", "--model", broken, "--data", reviews], "Cannot load the weights")
    (broken / "tokenizer.json").unlink()
    refused(["train", "--model", broken, "--data", reviews], "tokenizer")


def test_a_single_class(refused, plain_bert, tmp_path):
    data = write_csv(tmp_path / "one.csv", make_rows(40, 0, ("same", "same")))
    refused(["train", "--model", plain_bert, "--data", data], "single class")


@pytest.mark.parametrize(
    ("labels", "advice"), [(("1", "0"), "0=POSITIVE,1=NEGATIVE"), (("meh", "wow"), "meh=NEGATIVE,wow=POSITIVE")]
)
def test_a_doubtful_match_of_classes_says_how_to_state_it(refused, tuned_distilbert, tmp_path, labels, advice):
    data = write_csv(tmp_path / "rows.csv", make_rows(100, 0, labels))
    refused(["train", "--model", tuned_distilbert, "--data", data], f"--label-map {advice}", "--new-head")


@pytest.mark.parametrize("verb", ["finetune", "export"])
def test_an_architecture_outside_the_space(refused, workdir, verb):
    arguments = [verb, "--workdir", workdir, "--arch"]
    refused([*arguments, "2-64-32-8-16"], "hidden is 64, allowed 1 to 32", "heads is 8, allowed 1 to 4")
    refused([*arguments, "4-32-32-2-32"], "4 layers", "head size")
    refused([*arguments, "2-32-32-3-16"], "multiple of the heads")


def test_an_impossible_budget_exits_3_and_names_what_is_possible(refused, workdir):
    refused(["search", "--workdir", workdir, "--latency", "1us"], "the fastest possible is", " ms", code=3)
    refused(["search", "--workdir", workdir, "--max-size", "1kB"], "the smallest possible is", code=3)
    refused(["run", "--workdir", workdir, "--latency", "1us", "--steps", 7], "the fastest possible is", code=3)


def test_an_export_over_its_budget_is_not_written(refused, workdir, tmp_path):
    path = next(workdir.rglob("winners.json"))
    winners = json.loads(path.read_text())
    winners["results"][0]["devices"][0]["budget_ms"] = 1e-4
    path.write_text(json.dumps(winners))
    refused(["export", "--workdir", workdir, "--out", "out"], "over the budget", code=3)
    assert not (tmp_path / "out").exists()


def test_a_large_drop_warns_and_max_drop_makes_it_a_failure(capsys, refused, tuned_distilbert, reviews, tmp_path):
    tinysearch.train(model=tuned_distilbert, data=reviews, steps=1)
    arguments = ["export", "--arch", "1-1-1-1-1", "--out", "out"]
    refused([*arguments, "--max-drop", "2%"], "below the teacher's", code=3)
    assert not (tmp_path / "out").exists()
    code, _, err = call(capsys, *arguments)
    assert code == 0
    assert "Warning: The model scores" in err


def test_replacing_a_different_export_needs_overwrite(refused, workdir, exported, tmp_path):
    out = shutil.copytree(exported.path, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    before = (out / "model.onnx").read_bytes()
    tinysearch.export(workdir=workdir, out=out)

    refused(["export", "--workdir", workdir, "--out", out, "--arch", "1-16-16-1-8"], "--overwrite")
    refused(["run", "--workdir", workdir, "--out", out, "--latency", "7ms"], "--overwrite")
    assert (out / "model.onnx").read_bytes() == before

    tinysearch.export(workdir=workdir, out=out, arch="1-16-16-1-8", overwrite=True)
    assert (out / "model.onnx").read_bytes() != before
    assert (out / "notes.txt").read_text() == "mine"


def test_files_that_are_not_an_export_are_never_replaced(refused, workdir, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    refused(["export", "--workdir", workdir, "--out", ".", "--overwrite"], "no export wrote", "README.md")
    refused(["export", "--workdir", workdir, "--out", "README.md/below"], "is a file")
    assert (tmp_path / "README.md").read_text() == "mine"


def test_stages_out_of_order_name_the_command_to_run(refused):
    refused(["finetune"], "tinysearch train")
    refused(["export"], "tinysearch train")
    refused(["search"], "--latency 20ms")
    refused(["train"], "needs --data")
    refused(["bench"], "--arch")
    refused(["predict", ".", "some text"], "tinysearch export")


def test_damaged_and_newer_artefacts_are_named(refused, workdir, exported, tmp_path):
    out = shutil.copytree(exported.path, tmp_path / "out")
    (out / "model.onnx").write_bytes(b"cut short")
    refused(["predict", out, "text"], "model.onnx", "tinysearch export")
    (out / "tinysearch.json").write_text('{"format": 99}')
    refused(["predict", out, "text"], "newer tinysearch")
    next(workdir.glob("supernets/*/weights.safetensors")).write_bytes(b"cut short")
    refused(["finetune", "--workdir", workdir, "--arch", "1-16-16-1-8"], "weights.safetensors", "damaged")


def test_one_command_at_a_time_writes_to_a_workdir(refused, workdir):
    with Workdir(workdir).locked():
        refused(["finetune", "--workdir", workdir], "Another command")


def test_eval_refuses_labels_that_are_all_unknown_and_counts_some_as_wrong(capsys, refused, exported, tmp_path):
    refused(["eval", exported.path, "--data", write_csv(tmp_path / "a.csv", make_rows(20, 0, "xy"))], "lacks")
    half = tinysearch.eval(exported.path, data=write_csv(tmp_path / "b.csv", make_rows(20, 0, "02")))
    assert half.score <= 0.5
    assert "10 rows have labels that the model lacks" in capsys.readouterr().err


def test_with_json_an_error_is_still_one_object(capsys):
    code, out, _ = call(capsys, "data", "absent.csv", "--json")
    assert code == out["exit_code"] == 2


def test_users_text_stays_text_in_the_terminal(capsys, tmp_path):
    rows = [("[bold]loud[/] :smile: words here", "[/a"), ("some \x1b[2Jclearing words here", "b")] * 6
    code, out, _ = call(capsys, "data", write_csv(tmp_path / "rows.csv", rows))
    assert code == 0
    assert "[bold]loud[/] :smile:" in out
    assert "\x1b" not in out


@pytest.mark.parametrize("flag", ["--valid", "--test"])
def test_a_held_out_file_with_none_of_the_training_labels(refused, plain_bert, reviews, tmp_path, flag):
    other = write_csv(tmp_path / "other.csv", make_rows(20, 3, ("neg", "pos")))
    refused(["train", "--model", plain_bert, "--data", reviews, flag, other], "'neg'", f"leave out {flag}")


def test_several_budgets_replace_a_single_export_and_one_failure_spares_the_rest(refused, workdir, exported, tmp_path):
    out = shutil.copytree(exported.path, tmp_path / "out")
    path = next(workdir.rglob("winners.json"))
    winners = json.loads(path.read_text())
    (found,) = winners["results"]
    winners["results"].insert(0, found | {"budget": "tight", "devices": [found["devices"][0] | {"budget_ms": 1e-4}]})
    path.write_text(json.dumps(winners))
    refused(["export", "--workdir", workdir, "--out", out], "--overwrite")
    refused(["export", "--workdir", workdir, "--out", out, "--overwrite"], "tight", "50ms was written", code=3)
    assert [each.name for each in out.iterdir()] == ["50ms"]


def test_texts_take_the_place_of_a_config_files_data(exported, tmp_path):
    (tmp_path / "my.yaml").write_text("data: absent.csv")
    assert len(tinysearch.predict(exported.path, "a fine film", config="my.yaml").predictions) == 1
