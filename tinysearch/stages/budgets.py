"""From the flags that state budgets to budgets in milliseconds and bytes."""

from tinysearch.config.settings import Settings
from tinysearch.errors import InputError
from tinysearch.profiling.targets import Fleet, Target
from tinysearch.progress import say
from tinysearch.study.budget import Budget
from tinysearch.supernet.records import Shape
from tinysearch.units import format_ms

_TEACHER_SECONDS = 1.0


def require_budget(settings: Settings) -> None:
    if not (settings.latency or settings.speedup or settings.max_size or settings.max_drop is not None):
        raise InputError("No budget is given. Give --latency 20ms, --speedup 10x, --max-size 20MB or --max-drop 1%.")


def seeks_fastest(settings: Settings) -> bool:
    """With no latency to meet, --max-drop asks for the fastest model that stays that close to the teacher."""
    return settings.max_drop is not None and not (settings.latency or settings.speedup)


def budget_names(settings: Settings) -> list[str]:
    names = [
        *("+".join(f"{ms:g}ms" for ms in each) for each in settings.latency),
        *(f"{speedup:g}x" for speedup in settings.speedup),
    ]
    return names or [
        f"{(settings.max_drop or 0) * 100:g}pct" if seeks_fastest(settings) else f"{(settings.max_size or 0) / 1e6:g}MB"
    ]


def read_budgets(settings: Settings, teacher: Shape | None, fleet: Fleet) -> list[Budget]:
    limits = [*settings.latency]
    if uneven := [each for each in limits if len(each) not in (1, len(fleet))]:
        raise InputError(
            f"--latency gives {len(uneven[0])} limits joined by +, for these devices: "
            f"{', '.join(target.name for target in fleet)}. Give one for all of them, or one for each."
        )
    if settings.speedup:
        teacher_ms = [_require_teacher_ms(teacher, target) for target in fleet]
        limits = [tuple(ms / speedup for ms in teacher_ms) for speedup in settings.speedup]
    if not limits:
        return [Budget(budget_names(settings)[0], None, settings.max_size)]
    return [
        Budget(name, each[0], settings.max_size, tuple(ms / each[0] for ms in each) if each[1:] else ())
        for name, each in zip(budget_names(settings), limits, strict=True)
    ]


def time_teacher(teacher: Shape | None, target: Target) -> float | None:
    """Its latency in fp32, as our own graph. None if it has no such graph, or the device cannot say."""
    if teacher is None or teacher.spec.backbone.positions < target.serving.seq_len:
        return None
    shape, profiler = (teacher.spec, teacher.architecture), target.profiler
    if profiler is None:
        return target.profile.predict(*shape, "fp32") if target.profile.prices(*shape, "fp32") else None
    return profiler.ms(profiler.device.time(profiler.probe(*shape, "fp32"), _TEACHER_SECONDS))


def _require_teacher_ms(teacher: Shape | None, target: Target) -> float:
    ms = time_teacher(teacher, target)
    if ms is None:
        raise InputError(
            f"--speedup needs the teacher's fp32 latency, which {target.name} cannot give. Give --latency."
        )
    verb = "takes" if target.profiler else "is predicted to take"
    say(f"The teacher {verb} {format_ms(ms)} in fp32 ({target.serving}).")
    return ms
