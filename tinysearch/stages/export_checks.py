"""What a model must pass before it is exported."""

import numpy as np
import torch

from tinysearch.errors import BudgetError, TinysearchError
from tinysearch.graph.builder import build_graph
from tinysearch.graph.runtime import Runner
from tinysearch.model.encoder import Encoder
from tinysearch.progress import warn
from tinysearch.stages.bench import TIMING_SECONDS
from tinysearch.stages.choices import Choice
from tinysearch.stages.materials import Materials
from tinysearch.study.pricing import Profiler
from tinysearch.units import format_bytes, format_ms
from tinysearch_latency import Graph, Timing

_CHECKED_ROWS = 16
_TOLERANCE = 1e-3
_LARGE_DROP = 0.05
_MOST_TIMINGS, _MOST_CALM_TIMINGS = 30, 4


def check_against_torch(materials: Materials, subnet: Encoder) -> None:
    """On a padded batch, in fp32. What int8 then costs shows in the score."""
    tokens = materials.validation.tokens
    batch = tokens.batch(np.arange(min(_CHECKED_ROWS, len(tokens))))
    with torch.inference_mode():
        expected = subnet.to(torch.device("cpu")).forward(
            {name: torch.from_numpy(ids) for name, ids in batch.inputs.items()}
        )
    actual = Runner(build_graph(subnet.spec, subnet.architecture, subnet.arrays(), "fp32").model).run(batch)
    if not np.allclose(actual, expected.numpy(), rtol=_TOLERANCE, atol=_TOLERANCE):
        raise TinysearchError(
            f"The ONNX graph differs from the torch model by {np.abs(actual - expected.numpy()).max():.2g}, so "
            "nothing was exported. Try another version of onnxruntime, and please report this."
        )


def check_size(choice: Choice, size: int) -> None:
    if choice.search and (limit := choice.search.max_size_bytes) and size > limit:
        raise BudgetError(
            f"The model is {format_bytes(size)}, over the limit of {format_bytes(limit)}, so nothing was exported. "
            "Export with the precision and vocabulary that the search chose, or search again."
        )


def time_within(budget_ms: float | None, graph: Graph, profiler: Profiler) -> Timing:
    """A timing over the budget is extended. Only spells that slow the reference graph too are waited out."""
    device, measured_ms = profiler.device, 0.0
    counted: list[Timing] = []
    for _ in range(_MOST_TIMINGS):
        timing = device.time(graph, TIMING_SECONDS, min_runs=20)
        pooled = sum(counted, timing)
        earlier_ms, measured_ms = measured_ms, pooled.percentile(device.serving.percentile)
        if budget_ms is None or measured_ms <= budget_ms:
            if earlier_ms:
                warn(f"The machine's speed varies: a moment earlier, the model took {format_ms(earlier_ms)}.")
            return pooled
        if not profiler.is_busy(timing):
            counted.append(timing)
        if len(counted) == _MOST_CALM_TIMINGS:
            break
    raise BudgetError(
        f"The model measures {format_ms(measured_ms)} ({device.serving}), over the budget of "
        f"{format_ms(budget_ms or 0)}, so nothing was exported. "
        "If the machine was busy, export again when it is quiet; otherwise search again."
    )


def check_drop(score: float, teacher_score: float, max_drop: float | None) -> None:
    drop = round(teacher_score - score, 9)
    fact = f"The model scores {score:.3f}, {drop * 100:.1f} points below the teacher's {teacher_score:.3f}"
    cure = "Allow more latency, or give `train` and `finetune` more time."
    if max_drop is not None and drop > max_drop:
        raise BudgetError(f"{fact} and past --max-drop {max_drop * 100:g}%, so nothing was exported. {cure}")
    if drop > _LARGE_DROP:
        warn(f"{fact}. {cure}")
