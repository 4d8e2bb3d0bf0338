"""Builders of tiny checkpoints, rows and random models."""

import csv
import json
import os
import random
import shlex
import socket
import string
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from tinysearch.architectures import Architecture, Attention, Layer, weight_shapes
from tinysearch.cli import main
from tinysearch.model.encoder import Encoder
from tinysearch.tasks import TaskSpec, task_for
from tinysearch.tokenization import Tokens

BAD = ["awful", "dull", "poor", "boring"]
GOOD = ["great", "lovely", "fine", "superb"]
FILLER = ["the", "a", "film", "plot", "cast", "was", "is", "very", "quite", "story", "music", "and", "this", "so"]
UNUSED = [f"{first}{second}x" for first in "qzj" for second in string.ascii_lowercase]
LETTERS = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
VOCABULARY = list(
    dict.fromkeys(["[PAD]", *UNUSED, "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *BAD, *GOOD, *FILLER])
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 40}

QUIRKS = {
    "roberta": {"pad_token_id": 0, "type_vocab_size": 1},
    "xlm-roberta": {"type_vocab_size": 1},
    "electra": {"embedding_size": 24},
    "modernbert": {"local_attention": 8, "global_attn_every_n_layers": 2}
    | {f"{role}_token_id": 0 for role in ("pad", "bos", "eos", "cls", "sep")},
}
TWO_CLASSES = task_for(TaskSpec("classification", "accuracy", ("0", "1")))


def make_rows(count, seed, labels=("0", "1")):
    """Rows whose label shows in two of their words."""
    rng = random.Random(seed)
    rows = []
    for index in range(count):
        words = rng.choices(FILLER, k=rng.randint(4, 9)) + rng.choices((BAD, GOOD)[index % 2], k=2)
        rng.shuffle(words)
        rows.append((" ".join(words), labels[index % 2]))
    return rows


def late_rows(count, seed):
    """The words that decide the label come after more tokens than the encoder has positions for."""
    rng = random.Random(seed)
    labels = [rng.randrange(2) for _ in range(count)]
    return [(" ".join([*rng.choices(FILLER, k=150), *rng.choices((BAD, GOOD)[at], k=4)]), at) for at in labels]


def mixed_rows(count, seed):
    """A word decides most labels. The rest go by which of two distant words comes first, which n-grams cannot see.

    A few labels are wrong, as real ones are.
    """
    rng, rows = random.Random(seed), []
    for _ in range(count):
        label, words = rng.randrange(2), rng.choices(FILLER[:8], k=7)
        if rng.random() < 0.7:
            words[3] = (BAD, GOOD)[label][2]
        else:
            words[1], words[5] = (BAD, GOOD)[label][0], (GOOD, BAD)[label][0]
        rows.append((" ".join(words), label ^ (rng.random() < 0.03)))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def edit_json(path, **changes):
    """None removes a key."""
    merged = json.loads(path.read_text()) | changes
    path.write_text(
        json.dumps({key: value for key, value in merged.items() if value is not None or key not in changes})
    )


def make_tokenizer():
    return transformers.BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)})


