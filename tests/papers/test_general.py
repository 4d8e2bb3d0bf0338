"""Supernets for no task: the corpus, both objectives, general checkpoints, the authors' formats and GLUE."""

import json
import pickle
import random
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tinysearch
from support import (
    VOCABULARY,
    as_tensors,
    call,
    make_rows,
    make_tokenizer,
    random_tokens,
    save_checkpoint,
    write_corpus,
    write_csv,
)
from tinysearch import Architecture, InputError
from tinysearch.architectures import Backbone, ModelSpec
from tinysearch.architectures.grid import Grid
from tinysearch.architectures.notation import as_authors_write, read_architecture
from tinysearch.architectures.weights import count_parameters
from tinysearch.config.settings import Settings
from tinysearch.dataset.reading import ReadOptions
from tinysearch.model.pretrained import load_pretrained, under_word_head
from tinysearch.problem import corpus as corpora
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir

TOKENIZER = make_tokenizer().backend_tokenizer
SMALL = {"max_length": 16, "token_budget": 256}
QUICK = {"latency": "50ms", "probes": 12, "precision": "fp32"}


@pytest.fixture(scope="module")
def general(tmp_path_factory, plain_bert, corpus):
    root = tmp_path_factory.mktemp("general")
    options = {"objective": "mlm", "steps": 150, "trials": 4, "out": root / "export", **SMALL, **QUICK}
    return root / "work", tinysearch.run(model=plain_bert, data=corpus, workdir=root / "work", **options)


def supernet_in(workdir):
    return load_supernet(Supernet.required(Workdir(workdir)), TrainerConfig())


def test_packing_keeps_every_token_in_order_and_survives_a_restart(tmp_path, monkeypatch):
    text = write_corpus(tmp_path / "text.txt", 40)
    monkeypatch.setattr(corpora, "_PIECE_CHARACTERS", 500)
    whole = corpora.pack(text, ReadOptions(labelled=False), TOKENIZER, 16, tmp_path / "whole")
    rows = [[VOCABULARY[each] for each in row] for row in whole.take(range(whole.rows)).ids]
    assert [token for row in rows for token in row if token[0] != "["] == text.read_text().split()
    assert all(row[0] == "[CLS]" and row[-1] == "[SEP]" and len(row) <= 16 for row in rows)
    shutil.copytree(tmp_path / "whole", tmp_path / "broken")
    (tmp_path / "broken/record.json").write_text(json.dumps({"format": 1, "length": 16}))
    corpora.pack(text, ReadOptions(labelled=False), TOKENIZER, 16, tmp_path / "broken")
    assert (tmp_path / "broken/rows.int32").read_bytes() == (tmp_path / "whole/rows.int32").read_bytes()


@pytest.mark.parametrize("training_rows", [1, 12, 35])
def test_each_epoch_holds_every_training_row_once(tmp_path, training_rows):
    (tmp_path / "rows.int32").write_bytes(np.arange(40, dtype="<i4").tobytes())
    corpus = corpora.Corpus(tmp_path, 40, 1, held_out=40 - training_rows)
    first, second = (
        np.concatenate(corpus.shuffled(epoch * training_rows, training_rows, 0).ids).tolist() for epoch in (0, 1)
    )
    assert sorted(first) == sorted(second) == list(range(training_rows))
    assert first != second or training_rows == 1


def test_masking_is_berts_and_changes_with_every_step(general):
    trainer, fates = replace(supernet_in(general[0]).trainer, config=TrainerConfig(token_budget=16_000)), Counter()
    batch, again, other = (next(trainer.batches(step)).inputs for step in (3, 3, 4))
    asked = batch["labels"] >= 0
    for given, label in zip(batch["input_ids"][asked], batch["labels"][asked], strict=True):
        fates["masked" if VOCABULARY[given] == "[MASK]" else "kept" if given == label else "random"] += 1 / asked.sum()
        assert not VOCABULARY[label].startswith("[")
    assert fates == pytest.approx({"masked": 0.8, "kept": 0.1, "random": 0.1}, abs=0.03)
    assert asked.sum() / (batch["attention_mask"].sum() - 2 * len(asked)) == pytest.approx(0.15, abs=0.015)
    assert np.array_equal(batch["labels"], again["labels"])
    assert not np.array_equal(asked, other["labels"] >= 0)


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra", "mpnet", "modernbert"])
def test_the_pretrained_word_head_is_transformers_own(tmp_path, family):
    folder = save_checkpoint(tmp_path / "model", family, head="MaskedLM", randomise=True)
    encoder, is_pretrained = under_word_head(str(folder), load_pretrained(str(folder)).encoder)
    inputs = as_tensors(random_tokens([7], len(VOCABULARY), 0, lowest=2).batch(np.arange(1)))
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(folder)(
        **{name: inputs[name] for name in encoder.spec.input_names}
    )
    assert is_pretrained
    torch.testing.assert_close(encoder.forward(inputs), theirs.logits, atol=1e-4, rtol=0)


