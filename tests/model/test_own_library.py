"""Whatever a folder holds, its teacher gives what the library that saved it gives."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.linear_model import LogisticRegression

import tinysearch
from support import VOCABULARY, call, edit_json, make_rows, make_tokenizer, save_checkpoint, save_embedder, write_csv
from tinysearch import InputError
from tinysearch.model import hub
from tinysearch.model.pretrained import trained_tasks
from tinysearch.problem.loading import load_trained
from tinysearch.problem.networks import OwnNetwork, run_cut
from tinysearch.training.accelerator import Accelerator

CPU = Accelerator(torch.device("cpu"), bf16=False)
TEXTS = [text for text, _ in make_rows(9, 3)] + ["the plot was dull " * 5 + "and the music so great " * 9]
PAIRS = list(zip(TEXTS[::-1], TEXTS, strict=True))
WHOLE = {
    "arch": "3-32-64-4-32",
    "steps": 1,
    "learning_rate": 1e-9,
    "augment": False,
    "precision": "fp32",
    "seq_len": 16,
}
DECODER = {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": None}


def taught(folder, task="classification", rows=None, length=24):
    """The teacher, and its outputs. One that is loaded again for more rows must give the same."""
    rows = rows or [(text,) for text in TEXTS]
    trained = load_trained(str(folder), task, length, CPU, texts=rows)
    again = load_trained(str(folder), task, length, CPU, departures=trained.departures)
    outputs, repeated = (run_cut(each.network, each.tokenizer, rows) for each in (trained, again))
    np.testing.assert_allclose(repeated, outputs, atol=1e-5)
    return trained, outputs


def logits(model, folder, rows=None, length=24):
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(folder), rows or [(text,) for text in TEXTS]
    with torch.no_grad():
        each = (tokenizer(*row, truncation=True, max_length=length, return_tensors="pt") for row in rows)
        return torch.cat([model.eval()(**inputs).logits for inputs in each]).numpy()


def classifier(folder):
    return transformers.AutoModelForSequenceClassification.from_pretrained(folder)


def exported_whole(model, rows, header, **options):
    """The user's model, uncut and as good as untrained."""
    data = write_csv(Path("data.csv"), rows, header)
    training = {key: WHOLE[key] for key in ("steps", "learning_rate", "augment")}
    tinysearch.train(model=model, data=data, **training, **options)
    tinysearch.export(arch=WHOLE["arch"], precision="fp32", seq_len=16, out="out", format="onnx,hf")
    return tinysearch.load("out")


def unlabelled(count=60):
    return [(text,) for text, _ in make_rows(count, 0)]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("deberta-v2", {"pooler_hidden_size": 32}),
        ("qwen3", DECODER),
        ("gpt2", {"n_inner": 64}),
        ("bert", {"hidden_act": "silu"}),
        ("bert", {"is_decoder": True}),
        ("modernbert", {"classifier_activation": "silu"}),
        (
            "modernbert",
            {
                "rope_parameters": {
                    kind: {"rope_type": "linear", "factor": 2.0, "rope_theta": 100.0}
                    for kind in ("full_attention", "sliding_attention")
                }
            },
        ),
    ],
)
def test_a_classifier_that_cannot_be_cut_teaches(family, settings, tmp_path):
    folder = save_checkpoint(tmp_path / "model", family, randomise=True, **settings)
    if family not in ("bert", "deberta-v2"):
        edit_json(folder / "tokenizer_config.json", model_input_names=["input_ids", "attention_mask"])
    np.testing.assert_allclose(taught(folder)[1], logits(classifier(folder), folder), atol=1e-4)


def test_such_a_model_given_as_the_one_to_cut_is_told_to_teach(plain_bert, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tinysearch.teacher.roles.STUDENT", str(plain_bert))
    folder = save_checkpoint(tmp_path / "model", "bert", hidden_act="silu", train_on=make_rows(400, 1))
    data = write_csv(tmp_path / "rows.csv", make_rows(200, 0))
    assert tinysearch.train(model=folder, data=data, steps=2).teacher_score > 0.9
    assert "has the activation 'silu', which cannot be cut" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [{"truncation_side": "left"}, {"model_input_names": ["input_ids", "attention_mask"]}, {"padding_side": "left"}],
)
def test_a_tokenizers_settings_reach_the_export(settings, tmp_path):
    folder = save_checkpoint(tmp_path / "model", "bert", randomise=True)
    edit_json(folder / "tokenizer_config.json", model_max_length=20, **settings)
    expected = logits(classifier(folder), folder, PAIRS, 20)
    served = exported_whole(
        folder, [(a, b) for (a,), (b,) in zip(unlabelled(), unlabelled()[::-1], strict=True)], ["a", "b"], text="a,b"
    )
    np.testing.assert_allclose(served.outputs(PAIRS)[0], expected, atol=1e-4)
    np.testing.assert_allclose(logits(classifier("out"), "out", PAIRS, 20), expected, atol=1e-4)


