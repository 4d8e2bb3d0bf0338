"""The suite's rivals: what someone would fit in a few minutes without tinysearch.

Each picks its hyperparameters on rows held out of the training file, and then learns from all of that file.
The one exception is MiniLM on a very large file, which `affordable` explains.
"""

import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

# This turns off onnxruntime's telemetry, which has to come before its import.
import tinysearch  # noqa: F401

# isort: split
import numpy as np
import onnxruntime
import pycrfsuite
from huggingface_hub import hf_hub_download
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import LinearSVC
from tokenizers import Tokenizer

from suite_files import Answer, File, Row, entities, shuffle_key

Texts = Sequence[Sequence[str]]
# A numpy array or a sparse matrix, with a line for each row.
Matrix = Any

SVM_COSTS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
REGRESSION_COSTS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
CRF_PENALTIES = ({"c1": 0.1, "c2": 0.1}, {"c1": 0.01, "c2": 0.01}, {"c1": 0.0, "c2": 0.3})
CRF_ITERATIONS, CRF_TRIAL_ITERATIONS, CRF_TRIAL_ROWS = 100, 40, 2000
# Below FEW_ROWS one fold is too small to choose by, so every fold takes a turn.
FOLDS, FEW_ROWS = 5, 4000
SENTENCE_WORDS, SENTENCES_HELD, SHARED_WORDS = 15, 1000, 4
# This is as much as MiniLM-L6 reads in sentence-transformers.
MAX_TOKENS = 256
BATCH_TOKENS = 512
MINILM_CHARACTERS = 6_000_000


class Rival(Protocol):
    """A fitted model. `chosen` holds the hyperparameters that validation picked."""

    chosen: dict[str, float]

    def predict(self, texts: Texts) -> list[Answer]: ...


class Features(Protocol):
    def fit_transform(self, texts: Texts) -> Matrix: ...

    def transform(self, texts: Texts) -> Matrix: ...


def affordable(name: str, rows: list[Row]) -> list[Row]:
    """Return the rows that a rival learns from, which are all but for MiniLM on a very large file.

    Embedding such a file would take longer than all the other rivals together, for a regression that has only
    a few hundred weights to learn. It gets a random sample, and the table gives that sample's size.
    """
    if name != "MiniLM":
        return rows
    shuffled = sorted(rows, key=lambda row: shuffle_key(row.texts))
    totals = accumulate(sum(map(len, row.texts)) for row in shuffled)
    return [row for row, total in zip(shuffled, totals, strict=True) if total <= MINILM_CHARACTERS]


def fit(name: str, file: File, rows: list[Row], models: Path) -> Rival:
    """Fit the rival of this name. Encoders that had to be quantised are kept in the folder `models`."""
    if name == "CRF":
        return fit_crf(file, rows)
    if name == "TF-IDF":
        features = PairNgrams() if file.kind == "pair" else Ngrams()
        return fit_linear(file, rows, features, lambda cost: LinearSVC(C=cost, dual=True, random_state=0), SVM_COSTS)
    vectors = (PairVectors if file.kind == "pair" else Vectors)(*int8_minilm(file.is_english, models))
    return fit_linear(file, rows, vectors, lambda cost: LogisticRegression(C=cost, max_iter=500), REGRESSION_COSTS)


