"""The stages, one by one and together, on tiny real checkpoints."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

import tinysearch
from support import BAD, GOOD, TWO_CLASSES, VOCABULARY, call, make_rows, save_checkpoint, write_csv
from tinysearch.problem.loading import load_trained
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import Fit
from tinysearch.training.accelerator import Accelerator
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir


def test_each_verb_in_turn_gives_the_promised_keys(capsys, tuned_distilbert, reviews, tmp_path):
    test = write_csv(tmp_path / "test.csv", make_rows(60, seed=9))

    def verb(*arguments):
        code, result, err = call(capsys, *arguments, "--json")
        assert code == 0, err
        return result

    trained = verb("train", "--model", tuned_distilbert, "--data", reviews, "--test", test, "--steps", 80)
    assert (trained["rows"], trained["steps"]) == ({"train": 450, "valid": 50, "test": 60}, 80)
    assert set(verb("profile", "--device", "cpu", "--probes", 12, "--seq-len", 24)["errors"]) == {"fp32", "int8"}
    found = verb("search", "--latency", "30ms", "--trials", 5)
    assert found["measured_ms"] <= found["budget_ms"] == 30
    assert found["predicted_ms"] > 0
    assert found["serving"]["seq_len"] == 24
    assert found["score"] == max(finalist["score"] for finalist in found["finalists"])
    assert verb("finetune", "--steps", 20)["arch"] == found["arch"]
    exported = verb("export", "--out", "out")
    assert (exported["path"], exported["arch"], exported["precision"]) == ("out", found["arch"], found["precision"])
    assert exported["metric"] == "accuracy"
    assert min(exported["score"], exported["teacher_score"]) >= 0.9
    promised = {"rates": {}, "metric": "accuracy", "score": exported["score"], "rows": 60, "rows_cut": 0}
    scored = verb("eval", "out", "--data", test)
    assert {key: scored[key] for key in promised} == promised
    predictions = verb("predict", "out", "the film was great and lovely", "a dull and poor plot")["predictions"]
    assert [prediction["label"] for prediction in predictions] == ["1", "0"]
    assert all(0.5 < prediction["score"] <= 1 for prediction in predictions)
    benched = verb("bench", "out")
    assert min(benched["predicted_ms"], benched["measured_ms"]) > 0
    assert benched["serving"]["seq_len"] == 24


def test_load_runs_no_code_from_the_folder(exported):
    for each in shutil.copytree(exported.path, Path("copy")).rglob("*.py"):
        each.write_text("raise SystemExit('it ran')")
    code = "import tinysearch; print(tinysearch.load('.').predict('so great and fine')[0].label, float('1e-310') * 2)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd="copy", text=True) == "1 2e-310\n"


def test_the_export_folder_serves_without_tinysearch(exported):
    folder = exported.path
    snippet = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    snippet = snippet.replace(
        '"your text here"', '"so great and fine", "the cast was very poor and very dull", "a " * 99'
    )
    lines = subprocess.run(
        [sys.executable, "-c", snippet], cwd=folder, capture_output=True, text=True, check=True
    ).stdout
    assert re.findall(r"label='(.)'", lines)[:2] == ["1", "0"]

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = [(value.name, value.type, value.shape) for value in session.get_inputs()]
    assert inputs == [(name, "tensor(int64)", ["batch", "length"]) for name in ("input_ids", "attention_mask")]
    assert json.loads((folder / "config.json").read_text())["label2id"] == {"0": 0, "1": 1}
    assert json.loads((folder / "tinysearch.json").read_text())["format"] == 1
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.model_max_length == 40
    assert set(tokenizer("a film")) == {"input_ids", "attention_mask"}


def test_a_repeated_run_reuses_every_stage_and_a_new_budget_only_the_supernet(capsys, workdir, exported, tmp_path):
    out = shutil.copytree(exported.path, tmp_path / "out")
    weights = {path: path.stat().st_mtime_ns for path in workdir.rglob("weights.safetensors")}
    again = tinysearch.run(workdir=workdir, out=out, latency="50ms", trials=6)
    assert (again.arch, again.score) == (exported.arch, exported.score)
    assert {path: path.stat().st_mtime_ns for path in workdir.rglob("weights.safetensors")} == weights

    both = tinysearch.run(workdir=workdir, out="two", latency="40ms,60ms", trials=2, time="1s")
    assert [(str(each.path), each.budget_ms) for each in both.results] == [("two/40ms", 40), ("two/60ms", 60)]
    assert both.path == both.results[0].path
    assert len(list((workdir / "supernets").iterdir())) == 1


def test_a_plain_checkpoint_is_fine_tuned_on_pairs(plain_bert, tmp_path):
    firsts, seconds = make_rows(300, 0), make_rows(600, 1, ("no", "yes"))
    rows = [(f"{firsts[index // 2][0]} {index}", text, label) for index, (text, label) in enumerate(seconds)]
    rows = [(" ".join(word for word in a.split() if word not in GOOD + BAD), b, label) for a, b, label in rows]
    data = write_csv(tmp_path / "pairs.csv", rows, ("sentence1", "sentence2", "label"))

    result = tinysearch.run(model=plain_bert, data=data, arch="2-32-32-2-16", precision="fp32", steps=200)

    assert result.score >= 0.9
    names = [value.name for value in onnxruntime.InferenceSession(result.path / "model.onnx").get_inputs()]
    assert names == ["input_ids", "attention_mask", "token_type_ids"]
    pairs = [("the film is so", "the plot was great and fine"), ("the film is so", "the plot was poor and dull")]
    assert [each.label for each in tinysearch.predict(result.path, pairs).predictions] == ["yes", "no"]
    assert tinysearch.predict(result.path, [*pairs[0], *pairs[1]]) == tinysearch.predict(result.path, pairs)
    with pytest.raises(tinysearch.InputError, match="pairs of texts"):
        tinysearch.predict(result.path, "only one")


def test_a_teacher_of_another_family_labels_unlabeled_text(plain_bert, reviews, tmp_path):
    teacher = save_checkpoint(tmp_path / "albert", "albert", train_on=make_rows(400, 1), embedding_size=16)
    extra = write_csv(tmp_path / "extra.csv", [row[:1] for row in make_rows(70, 5)], ("text",))

    trained = tinysearch.train(
        model=plain_bert, teacher=teacher, data=reviews, unlabeled=extra, augment=False, pooling="mean", steps=150
    )
    result = tinysearch.export(arch="3-32-32-4-32", precision="fp32")

    # About a tenth of the unlabelled rows are kept apart by their lot.
    assert 55 < trained.rows_taught - trained.rows["train"] < 70
    assert min(result.score, result.teacher_score) >= 0.9
    assert result.teacher_ms is None
    with pytest.raises(tinysearch.InputError, match="--latency"):
        tinysearch.search(speedup="2x")


def test_classes_follow_the_files_labels_not_the_models_order(tuned_distilbert, tmp_path):
    data = write_csv(tmp_path / "named.csv", make_rows(200, 0, ("thumbs down", "approve")))
    label_map = {"thumbs down": "NEGATIVE", "approve": "POSITIVE"}
    tinysearch.train(model=tuned_distilbert, data=data, label_map=label_map, steps=2)
    result = tinysearch.export(arch="3-32-64-4-32", precision="fp32")
    assert result.score == result.teacher_score >= 0.9
    assert tinysearch.predict(result.path, "so great and superb").predictions[0].label == "approve"


def test_steps_and_a_seed_repeat_exactly_and_other_inputs_destroy_nothing(tuned_distilbert, reviews):
    def weights(**options):
        result = tinysearch.train(model=tuned_distilbert, data=reviews, steps=10, **options)
        return result, load_file(result.path / "weights.safetensors")["0/ffn/in"]

    (first, a), (_, b), (other, c) = weights(workdir="a"), weights(workdir="b"), weights(workdir="a", seed=1)
    np.testing.assert_array_equal(a, b)
    assert not np.array_equal(a, c)
    assert not other.reused
    back, _ = weights(workdir="a", seed=0)
    assert (back.reused, back.path) == (True, first.path)


def test_with_no_time_the_teacher_labels_few_rows_and_the_export_still_scores_it_on_all(
    capsys, tuned_distilbert, reviews
):
    trained = tinysearch.train(model=tuned_distilbert, data=reviews, time="0.01s", max_length=10)
    err = capsys.readouterr().err
    assert trained.rows_taught == 32
    assert "true labels serve for the rest" in err
    assert trained.rows_cut == sum(len(text.split()) > 8 for text, _ in make_rows(500, 0))
    assert f"{trained.rows_cut} of 500 rows are longer than 10 tokens" in err

    result = tinysearch.export(arch="3-32-64-4-32", precision="fp32")
    assert result.teacher_score == result.score
    assert len(load_file(next(trained.path.parents[1].glob("answers/*")))["test"]) == trained.rows["test"]


def test_a_size_limit_holds_and_a_trimmed_vocabulary_ships(capsys, workdir):
    found = tinysearch.search(workdir=workdir, max_size="45kB", vocab_size=80, trials=4)
    assert "Vocabulary trimmed to 80 tokens" in capsys.readouterr().err
    tinysearch.finetune(workdir=workdir, steps=60)
    result = tinysearch.export(workdir=workdir)
    assert (result.path / "model.onnx").stat().st_size == result.size_bytes <= found.size_bytes <= 45_000
    assert len(json.loads((result.path / "tokenizer.json").read_text())["model"]["vocab"]) == 80 < len(VOCABULARY)
    assert result.score >= 0.9


def test_max_drop_alone_finds_a_smaller_model_that_stays_close(workdir):
    found = tinysearch.search(workdir=workdir, max_drop="10%", trials=2)
    assert found.budget_ms is None
    assert found.score >= found.teacher_score - 0.1
    assert found.arch != Supernet.required(Workdir(workdir)).space.largest


def test_a_speedup_becomes_a_budget_and_the_study_is_kept(capsys, workdir):
    import optuna

    code, out, _ = call(
        capsys, "search", "--workdir", workdir, "--speedup", "0.01x", "--trials", 3, "--strategy", "tpe"
    )
    assert code == 0
    assert "Accuracy-latency front" in out
    assert "for the mean request" in out
    journal = next(workdir.rglob("0.01x-*.journal"))
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(journal)))
    trial = optuna.load_study(study_name="0.01x", storage=storage).trials[0]
    assert trial.constraints["latency"] < 0 < trial.user_attrs["predicted_ms"]


def test_a_worse_finetune_never_replaces_a_better_one(workdir):
    options = {"workdir": workdir, "arch": "1-16-16-1-8"}
    good = tinysearch.finetune(steps=100, **options)
    assert good.score > good.inherited_score or good.score == 1
    assert tinysearch.finetune(steps=1, start="pretrained", **options) == good


def test_with_no_supernet_search_shows_what_fits(capsys):
    code, found, err = call(
        capsys, "search", "--latency", "5ms", "--probes", 12, "--seq-len", 8, "--precision", "int8", "--json"
    )
    assert code == 0
    assert found["score"] is None
    assert found["measured_ms"] <= 5
    assert "BERT-tiny" in [model["name"] for model in found["front"]]
    assert "tinysearch train" in err


def test_bench_counts_parameters_as_the_paper_does_and_predicts_nothing_without_a_profile(tmp_path):
    result = tinysearch.bench(arch="kd-s4", seq_len=8)
    assert (result.parameters, result.predicted_ms) == (9_791_360, None)
    assert not list(tmp_path.iterdir())


def test_light_verbs_never_import_torch(exported, reviews):
    script = f"""