def test_split_special_tokens_is_refused_by_name_but_may_teach(tmp_path, reviews, refused, capsys):
    folder = save_checkpoint(tmp_path / "model", "bert", randomise=True)
    edit_json(folder / "tokenizer_config.json", split_special_tokens=True)
    refused(["train", "--model", folder, "--data", reviews], "split_special_tokens", "--teacher")
    rows = [(f"{text} [SEP] fine",) for text in TEXTS]
    np.testing.assert_allclose(taught(folder, rows=rows)[1], logits(classifier(folder), folder, rows), atol=1e-4)
    assert "differs from that of transformers" in capsys.readouterr().err


def test_where_our_encoder_differs_transformers_teaches_and_the_model_is_still_cut(tmp_path, capsys):
    """In transformers, RoBERTa gives a literal padding token no position."""
    folder = save_checkpoint(tmp_path / "model", "roberta", randomise=True)
    rows = [(f"the [PAD] [PAD] {text}",) for text in TEXTS]
    trained, outputs = taught(folder, rows=rows)
    assert not isinstance(trained.network, OwnNetwork)
    np.testing.assert_allclose(outputs, logits(classifier(folder), folder, rows), atol=1e-4)
    data = write_csv(tmp_path / "rows.csv", [(f"[PAD] {text}",) for (text,) in unlabelled()], ["text"])
    status, result, err = call(
        capsys,
        "run",
        "--model",
        folder,
        "--data",
        data,
        "--arch",
        "2-16-32-4-16",
        "--steps",
        2,
        "--out",
        "out",
        "--json",
    )
    assert (status, result["student"]) == (0, "model")
    assert "So transformers runs it as the teacher" in err


def adapted(base, config, auto=transformers.AutoModelForSequenceClassification, **options):
    model = peft.get_peft_model(auto.from_pretrained(base, **options), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data.normal_(0, 0.3)
    return model


LORA = {"r": 2, "target_modules": ["query", "value"]}


@pytest.mark.parametrize("layout", ["alone", "beside", "moved"])
@pytest.mark.parametrize("dora", [False, True])
def test_a_lora_adapter_is_merged_with_its_head(layout, dora, tmp_path):
    base = save_checkpoint(
        tmp_path / "base",
        "bert",
        head=layout == "beside" and "SequenceClassification",
        randomise=True,
        id2label={0: "LABEL_0", 1: "LABEL_1"},
    )
    model = adapted(
        base, peft.LoraConfig(task_type="SEQ_CLS", use_dora=dora, **LORA), num_labels=3, ignore_mismatched_sizes=True
    )
    model.save_pretrained(folder := base if layout == "beside" else tmp_path / "adapter")
    if layout == "moved":
        edit_json(folder / "adapter_config.json", base_model_name_or_path="base")
        (tmp_path / "elsewhere").mkdir()
        folder, base = (shutil.move(each, tmp_path / "elsewhere") for each in (folder, base))
    trained, outputs = taught(folder)
    assert isinstance(trained.network, OwnNetwork)
    np.testing.assert_allclose(outputs, logits(model, base), atol=1e-4)


def test_an_adapter_reaches_the_export_and_a_change_to_it_is_seen(tmp_path):
    folder = save_checkpoint(tmp_path / "model", "distilbert", randomise=True)
    before = hub.revision(str(folder))
    model = adapted(folder, peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["q_lin"]))
    model.save_pretrained(folder)
    assert hub.revision(str(folder)) != before
    served = exported_whole(folder, unlabelled(), ["text"], max_length=24)
    np.testing.assert_allclose(served.outputs([(text,) for text in TEXTS])[0], logits(model, folder), atol=1e-4)


def test_an_adapter_that_cannot_be_merged_teaches(tmp_path):
    base = save_checkpoint(tmp_path / "base", "bert", randomise=True)
    model = adapted(base, peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3))
    model.save_pretrained(tmp_path / "adapter")
    np.testing.assert_allclose(taught(tmp_path / "adapter")[1], logits(model, base), atol=1e-4)


