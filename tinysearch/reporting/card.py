"""The model card in an export folder."""

import re

from tinysearch.graph.folder import Manifest
from tinysearch.units import format_bytes, format_ms

_SNIPPET = """\
import json
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession("model.onnx", options)
tokenizer = Tokenizer.from_file("tokenizer.json")
with open("config.json", encoding="utf-8") as file:
    labels = json.load(file)["id2label"]

rows = tokenizer.encode_batch([{example}])
columns = {{"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}}
inputs = {{
    value.name: np.array([getattr(row, columns[value.name]) for row in rows], dtype=np.int64)
    for value in session.get_inputs()
}}
for logits in session.run(["logits"], inputs)[0]:
    print(labels[str(logits.argmax())])
"""


def model_card(manifest: Manifest) -> str:
    is_pair = len(manifest.columns.text) == 2
    example = '("the first text", "the second text")' if is_pair else '"your text here"'
    facts = {
        "Architecture": f"{manifest.arch}, {manifest.precision}",
        "Size": format_bytes(manifest.size_bytes),
        "Latency": f"{format_ms(manifest.measured_ms)} ({manifest.serving})",
        "Timed on": _as_code(str(manifest.device)),
        f"Test {manifest.metric}": f"{manifest.score:.3f} on {manifest.rows:,} rows",
        f"Teacher's {manifest.metric}": f"{manifest.teacher_score:.3f}",
        "Input": f"{'A pair of texts' if is_pair else 'One text'}, cut at {manifest.max_length} tokens",
        "Labels": f"{len(manifest.classes)}, listed in `config.json`",
    }
    return "\n".join(
        [
            "# Text classifier",
            "",
            f"Cut from {_as_code(manifest.base_model)} by tinysearch. That model's licence applies to this one.",
            "",
            *(f"- **{name}:** {value}" for name, value in facts.items()),
            "",
            "## Serving",
            "",
            "Install `onnxruntime` and `tokenizers`, then run this in the folder:",
            "",
            f"```python\n{_SNIPPET.format(threads=manifest.serving.threads, example=example)}```",
        ]
    )


def _as_code(text: str) -> str:
    """A Markdown code span that the text cannot break out of."""
    return "`" + re.sub(r"[`\s]+", " ", text) + "`"
