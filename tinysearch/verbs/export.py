"""`tinysearch export`: write the ONNX folder for each budget."""

import shlex
from dataclasses import replace

from tinysearch.config.clock import Allowance
from tinysearch.config.keywords import ExportOptions
from tinysearch.config.parsers import as_percentage
from tinysearch.config.settings import DEVICE_NAMES, WINNER_SETTINGS, Settings
from tinysearch.errors import BudgetError, flag
from tinysearch.exporting.baselines import baseline_outputs
from tinysearch.exporting.checks import NoGainError
from tinysearch.exporting.exporter import (
    ExportConfig,
    TeacherFigures,
    export_folders,
    export_verdict,
    spares_time,
    wishes_for,
)
from tinysearch.exporting.requests import time_teachers_requests
from tinysearch.exporting.scored_rows import scored_rows
from tinysearch.exporting.web import require_web
from tinysearch.pipeline.judging import Judging
from tinysearch.pipeline.plan import STEPS
from tinysearch.profiling.devices import DeviceConfig, as_searched, open_fleet, shape_of
from tinysearch.reporting.card import model_card
from tinysearch.results import ExportResult, first_of_several
from tinysearch.study.budget import time_teacher
from tinysearch.study.limits import Limits
from tinysearch.study.winners import Winners, read_choices
from tinysearch.supernet.loaded import LoadedSupernet, TaskSupernet
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.verbs.loading import load_supernet
from tinysearch.workdir import Workdir
from tinysearch.workdir.export_folder import remove_export

_SHARES = ("max_drop", "headroom")


def export(workdir: Workdir, settings: Settings, _: Allowance) -> ExportResult:
    supernet = Supernet.required(workdir)
    vocab_size = read_choices(supernet, settings.arch, settings.vocab_size)[0].vocab_size
    loaded = load_supernet(supernet, settings.select(TrainerConfig), settings.stated, vocab_size)
    return export_winners(loaded, settings, Allowance(), None)


def export_winners(
    loaded: LoadedSupernet, settings: Settings, comparing: Allowance, whole_run: Allowance | None
) -> ExportResult:
    """Export each budget's winner, or --arch. One that misses its budget does not keep the others from being written.

    The teacher answers as many test rows as `comparing` has time for, or all if --max-drop depends on them. At the end
    of a `whole_run`, a winner that measures over its budget gives way to a smaller one.
    """
    supernet = loaded.supernet
    choices = read_choices(supernet, settings.arch, settings.vocab_size)
    settings = _as_searched(settings, Winners.of(supernet)) if (searched := choices[0].search) else settings
    if "web" in settings.format:
        require_web(supernet.problem.task_spec, loaded.tokenizer)
    config, results, failures = settings.select(ExportConfig), [], []
    folders = export_folders(config, [choice.search.budget if choice.search else "" for choice in choices])
    devices, workload = settings.select(DeviceConfig), loaded.workload(is_length_fixed="hf" in settings.format)
    devices = replace(devices, speedup=searched.speedups if searched else ())
    with open_fleet(devices, loaded.text_lengths, workload, searched.devices if searched else ()) as fleet:
        limits = Limits(searched, fleet, patience(whole_run), may_resize=whole_run is not None)
        limits.report_unchecked()
        # The teacher's times and the linear baseline are only for comparison, so a run that is late goes without.
        teacher, is_late = TeacherFigures(None, None, None), limits.patience.expired
        if isinstance(loaded, TaskSupernet):
            rows = scored_rows(loaded, comparing if settings.max_drop is None else Allowance())
            rows = replace(rows, baselines=baseline_outputs(loaded, has_time=not is_late))
            requests = None if is_late else time_teachers_requests(loaded, fleet.first.serving.threads)
            teacher = TeacherFigures(None, requests, rows)
        if spares_time(fleet.first) and not is_late:
            teacher = replace(teacher, graph_ms=time_teacher(supernet.student.teacher_shape, fleet.first))
        for choice, folder in zip(choices, folders, strict=True):
            source, limits = loaded.of_winner(choice.search), replace(limits, search=choice.search)
            try:
                wishes = wishes_for(source, choice, folder, config)
                verdict = Judging(source, choice.architecture, limits, wishes).decide()
                results.append(export_verdict(verdict, choice, folder, fleet, teacher, config, model_card))
            except NoGainError as error:
                failures.append(f"{folder}: {error} To export it anyway, run: {_insisting_command(settings)}")
            except BudgetError as error:
                failures.append(f"{folder}: {error}")
    if results and settings.out not in folders:
        remove_export(settings.out)
    if failures:
        raise BudgetError("\n".join([*failures, *(f"{result.path} was written." for result in results)]))
    return first_of_several(results)


def patience(whole_run: Allowance | None) -> Allowance:
    """A smaller model is worse for good, so a run waits out a slow spell for as long as it could still turn to one."""
    return whole_run.reserving(STEPS["export"].seconds / 2) if whole_run else Allowance()


def _insisting_command(settings: Settings) -> str:
    """Spell this export with --allow-no-gain. The workdir holds the winners, so nothing is trained again."""
    words = ["tinysearch", "export"]
    names = {*settings.stated}.intersection(ExportOptions.__annotations__) - {"config"}
    for name, value in settings.model_dump(mode="json", include=names, exclude_none=True).items():
        if isinstance(value, bool):
            words += [flag(name)] if value else []
        elif name in ("via", "python"):
            words += [word for each in value for word in (flag(name), shlex.join(each) if name == "via" else each)]
        elif isinstance(value, list):
            words += [flag(name), ",".join(value)]
        else:
            words += [flag(name), as_percentage(getattr(settings, name)) if name in _SHARES else str(value)]
    return shlex.join([*words, flag("allow_no_gain")])


def _as_searched(settings: Settings, winners: Winners | None) -> Settings:
    """With the search's devices and serving settings, but for any that are stated."""
    assert winners
    searched = Settings.model_validate({name: each for name, each in winners.devices.items() if each})
    names = WINNER_SETTINGS if settings.stated.isdisjoint(DEVICE_NAMES) else ("headroom",)
    kept = {name: getattr(searched, name) for name in names}
    latency = winners.results[0].devices[0]
    # With --seq-len, a percentile is over runs of the graph, and the search's was over texts.
    serving = shape_of(latency.serving) if "seq_len" in settings.stated else as_searched(latency)
    return settings.defaulting_to(serving | {"precision": "auto"} | kept)