import sys, tinysearch
tinysearch.data({str(reviews)!r})
tinysearch.profile(probes=12, seq_len=4, precision="int8")
assert len(tinysearch.predict({str(exported.path)!r}, data={str(reviews)!r}).predictions) == 500
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tinysearch", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "finetune" in done.stdout
    assert not re.search(r"\| +(torch|numpy|pydantic|onnx|onnxruntime|optuna|sklearn)$", done.stderr, re.MULTILINE)


def test_unlabeled_rows_take_turns_with_labelled_ones_when_time_is_short(capsys, tuned_distilbert, reviews, tmp_path):
    extra = write_csv(tmp_path / "extra.csv", [row[:1] for row in make_rows(70, 5)], ("text",))
    trained = tinysearch.train(model=tuned_distilbert, data=reviews, unlabeled=extra, time="0.01s")
    assert f"16 of {trained.rows['train']} training rows, and 16 unlabeled" in capsys.readouterr().err

    loaded = load_supernet(Supernet.required(Workdir(tmp_path / "tinysearch-run")), TrainerConfig())
    labelled = loaded.trainer.training
    answered = np.isfinite(labelled.taught[:, 0])
    rows = trained.rows["train"]
    assert (len(labelled), answered.sum(), (labelled.targets >= 0).sum()) == (rows + 16, 32, rows)
    expected = loaded.accelerator.outputs(loaded.pretrained, loaded.pretrained.architecture, labelled.tokens)
    np.testing.assert_allclose(labelled.taught[answered], expected[answered], atol=1e-4)
    assert np.isfinite(loaded.validation.taught).all()


