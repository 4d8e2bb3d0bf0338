"""`tinysearch profile`: time probe graphs on the device, and fit the predictor."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tinysearch.backbone import Backbone, ModelSpec
from tinysearch.clock import Allowance
from tinysearch.errors import TinysearchError
from tinysearch.progress import say, warn
from tinysearch.results import ProfileResult
from tinysearch.settings import SERVING_SETTINGS, Settings
from tinysearch.stages.records import Supernet
from tinysearch.study.pricing import Profiler
from tinysearch.workdir import Workdir
from tinysearch_latency import Device, DeviceError, Serving, cross_validate

_NOISY_ERROR = 0.1


def profile(workdir: Workdir, settings: Settings) -> ProfileResult:
    """Price the workdir's model, or BERT's kinds of block if it has none yet."""
    supernet = Supernet.current(workdir)
    spec = supernet.teacher.shape.spec if supernet else generic_spec(settings)
    with open_profiler(workdir, serving_for(spec, settings)) as profiler:
        say(f"Profiling {profiler.device.info} at {profiler.device.serving}.")
        profiler.survey(spec, settings.precisions, settings.probes, Allowance())
    workdir.remember(settings.remembered(SERVING_SETTINGS))
    table = profiler.profile.table
    errors = {str(precision): cross_validate(table.timings(precision)) for precision in settings.precisions}
    if any(error.mean > _NOISY_ERROR for error in errors.values()):
        warn("Predictions are poor. If the machine was busy, profile it again when it is quiet.")
    return ProfileResult(profiler.profile.path, table.device, table.serving, errors)


def generic_spec(settings: Settings) -> ModelSpec:
    """BERT, with room for the length that is timed."""
    return ModelSpec(Backbone(positions=max(Backbone.positions, settings.seq_len)))


def serving_for(spec: ModelSpec, settings: Settings) -> Serving:
    return replace(settings.serving, seq_len=settings.within("seq_len", spec.backbone.positions))


@contextmanager
def open_profiler(workdir: Workdir, serving: Serving) -> Iterator[Profiler]:
    try:
        with Device(serving) as device:
            yield Profiler(workdir, device)
    except DeviceError as error:
        raise TinysearchError(str(error)) from error
