"""A teacher with no model named, from few labels, or from class names alone."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
import yaml

import task_data
import tinysearch
from support import BAD, GOOD, TWO_CLASSES, VOCABULARY, call, make_rows, save_checkpoint, save_embedder, write_csv
from tinysearch.dataset.language import language_of
from tinysearch.dataset.splits import deal_folds
from tinysearch.exporting.thresholds import ThresholdConfig, with_cutoffs
from tinysearch.model.tokenizer import load_tokenizer
from tinysearch.problem.teacher_outputs import FOLDS
from tinysearch.runtime.spec import Cutoff
from tinysearch.supernet.loaded import TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.tasks import Detector, Examples, TaskSpec, task_for
from tinysearch.teacher import catalogue
from tinysearch.teacher.cross_validation import FewLabels
from tinysearch.teacher.linear_head import LinearHead
from tinysearch.tokenization import Encoded, Tokens, cutting_at
from tinysearch.tokenization.vocabulary import words_like
from tinysearch.training.loop import TrainerConfig
from tinysearch.training.objectives import LabelledRows
from tinysearch.workdir import Workdir

QUICK = {"arch": "2-32-32-4-32", "precision": "fp32", "out": "out", "token_budget": 256}
NAMES = ("awful", "great")
GERMAN = [(f"Meine Karte ist seit {days} Tagen noch nicht angekommen", str(days % 2)) for days in range(40)]


@pytest.fixture(scope="module")
def embedder(tmp_path_factory, tuned_distilbert):
    """It knows praise from blame, as a real embedder would."""
    folder = save_embedder(tmp_path_factory.mktemp("embedder"), "distilbert")
    transformers.AutoModel.from_pretrained(tuned_distilbert).save_pretrained(folder)
    return folder


@pytest.fixture
def listed(monkeypatch, embedder, plain_bert):
    """The list of starts, as a user has extended it."""
    large = save_checkpoint(Path("large").absolute(), "bert", head=False, hidden_size=256, intermediate_size=1024)
    starts = [
        {"model": str(embedder), "language": "english", "teaches": ["texts"], "licence": "MIT"},
        {"model": str(large), "language": "english", "teaches": ["texts"], "races": False},
        {"model": str(plain_bert), "language": "multilingual", "teaches": ["texts", "pairs"]},
    ]
    Path("starts.yaml").write_text(yaml.safe_dump(starts))
    monkeypatch.setattr(catalogue, "STARTS", Path("starts.yaml"))


def loaded():
    return TaskSupernet(Supernet.required(Workdir(Path("tinysearch-run"))), TrainerConfig(), None)


def messages(count=300):
    Path("messages.txt").write_text("\n".join(text for text, _ in make_rows(count, 5)))
    return "messages.txt"


def held_out():
    return write_csv(Path("test.csv"), make_rows(100, 7, NAMES))


def test_the_teacher_follows_the_language_and_the_time_and_is_kept(listed, embedder, plain_bert, caplog, refused):
    caplog.set_level("INFO", "tinysearch")
    english = write_csv(Path("en.csv"), make_rows(60, 0))

    def chosen(data, time):
        tinysearch.train(data=data, time=time, augment=False)
        return loaded().supernet.student.model

    assert chosen(english, "2s") == embedder.name
    assert "teaches: it suits classification, the text's language (en)" in caplog.text
    assert (chosen(english, "3s"), loaded().supernet.student.licence) == (embedder.name, "MIT")
    assert chosen(english, "10h") == "large"
    assert chosen(english, "2s") == "large"
    assert chosen(write_csv(Path("de.csv"), GERMAN), "2s") == plain_bert.name
    refused(["train", "--data", messages()], "has no labels, so there is nothing", "--classes")


def test_a_model_that_cannot_read_the_text_is_named_with_one_that_can(listed, plain_bert, caplog):
    english = transformers.BertTokenizer(
        vocab={token: at for at, token in enumerate([*VOCABULARY, *catalogue._ENGLISH_WORDS.split()])}
    ).backend_tokenizer
    fault = catalogue.reading_fault("small", english, [(text.replace(" ", " und "),) for text, _ in GERMAN[:1] * 9])
    assert ("English vocabulary" in fault, "'de'" in fault, str(plain_bert) in fault) == (True, True, True)
    assert catalogue.reading_fault("small", english, [(text,) for text, _ in make_rows(30, 0)]) is None
    rows = [("我的卡还没有到" + chr(0x4E00 + at), str(at % 2)) for at in range(40)]
    tinysearch.train(model=plain_bert, data=write_csv(Path("zh.csv"), rows), steps=1, augment=False)
    assert "knows none of 100% of the text's tokens" in caplog.text


def test_few_labels_are_all_learnt_from_and_later_verbs_find_the_work(embedder, capsys, steady_clock):
    data = write_csv(Path("few.csv"), make_rows(12, 0, NAMES))
    result = tinysearch.run(model=embedder, data=data, unlabeled=messages(700), test=held_out(), time="35s", **QUICK)
    job = loaded()
    assert (len(job.rows.train), job.rows.valid.labels, job.spec.head.pooling) == (12, None, "mean")
    assert not {*job.rows.valid.texts} & {*job.rows.unlabeled}
    assert job.answered("valid").outputs[FOLDS].shape == (12, 2)
    assert (result.metric, result.score > 0.95) == ("accuracy", True)
    assert result.baselines[1].score < result.score

    tinysearch.finetune(model=embedder, data=data, arch="1-32-32-4-32", steps=2)
    assert len([*Path("tinysearch-run/supernets").iterdir()]) == 1
    status, _, err = call(capsys, "export", "--arch", QUICK["arch"], "--out", "sure", "--max-fpr", "20%")
    assert (status, "by the teacher's cross-validation" in err) == (0, True)
    stock = tinysearch.search(space="stock", latency="50ms", trials=1, probes=12, precision="fp32")
    assert (loaded().spec.head.pooling, stock.score > 0.9) == ("first", True)


def test_a_model_whose_frozen_vectors_say_little_is_fine_tuned(plain_bert, caplog):
    caplog.set_level("INFO", "tinysearch")
    data = write_csv(Path("few.csv"), make_rows(400, 0, NAMES))
    result = tinysearch.run(model=plain_bert, data=data, test=held_out(), augment=False, **QUICK)
    assert "so it is kept" in caplog.text
    assert result.teacher_score > 0.95


def test_unlabelled_rows_mend_a_head_that_few_labels_mislead():
    """Two long clusters, with every labelled row near one end of its own."""
    rng, classes = np.random.default_rng(0), np.arange(820) % 2
    along = np.concatenate([np.where(classes[:20], 1, -1) * rng.uniform(-0.3, 1, 20), rng.uniform(-1, 1, 800)])
    vectors = np.column_stack([4 * along, 2 * classes - 1, rng.normal(0, 0.2, (820, 6))]) * [1, 0.5, *[1] * 6]
    vectors = torch.tensor(vectors, dtype=torch.float32)
    encoded = Encoded.whole(TWO_CLASSES, Tokens([np.zeros(1, np.int32)] * 20, np.ones(20, np.int64)))
    labelled = LabelledRows(encoded, classes[:20], np.full((20, 2), np.nan, np.float32))
    prior = LinearHead(torch.zeros(8, 2), torch.zeros(2), 1.0)
    alone, helped = (FewLabels(labelled, each, prior, np.arange(20) % 5) for each in (vectors[:20], vectors))

    def accuracy(head):
        return (head(vectors[20:]).argmax(1).numpy() == classes[20:]).mean()

    seed = alone.best().head
    assert accuracy(helped._self_trained(seed, np.arange(20))) > accuracy(seed)


def test_folds_are_even_and_keep_copies_together():
    rows = make_rows(40, 0) * 2 + [("zzz", "alone")]
    folds = deal_folds(
        Examples([row[:1] for row in rows], [row[1] for row in rows]),
        5,
        task_for(TaskSpec("classification", "accuracy")),
    )
    assert (folds[:40].tolist(), folds[-1]) == (folds[40:80].tolist(), -1)
    assert np.bincount(folds[:40:2]).tolist() == [4] * 5


@pytest.mark.parametrize("classes", [NAMES, None])
def test_a_handful_of_labels_in_a_column_that_is_mostly_empty(embedder, classes, steady_clock):
    rows = [(text, label * (at < 4)) for at, (text, label) in enumerate(make_rows(200, 0, NAMES))]
    result = tinysearch.run(model=embedder, data=write_csv(Path("few.csv"), rows), classes=classes, time="30s", **QUICK)
    assert (result.metric, len(loaded().rows.train)) == ("agreement", 6 if classes else 4)
    assert tinysearch.eval("out", data=held_out()).score > 0.9


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_other_tasks_cross_validate_too(task, embedder, tmp_path):
    result = tinysearch.run(model=embedder, data=task_data.write(task, tmp_path), augment=False, **QUICK)
    assert loaded().supernet.problem.has_few_labels
    assert result.score > max(0.8, result.baselines[0].score)


def test_a_multilabel_threshold_is_tuned_on_the_cross_validation(embedder, tmp_path):
    tinysearch.run(model=embedder, data=task_data.write("multilabel", tmp_path), augment=False, **QUICK)
    answers = loaded().answered("valid")
    task, train = answers.task("test"), answers.rows.train
    # A rare label's probability often stays below a half, even on the rows that have it.
    answers.outputs[FOLDS] = np.where(task.present(task.targets(train.texts, train.labels)), -1, -4).astype(np.float32)
    for tuned in with_cutoffs(answers, lambda _: answers.held_out("valid"), ThresholdConfig(None, None, None, None)):
        assert all(0.02 < each < 0.27 for each in tuned.spec.cutoff.thresholds)


@pytest.mark.usefixtures("steady_clock")
def test_with_ngrams_a_multilabel_model_ships_the_threshold_that_it_was_judged_at(embedder, tmp_path, monkeypatch):
    def lowered(self, outputs, targets):
        is_teachers = np.array_equal(outputs, loaded().answered("valid").outputs[FOLDS])
        cutoff = Cutoff(1.0, (0.6 if is_teachers else 0.4,) * len(self.spec.classes))
        return replace(self, spec=replace(self.spec, cutoff=cutoff))

    tinysearch.train(model=embedder, data=task_data.write("multilabel", tmp_path), augment=False, time="60s")
    tinysearch.search(latency="900ms", probes=12)
    monkeypatch.setattr(Detector, "tuned", lowered)
    exports = tinysearch.export(), tinysearch.export(out="plain", min_precision=0.5)
    assert [(each.ngrams, each.cutoff.thresholds[0]) for each in exports] == [(True, 0.4), (False, 0.6)]


def test_several_other_languages_count_together():
    english = "Hello there. The parcel that I ordered last week has still not arrived, and I would like a refund."
    others = ["包裹还没有到请问什么时候发货", "택배가 아직 도착하지 않았습니다"]
    assert language_of([(each,) for each in [english] * 6 + others * 2]) in ("zh", "ko")


def test_short_english_is_english():
    orders = ["refund please", "cancel order", "reset password", "no delivery", "invoice copy", "talk to agent"]
    assert language_of([(each,) for each in orders * 2]) == "en"
    assert language_of([row[:1] for row in GERMAN + make_rows(60, 0)]) == "de"
    long_english = "Hello there. The parcel that I ordered last week has still not arrived, and I would like a refund."
    assert language_of([("包裹还没有到，请问什么时候发货",)] * 4 + [(long_english,)] * 6) == "zh"  # noqa: RUF001


def test_altered_rows_bring_words_that_the_file_lacks(plain_bert):
    tokenizer = cutting_at(load_tokenizer(str(plain_bert)).backend_tokenizer, None)
    rows = [(f"{first} storm of history: supper, herb",) for first in ("a", "an", "no")]
    assert words_like(tokenizer, rows, 9) == ["story", "superb"][::-1]


def test_class_names_alone_sort_text_and_offer_rows_to_label(embedder, capsys, steady_clock):
    flags = ["run", "--model", embedder, "--data", messages(), "--classes", ",".join(NAMES), "--time", "35s"]
    flags += ["--arch", QUICK["arch"], "--precision", "fp32", "--out", "out"]
    status, out, err = call(capsys, *flags)
    assert (status, "agreement with the teacher, and not accuracy" in err, "had no labels" in out) == (0, True, True)
    assert tinysearch.eval("out", data=held_out()).score > 0.95

    [path] = Path("tinysearch-run").glob("to-label-*.csv")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert (len(rows), {each["label"] for each in rows}) == (60, {""})
    assert {each["text"] for each in rows} <= {*Path("messages.txt").read_text().splitlines()}
    for each in rows[:30]:
        each["label"] = NAMES[any(word in GOOD for word in each["text"].split())]
    filled = write_csv(path, (each.values() for each in rows), rows[0]).read_bytes()
    assert call(capsys, *flags, "--json")[1]["to_label"] == str(path)
    assert path.read_bytes() == filled
    again = tinysearch.train(data=path, unlabeled="messages.txt", test="test.csv", classes=NAMES, time="25s")
    assert (again.rows["train"], again.to_label) == (32, None)


def test_classes_must_suit_the_labels_and_the_teacher(embedder, tuned_distilbert, reviews, refused):
    flags = ["train", "--model", embedder, "--classes", "awful,great", "--data"]
    refused([*flags, reviews], "labels that --classes lacks ('0', '1')", "--label none")
    refused([*flags, messages(), "--teacher", tuned_distilbert], "must be an NLI model")
    refused([*flags, "messages.txt", "--test", reviews], "reviews.csv has labels that --classes lacks")
    refused([*flags, "messages.txt", "--task", "embedding"], "--classes is for classification")


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_an_nli_model_teaches_what_transformers_zero_shot_pipeline_says(family, plain_bert):
    names = {0: "contradiction", 1: "neutral", 2: "entailment"}
    nli = save_checkpoint(
        Path("nli").absolute(),
        family,
        randomise=True,
        id2label=names,
        label2id={name: at for at, name in names.items()},
        type_vocab_size=2,
    )
    classes = {GOOD[0]: "", BAD[0]: "", "plot": "the story was so dull."}
    tinysearch.train(model=plain_bert, teacher=nli, data=messages(40), classes=classes, steps=2, augment=False)
    job, claims = loaded(), [f"This text is about {GOOD[0]}.", f"This text is about {BAD[0]}.", classes["plot"]]
    assert job.supernet.problem.task_spec.classes == tuple(classes)
    pipeline = transformers.pipeline("zero-shot-classification", model=str(nli))
    said = pipeline(job.rows.test.texts[0][0], claims, hypothesis_template="{}")
    wanted = [said["scores"][said["labels"].index(each)] for each in claims]
    for outputs in (job.answered("test").held_out("test"), job.teacher().answer(job.rows.test.texts)):
        assert torch.tensor(outputs[0]).softmax(0).tolist() == pytest.approx(wanted, abs=1e-4)
    assert json.loads((job.supernet.problem_folder / "record.json").read_text())["outside"]["hypotheses"]


def test_class_names_alone_teach_several_labels(embedder, steady_clock):
    options = {"model": embedder, "classes": NAMES, "task": "multilabel", "time": "35s", **QUICK}
    result = tinysearch.run(data=messages(), **options)
    said = tinysearch.load("out").predict(["the film was so great and lovely", "a dull and awful plot"])
    assert [each.labels for each in said] == [("great",), ("awful",)]
    assert result.to_label.exists()
    few = write_csv(Path("few.csv"), make_rows(40, 3, ("Awful", "great; awful")))
    assert (
        tinysearch.train(data=few, test=held_out(), model=embedder, classes=NAMES, task="multilabel").rows["train"]
        == 42
    )


def test_a_labels_only_row_is_never_held_out():
    labels = [f'["{name}"]' for name in "abcdefgg"]
    rows, task = Examples([(f"about {at}",) for at in range(8)], labels), task_for(TaskSpec("multilabel", "micro_f1"))
    assert deal_folds(rows, 5, task).tolist() == [-1] * 6 + [0, 1]


def test_an_nli_model_weighs_each_of_several_labels_alone(plain_bert):
    names = {0: "contradiction", 1: "neutral", 2: "entailment"}
    labels = {"id2label": names, "label2id": {name: at for at, name in names.items()}}
    nli = save_checkpoint(Path("nli").absolute(), "bert", randomise=True, **labels)
    options = {"classes": NAMES, "task": "multilabel", "steps": 2, "augment": False}
    tinysearch.train(model=plain_bert, teacher=nli, data=messages(40), **options)
    job, pipeline = loaded(), transformers.pipeline("zero-shot-classification", model=str(nli))
    said = pipeline(job.rows.test.texts[0][0], NAMES, hypothesis_template="This text is about {}.", multi_label=True)
    wanted = [said["scores"][said["labels"].index(each)] for each in NAMES]
    assert torch.tensor(job.answered("test").held_out("test")[0]).sigmoid().tolist() == pytest.approx(wanted, abs=1e-4)
