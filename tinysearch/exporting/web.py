"""The files of `--format web`: a static page that runs the export in a browser, with no other host."""

import json
from collections.abc import Collection
from importlib import resources
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tinysearch.errors import InputError
from tinysearch.exporting.web_parity import measure_parity
from tinysearch.exporting.web_tokenizer import character_classes, require_web_tokenizer, template
from tinysearch.profiling.npm import RUNTIME, TOKENIZERS, installed
from tinysearch.progress import say
from tinysearch.runtime.folder import TOKENIZER
from tinysearch.runtime.session import Runner
from tinysearch.runtime.tokenizer import SplitterV0
from tinysearch.tasks import TaskSpec, Texts, label_names, task_for
from tinysearch.tokenization import cutting_at, encode
from tinysearch.workdir.export_folder import MODEL, PAGE, Manifest

# In the order of each package's files. Not every server knows that .mjs is JavaScript.
_BORROWED = {
    RUNTIME: ("web/onnxruntime.js", "web/onnxruntime-glue.js", "web/onnxruntime.wasm"),
    TOKENIZERS: ("web/tokenizers.js", "licences/huggingface-tokenizers.txt"),
}
_NAMED_KINDS = 8
# The page reads these as it loads, and compares with Python. They are ours, since an export holds no user's text.
_TEST_TEXTS = (
    "The film was so good that we saw it twice.",
    "  Café naïve, ÉCOLE e\u0301 \ufb01ne: don't pay $3.50!\n\tΦΩΣ Привет 東京です 한국어 مرحبا हिन्दी 👍🏽 ",
)


def require_web(spec: TaskSpec, tokenizer: Tokenizer) -> None:
    """Refuses a model that can have no page, and fetches what one needs."""
    if spec.is_general:
        raise InputError("A general model has no task, so a page would have no answer. Leave web out of --format.")
    require_web_tokenizer(tokenizer)
    for package in _BORROWED:
        installed(package, "--format web")


def web_files(manifest: Manifest, exported: dict[str, bytes], tokenizer: Tokenizer, texts: Texts) -> dict[str, bytes]:
    """Give the page for these `exported` files. It is compared with Python on the `texts`, and quotes none."""
    require_web(manifest.goal, tokenizer)
    task, model, width = task_for(manifest.goal), exported[MODEL], len(manifest.columns.text)
    if parity := measure_parity(task, SplitterV0(cutting_at(tokenizer, manifest.max_length)), model, texts):
        say(f"The web page will state how far it is from Python. {parity}")
    page = Path(__file__).with_name("page").glob("[a-zA-Z]*.*")
    files = {each.name if each.name == PAGE else f"web/{each.name}": each.read_bytes() for each in page}
    # The npm package has no licence file. The Python package is built from the same source, and has both texts.
    notices = (resources.files("onnxruntime") / name for name in ("LICENSE", "ThirdPartyNotices.txt"))
    files["licences/onnxruntime-web.txt"] = b"\n\n".join(each.read_bytes() for each in notices)
    for package, names in _BORROWED.items():
        files |= {name: path.read_bytes() for name, path in zip(names, installed(package, "--format web"), strict=True)}
    settings = {
        "about": {
            "title": task.title,
            "purpose": task.purpose.format(kinds=_listed(task.kinds)),
            "example": task.example[-width:],
            "parity": str(parity or "Its answers were not compared with Python's at export."),
        },
        "sizes": {name: len((exported | files)[name]) for name in (MODEL, TOKENIZER, _BORROWED[RUNTIME][-1])},
        "template": template(tokenizer, width),
        "classes": character_classes(),
        "checks": _checks(manifest, model, tokenizer),
    }
    files["web/settings.json"] = f"{json.dumps(settings)}\n".encode()
    return dict(sorted(files.items()))


def _listed(kinds: Collection[str]) -> str:
    names = label_names(kinds)
    rest = f" and {len(names) - _NAMED_KINDS:,} more" if names[_NAMED_KINDS:] else ""
    return ", ".join(names[:_NAMED_KINDS]) + rest


def _checks(manifest: Manifest, model: bytes, tokenizer: Tokenizer) -> dict[str, object]:
    """Each test row's windows, and the first window's outputs. A token is its id, then any start and end."""
    texts = [(text,) * len(manifest.columns.text) for text in _TEST_TEXTS]
    encoded = encode(cutting_at(tokenizer, manifest.max_length), task_for(manifest.goal), texts)
    windows = [[[token] for token in ids.tolist()] for ids in encoded.windows.ids]
    for window, spans in zip(windows, () if encoded.spans is None else encoded.spans, strict=False):
        for place, start, end, _ in spans[1:].tolist():
            window[place] += [start, end]
    bounds = encoded.bounds.tolist()
    return {
        "rows": [{"texts": row, "windows": windows[bounds[at] : bounds[at + 1]]} for at, row in enumerate(texts)],
        "outputs": Runner(model).run(encoded.windows.batch(np.arange(1))).ravel().tolist(),
    }
