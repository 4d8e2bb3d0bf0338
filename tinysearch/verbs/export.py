"""`tinysearch export`: write the ONNX folder for each budget."""

from tinysearch.config.clock import Allowance
from tinysearch.config.settings import DEVICE_NAMES, WINNER_SETTINGS, Settings
from tinysearch.errors import BudgetError
from tinysearch.exporting.checks import report_unchecked
from tinysearch.exporting.exporter import ExportConfig, TeacherTimes, export_choice, export_folders, spares_time
from tinysearch.exporting.requests import time_teachers_requests
from tinysearch.exporting.web import require_web
from tinysearch.profiling.devices import DeviceConfig, open_fleet, shape_of
from tinysearch.reporting.card import model_card
from tinysearch.results import ExportResult, first_of_several
from tinysearch.serving.folder import remove_export
from tinysearch.study.budget import time_teacher
from tinysearch.study.winners import Winners, read_choices
from tinysearch.supernet.loaded import TaskSupernet, load_supernet
from tinysearch.supernet.records import Supernet
from tinysearch.training.loop import TrainerConfig
from tinysearch.workdir import Workdir


def export(workdir: Workdir, settings: Settings, _: Allowance | None = None) -> ExportResult:
    """With several budgets, one that is not met does not keep the others from being written."""
    supernet = Supernet.required(workdir)
    choices = read_choices(supernet, settings.arch, settings.vocab_size)
    settings = _as_searched(settings, Winners.of(supernet)) if (searched := choices[0].search) else settings
    loaded = load_supernet(supernet, settings.select(TrainerConfig), settings.stated, choices[0].vocab_size)
    if "web" in settings.format:
        require_web(supernet.problem.task_spec, loaded.tokenizer)
    config, results, failures = settings.select(ExportConfig), [], []
    folders = export_folders(config, [choice.search.budget if choice.search else "" for choice in choices])
    with open_fleet(settings.select(DeviceConfig), loaded.text_lengths, searched.devices if searched else ()) as fleet:
        report_unchecked(choices[0], fleet)
        teacher_ms = time_teacher(supernet.student.teacher_shape, fleet.first) if spares_time(fleet.first) else None
        threads = fleet.first.serving.threads
        teacher = TeacherTimes(
            teacher_ms, time_teachers_requests(loaded, threads) if isinstance(loaded, TaskSupernet) else None
        )
        for choice, folder in zip(choices, folders, strict=True):
            try:
                results.append(
                    export_choice(loaded.of_winner(choice.search), choice, folder, fleet, teacher, config, model_card)
                )
            except BudgetError as error:
                failures.append(f"{folder}: {error}")
    if results and settings.out not in folders:
        remove_export(settings.out)
    if failures:
        raise BudgetError("\n".join([*failures, *(f"{result.path} was written." for result in results)]))
    return first_of_several(results)


def _as_searched(settings: Settings, winners: Winners | None) -> Settings:
    """With the search's devices and serving settings, but for any that are stated."""
    assert winners
    searched = Settings.model_validate({name: each for name, each in winners.devices.items() if each})
    names = WINNER_SETTINGS if settings.stated.isdisjoint(DEVICE_NAMES) else ("headroom",)
    kept = {name: getattr(searched, name) for name in names}
    return settings.defaulting_to(shape_of(winners.results[0].serving) | {"precision": "auto"} | kept)
