"""What a model must pass before it is exported."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from tinysearch.architectures import ModelSpec, Precision
from tinysearch.errors import BudgetError, TinysearchError
from tinysearch.exporting.scoring import Scores
from tinysearch.graph.builder import MAX_FILE_BYTES, build_graph, estimate_file_bytes, fits_in_a_file, planned_word_bits
from tinysearch.graph.dialect import SAFE_DIALECT, Dialect
from tinysearch.graph.words import WORD_BITS, WordStorage
from tinysearch.model.encoder import Encoder
from tinysearch.profiling.agreement import CHECKED_ROWS, disagreement, require_on_provider
from tinysearch.profiling.benchmark import TIMING_SECONDS
from tinysearch.profiling.profiler import Profiler
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say, warn
from tinysearch.results import Latency
from tinysearch.runtime.session import Runner
from tinysearch.study.winners import Choice
from tinysearch.supernet.loaded import LoadedSupernet
from tinysearch.tokenization import Batch, in_row_order
from tinysearch.units import format_bytes, format_ms
from tinysearch_latency import Graph, Timing

_TOLERANCE = 1e-3
LARGE_DROP = 0.05
_MOST_TIMINGS, _MOST_CALM_TIMINGS = 30, 4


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


def graph_that_agrees(
    loaded: LoadedSupernet, subnet: Encoder, precision: Precision, words: WordStorage, dialect: Dialect, fleet: Fleet
) -> tuple[Graph, Dialect]:
    """A graph that gives the same outputs on every live device as here. A CPU's flags may promise too much."""
    graph = build_graph(subnet.spec, subnet.architecture, subnet.arrays(), precision, dialect, words)
    for target in fleet:
        if target.profiler and (fault := disagreement(graph, loaded.judge.validation_tokens, target.profiler.device)):
            safer = replace(dialect, weight_bits=SAFE_DIALECT.weight_bits)
            if precision == "fp32" or safer == dialect:
                cure = "Export with --precision fp32." if precision == "int8" else "Try another provider or version."
                raise TinysearchError(f"{fault}, so nothing was exported. {cure}")
            warn(f"{fault}, so the weights get {safer.weight_bits} bits.")
            return graph_that_agrees(loaded, subnet, precision, words, safer, fleet)
    return graph, dialect


def check_size(choice: Choice, size: int) -> None:
    if choice.search and (limit := choice.search.max_size_bytes) and size > limit:
        raise BudgetError(
            f"The model is {format_bytes(size)}, over the limit of {format_bytes(limit)}, so nothing was exported. "
            "Export with the precision and vocabulary that the search chose and no --word-bits, or search again."
        )


def check_latency(
    choice: Choice, subnet: Encoder, precision: Precision, graph: Graph, target: Target
) -> tuple[Latency, Timing | None]:
    """Measured if the device is here. If it is absent, the prediction with its margin must fit."""
    searched = _as_searched(choice.search.devices, target) if choice.search else None
    budget_ms, shape = searched.budget_ms if searched else None, (subnet.spec, subnet.architecture)
    if target.profiler:
        require_on_provider(graph, target.profiler)
        timing = time_within(budget_ms, graph, target.profiler)
        return target.latency(*shape, precision, target.profiler.ms(timing), budget_ms), timing
    target.require_prices(*shape, precision)
    if budget_ms and (promised_ms := target.promise(*shape, precision)) > budget_ms:
        raise BudgetError(
            f"On {target.name} the model is predicted to take up to {format_ms(promised_ms)} ({target.serving}), over "
            f"the budget of {format_ms(budget_ms)}, so nothing was exported. Search again with these settings."
        )
    return target.latency(*shape, precision, None, budget_ms), None


def would_fit(choice: Choice, spec: ModelSpec, precision: Precision, fleet: Fleet, *, packed: bool = False) -> bool:
    """Say whether the chosen shape keeps to its search's limits in this precision, and perhaps with `packed` words."""
    if choice.search is None:
        return True
    shape, limit = (spec, choice.architecture), choice.search.max_size_bytes
    bits = WORD_BITS[1] if packed else planned_word_bits(*shape, limit)
    if estimate_file_bytes(*shape, precision, bits) > (limit or MAX_FILE_BYTES):
        return False
    for target in fleet:
        if (searched := _as_searched(choice.search.devices, target)) and searched.budget_ms:
            # No profile has a price for unpacking words, so an absent device gets none.
            is_unknown = packed and not target.profiler
            if (
                is_unknown
                or target.measure(*shape, precision, fleet.dialect, TIMING_SECONDS / 4, bits)[1] > searched.budget_ms
            ):
                return False
    return True


def report_unchecked(choice: Choice, fleet: Fleet) -> None:
    """Name each way in which these devices are not those that the search held the model to."""
    if choice.search is None or choice.search.budget_ms is None:
        return
    matches = [_as_searched(choice.search.devices, target) for target in fleet]
    for each in choice.search.devices:
        if each not in matches:
            warn(
                f"The {choice.search.budget} budget on {each.name} ({each.device}; {each.serving}) is not checked here."
            )
    for target, match in zip(fleet, matches, strict=True):
        if match and match.device != target.profile.table.device:
            say(f"The search was for {match.device}. Its budget is now checked on {target.profile.table.device}.")


def _as_searched(searched: Sequence[Latency], target: Target) -> Latency | None:
    """The search's entry for this device or one like it, or its only entry if that has the same settings."""
    device = target.profile.table.device
    alike = [
        each for each in searched if each.serving == target.serving and (each.device == device or not searched[1:])
    ]
    return max(alike, key=lambda each: (each.name == target.name, each.measured_ms is None), default=None)


def time_within(budget_ms: float | None, graph: Graph, profiler: Profiler) -> Timing:
    """A timing over the budget is extended. Only spells that slow the reference graph too are waited out."""
    device, measured_ms = profiler.device, 0.0
    counted: list[Timing] = []
    for _ in range(_MOST_TIMINGS):
        timing = profiler.time(graph, TIMING_SECONDS, min_runs=20)
        pooled = sum(counted, timing)
        earlier_ms, measured_ms = measured_ms, profiler.ms(pooled)
        if budget_ms is None or measured_ms <= budget_ms:
            if earlier_ms:
                warn(f"The machine's speed varies: a moment earlier, the model took {format_ms(earlier_ms)}.")
            return pooled
        if not profiler.is_busy(timing):
            counted.append(timing)
        if len(counted) == _MOST_CALM_TIMINGS:
            break
    raise BudgetError(
        f"The model measures {format_ms(measured_ms)} on {device.name} ({device.serving}), over the budget of "
        f"{format_ms(budget_ms or 0)}, so nothing was exported. "
        "If the machine was busy, export again when it is quiet; otherwise search again."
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