def test_a_supernet_that_had_no_time_is_not_reused_and_a_deleted_one_is_forgotten(tuned_distilbert, reviews):
    starved = tinysearch.train(model=tuned_distilbert, data=reviews, time="0.01s")
    assert starved.steps == 0
    again = tinysearch.train()
    assert not again.reused
    assert tinysearch.train().reused
    shutil.rmtree(again.path)
    assert tinysearch.bench(arch="1-8-8-1-8", seq_len=4).measured_ms > 0


@pytest.mark.parametrize(("family", "options"), [("gpt2", {"bos_token_id": 1, "eos_token_id": 1}), ("albert", {})])
def test_any_teacher_answers_a_batch_as_it_would_each_row(family, options, tmp_path):
    folder = save_checkpoint(tmp_path / family, family, randomise=True, **options)
    texts = [("a fine film",), ("so dull [PAD]",), ("the plot " * 30,), ("great",), ("was so poor",)]
    trained = load_trained(str(folder), "classification", 20, Accelerator(torch.device("cpu"), bf16=False))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        alone = [
            model(**tokenizer(text, truncation=True, max_length=20, return_tensors="pt")).logits for (text,) in texts
        ]
    np.testing.assert_allclose(
        trained.teacher(TWO_CLASSES, Fit((1, 0))).answer(texts), torch.cat(alone).flip(1), atol=1e-4
    )
    assert trained.classes == ("NEGATIVE", "POSITIVE")


