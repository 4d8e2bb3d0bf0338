"""`--format web`: the page in a real browser, served as `python -m http.server` serves it, against `predict`."""

import hashlib
import json
import random
import re
import shutil
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import tinysearch
from support import (
    FILLER,
    GOOD,
    edit_json,
    late_rows,
    make_rows,
    make_tokenizer,
    mixed_rows,
    required,
    save_checkpoint,
    save_embedder,
    write_csv,
)
from tinysearch.exporting.web_tokenizer import require_web_tokenizer, template

HOSTILE = "<img src=x onerror=alert(1)><b>&amp;"
ODD = [
    *("U.S.", "don't", "3.50", "É", "e\u0301", "ﬁ", "ΦΩΣ", "İ", "東京", "한국", "हिन्दी", "👍🏽", "𠮷", "…", "™", "▁"),
    *("[MASK]", "<mask>", "\n", "\t", "  ", "\xa0", "\x85", "\u200b", "\ufeff", "\x00", "\x1c"),
]
TAGS = ["O", "B-a", "I-a", "E-a", "S-b", "I-b", HOSTILE]
# The head, its settings, the texts in a row, and the run's options.
KINDS = {
    "classifier": ("SequenceClassification", {"id2label": {0: "no", 1: HOSTILE, 2: "7"}}, 1, {"long_text": "max"}),
    "multilabel": ("SequenceClassification", {"problem_type": "multi_label_classification"}, 1, {"long_text": "max"}),
    "scorer": ("SequenceClassification", {"id2label": {0: "LABEL_0"}}, 2, {}),
    "tagger": ("TokenClassification", {"id2label": dict(enumerate(TAGS))}, 1, {"batch": 3}),
    "answerer": ("QuestionAnswering", {}, 2, {"abstain": True}),
    "embedder": (None, {}, 1, {"threads": 2}),
}


