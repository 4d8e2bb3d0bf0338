"""Each task, from a file through every stage to predictions."""

import json
import random
import re
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import transformers

import task_data
import tinysearch
from support import BAD, GOOD, call, make_rows, save_checkpoint, save_embedder, write_csv
from task_data import sentence
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir

WHOLE = "3-32-64-4-32"
LONG = "the plot was so " * 20
QUICK = {"precision": "fp32", "probes": 12, "trials": 2, "seq_len": 16, "token_budget": 256}
# The metric, a score that guessing does not reach, and an input.
TASKS = {
    "multilabel": ("micro_f1", 0.9, "a great and dull film"),
    "regression": ("spearman", 0.8, "a great film"),
    "ranking": ("ndcg@10", 0.95, ("the film", "a great film")),
    "tagging": ("entity_f1", 0.9, f"So  dull, {LONG}zzfine!"),
    "qa": ("f1", 0.9, ("was the film so", f"{LONG}LOVELY, and this")),
    "embedding": ("agreement", 0.95, "a great film"),
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tuned_distilbert):
    @cache
    def run(task):
        root = tmp_path_factory.mktemp(task)
        data, prompts = task_data.write(task, root), {"query": "so ", "document": "this "}
        model = save_embedder(root / "model", prompts=prompts) if task == "embedding" else tuned_distilbert
        options = {"space": "stock", "format": "onnx,hf", "latency": "50ms", "steps": 200, "augment": False} | QUICK
        return tinysearch.run(workdir=root / "work", model=model, data=data, out=root / "export", **options), data

    return run


@pytest.mark.parametrize("task", TASKS)
def test_a_task_is_inferred_learnt_exported_and_served(finished, task, capsys):
    (result, data), (metric, least, example) = finished(task), TASKS[task]
    assert (result.task, result.metric) == (task, metric)
    assert min(result.score, result.teacher_score) > least
    if task != "embedding":
        scored = tinysearch.eval(result.path, data=data)
        assert (scored.metric, scored.rows_cut) == (metric, 0)
        assert scored.score > least

    [prediction] = tinysearch.load(result.path).predict([example])

    CHECKS[task](prediction, example)
    words = [example] if isinstance(example, str) else example
    assert call(capsys, "predict", result.path, *words)[1].count("\n") == 1
    printed = call(capsys, "predict", result.path, *words, "--json")[1]["predictions"][0]
    assert printed.keys() == vars(prediction).keys()
    onnx, torch = (tinysearch.load(result.path, backend=each) for each in ("onnx", "torch"))
    rows = onnx.as_rows([example])
    np.testing.assert_allclose(torch.outputs(rows)[0][0], onnx.outputs(rows)[0][0], atol=1e-3, rtol=1e-4)
    snippet = re.search(r"```python\n(.*?)```", (result.path / "README.md").read_text(), re.DOTALL)[1]
    assert subprocess.run([sys.executable, "-c", snippet], cwd=result.path, capture_output=True, check=True).stdout
    if task == "embedding":
        check_embedder(result.path, data.parent)
    else:
        check_teaching_without_labels(task, result.path, data)


def check_multilabel(prediction, _):
    assert prediction.labels == ("blame", "praise")
    assert min(prediction.scores.values()) > 0.5


def check_regression(prediction, _):
    assert prediction.score == pytest.approx(5600, abs=100)


def check_ranking(prediction, _):
    assert prediction.score > 0


def check_tagging(prediction, text):
    assert [(each.label, each.text) for each in prediction.spans] == [("bad", "dull"), ("good", "zzfine")]
    assert [(each.start, each.end) for each in prediction.spans] == [(4, 8), (len(text) - 7, len(text) - 1)]


def check_qa(prediction, pair):
    assert (prediction.answer, prediction.start, prediction.end) == ("LOVELY", len(LONG), len(LONG) + 6)


def check_embedding(prediction, _):
    assert np.linalg.norm(prediction.embedding) == pytest.approx(1)


CHECKS = {task: globals()[f"check_{task}"] for task in TASKS}


def check_embedder(export, root):
    """Its vectors are in the teacher's space, under the teacher's prefixes."""
    model, teacher = tinysearch.load(export), transformers.pipeline("feature-extraction", str(root / "model"))
    for role, prefix in (("query", "so "), ("passage", "this ")):
        wanted, plain = (np.mean(teacher(start + "a poor film")[0], 0) for start in (prefix, ""))
        ours = model.predict("a poor film", role=role)[0].embedding
        assert ours @ wanted / np.linalg.norm(wanted) > max(0.95, ours @ plain / np.linalg.norm(plain))
    texts = [sentence(random.Random(seed), "fine", "dull") for seed in range(12)]
    rated = [*((text, text, 5) for text in texts), *((text, "awful", 0.5) for text in texts)]
    scored = tinysearch.eval(export, data=write_csv(root / "sts.csv", rated, ("sentence1", "sentence2", "score")))
    assert (scored.metric, scored.score > 0.8) == ("spearman", True)
    found = tinysearch.eval(
        export, data=write_csv(root / "qp.csv", [(each, each) for each in texts], ("query", "passage"))
    )
    assert (found.metric, found.score >= 10 / 12) == ("recall@10", True)