def test_the_papers_spaces_and_shapes_are_as_published():
    base = Architecture.uniform(8, 768, 3072, 12, 768)
    shared = [range(1, 9), range(128, 769, 4), range(128, 3073, 4)]
    for name, widths in (("mlm", range(64, 769, 64)), ("kd", range(180, 769, 12))):
        assert list(map(list, Grid.paper(name, ModelSpec(), base).axes)) == list(map(list, [*shared, widths]))
    counts = [29_573_882, 16_874_724, 16_707_024, 12_195_168, 29_585_252, 14_222_712, 11_763_620, 9_791_360]
    names = [f"{kind}s{number}" for kind in ("", "kd-") for number in (1, 2, 3, 4)]
    assert [count_parameters(Backbone(), read_architecture(name)) for name in names] == counts


def test_a_general_run_learns_and_its_export_has_no_task(general, refused):
    _, result = general
    assert (result.task, result.metric) == ("mlm", "negative_loss")
    assert result.score > result.teacher_score + 2
    refused(["predict", result.path, "text"], "general model", "--model")


@pytest.mark.parametrize("source", ["export", "subnet", "supernet"])
def test_each_general_checkpoint_starts_a_task_run(general, reviews, source):
    workdir, exported = general
    (supernet,) = workdir.glob("supernets/*")
    model = {"export": exported.path, "subnet": next(supernet.glob("subnets/*")), "supernet": supernet}[source]
    assert (
        tinysearch.train(
            model=model, data=reviews, steps=200 if source == "supernet" else 60, token_budget=256, pooling="mean"
        ).teacher_score
        > 0.9
    )
    before, after = load_pretrained(str(model)).encoder.weights, supernet_in(Settings().workdir).pretrained.weights
    assert torch.equal(before["embeddings/words"], after["embeddings/words"]) == (source == "supernet")


def test_a_checkpoint_whose_layers_differ_is_searched_and_exported(general, reviews, tmp_path):
    layers = [{"source": 0, "heads": 0, "head_size": 0, "ffn": 20}, {"source": 2, "heads": 3, "head_size": 6, "ffn": 0}]
    workdir = shutil.copytree(general[0], tmp_path / "work")
    checkpoint = tinysearch.finetune(workdir=workdir, arch={"hidden": 28, "layers": layers}, steps=5).path
    result = tinysearch.run(
        workdir=workdir, model=checkpoint, data=reviews, steps=20, trials=4, allow_no_gain=True, **QUICK
    )
    assert result.task == "classification"
    assert {layer.source for layer in result.arch.layers} <= {0, 2}


@pytest.mark.parametrize(
    "flags", [["--strategy", "evolution", "--score-steps", 5], ["--strategy", "fast", "--predictor", "mlp"]]
)
def test_the_papers_searches(general, reviews, tmp_path, capsys, flags):
    workdir, is_tuned = shutil.copytree(general[0], tmp_path / "work"), "--score-steps" in flags
    line = [
        "search",
        "--workdir",
        workdir,
        "--latency",
        "50ms",
        "--trials",
        3,
        *flags,
        *["--score-on", reviews] * is_tuned,
    ]
    code, result, err = call(capsys, *line, "--json")
    assert code == 0, err
    assert result["metric"] == ("mean_task_score" if is_tuned else "negative_loss")
    _, hidden, ffn, _, qkv = map(int, result["arch"].split("-"))
    assert 0 <= result["score"] <= 1 if is_tuned else 1.6 <= ffn / hidden <= 1.9 and 0.7 <= qkv / hidden <= 1