def save_checkpoint(folder, family, *, head="SequenceClassification", train_on=None, randomise=False, **overrides):
    torch.manual_seed(0)
    ffn = {"hidden_dim" if family == "distilbert" else "intermediate_size": 64}
    labels = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
    options = SIZES | ffn | labels | {"vocab_size": len(VOCABULARY)} | QUIRKS.get(family, {}) | overrides
    config = transformers.AutoConfig.for_model(family, **options)
    model = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel").from_config(config)
    tokenizer = make_tokenizer()
    if randomise:
        for weight in model.parameters():
            weight.data.normal_(0, 0.3)
    if train_on:
        optimizer = torch.optim.Adam(model.parameters(), 2e-3)
        for step in range(60):
            texts, labels = zip(*random.Random(step).sample(train_on, 32), strict=True)
            inputs = tokenizer(list(texts), padding=True, return_tensors="pt", return_token_type_ids=False)
            model(**inputs, labels=torch.tensor(list(map(int, labels)))).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_embedder(folder, family="bert", *, pooling="mean_tokens", dense=None, normalise=True, prompts=None):
    """In the layout of sentence-transformers. `dense` is the width and the activation of a dense layer."""
    save_checkpoint(folder, family, head=False, randomise=True)
    files = {
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False}
        | {f"pooling_mode_{pooling}": True},
        "sentence_bert_config.json": {"max_seq_length": 24, "do_lower_case": False},
        "config_sentence_transformers.json": {"prompts": prompts or {}},
    }
    kinds = ["Transformer", "Pooling", *["Dense"] * bool(dense), *["Normalize"] * normalise]
    files["modules.json"] = [
        {
            "idx": at,
            "name": str(at),
            "path": f"{at}_{kind}" if at else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for at, kind in enumerate(kinds)
    ]
    if dense:
        sizes = {"in_features": 32, "out_features": dense[0], "bias": True}
        files["2_Dense/config.json"] = sizes | {"activation_function": f"torch.nn.{dense[1]}"}
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    if dense:
        weights = {"linear.weight": 0.3 * torch.randn(dense[0], 32), "linear.bias": 0.3 * torch.randn(dense[0])}
        save_file(weights, folder / "2_Dense/model.safetensors")
    return folder


def random_encoder(spec, architecture, seed):
    """Every weight is random, norms and biases too, so that none can be forgotten unnoticed."""
    generator = torch.Generator().manual_seed(seed)
    shapes = weight_shapes(spec, architecture)
    weights = {name: 0.3 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return Encoder(spec, architecture, {n: w + 1 if n.endswith("gain") else w for n, w in weights.items()})


def random_architecture(largest, rng, *, whole_heads=False):
    """Any widths at all, any layers, and blocks that may be missing."""
    full = largest.layers[0]
    sources = sorted(rng.sample(range(len(largest.layers)), rng.randint(1, len(largest.layers))))
    with_mixer = {rng.choice(sources), *(source for source in sources if rng.random() < 0.7)}
    layers = []
    for source in sources:
        size = full.mixer.head_size
        mixer = Attention(rng.randint(1, full.mixer.heads), size if whole_heads else rng.randint(1, size))
        ffn = rng.randint(1, full.ffn) if rng.random() < 0.8 else 0
        layers.append(Layer(source, mixer if source in with_mixer else None, ffn))
    return Architecture(rng.randint(4, largest.hidden), tuple(layers))


def random_tokens(lengths, vocabulary, seed, lowest=1):
    rng = np.random.default_rng(seed)
    ids = [rng.integers(lowest, vocabulary, size=length, dtype=np.int32) for length in lengths]
    return Tokens(ids, np.array([rng.integers(1, length + 1) for length in lengths]))


def as_tensors(batch):
    return {name: torch.from_numpy(values) for name, values in batch.inputs.items()}


def worker_with(folder, code):
    """A --via command for a real worker that runs this code first."""
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(f"import os, time, onnxruntime\n{code}")
    return shlex.join(["env", f"PYTHONPATH={folder / 'site'}"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def required(path, cure):
    """CI has installed everything, so there a missing part fails."""
    if not (path and Path(path).exists()):
        (pytest.fail if os.environ.get("TINYSEARCH_CI") else pytest.skip)(cure)
    return str(path)


def call(capsys, *arguments):
    """Run the command line in this process. Gives the exit code, stdout (parsed, with --json) and stderr."""
    capsys.readouterr()
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        out, err = capsys.readouterr()
        return stop.code, json.loads(out) if "--json" in arguments else out, err


def write_corpus(path, documents, seed=0):
    """Each sentence runs through the filler words in order, so a masked one can be told from its neighbours."""
    rng = random.Random(seed)

    def sentence():
        start, praise = rng.randrange(len(FILLER)), rng.choices(rng.choice((BAD, GOOD)), k=3)
        return " ".join([*(FILLER * 2)[start : start + 6], *praise]) + "\n"

    path.write_text("\n".join("".join(sentence() for _ in range(rng.randint(1, 5))) for _ in range(documents)))
    return path


def shorten_timings(patch):
    """Graphs are really timed, but nothing here depends on how precisely."""
    patch.setattr("tinysearch.profiling.profiler._PROBE_SECONDS", 0.004)
    patch.setattr("tinysearch.profiling.probes._MOST_WEIGHTS", 1e6)
    for name in (
        "study.finalists.TIMING",
        "study.budget.TIMING",
        "profiling.benchmark.TIMING",
        "study.limits.TIMING",
        "pipeline.judging.TIMING",
        "exporting.requests.",
    ):
        patch.setattr(f"tinysearch.{name}_SECONDS", 0.02)