def check_teaching_without_labels(task, export, data):
    """The export is a transformers checkpoint, and so can teach."""
    options = {"workdir": data.parent / "again", "model": export, "data": data, "label": "none", "augment": False}
    shape = tinysearch.Architecture.from_json(json.loads((export / "tinysearch.json").read_text())["arch"])
    layer = shape.layers[0]
    whole = f"{len(shape.layers)}-{shape.hidden}-{layer.ffn}-{layer.mixer.heads}-{layer.mixer.width}"
    result = tinysearch.run(**options, arch=whole, steps=4, out=data.parent / "second", precision="fp32")
    assert (result.task, result.metric, result.teacher_score) == (task, "agreement", pytest.approx(1))
    assert result.score > 0.9


def test_text_without_labels_is_scored_as_agreement_unless_the_test_rows_have_some(tuned_distilbert, tmp_path, capsys):
    lines = tmp_path / "lines.txt"
    lines.write_text("\n".join(text for text, _ in make_rows(200, 5)))
    options = {"model": tuned_distilbert, "data": lines, "arch": WHOLE, "steps": 4, "precision": "fp32"}
    unscored = tinysearch.run(**options, out="first")
    assert (unscored.metric, unscored.teacher_score, unscored.score > 0.9) == ("agreement", 1, True)
    assert "agreement with the teacher" in capsys.readouterr().err
    assert tinysearch.load("first").predict("a great film")[0].label == "POSITIVE"

    scored = tinysearch.run(
        **options, test=write_csv(tmp_path / "test.csv", make_rows(60, 6, ("neg", "pos"))), out="second"
    )
    assert (scored.metric, scored.rows, scored.score > 0.9) == ("accuracy", 60, True)


def test_labels_in_the_test_file_alone_take_no_class_from_the_model(tmp_path):
    model = save_checkpoint(tmp_path / "model", "bert", randomise=True, id2label=dict(enumerate(["aa", "bb", "cc"])))
    test = write_csv(tmp_path / "test.csv", make_rows(20, 6, ("cc", "aa")))
    tinysearch.train(model=model, data=[text for text, _ in make_rows(40, 5)], test=test, steps=1, augment=False)
    assert Supernet.required(Workdir(tmp_path / "tinysearch-run")).problem.task_spec.classes == ("aa", "cc", "bb")