def test_distillation_is_the_papers_loss_and_lowers_it(tmp_path, corpus):
    model = save_checkpoint(tmp_path / "model", "bert", head=False, randomise=True)
    tinysearch.train(model=model, data=corpus, objective="kd", steps=30, chunks=2, draws=2, **SMALL)
    loaded, shape = supernet_in(Settings().workdir), Architecture.uniform(2, 32, 64, 4, 32)
    history, trainer = loaded.supernet.record.history, loaded.trainer
    assert history.best.loss < history.checks[0].loss
    assert trainer.assess(loaded.pretrained, loaded.pretrained.architecture).loss == pytest.approx(0, abs=1e-8)

    theirs, row = transformers.AutoModel.from_pretrained(model), trainer.held_out.take([0])
    states = theirs(torch.tensor(row.ids[0][None]), output_hidden_states=True).hidden_states

    def scores(layer):
        block = theirs.encoder.layer[layer].attention.self
        query, key = (each(states[layer]).unflatten(-1, (4, 8)).transpose(1, 2) for each in (block.query, block.key))
        return query @ key.mT / 8**0.5

    expected = (states[2] - states[3]).square().mean() + (scores(1) - scores(2)).square().mean()
    assert replace(trainer, held_out=row).assess(loaded.pretrained, shape).loss == pytest.approx(
        expected.item(), rel=1e-4
    )
    with pytest.raises(InputError, match="head by head"):
        tinysearch.finetune(arch="2-32-64-2-16", steps=2)
    tinysearch.finetune(arch="2-24-32-4-24", steps=2)
    exported = tinysearch.export(arch="2-24-32-4-24", format="onnx,hf", precision="int8")
    assert transformers.AutoModel.from_pretrained(exported.path).config.hidden_size == 24


def test_finetune_cuts_one_model_with_no_supernet(tuned_distilbert, reviews):
    result = tinysearch.finetune(model=tuned_distilbert, data=reviews, arch="2-32-32-2-16", steps=40)
    assert (result.start, result.steps) == ("refit", 40)
    assert tinysearch.export(arch="2-32-32-2-16", precision="fp32").score > 0.9
    assert not tinysearch.train(steps=2).reused


def test_unsuitable_text_and_teachers_are_refused_at_once(plain_bert, corpus, tmp_path, refused):
    (tmp_path / "empty.txt").write_text("\n \n")
    (tmp_path / "short.txt").write_text("a film")
    line = ["train", "--model", plain_bert, "--objective"]
    refused([*line, "mlm", "--data", "empty.txt"], "holds no text")
    refused([*line, "mlm", "--data", "short.txt"], "Give more text")
    refused([*line, "mlm", "--data", corpus, "--metric", "f1"], "--metric is for a task")
    refused([*line, "kd", "--data", corpus, "--space", "full"], "space is kd")
    teacher = save_checkpoint(tmp_path / "teacher", "bert", head=False, num_attention_heads=2)
    refused([*line, "kd", "--data", corpus, "--teacher", teacher], "heads are 2x16", "4x8")
    transformers.BertTokenizer(vocab={token: at for at, token in enumerate(VOCABULARY[::-1])}).save_pretrained(teacher)
    refused([*line, "kd", "--data", corpus, "--teacher", teacher], "another vocabulary")


def test_the_authors_dictionaries_are_read_and_written_and_never_run(tmp_path):
    written = as_authors_write(read_architecture("s4"))
    sizes = {"intermediate_sizes": [608] * 3, "num_attention_heads": [4] * 3, "qkv_sizes": [256] * 3}
    assert written == {
        f"sample_{name}": value for name, value in ({"layer_num": 3, "hidden_size": 320} | sizes).items()
    }
    assert {read_architecture(form).to_json() for form in (written, repr(written), json.dumps(written))} == {
        "3-320-608-4-256"
    }
    for faulty in (repr(written | {"sample_layer_num": 4}), "{'sample_layer_num': open('made', 'w')}"):
        with pytest.raises(InputError, match="architecture"):
            read_architecture(faulty)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("prefix", ["", "bert."])
