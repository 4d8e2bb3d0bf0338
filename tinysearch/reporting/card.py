"""The model card in an export folder."""

import json
import re
from collections.abc import Collection

from tinysearch.graph.dialect import CPU_PROVIDERS
from tinysearch.profiling.latencies import describe_latency, describe_requests
from tinysearch.reporting.coverage import COVERAGE_HEADERS, coverage_cells
from tinysearch.tasks import task_for
from tinysearch.units import format_bytes, in_brackets
from tinysearch.workdir.export_folder import BATCH_NOTE, PACKAGE, REQUIREMENTS, SERVER_REQUIREMENTS, Manifest

_GENERAL_NOTE = "It has no task yet. To train it for one, give this folder as `--model` to `tinysearch run`."
_PAGE_NOTE = (
    "To try it in a browser, run `python -m http.server --bind 127.0.0.1` here, and open the address it prints."
)
_PRIVACY_NOTE = (
    "It lists no token or pair of tokens that fewer than three training rows hold, but it can still reveal its labels, "
    "words that are common in those rows, and, through its answers, whether a given text was among them."
)
_SNIPPET = """\
import {package}

model = {package}.load("."{device})
{use}
"""
_PREDICTING = "for prediction in model.predict([{example}]):\n    print(prediction)"
_STATES = 'states, _ = model.outputs([("your text here",)])\nprint(states[0].shape)  # tokens, hidden units'
_SERVER = """\
For an HTTP server that speaks text-embeddings-inference's protocol:

```sh
pip install -r {requirements}
python -m {package}.server --port 8080{device}
```"""


def model_card(manifest: Manifest, formats: Collection[str] = ()) -> str:
    is_pair = len(manifest.columns.text) == 2
    spec, example = manifest.goal, '("the first text", "the second text")' if is_pair else '"your text here"'
    fields = manifest.columns.fields
    # A column's name is the user's, and must not close the fence around the snippet.
    example = json.dumps(dict.fromkeys(fields, "...")).replace("`", r"\u0060") if fields else example
    task = None if spec.is_general else task_for(spec)
    # Python has no provider for WebAssembly.
    device = "" if manifest.serving.device in CPU_PROVIDERS else manifest.serving.device
    snippet = _SNIPPET.format(
        package=PACKAGE,
        device=device and f", device={json.dumps(device)}",
        use=_PREDICTING.format(example=example) if task else _STATES,
    )
    server = _SERVER.format(requirements=SERVER_REQUIREMENTS, package=PACKAGE, device=device and f" --device {device}")
    requests = {"A whole request": manifest.requests, "The teacher's": manifest.teacher_requests}
    is_packed = manifest.word_bits not in (None, 32)
    reading = "read in windows of" if spec.windows else "cut at"
    deferring = " that defers {:.0%} of validation rows to it"
    if manifest.second_stage:
        deferring = ", which defers {:.0%} of validation rows to the whole model"
    facts = {
        "Architecture": f"{manifest.arch}, {manifest.precision}"
        + (", with a linear model on n-grams" if manifest.ngrams else "")
        + ("" if manifest.deferred is None else deferring.format(manifest.deferred)),
        "Size": format_bytes(manifest.size_bytes) + f", with {manifest.word_bits}-bit word embeddings" * is_packed,
        "Latency": "; ".join(f"{describe_latency(each)} on {_as_code(str(each.device))}" for each in manifest.devices),
        **{name: describe_requests(each) for name, each in requests.items() if each},
        "Operators": "standard ONNX only" if manifest.portable else "standard ONNX and ONNX Runtime's own",
        f"Test {manifest.metric}": f"{manifest.score:.3f} on {manifest.rows:,} rows{in_brackets(manifest.interval)}",
        f"Teacher's {manifest.metric}": f"{manifest.teacher_score:.3f}",
        **{f"Baseline, {each.name}": f"{each.score:.3f}{in_brackets(each.interval)}" for each in manifest.baselines},
        **({} if (error := manifest.calibration_error) is None else {"Calibration error": f"{error:.3f}"}),
        "Input": f"{'A pair of texts' if is_pair else 'One text'}, {reading} {manifest.max_length} tokens",
    }
    if fields:
        facts["Fields"] = f"{', '.join(map(_as_code, fields))}, joined by line breaks. Any one is enough."
    facts |= {"Labels": f"{len(spec.classes)}, listed in `config.json`"} if spec.classes else {}
    facts |= {f"Test {name.replace('_', ' ')}": f"{rate:.2%}" for name, rate in manifest.rates.items()}
    facts |= {f"{role.title()} prefix": _as_code(json.dumps(prefix)) for role, prefix in spec.prefixes.items()}
    note = task.card_note if task else _GENERAL_NOTE
    return "\n".join(
        [
            f"# {task.title}" if task else "# General text encoder",
            "",
            f"{_origin(manifest)} The licence texts are in `licences/`.",
            "",
            _PRIVACY_NOTE,
            "",
            *(line for each in manifest.warnings for line in (f"**Warning:** {_as_text(each)}", "")),
            *(f"- **{name}:** {value}" for name, value in facts.items()),
            "",
            *_coverage(manifest),
            "## Serving",
            "",
            f"With Python 3.11 or later, run `pip install -r {REQUIREMENTS}`, then this, both in the folder:",
            "",
            f"```python\n{snippet}```",
            *(["", note] if note else []),
            *(["", BATCH_NOTE] if manifest.precision == "int8" and manifest.serving.batch > 1 else []),
            *(["", server] if task else []),
            *(["", _PAGE_NOTE] if "web" in formats else []),
            "",
        ]
    )


def _coverage(manifest: Manifest) -> list[str]:
    if not manifest.coverage:
        return []
    asked, lines = manifest.goal.min_precision, [COVERAGE_HEADERS, ("---",) * 4, *coverage_cells(manifest.coverage)]
    state = f"This one was exported with {100 * asked:g}%." if asked else "This one was exported without it."
    return [
        "## Handing over",
        "",
        f"With `--min-precision`, an export gives no label where it is not sure enough. {state}",
        "",
        *(f"| {' | '.join(cells)} |" for cells in lines),
        "",
    ]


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
