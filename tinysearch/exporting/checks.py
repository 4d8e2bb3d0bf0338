"""What a model must pass before it is exported."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from tinysearch.errors import BudgetError, TinysearchError
from tinysearch.exporting.scoring import Scores
from tinysearch.graph.builder import build_graph, fits_in_a_file
from tinysearch.graph.dialect import Dialect
from tinysearch.model.encoder import Encoder
from tinysearch.pipeline.judging import LARGE_DROP
from tinysearch.profiling.agreement import CHECKED_ROWS
from tinysearch.progress import warn
from tinysearch.runtime.session import Runner
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.tokenization import Batch, in_row_order

_TOLERANCE = 1e-3


class NoGainError(BudgetError):
    """A searched model scores no better than guessing."""


def check_against_torch(loaded: LoadedSupernet, subnet: Encoder, dialect: Dialect) -> None:
    """On a padded batch, in fp32. What int8 then costs shows in the score."""
    tokens = loaded.judge.validation_tokens
    batch = tokens.batch(np.arange(min(CHECKED_ROWS, len(tokens))))
    used, renumbered = np.unique(batch.inputs["input_ids"], return_inverse=True)
    subnet, batch = subnet.keeping_words(used), replace(batch, inputs=batch.inputs | {"input_ids": renumbered})
    for part in _parts_that_fit(subnet):
        _compare_with_torch(part, batch, dialect)


def _parts_that_fit(subnet: Encoder) -> Iterator[Encoder]:
    """A model that fits one file only in int8 is checked a run of layers at a time."""
    layers = subnet.architecture.layers
    if len(layers) < 2 or fits_in_a_file(subnet.spec, subnet.architecture, "fp32"):
        yield subnet
        return
    for half in (layers[: len(layers) // 2], layers[len(layers) // 2 :]):
        if any(layer.mixer for layer in half):
            yield from _parts_that_fit(subnet.extract(replace(subnet.architecture, layers=half)))


def _compare_with_torch(subnet: Encoder, batch: Batch, dialect: Dialect) -> None:
    with torch.inference_mode():
        expected = subnet.to(torch.device("cpu")).forward(
            {name: torch.from_numpy(ids) for name, ids in batch.inputs.items()}
        )
    graph = build_graph(subnet.spec, subnet.architecture, subnet.arrays(), "fp32", dialect)
    each = (Runner(graph.model).run(batch), expected.numpy())
    actual, wanted = (np.vstack(list(in_row_order([(batch, outputs)]))) for outputs in each)
    if not np.allclose(actual, wanted, rtol=_TOLERANCE, atol=_TOLERANCE * abs(subnet.spec.head.scale)):
        raise TinysearchError(
            f"The ONNX graph differs from the torch model by {np.abs(actual - wanted).max():.2g}, so "
            "nothing was exported. Try another version of onnxruntime, and please report this."
        )


def check_drop(score: float, teacher_score: float, max_drop: float | None) -> None:
    drop = round(teacher_score - score, 9)
    fact = f"The model scores {score:.3f}, {drop * 100:.1f} points below the teacher's {teacher_score:.3f}"
    cure = "Allow more latency, or give `train` and `finetune` more time."
    if max_drop is not None and drop > max_drop:
        raise BudgetError(f"{fact} and past --max-drop {max_drop * 100:g}%, so nothing was exported. {cure}")
    if drop > LARGE_DROP:
        warn(f"{fact}. {cure}")


def check_score(scores: Scores, min_score: float | None, *, needs_gain: bool) -> None:
    if min_score is not None and scores.score < min_score:
        cure = scores.defeat or "Allow more latency or more --time, or give more labelled rows."
        raise BudgetError(
            f"The model's {scores.metric} is {scores.score:.3f}, below --min-score {min_score:g}, so nothing was "
            f"exported. {cure}"
        )
    if min_score is not None and scores.defeat:
        raise BudgetError(f"{scores.defeat} Because of --min-score, nothing was exported.")
    if needs_gain and scores.has_no_gain:
        raise NoGainError(f"{scores.defeat} Nothing was exported.")
    for each in scores.warnings:
        warn(each)