def test_the_authors_checkpoints_load_as_weights_only(tmp_path, reviews, prefix):
    stock, folder = save_checkpoint(tmp_path / "stock", "bert", head=False, randomise=True), tmp_path / "theirs"
    folder.mkdir()
    state = {"dense_fit.weight": torch.zeros(4, 32)}
    for name, weight in transformers.AutoModel.from_pretrained(stock).state_dict().items():
        weight = weight[:16] if ".self." in name else weight[:, :16] if "attention.output.dense.w" in name else weight
        state[prefix + name.replace(".layer.", ".layers.").replace("_embeddings.", "_embeddings.embedding.")] = weight
    torch.save(state, folder / "pytorch_model.bin")
    config = json.loads((stock / "config.json").read_text()) | {"qkv_size": 16, "num_attention_heads": 2}
    (folder / "config.json").write_text(
        json.dumps({key: value for key, value in config.items() if key != "model_type"})
    )
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    inputs, shape = as_tensors(random_tokens([5, 9], 50, 0).batch(np.arange(2))), Architecture.uniform(3, 32, 64, 2, 16)
    expected = load_pretrained(str(stock)).encoder.headless().forward(inputs, shape)
    torch.testing.assert_close(load_pretrained(str(folder)).encoder.forward(inputs), expected)
    assert tinysearch.train(model=folder, data=reviews, steps=2).arch == shape

    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Planted(), protocol=2))
    with pytest.raises(InputError, match="more than tensors"):
        load_pretrained(str(folder))
    assert not (tmp_path / "made").exists()


def test_glue_scores_each_task_in_a_folder_by_its_own_metric_and_resumes(general, tmp_path, capsys, refused):
    refused(["glue", "--model", general[1].path, "--data", tmp_path], "no GLUE task")
    for split, count in (("train", 300), ("dev", 40)):
        rows = make_rows(count, count)
        tables = {
            "SST-2": ["sentence\tlabel", *(f"{text}\t{label}" for text, label in rows)],
            "CoLA": [f"gj04\t{label}\t{'*' * (label == '0')}\t{text}" for text, label in rows],
            "STS-B": [
                "index\tsentence1\tsentence2\tscore",
                *(
                    f"{at}\t{text}\tso {text}\t{4 * int(label) + random.Random(at).random():.2f}"
                    for at, (text, label) in enumerate(rows)
                ),
            ],
        }
        for name, lines in tables.items():
            (tmp_path / "glue" / name).mkdir(parents=True, exist_ok=True)
            (tmp_path / "glue" / name / f"{split}.tsv").write_text("\n".join(lines))
    line = [
        "glue",
        "--model",
        general[1].path,
        "--data",
        "glue",
        "--steps",
        60,
        "--token-budget",
        256,
        "--pooling",
        "mean",
        "--json",
    ]
    (_, result, err), (_, again, quiet) = call(capsys, *line), call(capsys, *line)
    assert [(each["task"], each["metric"], each["rows"]) for each in result["tasks"]] == [
        ("cola", "matthews", 40),
        ("sst2", "accuracy", 40),
        ("stsb", "spearman", 40),
    ], err
    assert result["score"] > 0.6
    assert (again, quiet) == (result, "")


def test_a_changed_file_or_length_is_never_taken_for_the_last_one(plain_bert, tmp_path):
    options = {"model": plain_bert, "data": write_csv(tmp_path / "rows.csv", make_rows(100, 0)), "arch": "1-8-8-1-8"}
    first, same, longer = (tinysearch.finetune(**options, steps=steps).path for steps in (2, 2, 3))
    write_csv(tmp_path / "rows.csv", make_rows(100, 1))
    assert first == same != longer != tinysearch.finetune(**options, steps=3).path


def test_a_random_supernet_keeps_its_shape_and_outlives_its_students_folder(plain_bert, corpus):
    first = tinysearch.train(
        model=plain_bert, data=corpus, objective="mlm", init="random", arch="2-16-16-2-8", steps=3, **SMALL
    )
    assert tinysearch.train().path == first.path
    shutil.rmtree("tinysearch-run/students")
    assert tinysearch.train(init="random", arch="2-16-16-2-8").reused
    assert tinysearch.finetune(arch="1-8-8-1-4", steps=2, max_length=16).start == "supernet"
    (rows,) = Path("tinysearch-run").glob("corpora/*/rows.int32")
    rows.write_bytes(rows.read_bytes()[::-1])
    with pytest.raises(InputError, match="damaged"):
        tinysearch.finetune(arch="1-8-8-1-4", steps=2)


def test_arch_does_not_hide_the_supernet_of_a_deep_model(tmp_path, corpus):
    model = save_checkpoint(tmp_path / "deep", "bert", head=False, num_hidden_layers=9)
    assert len(tinysearch.train(model=model, data=corpus, objective="mlm", steps=2, **SMALL).arch.layers) == 8
    assert tinysearch.finetune(model=model, data=corpus, arch="1-8-8-1-8", steps=2).start == "supernet"
