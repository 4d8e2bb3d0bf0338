"""A real server on loopback, with the clients that people use."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import Request

import tinysearch
from support import edit_json, make_rows, required, save_checkpoint, save_embedder, write_csv
from tinysearch.runtime.server.app import Server, ServerConfig

TEXTS = ["a great film", "the plot was quite dull and so boring"]
# What docs/server.md says that serving can do without.
HEAVY = "torch transformers onnx optuna sklearn scipy matplotlib pyarrow openpyxl huggingface_hub"


class Running:
    def __init__(self, process, port):
        self.process, self.port, self.url = process, port, f"http://127.0.0.1:{port}"

    def ask(self, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, content, headers)
        answer = connection.getresponse()
        text = answer.read().decode()
        return answer.status, json.loads(text) if "json" in answer.headers.get("content-type", "") else text

    def begin(self, body):
        """A request that is in hand, but for its last byte."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("POST", "/predict", body[:-1], {"Content-Length": str(len(body))})
        return connection

    def wait_for_queue(self, size):
        assert any(f"tinysearch_queue_size {size}.0" in self.ask("/metrics")[1] for _ in range(5000))


@contextmanager
def serving(folder, *flags, before="pass"):
    code = (
        f"import sys; sys.modules |= dict.fromkeys({HEAVY.split()}); {before}; from tinysearch.cli import main; main()"
    )
    line = [sys.executable, "-c", code, "serve", folder, "--port", "0", *flags]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = re.search(r"http://127\.0\.0\.1:(\d+)", said := process.stderr.readline())
            assert found, said + process.stderr.read()
            yield Running(process, int(found[1]))
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def _clients_may_reach_loopback(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


def export_of(model, rows, header, **options):
    data = write_csv(model.parent / "rows.csv", rows, header)
    return tinysearch.run(
        model=model, data=data, arch="2-16-32-4-16", steps=1, augment=False, precision="fp32", **options
    ).path


SINGLES = [row[:1] for row in make_rows(40, 0)], ["text"]
PAIRS = [(SINGLES[0][at // 2][0], text) for at, (text,) in enumerate(SINGLES[0])], ["query", "passage"]


def test_a_classifier_gives_what_load_gives(exported):
    wanted = [
        [{"label": name, "score": pytest.approx(chance)} for name, chance in each.probabilities.items()]
        for each in tinysearch.load(exported.path).predict(TEXTS)
    ]
    with serving(exported.path) as server:
        assert server.ask("/predict", {"inputs": TEXTS[0]}) == (200, wanted[0])
        assert server.ask("/predict", {"inputs": [[text] for text in TEXTS]}) == (200, wanted)
        assert server.ask("/predict", {"inputs": TEXTS}) == (200, wanted)
        best = InferenceClient(server.url, token="none").text_classification(TEXTS[1], top_k=1)
        assert [{"label": each.label, "score": each.score} for each in best] == wanted[1][:1]
        high, low = (each["score"] for each in server.ask("/predict", {"inputs": TEXTS[0], "raw_scores": True})[1])
        assert 1 / (1 + np.exp(low - high)) == pytest.approx(wanted[0][0]["score"].expected, abs=1e-5)
        assert server.ask("/info")[1]["model_type"] == {
            "classifier": {"id2label": {"0": "0", "1": "1"}, "label2id": {"0": 0, "1": 1}}
        }
        assert server.ask("/health")[0] == 200
        samples = (
            each for family in text_string_to_metric_families(server.ask("/metrics")[1]) for each in family.samples
        )
        assert sum(each.value for each in samples if each.name == "tinysearch_requests_total") == 5
        with ThreadPoolExecutor(16) as pool:
            crowded = pool.map(lambda at: server.ask("/predict", {"inputs": TEXTS[at % 2]})[1], range(200))
        assert list(crowded) == wanted * 100


def test_a_rejected_text_has_no_chosen_class(workdir):
    model = tinysearch.load(folder := tinysearch.export(workdir=workdir, reject="50%").path)
    texts = [text for text, _ in make_rows(20, 5)]
    with serving(folder) as server:
        answers = server.ask("/predict", {"inputs": texts})[1]
    chosen = [next((each["label"] for each in row if each["chosen"]), None) for row in answers]
    assert chosen == [each.label for each in model.predict(texts)]
    assert None in chosen


def test_bad_requests_are_told_why(exported):
    with serving(exported.path, "--max-body", "10kB", "--max-rows", "3") as server:
        for path, body, status, cause in [
            ("/predict", b"{", 400, "ends before its JSON does"),
            ("/predict", b'{"inputs": "\xff"}', 400, "UTF-8"),
            ("/predict", b"[" * 5000, 400, "is not JSON"),
            ("/predict", b"{inputs: a film}", 400, "from 'inputs: a film}' on"),
            ("/predict", b"", 400, "is empty"),
            ("/predict", {"inputs": "a", "raw_scores": "yes"}, 422, "should be a valid boolean, and is 'yes'"),
            ("/tokenize", {"inputs": {"a": 1}}, 422, "should be a text, or a list of texts"),
            ("/tokenize", {"inputs": "a " * 200}, 413, "over 120 tokens"),
            ("/predict", {"text": "a"}, 422, "has no `inputs`, only 'text'"),
            ("/predict", [], 422, "not a JSON object"),
            ("/predict", {"inputs": []}, 422, "empty"),
            ("/predict", {"inputs": None}, 422, "single texts"),
            ("/predict", {"inputs": [["a", "b"]]}, 422, "single texts"),
            ("/predict", {"inputs": [1, {"a": 2}]}, 422, "has no 'text'"),
            ("/predict", {"inputs": "a", "parameters": {"function_to_apply": "none"}}, 422, "function_to_apply"),
            ("/predict", {"inputs": "a", "truncation_direction": "Left"}, 422, "on the right"),
            ("/predict", {"inputs": "a " * 99, "truncate": False}, 413, "more than 40 tokens"),
            ("/predict", {"inputs": ["a"] * 4}, 413, "the limit is 3"),
            ("/predict", {"inputs": "a" * 10_000}, 413, "10,000 bytes"),
            ("/predict", b" " * 20_000_000, 413, "10,000 bytes"),
            ("/embed", {"inputs": "a"}, 424, "Use /predict"),
            ("/rerank", {"query": "a", "texts": ["b"]}, 424, "Use /predict"),
            ("/predict", None, 405, "POST to"),
            ("/nothing", None, 404, "POST to"),
        ]:
            actual, answer = server.ask(path, body)
            assert (actual, cause in answer["error"]) == (status, True), answer


def test_half_an_emoji_is_answered_with_its_batch(exported):
    with serving(exported.path) as server:
        halves = server.ask("/predict", {"inputs": ["a great film \ud83d", "\udc4d so dull 👍"]})
        assert halves == server.ask("/predict", {"inputs": ["a great film \ufffd", "\ufffd so dull 👍"]})
        assert halves[0] == 200


def test_tokens_have_their_places_in_bytes(exported):
    with serving(exported.path) as server:
        (tokens,) = server.ask("/tokenize", {"inputs": "é Great"})[1]
        assert [tuple(each.values())[1:] for each in tokens] == [
            ("[CLS]", True, None, None),
            ("é", False, 0, 2),
            ("Great", False, 3, 8),
            ("[SEP]", True, None, None),
        ]
        assert [each["id"] for each in tokens] == tinysearch.load(exported.path).splitter.tokens([("é Great",)]).ids[
            0
        ].tolist()
        assert server.ask("/tokenize", {"inputs": ["é Great"], "add_special_tokens": False})[1] == [tokens[1:3]]


@pytest.mark.parametrize(
    ("flags", "allowed"), [((), None), (("--allow-origin", "https://a.example/"), "https://a.example")]
)
def test_only_the_named_sites_may_call_it(exported, flags, allowed):
    with serving(exported.path, "--api-key", "sesame", *flags) as server:
        for origin, wanted in (("https://a.example", allowed), ("https://b.example", None)):
            asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            (link := HTTPConnection("127.0.0.1", server.port)).request("OPTIONS", "/predict", headers=asking)
            assert link.getresponse().headers["Access-Control-Allow-Origin"] == wanted


def hasty(**limits):
    return f"from tinysearch.runtime.server import connections; vars(connections).update({limits})"


def connected(server, sent=b""):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(60)
    client.connect(("127.0.0.1", server.port))
    client.sendall(sent)
    return client


def until_closed(client):
    received = b""
    with client, suppress(ConnectionError):
        while part := client.recv(2**20):
            received += part
    return received


# Its answer is far more than the system's buffers hold.
LARGE = json.dumps({"inputs": "a " * 150_000}).encode()
UNREAD = b"POST /tokenize HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(LARGE), LARGE)
QUIET = [b"", b"POST /predict HTTP/1.1\r\nHo", b"POST /predict HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]


def test_quiet_clients_are_dropped_and_an_idle_one_is_kept_longer(exported):
    limits = hasty(CLIENT_SECONDS=0.5, PARTING_SECONDS=2)
    with serving(exported.path, "--max-rows", "9999", before=limits) as server:
        (idle := HTTPConnection("127.0.0.1", server.port)).request("GET", "/health")
        idle.getresponse().read()
        deaf = connected(server, UNREAD)
        deaf.recv(1)
        assert [until_closed(connected(server, each))[9:12] for each in QUIET] == [b"", b"", b"408"]
        assert not until_closed(deaf).endswith(b"]]")
        idle.request("GET", "/health")
        assert idle.getresponse().status == 200
        assert b"headers are over" in until_closed(connected(server, b"GET /" + b"a" * 70_000))


def test_quiet_clients_do_not_hold_up_sigterm(exported):
    limits = hasty(CLIENT_SECONDS=999, PARTING_SECONDS=0.5)
    with serving(exported.path, "--max-rows", "9999", before=limits) as server, ExitStack() as stack:
        clients = [stack.enter_context(connected(server, each)) for each in (*QUIET, UNREAD)]
        clients[-1].recv(1)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on open files to lower")
def test_more_quiet_clients_than_files_do_not_starve_health(exported):
    few = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))"
    with serving(exported.path, before=f"{few}; {hasty(CLIENT_SECONDS=999)}") as server, ExitStack() as stack:
        for at in range(200):
            stack.enter_context(connected(server, QUIET[at % 3]))
            assert at % 10 or server.ask("/health")[0] == 200
        assert server.ask("/predict", {"inputs": "a"})[0] == 200


def test_bodies_and_unread_answers_are_held_within_a_bound(exported):
    with serving(exported.path, "--max-body", "10kB") as server:
        body = json.dumps({"inputs": "a " * 4990}).encode()
        held = [server.begin(body) for _ in range(34)]
        server.wait_for_queue(34)
        assert "Too many large" in server.ask("/predict", body)[1]["error"]
        assert server.ask("/predict", {"inputs": "a"})[0] == 200
        for each in held:
            each.close()
        server.wait_for_queue(0)
        assert server.ask("/predict", body)[0] == 200
    with serving(exported.path, "--max-rows", "9999", before=hasty(MOST_UNSENT_BYTES=1, CLIENT_SECONDS=999)) as server:
        (first := connected(server, UNREAD)).recv(1)
        with connected(server, UNREAD) as second:
            second.recv(1)
            assert not until_closed(first).endswith(b"]]")


CLIENTS = """
import json, sys
from langchain_openai import OpenAIEmbeddings
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

embedder, reranker, *texts = sys.argv[1:]
vectors = [
    OpenAIEmbeddings(base_url=f"{embedder}/v1", api_key="k", check_embedding_ctx_length=False).embed_documents(texts),
    OpenAILikeEmbedding(model_name="any", api_base=f"{embedder}/v1", api_key="k").get_text_embedding_batch(texts),
    TextEmbeddingsInference(model_name="any", base_url=embedder).get_text_embedding_batch(texts),
]
nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
ranked = TextEmbeddingInference(base_url=reranker, top_n=1).postprocess_nodes(nodes, query_str="the film")
print(json.dumps([vectors, [each.text for each in ranked]]))
"""


@pytest.mark.system
def test_langchain_and_llamaindex(tmp_path):
    libraries = required(Path(sys.prefix, "loaders/clients"), "Run `make runtimes`.")
    embedder = export_of(save_embedder(tmp_path / "a"), *SINGLES, out="embedder")
    scorer = save_checkpoint(tmp_path / "b", "bert", randomise=True, id2label={0: "LABEL_0"})
    reranker = export_of(scorer, *PAIRS, out="reranker")
    with serving(embedder) as embedding, serving(reranker) as reranking:
        line = [sys.executable, "-S", "-c", CLIENTS, embedding.url, reranking.url, *TEXTS]
        vectors, ranked = json.loads(subprocess.check_output(line, env=os.environ | {"PYTHONPATH": libraries}))
    wanted = [each.embedding for each in tinysearch.load(embedder).predict(TEXTS)]
    np.testing.assert_allclose(vectors, [wanted] * 3, atol=1e-5)
    assert ranked == [max(TEXTS, key=lambda text: tinysearch.load(reranker).predict(["the film", text])[0].score)]


def test_a_key_guards_all_but_health_and_metrics(exported, monkeypatch):
    monkeypatch.setenv("TINYSEARCH_API_KEY", "sesame\r\n")
    with serving(exported.path) as server:
        given = ["", "Bearer", "Bearer sesam\xe9", "Basic sesame", "Bearer sesame"]
        assert [server.ask("/predict", {"inputs": "a"}, Authorization=each)[0] for each in given] == [401] * 4 + [200]
        assert [server.ask(path)[0] for path in ("/info", "/v1/models")] == [401] * 2
        assert [server.ask(path)[0] for path in ("/health", "/ping", "/", "/metrics")] == [200] * 4


def test_a_full_queue_is_refused_and_sigterm_finishes_what_is_in_hand(exported):
    body = json.dumps({"inputs": TEXTS[0]}).encode()
    with serving(exported.path, "--max-queue", "2") as server:
        gone = server.begin(body)
        server.wait_for_queue(1)
        gone.close()
        server.wait_for_queue(0)
        held = [server.begin(body) for _ in range(2)]
        server.wait_for_queue(2)
        assert server.ask("/predict", body)[0] == 429
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            for _ in range(10**5):
                server.ask("/health")
        for each in held:
            each.send(body[-1:])
        assert [json.load(each.getresponse())[0]["label"] for each in held] == ["1", "1"]
        assert server.process.wait(30) == 0
        assert "answered: 2" in server.process.stdout.read()


def test_waiting_work_is_dropped_when_its_client_leaves(exported):
    model, release, ran = tinysearch.load(exported.path), threading.Event(), []
    server = Server(model, ServerConfig("127.0.0.1", 0, None, 1000, 9, 9))

    async def ask():
        messages = iter([{"type": "http.request", "body": b"{}"}])

        async def receive():
            return next(messages, {"type": "http.disconnect"})

        await server._answer(Request({"type": "http", "headers": []}, receive), ran.append)

    busy = [server._pool.submit(release.wait) for _ in range(server._workers)]
    try:
        with pytest.raises(tinysearch.InputError, match="client left"):
            asyncio.run(ask())
    finally:
        release.set()
    server._pool.shutdown()
    assert (ran, all(each.done() for each in busy)) == ([], True)


def test_a_port_in_use_or_an_empty_key_is_refused(exported, refused):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused(["serve", exported.path, "--port", taken.getsockname()[1]], "another --port")
    refused(["serve", exported.path, "--api-key", ""], "The key is empty")


def test_an_embedder_serves_both_clients(tmp_path):
    folder = export_of(save_embedder(tmp_path / "model", normalise=False, prompts={"query": "so "}), *SINGLES)
    plain, asked = (
        np.array([each.embedding for each in tinysearch.load(folder).predict(TEXTS, role=role)])
        for role in ("passage", "query")
    )
    with serving(folder) as server:
        hub, client = (
            InferenceClient(server.url, token="none"),
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="none"),
        )
        np.testing.assert_allclose(hub.feature_extraction(TEXTS, normalize=False), plain, atol=1e-6)
        np.testing.assert_allclose(
            hub.feature_extraction(TEXTS[0], normalize=False, prompt_name="query"), asked[:1], atol=1e-6
        )
        np.testing.assert_allclose(np.linalg.norm(server.ask("/embed", {"inputs": TEXTS})[1], axis=1), 1, atol=1e-6)
        for options in ({}, {"encoding_format": "float"}):
            answer = client.embeddings.create(model="any", input=TEXTS, dimensions=8, **options)
            wanted = plain[:, :8] / np.linalg.norm(plain[:, :8], axis=1, keepdims=True)
            np.testing.assert_allclose([each.embedding for each in answer.data], wanted, atol=1e-6)
        assert answer.usage.total_tokens == len(" ".join(TEXTS).split()) + 4
        with pytest.raises(openai.UnprocessableEntityError, match="32 dimensions"):
            client.embeddings.create(model="any", input="a", dimensions=99)
        with pytest.raises(openai.UnprocessableEntityError, match=r"token numbers.*check_embedding_ctx_length=False"):
            client.embeddings.create(model="any", input=[[2465, 3786]])
        assert [each.id for each in client.models.list()] == [folder.name]
        bare = openai.OpenAI(base_url=server.url, api_key="none").embeddings.create(model="any", input=TEXTS)
        first, second = (np.array(each.embedding) for each in bare.data)
        assert hub.sentence_similarity(TEXTS[0], TEXTS) == pytest.approx([1, first @ second], abs=1e-5)
        compared = {"inputs": {"source_sentence": TEXTS[0], "sentences": TEXTS[1:]}}
        assert server.ask("/similarity", compared)[1] == pytest.approx([first @ second], abs=1e-5)
        assert "The model has 'query'" in server.ask("/embed", {"inputs": "a", "prompt_name": "other"})[1]["error"]


def test_a_reranker_sorts_its_texts(tmp_path):
    folder = export_of(save_checkpoint(tmp_path / "model", "bert", randomise=True, id2label={0: "LABEL_0"}), *PAIRS)
    texts = [text for (text,) in SINGLES[0][:5]]
    scores = [each.score for each in tinysearch.load(folder).predict([("the film", text) for text in texts])]
    wanted = [{"index": at, "score": pytest.approx(scores[at]), "text": texts[at]} for at in np.argsort(scores)[::-1]]
    with serving(folder) as server:
        assert server.ask("/rerank", {"query": "the film", "texts": texts, "return_text": True}) == (200, wanted)
        assert server.ask("/", {"query": "the film", "texts": texts, "return_text": True}) == (200, wanted)
        assert server.ask("/predict", {"inputs": ["the film", texts[0]]})[1] == [{"label": "score", "score": scores[0]}]
        assert (
            server.ask("/rerank", {"query": "the film", "texts": texts, "return_text": True, "top_n": 2})[1]
            == wanted[:2]
        )
    edit_json(
        folder / "tinysearch.json",
        goal=json.loads((folder / "tinysearch.json").read_text())["goal"] | {"sigmoid": False},
    )
    with serving(folder) as server:
        assert server.ask("/predict", {"inputs": ["the film", texts[0]]})[1][0]["score"] == pytest.approx(scores[0])


def test_spans_and_answers_come_as_the_pipelines_give_them(tmp_path):
    tags = {"id2label": dict(enumerate(["B-a", "B-b"]))}
    tagger = export_of(
        save_checkpoint(tmp_path / "a", "bert", head="TokenClassification", randomise=True, **tags),
        *SINGLES,
        out="tagger",
    )
    answerer = export_of(
        save_checkpoint(tmp_path / "b", "bert", head="QuestionAnswering", randomise=True), *PAIRS, out="answerer"
    )
    with ExitStack() as stack:
        tagging, answering = (
            InferenceClient(f"{stack.enter_context(serving(each)).url}/predict", token="none")
            for each in (tagger, answerer)
        )
        spans, answer = tagging.token_classification(TEXTS[1]), answering.question_answering(*TEXTS)
    with serving(tagger, "--max-rows", "1") as server:
        assert "windows" in server.ask("/predict", {"inputs": "a " * 150})[1]["error"]
        assert server.ask("/predict", {"inputs": "a " * 400_000}) == (413, ANY)
        assert "`raw_scores`" in server.ask("/predict", {"inputs": "a", "raw_scores": True})[1]["error"]
    wanted = [tuple(vars(each).values()) for each in tinysearch.load(tagger).predict(TEXTS[1])[0].spans]
    assert [(each.entity_group, each.score, each.start, each.end, each.word) for each in spans] == wanted != []
    assert (
        tinysearch.Answer(answer.answer, answer.score, answer.start, answer.end)
        == tinysearch.load(answerer).predict(TEXTS)[0]
    )
