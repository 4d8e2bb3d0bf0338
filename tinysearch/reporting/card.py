"""The model card in an export folder."""

import json
import re

from tinysearch.profiling.latencies import describe_latency
from tinysearch.serving.folder import BATCH_NOTE, Manifest
from tinysearch.tasks import task_for
from tinysearch.units import format_bytes, in_brackets

_GENERAL_CODE = "print(outputs[0].shape)  # rows, tokens, hidden units"
_GENERAL_NOTE = "It has no task yet. To train it for one, give this folder as `--model` to `tinysearch run`."
_WINDOWS_NOTE = "This snippet cuts long text. `tinysearch.load(folder).predict(texts)` reads all of it, in windows."
_SNIPPET = """\
import json
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}{setting}
session = onnxruntime.InferenceSession("model.onnx", options{providers})
tokenizer = Tokenizer.from_file("tokenizer.json")
with open("tinysearch.json", encoding="utf-8") as file:
    goal = json.load(file)["goal"]

texts = [{example}]
rows = tokenizer.encode_batch({texts})
columns = {{"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}}
inputs = {{
    value.name: np.array([getattr(row, columns[value.name]) for row in rows], dtype=np.int64)
    for value in session.get_inputs()
}}
outputs = session.run(None, inputs)
{ending}
"""
_EXACT_INT8 = """
# Keeps the 8-bit weights exact on x86 CPUs without VNNI.
options.add_session_config_entry("session.x64quantprecision", "1")"""
_PROVIDERS = """, [
    name for name in onnxruntime.get_available_providers() if name.lower() == {name!r}
]"""
_PRELOAD = "\nonnxruntime.preload_dlls()"
_CORE_ML = """, [("CoreMLExecutionProvider", {"ModelFormat": "MLProgram"})]"""


def model_card(manifest: Manifest) -> str:
    is_pair = len(manifest.columns.text) == 2
    spec, example = manifest.goal, '("the first text", "the second text")' if is_pair else '"your text here"'
    provider, task = manifest.serving.device, None if spec.is_general else task_for(spec)
    is_nvidia = provider in ("cuda", "tensorrt")
    runtime = "onnxruntime-gpu[cuda,cudnn]" if is_nvidia else "onnxruntime"
    snippet = _SNIPPET.format(
        threads=manifest.serving.threads,
        setting=_EXACT_INT8 if manifest.weight_bits == 8 else _PRELOAD * is_nvidia,
        providers={"cpu": "", "coreml": _CORE_ML}.get(provider, _PROVIDERS.format(name=f"{provider}executionprovider")),
        example=example,
        texts='[goal["prefixes"].get("query", "") + text for text in texts]' if spec.prefixes else "texts",
        ending=task.card_ending if task else _GENERAL_CODE,
    )
    facts = {
        "Architecture": f"{manifest.arch}, {manifest.precision}",
        "Size": format_bytes(manifest.size_bytes),
        "Latency": "; ".join(f"{describe_latency(each)} on {_as_code(str(each.device))}" for each in manifest.devices),
        "Operators": "standard ONNX only" if manifest.portable else "standard ONNX and ONNX Runtime's own",
        f"Test {manifest.metric}": f"{manifest.score:.3f} on {manifest.rows:,} rows{in_brackets(manifest.interval)}",
        f"Teacher's {manifest.metric}": f"{manifest.teacher_score:.3f}",
        **{f"Baseline, {each.name}": f"{each.score:.3f}{in_brackets(each.interval)}" for each in manifest.baselines},
        **({} if (error := manifest.calibration_error) is None else {"Calibration error": f"{error:.3f}"}),
        "Input": f"{'A pair of texts' if is_pair else 'One text'}, cut at {manifest.max_length} tokens",
    }
    facts |= {"Labels": f"{len(spec.classes)}, listed in `config.json`"} if spec.classes else {}
    facts |= {f"Test {name.replace('_', ' ')}": f"{rate:.2%}" for name, rate in manifest.rates.items()}
    facts |= {f"{role.title()} prefix": _as_code(json.dumps(prefix)) for role, prefix in spec.prefixes.items()}
    note = _WINDOWS_NOTE if spec.windows else task.card_note if task else _GENERAL_NOTE
    return "\n".join(
        [
            f"# {task.title}" if task else "# General text encoder",
            "",
            _origin(manifest),
            "",
            *(line for each in manifest.warnings for line in (f"**Warning:** {_as_text(each)}", "")),
            *(f"- **{name}:** {value}" for name, value in facts.items()),
            "",
            "## Serving",
            "",
            f'Run `pip install "{runtime}" "tokenizers>=0.22,<1"`, then this in the folder:',
            "",
            f"```python\n{snippet}```",
            *(["", note] if note else []),
            *(["", BATCH_NOTE] if manifest.precision == "int8" else []),
            "",
        ]
    )


def _origin(manifest: Manifest) -> str:
    licence = f", {_as_code(manifest.licence)}," if manifest.licence else ""
    origin = (
        f"Cut from {_as_code(manifest.base_model)} by tinysearch. That model's licence{licence} applies to this one."
    )
    if manifest.teacher_model in (None, manifest.base_model):
        return origin
    return f"{origin} It learnt from {_as_code(manifest.teacher_model or '')}, whose terms may apply too."


def _as_code(text: str) -> str:
    """A Markdown code span that the text cannot break out of."""
    return "`" + re.sub(r"[`\s]+", " ", text) + "`"


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~|!:@$]", r"\\\g<0>", " ".join(text.split()))