def test_export_keeps_to_the_searchs_settings_whatever_was_profiled_since(workdir, exported):
    other = "fp32" if exported.precision == "int8" else "int8"
    tinysearch.profile(workdir=workdir, threads=2, precision=other, probes=12, seq_len=4)
    result = tinysearch.export(workdir=workdir)
    assert (result.precision, result.serving, result.budget_ms) == (exported.precision, exported.serving, 50)
    assert tinysearch.export(workdir=workdir, batch=2).budget_ms is None


def test_the_fastest_model_ships_inherited_weights_if_further_training_strays(capsys, workdir):
    found = tinysearch.search(workdir=workdir, max_drop="10%", trials=1)
    path = tinysearch.finetune(workdir=workdir, steps=2).path / "weights.safetensors"
    weights = load_file(path)
    save_file(weights | {"head/out": -weights["head/out"]}, path)
    result = tinysearch.export(workdir=workdir)
    assert "Exporting inherited" in capsys.readouterr().err
    assert result.arch == found.arch
    assert result.score > 0.7


def test_real_rows_make_up_about_half_of_the_training_rows(workdir):
    labelled = load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig()).trainer.training
    assert len(labelled) > 3 * 400
    assert (labelled.targets >= 0).mean() == pytest.approx(0.5, abs=0.07)


def test_only_a_large_subnet_tries_a_refit_against_a_trained_supernet(workdir):
    path = next(workdir.glob("supernets/*/weights.safetensors"))
    weights = load_file(path)
    save_file(weights | {"head/out": -weights["head/out"]}, path)
    assert tinysearch.finetune(workdir=workdir, arch="3-32-48-4-32", steps=10).start == "refit"
    assert tinysearch.finetune(workdir=workdir, arch="1-32-16-1-8", steps=10).start == "supernet"
