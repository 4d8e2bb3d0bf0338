"""Other libraries load an export, without tinysearch, and give our outputs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinysearch
from support import edit_json, make_rows, required, save_checkpoint, save_embedder, write_csv

pytestmark = pytest.mark.system

LOADERS = Path(sys.prefix, "loaders")
TEXTS = ["A great film", "the plot was quite dull and so boring"]
PAIR = ["was the film fine", "the music and cast is superb"]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Narrower than their sources, and in stock shapes."""
    required(LOADERS, "run `make runtimes`")
    root = tmp_path_factory.mktemp("loaders")
    texts = [text for text, _ in make_rows(40, 0)]
    singles = write_csv(root / "singles.csv", zip(texts, strict=True), ["text"])
    pairs = write_csv(
        root / "pairs.csv", [(texts[at // 2], text) for at, text in enumerate(texts)], ["query", "passage"]
    )
    tags = {"id2label": dict(enumerate(["B-a", "B-b"]))}
    sources = {
        "classifier": (save_checkpoint(root / "1", "distilbert", randomise=True), singles),
        "reranker": (save_checkpoint(root / "2", "bert", randomise=True, id2label={0: "LABEL_0"}), pairs),
        "scorer": (save_checkpoint(root / "6", "bert", randomise=True, id2label={0: "LABEL_0"}), singles),
        "tagger": (save_checkpoint(root / "3", "roberta", head="TokenClassification", randomise=True, **tags), singles),
        "answerer": (save_checkpoint(root / "4", "electra", head="QuestionAnswering", randomise=True), pairs),
        "embedder": (save_embedder(root / "5", pooling="cls_token", prompts={"query": "so "}), singles),
    }
    edit_json(sources["embedder"][0] / "tokenizer_config.json", do_lower_case=False)
    edit_json(sources["embedder"][0] / "sentence_bert_config.json", do_lower_case=True)
    edit_json(sources["classifier"][0] / "tokenizer_config.json", tokenizer_class="TokenizersBackend")
    options = {"arch": "2-16-32-4-16", "steps": 1, "augment": False, "precision": "fp32", "format": "onnx,hf"}
    for name, (model, data) in sources.items():
        tinysearch.run(workdir=root / f"{name}-work", model=model, data=data, out=root / name, **options)
    tinysearch.export(workdir=root / "embedder-work", arch="2-32-16-2-8", precision="fp32", out=root / "thin-embedder")
    return root


def ours(root, name, texts=TEXTS, **options):
    return tinysearch.load(root / name).predict(texts, **options)


def vectors(root, name, role="passage"):
    return [each.embedding for each in ours(root, name, role=role)]


def run_python(libraries, root, code):
    """The code leaves its findings in `found`."""
    script = f"""
import json, sys
sys.modules["tinysearch"] = None
TEXTS, PAIR = {TEXTS}, {PAIR}
{code}
print(json.dumps(found))
"""
    environment = os.environ | {"PYTHONPATH": required(LOADERS / libraries, "run `make runtimes`")}
    done = subprocess.run([sys.executable, "-c", script], cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def assert_classified(root, theirs):
    assert theirs == [
        pytest.approx({"label": each.label, "score": each.score}, abs=1e-4) for each in ours(root, "classifier")
    ]


def assert_tagged(root, theirs):
    wanted = [(f"B-{each.label}", pytest.approx(each.score, abs=1e-4)) for each in ours(root, "tagger")[1].spans]
    assert [(each["entity"], each["score"]) for each in theirs] == wanted


def test_transformers_js(exports):
    jobs = [
        ("text-classification", exports / "classifier", TEXTS),
        ("token-classification", exports / "tagger", TEXTS[1]),
        ("text-classification", exports / "scorer", TEXTS),
        ("question-answering", exports / "answerer", *PAIR),
        ("feature-extraction", exports / "thin-embedder", TEXTS, {"pooling": "mean", "normalize": True}),
    ]
    line = ["node", Path(__file__).with_name("transformers_js.mjs"), LOADERS, json.dumps(jobs, default=str)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    classified, tagged, scored, answered, embedded = json.loads(done.stdout)
    assert_classified(exports, classified)
    assert_tagged(exports, tagged)
    assert [each["score"] for each in scored] == pytest.approx(
        [each.score for each in ours(exports, "scorer")], abs=1e-4
    )
    assert answered["answer"] == ours(exports, "answerer", PAIR)[0].answer
    np.testing.assert_allclose(embedded, vectors(exports, "thin-embedder"), atol=1e-4)


def test_transformers_sentence_transformers_and_fastembed(exports):
    code = """
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import pipeline

TextEmbedding.add_custom_model("mine", PoolingType.DISABLED, False, ModelSource(hf="mine"), dim=32)
found = [
    pipeline("text-classification", "classifier")(TEXTS),
    [each | {"score": float(each["score"])} for each in pipeline("token-classification", "tagger")(TEXTS[1])],
    CrossEncoder("reranker").predict([PAIR]).tolist(),
    SentenceTransformer("embedder").encode_query(TEXTS).tolist(),
    [each.tolist() for each in TextEmbedding("mine", specific_model_path="thin-embedder").embed(TEXTS)],
]
"""
    classified, tagged, ranked, embedded, fast = run_python("current", exports, code)
    assert_classified(exports, classified)
    assert_tagged(exports, tagged)
    assert ranked == pytest.approx([ours(exports, "reranker", PAIR)[0].score], abs=1e-4)
    np.testing.assert_allclose(embedded, vectors(exports, "embedder", "query"), atol=1e-4)
    np.testing.assert_allclose(fast, vectors(exports, "thin-embedder"), atol=1e-4)


def test_sentence_transformers_runs_the_graph_of_any_shape(exports):
    code = """
from sentence_transformers import SentenceTransformer

found = SentenceTransformer("thin-embedder", backend="onnx").encode_query(TEXTS).tolist()
"""
    np.testing.assert_allclose(
        run_python("optimum", exports, code), vectors(exports, "thin-embedder", "query"), atol=1e-4
    )


def test_transformers_4(exports):
    code = """
from sentence_transformers import CrossEncoder
from transformers import pipeline

found = [pipeline("text-classification", "classifier")(TEXTS), CrossEncoder("reranker").predict([PAIR]).tolist()]
"""
    classified, ranked = run_python("optimum", exports, code)
    assert_classified(exports, classified)
    assert ranked == pytest.approx([ours(exports, "reranker", PAIR)[0].score], abs=1e-4)
