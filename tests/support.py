"""Builders of tiny checkpoints, rows and random models."""

import csv
import json
import random
import shlex
import string

import numpy as np
import torch
import transformers

from tinysearch.architecture import Architecture, Attention, Layer
from tinysearch.cli import main
from tinysearch.model.encoder import Encoder
from tinysearch.readers.batches import Tokens
from tinysearch.weights import weight_shapes

BAD = ["awful", "dull", "poor", "boring"]
GOOD = ["great", "lovely", "fine", "superb"]
FILLER = ["the", "a", "film", "plot", "cast", "was", "is", "very", "quite", "story", "music", "and", "this", "so"]
UNUSED = [f"{first}{second}x" for first in "qzj" for second in string.ascii_lowercase]
LETTERS = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
VOCABULARY = list(
    dict.fromkeys(["[PAD]", *UNUSED, "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *BAD, *GOOD, *FILLER])
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 40}


def make_rows(count, seed, labels=("0", "1")):
    """Rows whose label shows in two of their words."""
    rng = random.Random(seed)
    rows = []
    for index in range(count):
        words = rng.choices(FILLER, k=rng.randint(4, 9)) + rng.choices((BAD, GOOD)[index % 2], k=2)
        rng.shuffle(words)
        rows.append((" ".join(words), labels[index % 2]))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def make_tokenizer():
    return transformers.BertTokenizer(vocab={token: index for index, token in enumerate(VOCABULARY)})


def save_checkpoint(folder, family, *, head=True, train_on=None, randomise=False, **overrides):
    torch.manual_seed(0)
    ffn = {"hidden_dim" if family == "distilbert" else "intermediate_size": 64}
    options = SIZES | ffn | {"vocab_size": len(VOCABULARY), "id2label": {0: "NEGATIVE", 1: "POSITIVE"}} | overrides
    config = transformers.AutoConfig.for_model(family, **options)
    model = (transformers.AutoModelForSequenceClassification if head else transformers.AutoModel).from_config(config)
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


def random_encoder(spec, architecture, seed):
    """Every weight is random, norms and biases too, so that none can be forgotten unnoticed."""
    generator = torch.Generator().manual_seed(seed)
    shapes = weight_shapes(spec, architecture)
    weights = {name: 0.3 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return Encoder(spec, architecture, {n: w + 1 if n.endswith("gain") else w for n, w in weights.items()})


def random_architecture(largest, rng):
    """Any widths at all, any layers, and blocks that may be missing."""
    full = largest.layers[0]
    sources = sorted(rng.sample(range(len(largest.layers)), rng.randint(1, len(largest.layers))))
    with_mixer = {rng.choice(sources), *(source for source in sources if rng.random() < 0.7)}
    layers = []
    for source in sources:
        mixer = Attention(rng.randint(1, full.mixer.heads), rng.randint(1, full.mixer.head_size))
        ffn = rng.randint(1, full.ffn) if rng.random() < 0.8 else 0
        layers.append(Layer(source, mixer if source in with_mixer else None, ffn))
    return Architecture(rng.randint(4, largest.hidden), tuple(layers))


def random_tokens(lengths, vocabulary, seed):
    rng = np.random.default_rng(seed)
    ids = [rng.integers(1, vocabulary, size=length, dtype=np.int32) for length in lengths]
    return Tokens(ids, np.array([rng.integers(1, length + 1) for length in lengths]))


def as_tensors(batch):
    return {name: torch.from_numpy(values) for name, values in batch.inputs.items()}


def worker_with(folder, code):
    """A --via command for a real worker that runs this code first."""
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(f"import os, time, onnxruntime\n{code}")
    return shlex.join(["env", f"PYTHONPATH={folder / 'site'}"])


def call(capsys, *arguments):
    """Run the command line in this process. Gives the exit code, stdout (parsed, with --json) and stderr."""
    capsys.readouterr()
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        out, err = capsys.readouterr()
        return stop.code, json.loads(out) if "--json" in arguments else out, err