def test_an_embedders_adapter_is_applied(tmp_path):
    model = SentenceTransformer(str(save_embedder(tmp_path / "base")))
    model.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION", init_lora_weights=False, **LORA))
    model.save(str(tmp_path / "adapter"))
    trained, outputs = taught(tmp_path / "adapter", "embedding")
    assert isinstance(trained.network, OwnNetwork)
    np.testing.assert_allclose(outputs, model.encode(TEXTS), atol=1e-4)
    assert np.abs(outputs - taught(tmp_path / "base", "embedding")[1]).max() > 1e-3


def test_a_broken_adapter_or_a_missing_peft_is_refused(tmp_path, monkeypatch):
    base, folder = save_checkpoint(tmp_path / "base", "bert", randomise=True), tmp_path / "adapter"
    adapted(base, peft.LoraConfig(task_type="SEQ_CLS", **LORA)).save_pretrained(folder)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"tinysearch-nas\[peft\]"):
        patch.setitem(sys.modules, "peft", None)
        taught(folder)
    weights = load_file(path := folder / "adapter_model.safetensors")
    save_file({key.replace("layer.2", "layer.7"): each.clone() for key, each in weights.items()}, path)
    with pytest.raises(InputError, match=r"no place for, such as .*layer\.7"):
        taught(folder)
    edit_json(folder / "adapter_config.json", base_model_name_or_path="/gone/base")
    with pytest.raises(InputError, match="is an adapter"):
        taught(folder)
    shutil.copy(path, base)
    with pytest.raises(InputError, match=r"no adapter_config\.json"):
        taught(base)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
@pytest.mark.parametrize("name", [["MyModel"], ["BertModel"], None])
@pytest.mark.parametrize(
    ("head", "task"),
    [
        ("SequenceClassification", "classification"),
        ("TokenClassification", "tagging"),
        ("QuestionAnswering", "qa"),
        ("MaskedLM", None),
    ],
)
def test_a_head_is_known_by_its_weights(family, name, head, task, tmp_path):
    folder = save_checkpoint(
        tmp_path / "model", family, head=head, id2label={0: "O", 1: "B-a"} if task == "tagging" else {0: "a", 1: "b"}
    )
    edit_json(folder / "config.json", architectures=name)
    assert trained_tasks(str(folder))[:1] == ((task,) if task else ())
    assert not hub.saved_head(str(folder)).unused