def folds(file: File, rows: Sequence[Row]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the places of the rows to learn from and to validate on. A repeated text stays on one side."""
    keys = [shuffle_key(row.texts) for row in rows]
    if file.has_phrases:
        words = [tuple(row.texts[0].split()) for row in rows]
        long = (place for place, each in enumerate(words) if len(each) >= SENTENCE_WORDS)
        held = sorted(long, key=keys.__getitem__)[:SENTENCES_HELD]
        # A test sentence has none of its phrases in training, so neither may a validation sentence.
        seen = {run for place in held for size in range(1, SHARED_WORDS + 1) for run in _runs(words[place], size)}
        yield [at for at, each in enumerate(words) if seen.isdisjoint(_runs(each, min(len(each), SHARED_WORDS)))], held
        return
    for fold in range(FOLDS if len(rows) < FEW_ROWS else 1):
        # The low bits are used, since the high ones chose the test rows.
        yield (
            [place for place, key in enumerate(keys) if key % FOLDS != fold],
            [place for place, key in enumerate(keys) if key % FOLDS == fold],
        )


def _runs(words: tuple[str, ...], size: int) -> Iterator[tuple[str, ...]]:
    return (words[start : start + size] for start in range(len(words) - size + 1))


class Ngrams:
    """TF-IDF of the words, pairs of words and runs of characters in a whole text."""

    def __init__(self) -> None:
        shared = {"sublinear_tf": True, "dtype": np.float32}
        self.parts = (
            TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", **shared),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), min_df=2, **shared),
        )

    def fit_transform(self, texts: Texts) -> Matrix:
        return sparse.hstack([part.fit_transform([row[0] for row in texts]) for part in self.parts], "csr")

    def transform(self, texts: Texts) -> Matrix:
        return sparse.hstack([part.transform([row[0] for row in texts]) for part in self.parts], "csr")


class PairNgrams:
    """The n-grams that two texts share and differ in, and measures of their overlap."""

    def __init__(self) -> None:
        self.ngrams, self.scaler = Ngrams(), StandardScaler()

    def fit_transform(self, texts: Texts) -> Matrix:
        differences, measures = self._compare(texts, self.ngrams.fit_transform(_singly(texts)))
        return sparse.hstack([differences, sparse.csr_matrix(self.scaler.fit_transform(measures))], "csr")

    def transform(self, texts: Texts) -> Matrix:
        differences, measures = self._compare(texts, self.ngrams.transform(_singly(texts)))
        return sparse.hstack([differences, sparse.csr_matrix(self.scaler.transform(measures))], "csr")

    @staticmethod
    def _compare(texts: Texts, vectors: Matrix) -> tuple[Matrix, Matrix]:
        first, second = vectors[::2], vectors[1::2]
        shared = first.multiply(second)
        measures = np.hstack([np.asarray(shared.sum(1)), [_overlaps(*pair) for pair in texts]], dtype=np.float32)
        return sparse.hstack([abs(first - second), shared.sqrt()], "csr"), measures


def _singly(pairs: Texts) -> Texts:
    return [(text,) for pair in pairs for text in pair]


def _overlaps(first: str, second: str) -> list[float]:
    """Compare two texts' lengths, numbers and runs of words, in ways that ignore which text is first."""
    words = [tuple(re.findall(r"\w+", text.lower())) for text in (first, second)]
    short, long = sorted(map(len, words))
    ours, theirs = ({word for word in each if word.isdigit()} for each in words)
    measures = [short, long - short, short / max(long, 1), float(ours == theirs), len(ours ^ theirs)]
    for size in (1, 2, 3, 4):
        runs = [set(_runs(each, size)) for each in words]
        measures += sorted(len(runs[0] & runs[1]) / max(len(each), 1) for each in runs)
    return measures


@dataclass
class Vectors:
    """A frozen encoder's mean-pooled vectors, at unit length."""

    model: Path
    tokenizer: Path

    def fit_transform(self, texts: Texts) -> Matrix:
        return self.transform(texts)

    def transform(self, texts: Texts) -> Matrix:
        session, tokenizer = _open_encoder(self.model, self.tokenizer)
        names = [each.name for each in session.get_inputs()]
        tokens = [tokenizer.encode(row[0]).ids for row in texts]
        # Rows of one length share a batch, so nothing is padded.
        by_length: dict[int, list[int]] = {}
        for place, each in enumerate(tokens):
            by_length.setdefault(len(each), []).append(place)
        vectors: dict[int, Matrix] = {}
        for length, places in by_length.items():
            for start in range(0, len(places), size := BATCH_TOKENS // length):
                batch = places[start : start + size]
                ids = np.array([tokens[place] for place in batch], np.int64)
                inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
                pooled = session.run(None, {name: inputs[name] for name in names})[0].mean(1)
                vectors.update(zip(batch, pooled / np.linalg.norm(pooled, axis=1, keepdims=True), strict=True))
        return np.array([vectors[place] for place in range(len(tokens))])


class PairVectors(Vectors):
    """The sum, difference and product of two texts' vectors, and their cosine."""

    def transform(self, texts: Texts) -> Matrix:
        vectors = super().transform(_singly(texts))
        first, second = vectors[::2], vectors[1::2]
        product = first * second
        # The cosine is scaled up so that the penalty on weights does not drown the most telling feature.
        cosine = 10 * product.sum(1, keepdims=True)
        return np.hstack([(first + second) / 2, abs(first - second), normalize(product), cosine])


@cache
def _open_encoder(model: Path, tokenizer_file: Path) -> tuple[onnxruntime.InferenceSession, Tokenizer]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]), tokenizer