def test_a_head_whose_names_match_by_chance_does_not_teach_several_labels(tmp_path, capsys):
    model = save_checkpoint(tmp_path / "model", "bert", randomise=True, id2label={0: "LABEL_0", 1: "LABEL_1"})
    rows = [{"text": text, "labels": [at % 2, at % 3 // 2]} for at, (text, _) in enumerate(make_rows(100, 5))]
    assert tinysearch.train(model=model, data=rows, steps=1, augment=False).task == "multilabel"
    assert "gets a new head" in capsys.readouterr().err


def test_a_model_that_cannot_be_cut_becomes_the_teacher(plain_bert, reviews, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tinysearch.teacher.roles.STUDENT", str(plain_bert))
    guard = save_checkpoint(tmp_path / "guard", "albert", train_on=make_rows(400, seed=1), embedding_size=16)
    result = tinysearch.train(model=guard, data=reviews, steps=3, augment=False)
    assert f"albert model, which cannot be cut, so it becomes the teacher of {plain_bert}" in capsys.readouterr().err
    assert result.teacher_score > 0.9


def test_long_text_is_read_in_windows_and_a_threshold_holds_its_rate(tuned_distilbert, tmp_path, capsys):
    rng = random.Random(0)
    harms = [row % 6 == 0 for row in range(600)]
    rows = [
        (f"{sentence(rng, length=(3, 40))} {rng.choice(BAD if harm else GOOD)}", "attack" if harm else "safe")
        for harm in harms
    ]
    data = write_csv(tmp_path / "prompts.csv", rows)
    options = {
        "model": tuned_distilbert,
        "new_head": True,
        "data": data,
        "max_length": 16,
        "arch": WHOLE,
        "steps": 80,
        "augment": False,
    }

    result = tinysearch.run(**options, long_text="max", max_fpr="2%", precision="int8", token_budget=256)

    assert "least like 'safe'" in (said := capsys.readouterr().err)
    assert float(re.search(r"false positive rate ([\d.]+)%", said)[1]) <= 2
    assert (result.metric, result.score > 0.9, result.rates["recall"] > 0.9) == ("macro_f1", True, True)
    assert json.loads((result.path / "tinysearch.json").read_text())["goal"]["cutoff"]["thresholds"] == [
        *result.cutoff.thresholds
    ]
    found = tinysearch.predict(result.path, [f"{LONG} awful", f"awful {LONG}", f"{LONG} great"])
    assert ([each.label for each in found.predictions], found.rows_cut) == (["attack", "attack", "safe"], 0)
    scored = tinysearch.eval(result.path, data=data, metric="Matthews")
    assert (scored.metric, scored.rates.keys()) == ("matthews", {"false_positive_rate", "recall"})


def test_a_regressor_on_another_scale_is_rescaled(tmp_path, tuned_distilbert, capsys):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tuned_distilbert)
    model.config.num_labels, model.config.problem_type = 1, None
    model.classifier.weight.data, model.classifier.bias.data = model.classifier.weight[1:], model.classifier.bias[1:]
    model.save_pretrained(tmp_path / "scorer")
    transformers.AutoTokenizer.from_pretrained(tuned_distilbert).save_pretrained(tmp_path / "scorer")
    data = write_csv(tmp_path / "stars.csv", make_rows(200, 2, labels=(10, 50)))
    result = tinysearch.train(model=tmp_path / "scorer", data=data, metric="r2", steps=2, augment=False)
    assert (result.task, result.teacher_score > 0.9) == ("regression", True)
    assert "brought to the labels' scale" in capsys.readouterr().err


def test_serving_imports_no_torch_and_keeps_formulas_as_text(exported, tmp_path):
    texts = ["=1+1", "+cmd", "-2", "@SUM(A1)", "", "a; =great film"]
    data = write_csv(tmp_path / "in.csv", [(-1, text, "=x") for text in texts], ("id", "text", "=note"))
    script = f"""
import sys, tinysearch
assert tinysearch.load({str(exported.path)!r}).predict(["a great film"])[0].label == "1"
assert tinysearch.predict({str(exported.path)!r}, data={str(data)!r}, out="out.csv").rows == 6
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    header, *lines = (tmp_path / "out.csv").read_text().splitlines()
    assert header == '''"id","text","'=note","predicted_label","predicted_score","predicted_probabilities"'''
    kept = ["'=1+1", "'+cmd", "'-2", "'@SUM(A1)", "", "a; =great film"]
    assert all(line.startswith(f'''"-1","{text}","'=x",''') for line, text in zip(lines, kept, strict=True))

    tinysearch.predict(exported.path, data=data, out="out.jsonl")
    assert [json.loads(line)["text"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == texts
    for out, cure in (("out.csv", "--overwrite"), (data, "being read"), ("out.xlsx", ".jsonl")):
        with pytest.raises(tinysearch.InputError, match=cure):
            tinysearch.predict(exported.path, data=data, out=out)


def test_weights_of_another_shape_are_never_offered_to_transformers(workdir, capsys):
    result = tinysearch.export(workdir=workdir, arch=WHOLE, format="onnx,hf", precision="fp32")
    labelled = transformers.pipeline("text-classification", str(result.path))("a great film")[0]
    [ours] = tinysearch.load(result.path).predict("a great film")
    assert labelled == pytest.approx({"label": ours.label, "score": ours.score}, abs=1e-4)
    (result.path / "notes.json").write_text("mine")

    tinysearch.export(workdir=workdir, arch="2-32-16-2-8", format="hf", precision="fp32", overwrite=True)

    assert "--space stock" in capsys.readouterr().err
    assert {each.name for each in result.path.glob("*.safetensors")} == {"subnet.safetensors"}
    assert (result.path / "notes.json").read_text() == "mine"
    shipped, ours = (
        tinysearch.load(result.path, backend=each).predict("a great film")[0] for each in ("onnx", "torch")
    )
    assert ours.probabilities == pytest.approx(shipped.probabilities, abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--metric", "ndcg@10"], "accuracy, macro_f1"),
        (["--negative", "nope"], "not a class"),
        (["--abstain"], "is for qa"),
        (["--task", "qa"], "two text columns"),
        (["--label", "none"], "nothing to learn from"),
        (["--group", "author"], "no column 'author'"),
        (["--task", "regression", "--max-fpr", "1%"], "not regression"),
        (["--max-fpr", "1%", "--min-recall", "0.9"], "only one"),
        (["--format", "tflite"], "'onnx', 'web' or 'hf'"),
    ],
)
def test_flags_that_do_not_suit_the_task_are_refused(refused, plain_bert, reviews, flags, phrase):
    refused(["run", "--model", plain_bert, "--data", reviews, "--arch", WHOLE, *flags], phrase)