@pytest.mark.parametrize(("family", "layer"), [("roberta", "classifier"), ("bert", "head"), ("bert", "cls")])
def test_someones_own_linear_head_is_neither_a_tagger_nor_dropped_in_silence(family, layer, tmp_path):
    folder = save_checkpoint(tmp_path / "model", family, head="TokenClassification")
    weights = {
        key.replace("classifier", layer): each.clone() for key, each in load_file(folder / "model.safetensors").items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    edit_json(folder / "config.json", architectures=["MineForSequenceClassification"])
    assert trained_tasks(str(folder)) == ()
    assert hub.saved_head(str(folder)).unused == (f"{layer}.bias", f"{layer}.weight")


def test_what_simpletransformers_saves_is_read(tmp_path, caplog):
    folder = save_checkpoint(tmp_path / "several", "bert", id2label={0: "LABEL_0", 1: "LABEL_1"})
    edit_json(folder / "config.json", architectures=["BertForMultiLabelSequenceClassification"])
    (folder / "model_args.json").write_text('{"labels_list": ["calm", "alarm"]}')
    assert (trained_tasks(str(folder)), taught(folder, "multilabel")[0].classes) == (("multilabel",), ("calm", "alarm"))
    hub.report_unread(str(folder))
    assert "a class of its own" in caplog.text
    (one_output(tmp_path / "one") / "model_args.json").write_text('{"regression": true}')
    assert not taught(tmp_path / "one", "regression")[0].has_sigmoid


def test_a_t5_model_embeds_and_answers(tmp_path):
    config = transformers.T5Config(vocab_size=len(VOCABULARY), d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    for name, kind in (("encoder", transformers.T5EncoderModel), ("answerer", transformers.T5ForQuestionAnswering)):
        kind(config).save_pretrained(tmp_path / name)
        make_tokenizer().save_pretrained(tmp_path / name)
    theirs = SentenceTransformer(modules=[modules.Transformer(str(tmp_path / "encoder"), max_seq_length=24), pooled()])
    theirs.save(str(tmp_path / "model"))
    np.testing.assert_allclose(taught(tmp_path / "model", "embedding")[1], theirs.encode(TEXTS), atol=1e-4)
    assert trained_tasks(str(tmp_path / "answerer")) == ("qa",)


def test_an_embedder_may_be_told_to_read_past_its_own_limit(tmp_path):
    assert isinstance(taught(save_embedder(tmp_path / "model"), "embedding", length=40)[0].network, OwnNetwork)


def test_a_heads_size_comes_from_its_weights(tmp_path):
    folder = save_checkpoint(tmp_path / "model", "bert", randomise=True, id2label=dict(enumerate("abc")))
    expected = logits(classifier(folder), folder)
    edit_json(folder / "config.json", id2label=None, label2id=None)
    np.testing.assert_allclose(taught(folder)[1], expected, atol=1e-4)
    edit_json(folder / "config.json", id2label={0: "yes", 1: "no"})
    with pytest.raises(InputError, match="has 3 outputs, but its config names 2"):
        taught(folder)


def test_all_that_is_not_used_is_named(tmp_path, reviews, capsys):
    folder = save_checkpoint(tmp_path / "model", "bert")
    weights = {key: each.clone() for key, each in load_file(folder / "model.safetensors").items()}
    save_file(weights | {"lstm.weight": torch.zeros(2, 2)}, folder / "model.safetensors", {"format": "pt"})
    edit_json(folder / "config.json", architectures=["BertLstm"], auto_map={"AutoModel": "mine.BertLstm"})
    for name in ("head.pt", "optimizer.pt", "training_args.bin"):
        (folder / name).touch()
    status, _, err = call(capsys, "train", "--model", folder, "--data", reviews, "--steps", 1)
    assert status == 0
    for phrase in ("'classifier.weight', 'lstm.weight'", ": 'head.pt'.", "auto_map", "Fine-tuned"):
        assert phrase in err


def sentence_model(folder, *later, family="bert", settings=None, **options):
    save_checkpoint(folder / "encoder", family, head=False, randomise=True, **(settings or {}))
    model = SentenceTransformer(
        modules=[modules.Transformer(str(folder / "encoder"), max_seq_length=24), *later], **options
    )
    model.save(str(folder / "model"))
    return folder / "model"


def pooled(mode="mean", **options):
    return modules.Pooling(32, mode, **options)


@pytest.mark.parametrize(
    ("named", "make"),
    [
        (
            None,
            lambda at: sentence_model(
                at, pooled("cls"), modules.Dense(32, 8), modules.Dropout(0.2), modules.Normalize()
            ),
        ),
        (
            "lasttoken",
            lambda at: sentence_model(at, pooled("lasttoken"), modules.Normalize(), family="qwen3", settings=DECODER),
        ),
        ("pooling_mode", lambda at: sentence_model(at, pooled(("mean", "max")))),
        ("include_prompt", lambda at: sentence_model(at, pooled(include_prompt=False), prompts={"query": "so very "})),
        ("truncate_dim", lambda at: sentence_model(at, pooled(), modules.Normalize(), truncate_dim=8)),
        ("use_residual", lambda at: sentence_model(at, pooled(), modules.Dense(32, 32, use_residual=True))),
        ("GELU", lambda at: sentence_model(at, pooled(), modules.Dense(32, 8, activation_function=torch.nn.GELU()))),
        ("widens", lambda at: sentence_model(at, pooled(), modules.Dense(32, 40))),
        ("LayerNorm", lambda at: sentence_model(at, pooled(), modules.LayerNorm(32))),
        ("StaticEmbedding", lambda at: static_model(at / "model")),
    ],
)
def test_every_embedder_teaches_and_what_we_cannot_hold_is_named(named, make, tmp_path, monkeypatch, capsys):
    folder = make(tmp_path)
    theirs = SentenceTransformer(str(folder))
    trained, outputs = taught(folder, "embedding", [((theirs.prompts.get("query") or "") + text,) for text in TEXTS])
    np.testing.assert_allclose(outputs, theirs.encode_query(TEXTS), atol=1e-4)
    assert isinstance(trained.network, OwnNetwork) == (named is None)
    assert (named or "") in (err := capsys.readouterr().err) and ("Warning" in err) == bool(named)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    if named:
        with pytest.raises(InputError, match=rf"{named}.*tinysearch-nas\[sentence-transformers\]"):
            taught(folder, "embedding")
    else:
        np.testing.assert_allclose(taught(folder, "embedding")[1], outputs, atol=1e-5)
        assert "tinysearch-nas[sentence-transformers]" in capsys.readouterr().err


def static_model(folder):
    SentenceTransformer(modules=[modules.StaticEmbedding(make_tokenizer(), torch.randn(len(VOCABULARY), 12))]).save(
        str(folder)
    )
    return folder


@pytest.mark.parametrize("family", ["bert", "qwen3"])
def test_a_last_token_embedder_is_distilled_into_its_space(family, plain_bert, tmp_path, monkeypatch):
    monkeypatch.setattr("tinysearch.teacher.roles.STUDENT", str(plain_bert))
    folder = sentence_model(
        tmp_path,
        pooled("lasttoken"),
        modules.Normalize(),
        family=family,
        settings=DECODER if family == "qwen3" else None,
    )
    data = write_csv(tmp_path / "rows.csv", unlabelled(200), ["text"])
    tinysearch.run(model=folder, data=data, arch="2-32-32-4-32", steps=150, augment=False, precision="fp32", out="out")
    ours = np.array([each.embedding for each in tinysearch.load("out").predict(TEXTS[:-1])])
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, atol=1e-4)
    assert (ours * SentenceTransformer(str(folder)).encode(TEXTS[:-1])).sum(1).mean() > 0.6


def test_an_embedders_prompts_length_case_and_similarity_reach_the_export(tmp_path):
    prompts = {"prompts": {"topic": "this story ", "mood": "so "}, "default_prompt_name": "topic"}
    folder = sentence_model(tmp_path, pooled(), similarity_fn_name="dot", **prompts)
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    edit_json(folder / "sentence_bert_config.json", do_lower_case=True)
    texts, theirs = [text.upper() for text in TEXTS], SentenceTransformer(str(folder))
    served, reloaded = exported_whole(folder, unlabelled(), ["text"]), SentenceTransformer("out")
    np.testing.assert_allclose([each.embedding for each in served.predict(texts)], theirs.encode(texts), atol=1e-4)
    for name in (None, "mood"):
        np.testing.assert_allclose(*(each.encode(texts, prompt_name=name) for each in (reloaded, theirs)), atol=1e-4)
    np.testing.assert_allclose(reloaded.encode_document(texts), theirs.encode_document(texts), atol=1e-4)
    assert reloaded.similarity_fn_name == "dot"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda at: edit_json(at / "config_sentence_transformers.json", model_type="SparseEncoder"),
            "is a SparseEncoder",
        ),
        (
            lambda at: (at / "modules.json").write_text('[{"type": "mine.Module", "path": ""}]'),
            "remote code is never run",
        ),
        (lambda at: (at / "modules.json").write_text('{"type": 1}'), "not a list of modules"),
    ],
)
def test_what_no_library_may_run_here_is_refused(change, cause, reviews, tmp_path):
    change(folder := save_embedder(tmp_path / "model"))
    with pytest.raises(InputError, match=cause):
        taught(folder, "embedding")
    assert tinysearch.train(model=folder, data=reviews, steps=1).steps == 1


