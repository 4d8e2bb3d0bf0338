"""From the flags that state budgets to budgets in milliseconds and bytes."""

from tinysearch.errors import InputError
from tinysearch.graph.builder import build_probe
from tinysearch.progress import say
from tinysearch.settings import Settings
from tinysearch.stages.records import Shape
from tinysearch.study.budget import Budget
from tinysearch.study.pricing import Profiler
from tinysearch.units import format_ms

_TEACHER_SECONDS = 1.0


def require_budget(settings: Settings) -> None:
    if not (settings.latency or settings.speedup or settings.max_size or settings.max_drop is not None):
        raise InputError("No budget is given. Give --latency 20ms, --speedup 10x, --max-size 20MB or --max-drop 1%.")


def seeks_fastest(settings: Settings) -> bool:
    """With no latency to meet, --max-drop asks for the fastest model that stays that close to the teacher."""
    return settings.max_drop is not None and not (settings.latency or settings.speedup)


def budget_names(settings: Settings) -> list[str]:
    names = [*(f"{ms:g}ms" for ms in settings.latency), *(f"{speedup:g}x" for speedup in settings.speedup)]
    return names or [
        f"{(settings.max_drop or 0) * 100:g}pct" if seeks_fastest(settings) else f"{(settings.max_size or 0) / 1e6:g}MB"
    ]


def read_budgets(settings: Settings, teacher: Shape | None, profiler: Profiler) -> list[Budget]:
    limits: list[float | None] = [*settings.latency]
    if settings.speedup:
        teacher_ms = time_teacher(teacher, profiler)
        if teacher_ms is None:
            raise InputError("--speedup needs the teacher's latency, and this teacher cannot be timed. Give --latency.")
        say(f"The teacher takes {format_ms(teacher_ms)} in fp32 ({profiler.device.serving}).")
        limits = [teacher_ms / speedup for speedup in settings.speedup]
    return [
        Budget(name, ms, settings.max_size) for name, ms in zip(budget_names(settings), limits or [None], strict=True)
    ]


def time_teacher(teacher: Shape | None, profiler: Profiler) -> float | None:
    """Its latency in fp32, as our own graph. None if it has no such graph, or takes no text this long."""
    serving = profiler.device.serving
    if teacher is None or teacher.spec.backbone.positions < serving.seq_len:
        return None
    timing = profiler.device.time(build_probe(teacher.spec, teacher.architecture, "fp32"), _TEACHER_SECONDS)
    return timing.percentile(serving.percentile)