def int8_minilm(is_english: bool, models: Path) -> tuple[Path, Path]:
    """Return the graph and tokenizer of MiniLM: its published int8 file, or else one that is quantised here."""
    name = "all-MiniLM-L6-v2" if is_english else "paraphrase-multilingual-MiniLM-L12-v2"
    tokenizer = Path(hf_hub_download(f"sentence-transformers/{name}", "tokenizer.json"))
    if not (path := models / f"{name}.int8.onnx").exists():
        try:
            return Path(hf_hub_download(f"Xenova/{name}", "onnx/model_quantized.onnx")), tokenizer
        except OSError:
            _quantise(f"sentence-transformers/{name}", path)
    return path, tokenizer


def _quantise(name: str, path: Path) -> None:
    """Export a model with torch, then optimise and quantise it with ONNX Runtime's own tools."""
    # These are imported here since they are slow to load, and a published file needs none of them.
    import torch
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model
    from transformers import AutoModel

    class Unpadded(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(name, attn_implementation="eager")

        def forward(self, input_ids: torch.Tensor) -> Any:
            return self.model(input_ids=input_ids).last_hidden_state

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, warnings.catch_warnings(action="ignore"):
        plain, fused, small = (Path(folder, f"{each}.onnx") for each in ("plain", "fused", "small"))
        encoder, axes = Unpadded().eval(), {0: "batch", 1: "length"}
        torch.onnx.export(
            encoder,
            (torch.ones(2, 3, dtype=torch.int64),),
            plain,
            input_names=["input_ids"],
            output_names=["states"],
            dynamic_axes={"input_ids": axes, "states": axes},
            opset_version=17,
            dynamo=False,
        )
        config = encoder.model.config
        optimize_model(str(plain), "bert", config.num_attention_heads, config.hidden_size).save_model_to_file(
            str(fused)
        )
        # Sums of full 8-bit products overflow on x86 CPUs without VNNI, which the reduced range prevents.
        options = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(fused, small, per_channel=True, reduce_range=True, extra_options=options)
        small.replace(path)


@dataclass
class Head:
    """A linear model's weights, with a column for each class."""

    classes: list[str]
    weights: Matrix
    biases: Matrix

    def margins(self, features: Matrix) -> Matrix:
        return features @ self.weights + self.biases

    def answers(self, margins: Matrix, threshold: float) -> list[Answer]:
        """Give each row its best class, and any other whose margin passes the threshold."""
        chosen = margins > threshold
        chosen[np.arange(len(margins)), margins.argmax(1)] = True
        return [[self.classes[index] for index in np.flatnonzero(row)] for row in chosen]


def _fit_head(file: File, features: Matrix, truth: Sequence[Answer], model: Any) -> Head:
    if file.kind == "multilabel":
        classes, columns = sorted({label for labels in truth for label in labels}), []
        for label in classes:
            model.fit(features, [label in labels for labels in truth])
            columns.append((model.coef_[0].copy(), model.intercept_[0]))
        weights, biases = (np.array(each) for each in zip(*columns, strict=True))
    else:
        model.fit(features, [labels[0] for labels in truth])
        classes, weights, biases = model.classes_.tolist(), model.coef_, model.intercept_
        if len(classes) == 2:
            weights, biases = np.vstack([-weights, weights]), np.hstack([-biases, biases])
    # In any other layout or type, scipy would copy all the weights for each request.
    return Head(classes, np.ascontiguousarray(weights.T, np.float32), biases)


@dataclass
class Linear:
    """A linear model on fixed features."""

    features: Features
    head: Head
    chosen: dict[str, float]

    def predict(self, texts: Texts) -> list[Answer]:
        margins = self.head.margins(self.features.transform(texts))
        return self.head.answers(margins, self.chosen.get("threshold", np.inf))


def fit_linear(
    file: File, rows: list[Row], features: Features, make: Callable[[float], Any], costs: Sequence[float]
) -> Linear:
    """Choose C, and a multilabel model's threshold, on validation rows. Then fit all the rows."""
    matrix, truth = features.fit_transform([row.texts for row in rows]), file.truth(rows)
    splits = list(folds(file, rows))
    thresholds: list[float] = np.linspace(-3, 1, 41).round(1).tolist() if file.kind == "multilabel" else [np.inf]

    @cache
    def validate(step: int) -> tuple[float, float]:
        scores = []
        for learnt, held in splits:
            head = _fit_head(file, matrix[learnt], [truth[place] for place in learnt], make(costs[step]))
            margins, expected = head.margins(matrix[held]), [truth[place] for place in held]
            scores.append([file.score(expected, head.answers(margins, each)) for each in thresholds])
        return max(zip(map(fmean, zip(*scores, strict=True)), thresholds, strict=True))

    # Climbing from the middle spares the costs that are both far from the best and slowest to fit.
    best, previous = len(costs) // 2, None
    while best != previous:
        near = [step for step in (best, best - 1, best + 1) if 0 <= step < len(costs)]
        best, previous = max(near, key=lambda step: validate(step)[0]), best
    chosen = {"C": costs[best]} | ({"threshold": validate(best)[1]} if file.kind == "multilabel" else {})
    return Linear(features, _fit_head(file, matrix, truth, make(costs[best])), chosen)


@dataclass
class Crf:
    """A linear-chain CRF on words, their affixes and shapes, and their neighbours."""

    model: bytes
    chosen: dict[str, float]

    def predict(self, texts: Texts) -> list[Answer]:
        tagger = _open_tagger(self.model)
        return [entities(tagger.tag(_word_features(row[0]))) for row in texts]


@cache
def _open_tagger(model: bytes) -> Any:
    """Open a tagger once. The cache also keeps the bytes alive, which the tagger reads in place."""
    tagger = pycrfsuite.Tagger()
    tagger.open_inmemory(model)
    return tagger


def _word_features(text: str) -> list[list[str]]:
    words = ["<s>", "<s>", *text.split(), "</s>", "</s>"]
    lower = [word.lower() for word in words]
    letters = (re.sub(r"\d", "0", re.sub("[a-z]", "a", re.sub("[A-Z]", "A", word))) for word in words)
    shapes = [re.sub(r"(.)\1+", r"\1\1", each) for each in letters]
    return [
        [
            "bias",
            *(f"word{offset}={lower[at + offset]}" for offset in (-2, -1, 0, 1, 2)),
            *(f"shape{offset}={shapes[at + offset]}" for offset in (-1, 0, 1)),
            *(f"pair{offset}={lower[at + offset]} {lower[at + offset + 1]}" for offset in (-1, 0)),
            *(f"ending{offset}={lower[at + offset][-3:]}" for offset in (-1, 1)),
            *(f"prefix{size}={lower[at][:size]}" for size in (2, 3, 4)),
            *(f"suffix{size}={lower[at][-size:]}" for size in (2, 3, 4, 5)),
        ]
        for at in range(2, len(words) - 2)
    ]


def fit_crf(file: File, rows: list[Row]) -> Crf:
    """Choose the penalties by short trials on some of the training rows. Then fit all the rows."""

    def train(some: Sequence[Row], penalties: dict[str, float], iterations: int) -> Crf:
        settings = {**penalties, "max_iterations": iterations, "feature.possible_transitions": True}
        trainer = pycrfsuite.Trainer("lbfgs", settings, verbose=False)
        for row in some:
            trainer.append(_word_features(row.texts[0]), row.labels)
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(str(path := Path(folder, "model")))
            return Crf(path.read_bytes(), penalties)

    learnt, held = ([rows[place] for place in places] for places in next(folds(file, rows)))
    sample = sorted(learnt, key=lambda row: shuffle_key(row.texts))[:CRF_TRIAL_ROWS]
    trials = (train(sample, penalties, CRF_TRIAL_ITERATIONS) for penalties in CRF_PENALTIES)
    best = max(trials, key=lambda each: file.score(file.truth(held), each.predict([row.texts for row in held])))
    return train(rows, best.chosen, CRF_ITERATIONS)