def one_output(folder, **settings):
    return save_checkpoint(folder, "bert", randomise=True, id2label={0: "LABEL_0"}, **settings)


QUERIES = [(text, other) for text, _ in make_rows(20, 1) for other, _ in make_rows(3, len(text))]


@pytest.mark.parametrize("activation", [None, torch.nn.Sigmoid(), torch.nn.Identity()])
def test_a_rerankers_activation_is_kept(activation, tmp_path):
    theirs = CrossEncoder(str(folder := one_output(tmp_path / "model")), activation_fn=activation, max_length=24)
    theirs.save(str(folder)) if activation else None
    served, expected = exported_whole(folder, QUERIES, ["query", "passage"], max_length=24), theirs.predict(PAIRS)
    np.testing.assert_allclose([each.score for each in served.predict(PAIRS)], expected, atol=1e-4)
    np.testing.assert_allclose(CrossEncoder("out").predict(PAIRS), expected, atol=1e-4)
    piped = transformers.pipeline("text-classification", "out")(
        [{"text": a, "text_pair": b} for a, b in PAIRS], truncation=True
    )
    np.testing.assert_allclose([each["score"] for each in piped], expected, atol=1e-4)


def test_a_reranker_that_learns_on_keeps_its_sigmoid(tmp_path):
    exported_whole(one_output(tmp_path / "model"), QUERIES, ["query", "passage"], max_length=24)
    data = write_csv(
        tmp_path / "new.csv", [(*row, at % 3) for at, row in enumerate(QUERIES)], ["query", "passage", "label"]
    )
    tinysearch.run(workdir="later", model="out", data=data, arch="2-16-32-4-16", steps=2, out="again")
    assert tinysearch.load("again").task.spec.sigmoid


