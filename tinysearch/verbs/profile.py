"""`tinysearch profile`: time probe graphs on the device, and fit the predictor."""

import os
from dataclasses import replace
from pathlib import Path

from tinysearch.config.clock import Allowance
from tinysearch.config.settings import SERVING_SETTINGS, Settings
from tinysearch.errors import InputError
from tinysearch.profiling.devices import DeviceConfig, open_fleet
from tinysearch.profiling.lengths import TextLengths, generic_spec
from tinysearch.profiling.pricing import Profile
from tinysearch.profiling.profiler import SURVEY_SECONDS
from tinysearch.profiling.targets import Fleet
from tinysearch.progress import say, warn
from tinysearch.results import ProfileResult, first_of_several
from tinysearch.supernet.records import Supernet
from tinysearch.workdir import Workdir, write_record

_POOR_ERROR = 0.1
_FITTING_SECONDS = 1.0
_SURVEY_SHARE = 0.88


def profile(workdir: Workdir, settings: Settings, allowance: Allowance) -> ProfileResult:
    """Price the workdir's model, or BERT's kinds of block if it has none yet."""
    supernet, live = Supernet.current(workdir), settings.model_copy(update={"profile": ()})
    out, results = settings.out if "out" in settings.stated else None, []
    with open_fleet(live.select(DeviceConfig), supernet.student.text_lengths if supernet else TextLengths()) as fleet:
        if out:
            _check_out(out, fleet, settings)
        settings.remember(SERVING_SETTINGS)
        spec = supernet.student.spec if supernet else generic_spec(fleet.first.serving.seq_len)
        for index, target in enumerate(fleet):
            assert target.profiler
            say(f"Profiling {target.profile.table.device} at {target.profiler.blank.settings}.")
            share = allowance.share(1 / (len(fleet) - index)).reserving(_FITTING_SECONDS)
            share = share if share.deadline else Allowance.starting_now(SURVEY_SECONDS)
            target.profiler.survey(spec, fleet.precisions, settings.probes, share.share(_SURVEY_SHARE))
            target.profiler.time_evolved(spec, fleet.precisions, settings.probes, share)
            if out:
                write_record(out, target.profile.table, indent=None)
            results.append(_result(target.profile, out, fleet))
    return first_of_several(results)


def _check_out(out: Path, fleet: Fleet, settings: Settings) -> None:
    """A profile replaces an older one of the same device and settings. Anything else needs --overwrite."""
    if len(fleet) > 1:
        raise InputError("--out holds one device's profile. Profile one device at a time.")
    nearest = next(path for path in out.absolute().parents if path.exists())
    if out.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write a profile to {out}. Give --out a file name, such as pi4.json.")
    if out.exists() and not settings.overwrite:
        try:
            differences = Profile.read(out).table.differences(
                replace(fleet.first.profile.table, serving=fleet.first.serving)
            )
        except InputError:
            differences = ["something other than a whole profile"]
        if differences:
            raise InputError(f"{out} holds {', '.join(differences)}. Give --overwrite, or another --out.")


def _result(profile: Profile, out: Path | None, fleet: Fleet) -> ProfileResult:
    errors = {str(precision): profile.errors(precision) for precision in fleet.precisions}
    if any(error.mean > _POOR_ERROR for error in errors.values()):
        warn("Predictions are poor. If the device was busy, profile it again when it is quiet.")
    steps = {str(precision): profile.steps(precision) for precision in fleet.precisions}
    table = profile.table
    return ProfileResult(out or profile.path, table.device, table.serving, errors, steps, table.noise)
