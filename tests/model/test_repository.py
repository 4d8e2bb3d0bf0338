"""Models on a Hub of our own, on loopback, that moves on or goes away."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from support import edit_json, save_embedder
from tinysearch import InputError
from tinysearch.model import hub, repository
from tinysearch.model.pretrained import load_pretrained, trained_tasks
from tinysearch.model.sentence import read_embedder
from tinysearch.model.tokenizer import load_tokenizer

FIRST, SECOND, NAME = "a" * 40, "b" * 40, "some/model"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        revision, _, file = self.path.partition("/resolve/")[2].partition("/")
        commit = self.server.main if revision == "main" else revision
        path = self.server.commits.get(commit, self.server.commits[FIRST]) / file
        content = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if content else 404)
        headers = {"ETag": hashlib.sha1(content).hexdigest()} if content else {"X-Error-Code": "EntryNotFound"}
        headers = headers | {"X-Repo-Commit": commit} if content or not self.server.is_mirror else {}
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture(params=[False, True], ids=["hub", "mirror"])
def server(request, tmp_path, monkeypatch):
    served = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    served.is_mirror = request.param
    served.commits = {
        FIRST: save_embedder(tmp_path / "first", pooling="cls_token"),
        SECOND: save_embedder(tmp_path / "second", pooling="max_tokens"),
    }
    served.main, address = FIRST, f"http://127.0.0.1:{served.server_port}"
    threading.Thread(target=served.serve_forever, daemon=True).start()
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(repository, "_unanswered", set())
    repository.commit.cache_clear()
    hub._saved_head.cache_clear()
    yield served
    repository.commit.cache_clear()
    served.shutdown()


def go_offline():
    huggingface_hub.constants.HF_HUB_OFFLINE = True


def test_every_file_comes_from_the_commit_that_was_met_first(server):
    hub.load_config(NAME)
    server.main = SECOND
    assert read_embedder(NAME).pooling == "first"
    huggingface_hub.hf_hub_download(NAME, "config.json")
    assert hub.revision(NAME) == f"{NAME}@{FIRST}"
    assert read_embedder(NAME).pooling == "first"


def test_offline_a_file_is_absent_only_if_that_is_known(server, tmp_path):
    huggingface_hub.hf_hub_download(NAME, "config.json")
    go_offline()
    with pytest.raises(InputError, match=r"may have a modules\.json.*Connect once"):
        read_embedder(NAME)
    huggingface_hub.constants.HF_HUB_OFFLINE = False
    online = read_embedder(NAME), trained_tasks(NAME)
    go_offline()
    assert (read_embedder(NAME), trained_tasks(NAME)) == online
    assert (online[0].pooling, online[0].unit_length, online[1]) == ("first", True, ("embedding",))


def test_a_classifier_that_transformers_cached_works_offline_with_one_warning(
    server, tuned_distilbert, tmp_path, caplog
):
    server.commits[FIRST] = shutil.copytree(tuned_distilbert, tmp_path / "classifier")
    for file in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, file)
    go_offline()
    assert "classification" in trained_tasks(NAME)
    assert load_pretrained(NAME).classes == ("NEGATIVE", "POSITIVE")
    assert caplog.text.count("The Hub does not answer") == 1


def test_an_adapter_on_the_hub_is_found(server):
    (server.commits[FIRST] / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with pytest.raises(InputError, match=r"no adapter_model\.safetensors"):
        load_pretrained(NAME)


def test_a_cache_that_lacks_the_tokenizers_settings_fetches_them(server):
    edit_json(server.commits[FIRST] / "tokenizer_config.json", do_lower_case=False)
    for file in ("config.json", "tokenizer.json"):
        huggingface_hub.hf_hub_download(NAME, file)
    assert load_tokenizer(NAME).tokenize("GREAT great") == ["[UNK]", "great"]