def test_another_activation_is_refused_by_name(reviews, tmp_path):
    CrossEncoder(str(folder := one_output(tmp_path / "model")), activation_fn=torch.nn.Tanh()).save(str(folder))
    with pytest.raises(InputError, match=r"activation_fn .*Tanh"):
        taught(folder, "ranking", PAIRS)
    assert tinysearch.train(model=folder, data=reviews, new_head=True, steps=1).steps == 1


def test_a_reranker_made_of_modules_teaches(tmp_path):
    encoder = modules.Transformer(
        str(save_checkpoint(tmp_path / "encoder", "bert", head=False, randomise=True)), max_seq_length=24
    )
    theirs = CrossEncoder(
        modules=[encoder, pooled(), modules.Dense(32, 1, module_output_name="scores")],
        activation_fn=torch.nn.Identity(),
    )
    theirs.save(str(tmp_path / "model"))
    np.testing.assert_allclose(taught(tmp_path / "model", "ranking", PAIRS)[1][:, 0], theirs.predict(PAIRS), atol=1e-4)


@pytest.mark.parametrize("labels", ["none", "chances", "stars", "classes", "declared"])
def test_a_single_output_means_what_its_pipeline_or_the_labels_say(labels, tmp_path):
    folder = one_output(tmp_path / "model", **({"problem_type": "regression"} if labels == "declared" else {}))
    texts, pipeline = [text for (text,) in unlabelled(200)], transformers.pipeline("text-classification", str(folder))
    weights = {key: each.clone() for key, each in load_file(folder / "model.safetensors").items()}
    raw = logits(pipeline.model, folder, [(text,) for text in texts])[:, 0]
    weights["classifier.weight"] /= raw.std()
    weights["classifier.bias"] = (weights["classifier.bias"] - np.median(raw)) / raw.std()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    scores = np.array([each["score"] for each in transformers.pipeline("text-classification", str(folder))(texts)])
    wanted = 3 + np.log(scores / (1 - scores)) if labels == "stars" else scores
    cells = {"chances": wanted, "stars": wanted, "classes": (scores > 0.5).astype(int)}.get(labels)
    rows, header = (zip(texts), ["text"]) if cells is None else (zip(texts, cells, strict=True), ["text", "label"])
    answers = exported_whole(folder, rows, header, task="classification" if labels == "classes" else None).predict(
        texts
    )
    actual = [each.probabilities["1"] if labels == "classes" else each.score for each in answers]
    np.testing.assert_allclose(actual, wanted, atol=1e-3)


@pytest.mark.parametrize(("classes", "normalise"), [(2, False), (3, True)])
def test_a_setfit_head_is_used_once_the_advice_is_followed(classes, normalise, tmp_path, capsys):
    folder, names = save_embedder(tmp_path / "model", normalise=False), ["calm", "alarm", "other"][:classes]
    vectors = SentenceTransformer(str(folder)).encode(TEXTS, normalize_embeddings=normalise)
    head = LogisticRegression(C=100).fit(vectors, np.arange(len(TEXTS)) % classes)
    joblib.dump(head, folder / "model_head.pkl")
    (folder / "config_setfit.json").write_text(json.dumps({"labels": names, "normalize_embeddings": normalise}))
    data = write_csv(tmp_path / "rows.csv", unlabelled(), ["text"])
    status, _, err = call(capsys, "train", "--model", folder, "--data", data)
    assert status == 2 and "SetFit" in err and "--new-head" in err
    subprocess.run([sys.executable, "-c", err.partition('python -c "')[2].rpartition('"')[0]], cwd=folder, check=True)
    trained, outputs = taught(folder)
    assert trained.classes == tuple(names)
    np.testing.assert_allclose(torch.tensor(outputs).softmax(-1), head.predict_proba(vectors), atol=1e-4)
    tinysearch.run(model=folder, data=data, arch="2-16-32-4-16", steps=2, out="out")
    assert tinysearch.load("out").predict("fine")[0].label in names