def texts(count, seed):
    """Empty, short and long, with every kind of character."""
    rng, pieces = random.Random(seed), [*(f" {word}" for word in (FILLER + GOOD) * 3), *ODD]
    return ["", " ", *("".join(rng.choices(pieces, k=rng.choice((1, 4, 12, 30, 90)))) for _ in range(count))]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    required(shutil.which("npm"), "Install Node.js and npm.")

    @cache
    def run(kind):
        root, (head, settings, width, options) = tmp_path_factory.mktemp(kind), KINDS[kind]
        rows = [text for text, _ in make_rows(40, 0)]
        columns = [[rows[at // 2] for at in range(40)], rows][-width:]
        data = write_csv(root / "rows.csv", zip(*columns, strict=True), ["query", "passage"][-width:])
        if head:
            model = save_checkpoint(root / "model", "bert", head=head, randomise=True, **settings)
        else:
            model = save_embedder(root / "model", prompts={"query": "so ", "document": "this "})
        options = {"arch": "3-32-64-4-32", "steps": 1, "augment": False, "precision": "fp32"} | options
        return tinysearch.run(
            workdir=root / "work", model=model, data=data, out=root / "out", format="web", **options
        ).path

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = required(shutil.which("chromium") or shutil.which("google-chrome"), "Install Chromium.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Isolating(Quiet):
    def end_headers(self):
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


@contextmanager
def opened(browser, folder, handler=Quiet, width=340, until="textarea, .failed"):
    """On a phone, below the server's root, and with no request to any other host."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        address, asked = f"http://127.0.0.1:{server.server_port}/{folder.name}/", []
        try:
            with browser.new_page(viewport={"width": width, "height": 700}) as page:
                page.set_default_timeout(120_000)
                page.on("request", lambda request: asked.append(request.url))
                page.goto(address, wait_until="commit")
                page.locator(until).first.wait_for()
                yield page
        finally:
            server.shutdown()
    assert [url for url in asked if not url.startswith((address, "data:"))] == []


def typed(page, *row):
    """What the page shows for this row."""
    for at, text in enumerate(row):
        page.locator("textarea").nth(at).fill(text)
    page.locator("#answer[aria-busy=false]").wait_for()
    page.locator("#time strong").wait_for()
    assert page.locator("img, b").count() == 0
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
    return page.inner_text("#answer")


def assert_alike(ours, theirs, tolerance):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[name] for name in theirs], list(theirs.values())
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, tolerance)
    else:
        assert ours == (pytest.approx(theirs, abs=tolerance) if isinstance(theirs, float) else theirs)


def assert_answers_as_python(page, folder, role="query", tolerance=1e-4, rows=None):
    model = tinysearch.load(folder)
    width = len(model.export.manifest.columns.text)
    rows = rows or [list(row) for row in zip(*(texts(60, seed) for seed in range(width)), strict=True)]
    script = """async ([rows, role]) => {
        const model = await (await import("./web/model.js")).load();
        return [model.warnings, await Promise.all(rows.map((row) => model.predict(row, { role })))];
    }"""
    warnings, answers = page.evaluate(script, [rows, role])
    assert warnings == []
    for row, answer in zip(rows, answers, strict=True):
        assert_alike(answer, asdict(model.predict([row], role=role)[0]), tolerance)
    return answers


def with_goal(folder, tmp_path, **changes):
    copy = shutil.copytree(folder, tmp_path / "changed", dirs_exist_ok=True)
    edit_json(copy / "tinysearch.json", goal=json.loads((copy / "tinysearch.json").read_text())["goal"] | changes)
    return copy


@pytest.mark.system
def test_a_classifier_reads_windows_keeps_to_its_cutoff_and_rejects(browser, export, tmp_path):
    folder = export("classifier")
    with opened(browser, folder) as page:
        scores = sorted(each["score"] for each in assert_answers_as_python(page, folder))
        assert HOSTILE in typed(page, "a great film " * 40)
        assert " windows; " in page.inner_text("#time")
    cutoff = {"temperature": 1.5, "thresholds": [0.6]}
    for changes in ({"reject_below": (scores[30] + scores[31]) / 2}, {"cutoff": cutoff, "negative": 1}):
        with opened(browser, changed := with_goal(folder, tmp_path, **changes)) as page:
            labels = {each["label"] for each in assert_answers_as_python(page, changed)}
            assert (None in labels) == ("reject_below" in changes)


@pytest.mark.system
def test_a_multilabel_model_hands_over_the_rows_that_python_does(browser, export, tmp_path):
    model = tinysearch.load(export("multilabel"))
    middle = np.median(model.task.sureness(model.outputs([(each,) for each in texts(60, 0)])[0]))
    with opened(browser, changed := with_goal(export("multilabel"), tmp_path, reject_below=middle)) as page:
        assert {each["labels"] is None for each in assert_answers_as_python(page, changed)} == {True, False}


@pytest.mark.system
@pytest.mark.parametrize("kind", ["classifier", "multilabel", "scorer"])
def test_the_page_highlights_the_words_that_python_gives(browser, export, kind):
    row = ["the 𠮷 film was great, and quite dull", f"so lovely {HOSTILE}"][: KINDS[kind][2]]
    script = 'async (row) => (await (await import("./web/model.js")).load()).explain(row, { words: 3 })'
    with opened(browser, export(kind)) as page:
        words = tinysearch.load(export(kind)).explain([row], words=3)[0]
        assert_alike(page.evaluate(script, row), list(map(asdict, words)), 1e-3)
        page.check("#explain")
        typed(page, *row)
        page.locator("#words mark").first.wait_for()
        assert words[0].text in page.locator("#words mark").all_inner_texts()
        assert page.locator("img, b").count() == 0


@pytest.mark.system
def test_a_document_has_a_box_for_each_field(browser, tmp_path):
    required(shutil.which("npm"), "Install Node.js and npm.")
    rows = [(f"film {at}", text, label) for at, (text, label) in enumerate(make_rows(40, 0))]
    data = write_csv(tmp_path / "rows.csv", rows, ["title", "body", "label"])
    model = save_checkpoint(tmp_path / "model", "bert", randomise=True)
    options = {"arch": "1-32-64-4-32", "steps": 1, "augment": False, "precision": "fp32", "new_head": True}
    folder = tinysearch.run(model=model, data=data, out=tmp_path / "out", format="web", **options).path
    with opened(browser, folder) as page:
        given = [{"body": "so dull", "title": " a film "}, {"body": "great", "title": None}, ["a", "film"], "a film"]
        assert_answers_as_python(page, folder, rows=given)
        assert page.locator("#fields label").all_inner_texts() == ["title", "body"]
        assert typed(page, "", "a great film") == typed(page, "a great film", "")


@pytest.mark.system
def test_the_page_reads_on_with_ngrams(browser, plain_bert, tmp_path):
    required(shutil.which("npm"), "Install Node.js and npm.")
    data, unseen = write_csv(tmp_path / "late.csv", late_rows(1100, 0)), late_rows(20, 1)
    options = {"latency": "900ms", "probes": 12, "augment": False, "format": "web"}
    result = tinysearch.run(model=plain_bert, data=data, out=tmp_path / "out", **options)
    assert result.ngrams
    with opened(browser, result.path) as page:
        assert_answers_as_python(page, result.path, tolerance=1e-2)
        answers = assert_answers_as_python(page, result.path, tolerance=1e-2, rows=[row[:1] for row in unseen])
    assert [each["label"] for each in answers] == [str(label) for _, label in unseen]


@pytest.mark.system
def test_the_page_runs_a_cascade(browser, plain_bert, tmp_path):
    required(shutil.which("npm"), "Install Node.js and npm.")
    options = {"latency": "900ms", "probes": 12, "augment": False, "format": "web", "learning_rate": 3e-3}
    data = write_csv(tmp_path / "mixed.csv", mixed_rows(1500, 0))
    result = tinysearch.run(model=plain_bert, data=data, out=tmp_path / "out", precision="fp32", **options)
    assert result.deferred
    with opened(browser, result.path) as page:
        assert_answers_as_python(page, result.path, tolerance=1e-2, rows=[row[:1] for row in mixed_rows(30, 1)])


@pytest.mark.system
def test_each_label_has_its_own_threshold(browser, export, tmp_path):
    folder = with_goal(export("multilabel"), tmp_path, cutoff={"temperature": 0.7, "thresholds": [0.01, 0.99]})
    with opened(browser, folder) as page:
        assert_answers_as_python(page, folder)
        assert typed(page, "a great film").startswith("NEGATIVE\n")


@pytest.mark.system
def test_a_pair_is_cut_as_in_python_and_the_page_says_so(browser, export, tmp_path):
    with opened(browser, folder := export("scorer")) as page:
        assert_answers_as_python(page, folder)
        wanted = tinysearch.load(folder).predict(["a film", "so dull " * 40])[0].score
        assert float(typed(page, "a film", "so dull " * 40)) == pytest.approx(wanted, abs=1e-4)
        assert "was not read" in page.inner_text("#warnings")
    with opened(browser, changed := with_goal(folder, tmp_path, sigmoid=True)) as page:
        assert_answers_as_python(page, changed)


@pytest.mark.system
@pytest.mark.parametrize("kind", ["tagger", "answerer"])
def test_spans_have_pythons_places_and_text_stays_text(browser, export, kind):
    with opened(browser, folder := export(kind)) as page:
        assert any(each.get("spans") or each.get("answer") for each in assert_answers_as_python(page, folder))
        row, model = ["was it", f"👍 {HOSTILE} the film was {'x' * 99}"][-KINDS[kind][2] :], tinysearch.load(folder)
        typed(page, *row)
        (wanted,) = model.predict([row])
        spans = [span.text for span in wanted.spans] if kind == "tagger" else [wanted.answer] * bool(wanted.answer)
        assert page.locator("mark").evaluate_all("marks => marks.map((each) => each.firstChild.data)") == spans


@pytest.mark.system
def test_an_embedder_adds_prefixes_and_has_threads_where_the_server_allows(browser, export):
    with opened(browser, folder := export("embedder")) as page:
        assert "It has 1 thread here" in page.inner_text("footer")
        assert_answers_as_python(page, folder, "passage")
        page.select_option("#role", "passage")
        assert "Cosine similarity 1.0000" in typed(page, "a great film", "a great film")
    with opened(browser, folder, Isolating) as page:
        assert "It has 1 thread here" not in page.inner_text("footer")
        assert_answers_as_python(page, folder)


@pytest.mark.system
def test_an_int8_export_works_and_says_what_is_wrong(browser, workdir, tmp_path):
    required(shutil.which("npm"), "Install Node.js and npm.")
    options = {"workdir": workdir, "precision": "int8", "out": tmp_path / "out"}
    folder = tinysearch.export(format="onnx,web,hf", **options).path
    assert "Copyright (c) Microsoft" in (folder / "licences/onnxruntime-web.txt").read_text()
    assert "Apache License" in (folder / "licences/huggingface-tokenizers.txt").read_text()
    with opened(browser, folder) as page:
        assert_answers_as_python(page, folder, tolerance=0.02, rows=[[text] for text, _ in make_rows(30, 5)])
        assert typed(page, "a great and lovely film").startswith("1\n")
    with browser.new_page() as page:
        page.goto((folder / "index.html").as_uri())
        assert "python -m http.server --bind 127.0.0.1" in page.inner_text("#status")

    damaged = shutil.copytree(folder, tmp_path / "damaged")
    tokenizer = json.loads((damaged / "tokenizer.json").read_text())
    edit_json(damaged / "tokenizer.json", normalizer=tokenizer["normalizer"] | {"lowercase": False})
    digests = json.loads((damaged / "tinysearch.json").read_text())["digests"]
    digests["tokenizer.json"] = hashlib.sha256((damaged / "tokenizer.json").read_bytes()).hexdigest()
    edit_json(damaged / "tinysearch.json", digests=digests)
    with opened(browser, damaged) as page:
        assert "differently from Python" in page.inner_text("#warnings")
        shutil.copy(folder / "tokenizer.json", damaged)
        page.reload()
        assert "tokenizer.json is not the file that was exported" in page.inner_text(".failed")
        (damaged / "model.onnx").write_bytes(bytes((damaged / "model.onnx").stat().st_size))
        page.reload()
        assert "model.onnx is not the file that was exported" in page.inner_text(".failed")

    tinysearch.export(**options)
    assert (folder / "index.html").exists()
    tinysearch.export(**options, overwrite=True)
    assert not (folder / "web").exists()
    assert not (folder / "index.html").exists()


@pytest.mark.system
@pytest.mark.parametrize("width", [340, 1280])
@pytest.mark.parametrize("kind", KINDS)
def test_the_page_says_what_it_is_for_and_answers_an_example_but_no_blank(browser, export, kind, width):
    with opened(browser, export(kind), width=width) as page:
        assert page.inner_text("#purpose").startswith("It ")
        assert re.search(r"At export, .*\d+ texts", page.inner_text("footer"))
        page.click("#example")
        assert typed(page)
        assert page.locator("textarea").first.input_value() not in (export(kind).parent / "rows.csv").read_text()
        colours = page.locator("mark.entity").evaluate_all(
            "all => all.map((each) => [each.lastChild.innerText.slice(0, -5), getComputedStyle(each).backgroundColor])"
        )
        assert len({*map(tuple, colours)}) == len(dict(colours)) == len({*dict(colours).values()})
        assert bool(colours) == (kind == "tagger")
        busy = """(field) => {
            Object.assign(field, { value: " \\n" }).dispatchEvent(new Event("input", { bubbles: true }));
            return document.getElementById("answer").getAttribute("aria-busy");
        }"""
        assert page.locator("textarea").first.evaluate(busy) == "true"
        page.locator("#answer:empty").wait_for(state="attached")


@pytest.mark.system
@pytest.mark.parametrize(
    ("fault", "said"), [("cut", "was cut off"), ("stalled", "stalled"), ("refused", "did not send the model's files")]
)
def test_a_failed_download_says_so_and_can_be_tried_again(browser, export, fault, said):
    faults, release = [fault], threading.Event()

    class Failing(Quiet):
        def do_GET(self):
            if not (self.path.endswith(".wasm") and faults and faults.pop()):
                super().do_GET()
            elif fault == "refused":
                self.send_error(403)
            else:
                self.send_response(200)
                self.send_header("Content-Length", "9000000")
                self.end_headers()
                self.wfile.write(bytes(2_000_000))
                release.wait(120)

    with opened(browser, export("classifier"), Failing, until="#progress, .failed") as page:
        try:
            if fault != "refused":
                page.get_by_text(re.compile(r"Loading the model: 2\.\d of 1\d\.\d MB")).wait_for()
            if fault == "cut":
                release.set()
            assert said in page.inner_text(".failed #status")
        finally:
            release.set()
        page.get_by_role("button", name="Retry").click()
        assert typed(page, "a great film")


@pytest.mark.system
@pytest.mark.parametrize("address", ["", '"models/sorter"'])
def test_load_survives_a_bundler(browser, export, tmp_path, address):
    vite = required(Path(sys.prefix, "loaders/node_modules/.bin/vite"), "Run `make runtimes`.")
    shutil.copytree(export("classifier"), tmp_path / "sorter")
    shutil.copytree(export("multilabel"), tmp_path / "public/models/sorter")
    (tmp_path / "index.html").write_text(f"""<!doctype html><link rel="icon" href="data:,"><script type="module">
        import {{ load }} from "./sorter/web/model.js";
        load({address}).then((model) => model.predict("a film")).then(JSON.stringify, String).then((said) => {{
            document.body.append(Object.assign(document.createElement("textarea"), {{ value: said }}));
        }});</script>""")
    subprocess.run([vite, "build", "--base=./"], cwd=tmp_path, check=True)
    with opened(browser, tmp_path / "dist") as page:
        wanted = tinysearch.load(export("multilabel" if address else "classifier")).predict("a film")[0]
        assert_alike(json.loads(page.input_value("textarea")), asdict(wanted), 1e-4)


def chars_map(replacements):
    """As SentencePiece stores one, with a block of 256 units for each node of the trie."""
    units, blocks, strings = {0: 256 << 10}, {b"": 256}, b""
    for old, new in replacements.items():
        for size, byte in enumerate(key := old.encode(), 1):
            place, block = blocks[key[: size - 1]] ^ byte, blocks.setdefault(key[:size], 256 * (len(blocks) + 1))
            units[place] = (place ^ block) << 10 | (size == len(key)) << 8 | byte
        units[block], strings = 1 << 31 | len(strings), strings + new.encode() + b"\0"
    trie = [units.get(place, 0) for place in range(256 * (len(blocks) + 1))]
    return struct.pack(f"<{len(trie) + 1}I", 4 * len(trie), *trie) + strings


def trained(model, trainer, normalizer, pre_tokenizer, processor=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.post_processor = normalizer, pre_tokenizer, processor
    tokenizer.train_from_iterator([text for text, _ in make_rows(99, 0)] + ODD[::2], trainer)
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("[MASK]", rstrip=True)])
    tokenizer.add_tokens(
        [AddedToken("cast", single_word=True), *(AddedToken(each, normalized=False) for each in "👍🏽")]
    )
    return tokenizer


def each_kind_of_tokenizer():
    small, byte_level = (
        {"vocab_size": 320, "special_tokens": ["<unk>"], "show_progress": False},
        pre_tokenizers.ByteLevel,
    )
    for adds_space in (False, True):
        yield trained(
            models.BPE(),
            trainers.BpeTrainer(initial_alphabet=byte_level.alphabet(), **small),
            normalizers.NFC() if adds_space else None,
            byte_level(adds_space),
            processors.RobertaProcessing(("<unk>", 0), ("<unk>", 0), add_prefix_space=adds_space),
        )
    table = chars_map({"ﬁ": "fi", "e\u0301": "é", "\x1c": "", "\n": " ", "…": "..."})
    yield trained(
        models.Unigram(),
        trainers.UnigramTrainer(unk_token="<unk>", **small),
        normalizers.Sequence([normalizers.Precompiled(table), normalizers.Replace(Regex(" {2,}"), " ")]),
        pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]),
    )
    bytes_too = small | {"vocab_size": 400, "special_tokens": ["<unk>", *(f"<0x{each:02X}>" for each in range(256))]}
    yield trained(
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        trainers.BpeTrainer(**bytes_too),
        normalizers.Sequence([normalizers.NFKC(), normalizers.Strip(), normalizers.Prepend("▁")]),
        pre_tokenizers.Metaspace(prepend_scheme="first"),
    )
    yield trained(
        models.WordPiece(unk_token="<unk>"),
        trainers.WordPieceTrainer(**small),
        normalizers.Sequence([normalizers.NFKD(), normalizers.Lowercase(), normalizers.StripAccents()]),
        pre_tokenizers.Whitespace(),
    )


@pytest.mark.system
@pytest.mark.parametrize("direction", ["left", "right"])
def test_a_pair_of_any_lengths_is_cut_from_the_tokenizers_end(browser, export, direction):
    script = """async ([template, pairs, direction]) => {
        const { cut } = await import("./web/windows.js");
        const tokens = (ids) => ids.map((id) => ({ id }));
        return pairs.map((pair) => cut(template, pair.map(tokens), 10, direction).windows[0].map(({ id }) => id));
    }"""
    tokenizer = make_tokenizer().backend_tokenizer
    pairs = [(" ".join(FILLER[:first]), " ".join(FILLER[:second])) for first in range(12) for second in range(12)]
    ids = [[tokenizer.encode(text, add_special_tokens=False).ids for text in pair] for pair in pairs]
    tokenizer.enable_truncation(10, direction=direction)
    with opened(browser, export("scorer")) as page:
        found = page.evaluate(script, [template(tokenizer, 2), ids, direction.title()])
    assert found == [row.ids for row in tokenizer.encode_batch(pairs)]


@pytest.mark.system
def test_each_kind_of_tokenizer_gives_pythons_tokens_and_places(browser, export):
    script = """async ([config, texts]) => {
        const { classes } = await (await fetch("web/settings.json")).json();
        for (const name in classes) classes[name] = new RegExp(classes[name], "u");
        const tokenize = (await import("./web/tokens.js")).tokenizerFor(JSON.parse(config), classes);
        return JSON.stringify(texts.map((text) => tokenize(text).map(({ id, start, end }) => [id, start, end])));
    }"""
    with opened(browser, export("classifier")) as page:
        for tokenizer in each_kind_of_tokenizer():
            require_web_tokenizer(tokenizer)
            found = json.loads(page.evaluate(script, [tokenizer.to_str(), rows := texts(300, 0)]))
            for text, ours, row in zip(rows, found, tokenizer.encode_batch(rows), strict=True):
                tokens = zip(row.ids, row.offsets, row.sequence_ids, strict=True)
                assert ours == [[token, *place] for token, place, owner in tokens if owner is not None], ascii(text)


def test_what_can_have_no_page_is_refused_before_training(
    refused, tuned_distilbert, plain_bert, reviews, corpus, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    run = ["run", "--format", "web", "--latency", "50ms", "--model"]
    refused([*run, tuned_distilbert, "--data", reviews], "--format web needs onnxruntime-web@", "Install Node.js")
    refused([*run, plain_bert, "--data", corpus, "--objective", "kd"], "general model")
    tokenizer = Tokenizer(models.WordPiece())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.UnicodeScripts()])
    with pytest.raises(tinysearch.InputError, match="the pre-tokenizer UnicodeScripts"):
        require_web_tokenizer(tokenizer)
